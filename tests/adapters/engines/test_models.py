"""A model's config gives the sizes that the engines put in the names of their tables."""

import json
import tomllib

import pytest

from support import answer
from tunecamp.adapters import ServedModel, adapters
from tunecamp.campaign.file import Campaign
from tunecamp.errors import InputError

BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
QWEN = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "torch_dtype": "bfloat16",
}
DEEPSEEK = BLOCK_FP8 | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "first_k_dense_replace": 3,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
MIXTRAL = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
DBRX = {
    "d_model": 6144,
    "ffn_config": {"ffn_hidden_size": 10752, "moe_num_experts": 16, "moe_top_k": 4},
}
HUNYUAN = {
    "hidden_size": 4096,
    "num_experts": 64,
    "moe_topk": [8, 8],
    "moe_intermediate_size": [3072, 3072],
}
NEMOTRON = QWEN | {
    "architectures": ["NemotronHForCausalLM"],
    "n_routed_experts": 512,
    "moe_latent_size": 1024,
    "time_step_limit": [0.0, float("inf")],
}

DEEPSEEK_V32 = DEEPSEEK | {"architectures": ["DeepseekV32ForCausalLM"]}
QWEN_NEXT = QWEN | {
    "architectures": ["Qwen3NextForCausalLM"],
    "shared_expert_intermediate_size": 768,
}
GLM_VISION = {
    "architectures": ["Glm4vMoeForConditionalGeneration"],
    "text_config": QWEN | {"n_shared_experts": 1},
}
DEEPSEEK_VISION = {"architectures": ["DotsVLMForCausalLM"], "language_config": DEEPSEEK}
GLM_5 = GLM_VISION | {"architectures": ["Glm5NextForConditionalGeneration"]}
LING = QWEN | {"architectures": ["BailingMoeV3ForCausalLM"], "num_shared_experts": 1}
LLAMA_4 = {
    "architectures": ["Llama4ForConditionalGeneration"],
    "text_config": MIXTRAL | {"intermediate_size_mlp": 1024, "interleave_moe_layer_step": 2},
}


@pytest.fixture
def read(tmp_path):
    def options_of(config, engine="vllm", tp=1, ep=1):
        (tmp_path / "config.json").write_text(json.dumps(config))
        _, tables = adapters()[engine].campaign_for(ServedModel(tmp_path, tp, ep))
        return tomllib.loads(tables)["options"]

    return options_of


def compressed(weights, inputs=None):
    def group(given):
        return given and {"type": "float", "num_bits": 8, **given}

    groups = {"group_0": {"weights": group(weights), "input_activations": group(inputs)}}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


COMPRESSED_BLOCKS = compressed(
    {"strategy": "block", "block_structure": [128, 64]}, {"strategy": "group"}
)


@pytest.mark.parametrize(
    ("config", "served", "sizes"),
    [
        (QWEN, {"tp": 2}, (128, 384, 2048, 8)),
        (QWEN, {"tp": 4, "ep": 4}, (32, 768, 2048, 8)),
        (QWEN, {"tp": 1, "ep": 8}, (16, 768, 2048, 8)),
        (QWEN, {"engine": "sglang", "tp": 8, "ep": 4}, (32, 384, 2048, 8)),
        (DEEPSEEK, {"tp": 8}, (256, 256, 7168, 8)),
        (DEEPSEEK, {"engine": "sglang", "tp": 8}, (257, 256, 7168, 9)),
        (DEEPSEEK, {"engine": "sglang", "tp": 8, "ep": 8}, (32, 2048, 7168, 8)),
        (DEEPSEEK_V32, {"engine": "sglang", "tp": 8}, (256, 256, 7168, 8)),
        (QWEN_NEXT, {"engine": "sglang", "tp": 8, "ep": 8}, (17, 768, 2048, 9)),
        (GLM_VISION, {"engine": "sglang"}, (129, 768, 2048, 9)),
        (DEEPSEEK_VISION, {"engine": "sglang", "tp": 8}, (257, 256, 7168, 9)),
        (GLM_5, {"engine": "sglang"}, (129, 768, 2048, 9)),
        (GLM_5, {"engine": "sglang", "tp": 2, "ep": 2}, (64, 768, 2048, 8)),
        (LING, {"engine": "sglang"}, (129, 768, 2048, 9)),
        (
            LING | {"moe_shared_expert_intermediate_size": 64},
            {"engine": "sglang"},
            (128, 768, 2048, 8),
        ),
        (MIXTRAL, {"tp": 2}, (8, 7168, 4096, 2)),
        (DBRX, {"tp": 8}, (16, 1344, 6144, 4)),
        (HUNYUAN, {}, (64, 3072, 4096, 8)),
        (NEMOTRON, {}, (512, 768, 1024, 8)),
        ({"hidden_size": 1, "text_config": MIXTRAL}, {}, (8, 14336, 4096, 2)),
        ({"thinker_config": {"text_config": QWEN}}, {}, (128, 768, 2048, 8)),
    ],
)
def test_each_gpu_gets_its_share_of_the_experts(read, config, served, sizes):
    options = read(config, **served)
    assert (
        tuple(map(options.get, ("experts", "intermediate_size", "hidden_size", "top_k"))) == sizes
    )
    assert options.get("gated", True) == (config is not NEMOTRON)


