"""Works out the sizes that one GPU gets of a model's layers."""

import math
from collections.abc import Iterator

from tunecamp.adapters import ServedModel
from tunecamp.adapters.engines.config import ModelConfig
from tunecamp.adapters.engines.facts import SGLANG, EngineFacts
from tunecamp.adapters.engines.options import ModelOptions, is_block_shape
from tunecamp.adapters.engines.quantization import quantization_of
from tunecamp.errors import InputError

# Architectures name the same size differently. The first key of each list that is set counts.
_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_TOP_K = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "top_k_experts",
    "moe_top_k",
    "moe_topk",
    "moe_k",
)
_INTERMEDIATE = (
    "expert_hidden_dim",
    "moe_intermediate_size",
    "ffn_hidden_size",
    "intermediate_size",
)
_HIDDEN = ("hidden_size", "d_model")
_SHARED = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_SHARED_SIZE = ("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
_DENSE_LAYERS = ("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")


def read_model(engine: EngineFacts, model: ServedModel) -> ModelOptions:
    """Raises InputError if the config lacks a size, or the sizes cannot be divided as asked."""
    config = ModelConfig(model.path)
    experts = config.needed("the number of experts", *_EXPERTS)
    if experts == 1:
        raise config.fault(
            f"{config.architecture} has one expert here, so it is a dense model.",
            "Name the config of a mixture-of-experts model.",
        )
    intermediate = config.needed("the size of an expert", *_INTERMEDIATE)
    hidden = config.needed("the hidden size", "moe_latent_size", *_HIDDEN)
    fp8, stored_block, refinable = quantization_of(config)
    fused = _fused_shared_experts(config, experts, model) if engine is SGLANG else 0
    n = _divided(config, "an expert's size", intermediate, _expert_tp(engine, model), "--tp")
    block_shape = stored_block
    if refinable and engine is not SGLANG:
        block_shape = _refined(stored_block, n, hidden, divided=n < intermediate)
    if n < intermediate and any(n % side for side in block_shape):
        raise config.fault(
            f"--tp {model.tp} leaves {n} of an expert's {intermediate} columns on each GPU, which "
            f"is not a whole number of quantisation blocks of {block_shape}.",
            f"Use a smaller --tp, or divide the experts instead with --ep {model.tp}.",
        )
    routed = _divided(config, "the number of experts", experts, model.ep, "--ep")
    heads = config.size("num_attention_heads", "n_heads")
    _divided(config, "the number of attention heads", heads, model.tp, "--tp")
    dense = _linear_layers(config, model.tp, stored_block, shared=not fused) if block_shape else ()
    dtype = config.values.get("dtype", config.values.get("torch_dtype"))
    options = ModelOptions(
        experts=routed + fused,
        intermediate_size=n,
        hidden_size=hidden,
        top_k=config.needed("the experts for each token", *_TOP_K) + fused,
        dtype="fp16" if dtype == "float16" else "bf16",
        shared_experts=fused,
        ep=model.ep,
        gated=not config.architecture.startswith("NemotronH"),
        fp8=fp8,
        block_shape=block_shape,
        dense=[list(sizes) for sizes in dict.fromkeys(dense) if all(sizes)],
        dense_block_shape=stored_block if stored_block != block_shape else [],
    )
    try:
        options.check()
    except InputError as error:
        raise config.fault(error.cause.replace("options.", ""), "Check the config.") from error
    return options


def _refined(block_shape: list[int], n: int, hidden: int, *, divided: bool) -> list[int]:
    """The blocks of vLLM's MoE layer, which it makes smaller if they do not divide an expert."""
    if not any(n % side for side in block_shape[: 2 if divided else 1]):
        return block_shape
    finer = [math.gcd(*block_shape, n, hidden)] * 2
    return finer if is_block_shape(finer) else block_shape


def _expert_tp(engine: EngineFacts, model: ServedModel) -> int:
    """The number of GPUs among which each expert's weights are divided."""
    tp, ep = model.tp, model.ep
    if engine is SGLANG and tp % ep:
        raise InputError(
            f"SGLang needs --tp to be a multiple of --ep, and they are {tp} and {ep}.",
            "Give the server's --tp-size and --ep-size.",
        )
    if engine is not SGLANG and ep > 1 and ep % tp:
        raise InputError(
            f"vLLM divides the experts among all its GPUs, so --ep cannot be {ep} with --tp {tp}.",
            "For --enable-expert-parallel, give --ep as the tensor- times the data-parallel size.",
        )
    return max(1, tp // ep)


def _divided(config: ModelConfig, what: str, size: int, parts: int, flag: str) -> int:
    if size % parts:
        raise config.fault(
            f"{what}, {size}, cannot be divided among {parts} GPUs.", f"Choose another {flag}."
        )
    return size // parts


def _fused_shared_experts(config: ModelConfig, experts: int, model: ServedModel) -> int:
    """How many shared experts SGLang adds to the routed ones, with its defaults on NVIDIA."""
    names, shared = set(config.architectures), config.size(*_SHARED)
    # With expert parallelism, these give each GPU a copy of it, and the others do not fuse it.
    if names & {"Qwen3NextForCausalLM", "BailingMoeV3ForCausalLM"}:
        return int(_shared_size(config) == config.size(*_INTERMEDIATE))
    if model.ep > 1:
        return 0
    # SGLang compares the architecture's exact name, so DeepseekV32ForCausalLM is not among these.
    if names & {"DeepseekV3ForCausalLM", "GlmMoeDsaForCausalLM"}:
        return int(experts == 256 and shared == 1)
    if names & {"Glm5NextForConditionalGeneration", "MiniCPM5ForCausalLM"}:
        return int(shared == 1)
    return shared if config.architecture.startswith(("Glm4Moe", "Glm4vMoe", "MiniMaxM3")) else 0


def _shared_size(config: ModelConfig) -> int:
    """The size of all the shared experts together."""
    count = 1 if config.architecture.startswith("Llama4") else config.size(*_SHARED)
    return config.size(*_SHARED_SIZE) or count * config.size(*_INTERMEDIATE)


def _linear_layers(
    config: ModelConfig, tp: int, block_shape: list[int], *, shared: bool
) -> Iterator[tuple[int, int]]:
    """Yields N and K of the attention's and the dense MLPs' GEMMs. A size may be 0 if unknown."""
    hidden, size = config.size(*_HIDDEN), config.size
    yield from _attention(config, hidden, tp)
    if value_width := size("linear_num_value_heads") * size("linear_value_head_dim"):
        key_width = size("linear_num_key_heads") * size("linear_key_head_dim")
        yield 2 * (key_width + value_width) // tp, hidden
        yield hidden, value_width // tp
    widths = []
    interleaved = size("interleave_moe_layer_step") > 1
    if size(*_DENSE_LAYERS) or interleaved or config.values.get("mlp_only_layers"):
        widths.append(size("intermediate_size_mlp", "intermediate_size"))
    if shared:
        widths.append(_shared_size(config))
    for width in widths:
        # Neither engine divides a block-FP8 MLP in the middle of a block.
        if tp == 1 or not any(width % (tp * side) for side in block_shape):
            yield 2 * width // tp, hidden
            yield hidden, width // tp


def _attention(config: ModelConfig, hidden: int, tp: int) -> Iterator[tuple[int, int]]:
    size = config.size
    if not (all_heads := size("num_attention_heads")):
        return
    heads = all_heads // tp
    if kv_rank := size("kv_lora_rank"):  # Multi-head latent attention.
        q_rank, plain, rotary = (
            size("q_lora_rank"),
            size("qk_nope_head_dim"),
            size("qk_rope_head_dim"),
        )
        yield q_rank + kv_rank + rotary, hidden
        yield heads * (plain + rotary), q_rank or hidden
        yield heads * (plain + size("v_head_dim")), kv_rank
        yield hidden, heads * size("v_head_dim")
        # Sparse attention adds an indexer, of which each GPU has a whole copy.
        yield size("index_n_heads") * size("index_head_dim"), q_rank
        return
    width = size("head_dim") or hidden // all_heads
    kv_heads = max(1, size("num_key_value_heads", "num_attention_heads") // tp)
    gated = config.values.get("attn_output_gate", config.architecture.startswith("Qwen3Next"))
    yield (heads * (2 if gated else 1) + 2 * kv_heads) * width, hidden
    yield hidden, heads * width