def test_a_block_fp8_model_has_tables_for_its_linear_layers(read):
    assert "dense" not in read(QWEN)
    assert read(QWEN | BLOCK_FP8, tp=2)["dense"] == [[2560, 2048], [2048, 2048]]
    attention = [[2112, 7168], [3072, 1536], [4096, 512], [7168, 2048]]
    mlp, shared = [[4608, 7168], [7168, 2304]], [[512, 7168], [7168, 256]]
    assert read(DEEPSEEK, tp=8)["dense"] == attention + mlp + shared
    assert read(DEEPSEEK, "sglang", tp=8)["dense"] == attention + mlp
    assert read(QWEN_NEXT | BLOCK_FP8, tp=2)["dense"][2:] == [[768, 2048], [2048, 384]]
    indexed = DEEPSEEK_V32 | {"index_n_heads": 64, "index_head_dim": 128}
    assert read(indexed, tp=8)["dense"] == [*attention, [8192, 1536], *mlp, *shared]
    llama = [[1024, 4096], [4096, 512], [14336, 4096], [4096, 7168]]
    assert read(LLAMA_4 | BLOCK_FP8, tp=2)["dense"] == llama
    ernie = QWEN | BLOCK_FP8 | {"moe_layer_start_index": 1, "moe_num_shared_experts": 2}
    assert read(ernie)["dense"][2:] == [[12288, 2048], [2048, 6144], [3072, 2048], [2048, 1536]]
    # A quarter of this shared expert is not a whole number of blocks.
    assert read(QWEN_NEXT | BLOCK_FP8, tp=4, ep=4)["dense"][2:] == []


@pytest.mark.parametrize(("tp", "side"), [(2, 128), (4, 64), (8, 32)])
def test_vllm_gives_a_divided_expert_smaller_blocks_and_the_dense_layers_not(read, tp, side):
    options = read(QWEN | BLOCK_FP8, tp=tp)
    assert options["block_shape"] == [side, side]
    assert options.get("dense_block_shape", options["block_shape"]) == [128, 128]


@pytest.mark.parametrize(
    ("quantization", "block_shape"),
    [
        ({"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}, None),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, None),
        (compressed({"strategy": "tensor"}, {"strategy": "tensor"}), None),
        (COMPRESSED_BLOCKS, [128, 64]),
    ],
)
def test_fp8_is_recognised_in_each_format(read, quantization, block_shape):
    options = read(QWEN | {"quantization_config": quantization, "torch_dtype": "float16"})
    assert (options["fp8"], options.get("block_shape"), options["dtype"]) == (
        True,
        block_shape,
        "fp16",
    )


@pytest.mark.parametrize(
    ("quantization", "name"),
    [
        ({"quant_method": "awq", "bits": 4}, "awq"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "fp8", "weight_block_size": [1, 32]}, "MXFP8"),
        ({"quant_method": "fp8", "store_dtype": "mxfp4"}, "mxfp4 experts"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4"),
        (compressed({"strategy": "channel"}, {"strategy": "token"}), "float8 by channel"),
        (compressed({"strategy": "tensor"}), r"\(weights in float8 by tensor\)"),
        (compressed({"type": "int", "num_bits": 4, "strategy": "group"}), "int4 by group"),
        ("fp8", "does not name"),
    ],
)
def test_any_other_scheme_is_refused_by_name(read, quantization, name):
    with pytest.raises(InputError, match=f"quantised with .*{name}"):
        read(QWEN | {"quantization_config": quantization})


def test_a_scheme_in_modelopts_own_file_counts(read, tmp_path):
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    with pytest.raises(InputError, match="NVFP4"):
        read(QWEN)


@pytest.mark.parametrize(
    ("config", "served", "message"),
    [
        ({"architectures": ["LlamaForCausalLM"], "hidden_size": 8}, {}, "experts of Llama"),
        (QWEN | {"num_experts": "128"}, {}, "'num_experts' must be one whole number"),
        (HUNYUAN | {"moe_topk": [1, 2]}, {}, "If layers differ"),
        (QWEN | {"num_experts_per_tok": 200}, {}, "not exceed the number of experts"),
        (QWEN, {"tp": 5}, "768, cannot be divided among 5"),
        (QWEN, {"tp": 3, "ep": 3}, "128, cannot be divided among 3"),
        (QWEN, {"tp": 3}, "attention heads, 32, cannot be divided among 3"),
        (MIXTRAL | {"num_local_experts": 1}, {}, "a dense model"),
        (QWEN, {"tp": 4, "ep": 2}, "among all its GPUs"),
        (QWEN, {"engine": "sglang", "ep": 2}, "multiple of --ep"),
        (QWEN | BLOCK_FP8, {"engine": "sglang", "tp": 4}, "192 of an expert's 768 columns"),
        (QWEN | BLOCK_FP8, {"tp": 16}, "48 of an expert's 768 columns"),
        (QWEN | {"quantization_config": COMPRESSED_BLOCKS}, {"tp": 4}, "192 of an expert's 768"),
        ([QWEN], {}, "expected a JSON object"),
    ],
)
def test_a_model_that_cannot_be_served_so_is_refused_with_its_cause(read, config, served, message):
    with pytest.raises(InputError, match=message):
        read(config, **served)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(read, tmp_path, encoding):
    (saved := tmp_path / "saved.json").write_bytes(
        json.dumps(QWEN, indent=2).replace("\n", "\r\n").encode(encoding)
    )
    _, tables = adapters()["vllm"].campaign_for(ServedModel(saved, 1, 1))
    assert tomllib.loads(tables)["options"] == read(QWEN)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("expert = 4", "'options.expert' is not a known key"),
        ("batch_sizes = [0]", "'options.batch_sizes' must be from 1"),
        ("block_shape = [128, 128]", "come with `fp8 = true`"),
        ("fp8 = true\nblock_shape = [100, 128]", "powers of 2"),
        ("dense = [[128, 128]]", "come with a `block_shape`"),
        ("shared_experts = 2", "fewer than `top_k`"),
    ],
)
def test_edited_options_are_checked(tmp_path, line, message):
    sizes = "experts = 4\nintermediate_size = 32\nhidden_size = 32\ntop_k = 2\n"
    head = 'kernels = "vllm:installed"\ndonor = "kernels:default"\n[options]\n'
    (path := tmp_path / "moe.toml").write_text(head + sizes + line)
    with pytest.raises(InputError, match=f"moe.toml: .*{message}"):
        Campaign.read(path).kernels()


@pytest.mark.slow
def test_init_takes_the_engine_from_a_donor_and_never_chooses_the_conv_kernels(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    (folder := tmp_path / "triton_3_6_0").mkdir()
    (folder / "E=128,N=768,device_name=NVIDIA_H200.json").write_text('{"1": {"num_warps": 4}}')
    refusal = answer(tmp_path, "init", "--donor", folder.name, code=2)
    assert "SGLang's tables" in refusal["error"] and "--model" in refusal["next_step"]
    assert "--engine is missing" in answer(tmp_path, "init", "--model", ".", code=2)["error"]
    answer(tmp_path, "init", "--donor", folder.name, "--model", ".")
    campaign = Campaign.read(tmp_path / "campaign.toml")
    contents = campaign.contents
    assert len({campaign.kernels(), campaign.kernels()}) == 1  # `inspect` keys its workers by them.
    assert (contents.kernels, contents.donor) == ("sglang:installed", folder.name)
    assert (contents.rule.min_gain, contents.timing.cache) == (1.02, "cold")
