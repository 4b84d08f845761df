"""Whole campaigns on both engines' real kernels and loaders, under Triton's interpreter."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import triton

import manual
from support import answer, tunecamp
from tunecamp.adapters import adapters
from tunecamp.campaign.results import Results
from tunecamp.settings import Rule
from tunecamp.store.records import Records

pytestmark = pytest.mark.slow

MOE = "E=2,N=32,device_name=CPU_(Triton_interpreter)"
SHIPPED = "sglang/srt/layers/moe/moe_runner/triton_utils/configs"
KEYS = [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096]
# The simulated time goes by the number of loads, so the large tile always wins.
SLOW = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 16, "BLOCK_SIZE_K": 16, "GROUP_SIZE_M": 1}
FAST = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}
BRIEF = """
[timing]
rounds = 2
max_rounds = 2
torch_shapes = 0
[rule]
name = "plain"
repeats = 2
controls = 2
"""


def write_table(path, config, keys=KEYS):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(dict.fromkeys(keys, config)))


def write_campaign(folder, engine, options, more, hidden_size=32):
    sizes = 'experts = 2\nintermediate_size = 32\ntop_k = 1\ndtype = "fp16"\n'
    head = f'kernels = "{engine}:installed"\n{more}\n[options]\n{sizes}{options}\n'
    (folder / "moe.toml").write_text(f"{head}hidden_size = {hidden_size}{BRIEF}")


@pytest.fixture
def installed(unpacked, with_engines, tmp_path):
    """A copy of the engines to which a test may add tables, and the variables that select it."""
    copy = shutil.copytree(unpacked, tmp_path / "site", copy_function=shutil.copy2)
    path = with_engines["PYTHONPATH"].replace(str(unpacked), str(copy))
    return copy, with_engines | {"PYTHONPATH": path}


def test_sglangs_pair_is_retuned_from_another_tritons_table_and_served(tmp_path, installed):
    site, env = installed
    write_table(site / SHIPPED / f"triton_3_1_0/{MOE}.json", SLOW)
    write_table(tmp_path / "old/triton_3_2_0/E=2,N=32,device_name=Old.json", FAST)
    down = FAST | {"BLOCK_SIZE_N": 32, "USE_TMA": True}
    write_table(tmp_path / "old/triton_3_3_0/E=2,N=32,device_name=Old_down.json", down)
    # With none of SGLang's own tables for NVIDIA to suggest configs, only the donor's are tried.
    for table in (site / SHIPPED).glob("*/*NVIDIA*"):
        table.unlink()
    search = '[search]\nstrategy = "climb"\nrefine_steps = 0'
    write_campaign(tmp_path, "sglang", "batch_sizes = [2]", f'donor = "old"\n{search}')

    result = answer(tmp_path, "run", "moe.toml", "--device", "cpu", env=env)
    assert (result["tuned"], result["audit"]["ok"]) == (1, True)
    assert result["audit"]["records"]["confirmed"] == result["audit"]["tuned"] == 2
    assert f"SGLang 1.0.1 uses: its table triton_3_1_0/{MOE}.json" in " ".join(result["notes"])
    (entry,) = (
        e
        for e in json.loads((tmp_path / "records/moe/campaign.json").read_text())["entries"]
        if e["hold"]
    )
    assert [(case["m"], "skewed" in case["shape"]) for case in entry["hold"]] == [
        (2, False),
        (3, False),
        (2, True),
    ]

    export, setting = shlex.split(result["to_load"][-1])
    variable, _, served = setting.partition("=")
    assert (export, variable) == ("export", "SGLANG_MOE_CONFIG_DIR")
    own = "triton_" + triton.__version__.replace(".", "_")
    files = {file.relative_to(served).as_posix() for file in Path(served).rglob("*.json")}
    others = {
        f"configs/{f.parent.name}/{f.name}"
        for f in (site / SHIPPED).glob("*/*")
        if MOE not in f.name
    }
    assert others and files == others | {f"configs/{own}/{MOE}{end}.json" for end in ("", "_down")}
    for end, config in (("", FAST), ("_down", down)):
        table = json.loads(Path(served, f"configs/{own}/{MOE}{end}.json").read_text())
        assert table == {str(m): config if m == 2 else SLOW for m in KEYS}
    report = (tmp_path / result["report"]).read_text()
    assert "| 2 | tuned: confirmed |" in report and f"python/{SHIPPED}" in report
    assert "Copied whole" not in report
    subject = report.partition("## What was measured")[2].partition("##")[0]
    assert "E=2 experts of size N=32" in subject and "SGLang 1.0.1 uses" in subject
    assert "not part of the campaign" not in report and "Routing changes" not in report
    # The other batch sizes were left out on purpose, and so need no attention.
    assert result["reasons"] == {"excluded": len(KEYS) - 1, "confirmed": 1}
    screen = tunecamp(tmp_path, "status", "moe.toml", env=env).stdout
    assert "Needs attention" in screen and "lacking" not in screen + report
    assert "could not be timed" not in report and "options leave it out | 17 |" in report

    # Half of a pair was never measured, and an edit of the engine's kernel outdates the records.
    half = shutil.copytree(tmp_path / result["tables"], tmp_path / "half")
    shutil.copy(tmp_path / f"records/moe/donor/{own}/{MOE}_down.json", half / own)
    with (site / "sglang/kernels/ops/moe/fused_moe_triton_kernels.py").open("a") as kernels:
        kernels.write("# An edit.\n")
    audit = answer(
        tmp_path, "audit-donor", "half", "--records", "records/moe", "--kernels", site, code=1
    )
    assert {problem["kind"] for problem in audit["problems"]} == {"unsupported", "kernels_mismatch"}


def test_vllms_defaults_are_retuned_and_its_loaders_read_the_tables_back(tmp_path, installed):
    site, env = installed
    options = "fp8 = true\nblock_shape = [32, 32]\ndense = [[128, 32], [64, 32]]\nbatch_sizes = [1]"
    chosen = ["fused_moe", "w8a8_block-N=128-K=32-dtype=fp8_w8a8-block_shape=32x32"]
    tile = "BLOCK_SIZE_M = 16\nBLOCK_SIZE_N = 128\nGROUP_SIZE_M = 1\nnum_warps = 4\nnum_stages = 2"
    spaces = f"[space.fused_moe]\n{tile}\n[space.w8a8_block]\n{tile}"
    more = f'donor = "kernels:default"\nfamilies = {json.dumps(chosen)}\n{spaces}'
    write_campaign(tmp_path, "vllm", options, more, hidden_size=96)

    result = answer(tmp_path, "run", "moe.toml", "--device", "cpu", env=env)
    assert (len(result["families"]), result["tuned"], result["audit"]["ok"]) == (2, 2, True)
    origin = "its default heuristic, with keys added where its config changes (17, 65)"
    assert f"vLLM 0.35.0 uses: {origin}" in " ".join(result["notes"])
    (_, source, target), (_, setting) = map(shlex.split, result["to_load"][1::2])
    variable, _, served = setting.partition("=")
    assert variable == "VLLM_TUNED_CONFIG_FOLDER"
    assert Path(target) == site / "vllm/model_executor/layers/quantization/utils/configs"
    (moe,), (dense,) = Path(served).iterdir(), Path(source).parent.iterdir()
    assert moe.name == f"{MOE},dtype=fp8_w8a8,block_shape=[32,32].json"
    assert dense.name == moe.name.replace("E=2,N=32", "N=128,K=32")
    for table, keys in ((moe, 20), (dense, 18)):
        widths = [config["BLOCK_SIZE_N"] for config in json.loads(table.read_text()).values()]
        assert widths == [128] + [32] * (keys - 1)

    # Writing the folder again removes the tables that no longer gain, and none of the user's.
    write_table(own := moe.with_name("E=9,N=9,device_name=Mine.json"), FAST)
    adapter, folder = adapters()["vllm"], tmp_path / result["tables"]
    Results(Records(folder.parent), Rule(min_gain=100, repeats=2, controls=2)).write_tables()
    lines = adapter.deploy(folder, moe.parents[1], lambda: (sys.executable, os.environ | env))
    assert lines == ["No entry gained, so vLLM needs no new table."]
    assert list(moe.parents[1].rglob("*.json")) == [own]

    # An engine that passed over its variable would fail the read-back.
    loader = site / "vllm/model_executor/layers/fused_moe/fused_moe.py"
    loader.write_text(loader.read_text().replace("envs.VLLM_TUNED_CONFIG_FOLDER", "None"))
    refusal = answer(tmp_path, "emit-tables", "moe.toml", code=1, env=env)
    assert f"vLLM does not load {moe.name} as emitted" in refusal["error"]


def test_other_cards_tables_are_ranked_against_what_the_engine_would_load(tmp_path, installed):
    site, env = installed
    write_table(site / SHIPPED / f"triton_3_1_0/{MOE}.json", SLOW)
    write_table(tmp_path / "fast/E=2,N=32,device_name=Fast.json", FAST)
    # Only the second table of this pair is at fault, since a tile's side must be a power of 2.
    write_table(tmp_path / "odd/E=2,N=32,device_name=Odd.json", FAST)
    down = {2: FAST, 4: FAST | {"BLOCK_SIZE_N": 24}}
    (tmp_path / "odd/E=2,N=32,device_name=Odd_down.json").write_text(json.dumps(down))
    write_table(tmp_path / "other/E=4,N=32,device_name=Other.json", FAST)
    write_campaign(tmp_path, "sglang", "batch_sizes = [2, 4]", 'donor = "fast"')
    command = ("rank-donors", "moe.toml", "--device", "cpu")
    fast, own, odd = answer(tmp_path, *command, "odd", env=env)["donors"]
    assert (own["donor"], odd["donor"]) == ("SGLang's own configs", "odd")
    assert "the campaign's" in fast["donor"] and fast["gain"] > own["gain"]
    assert (fast["cases"], fast["failures"], len(odd["failures"])) == (1, [], 1)
    assert "M=4" in odd["failures"][0]
    refusal = answer(tmp_path, *command, "other", code=2, env=env)
    assert "other has no table for fused_moe-E=2-N=32" in refusal["error"]


def test_the_guides_set_up_is_checked_with_no_gpu(tmp_path, with_engines):
    sizes = {"hidden_size": 2048, "moe_intermediate_size": 768, "num_attention_heads": 32}
    (model := tmp_path / "Qwen3-30B-A3B").mkdir()
    config = {**sizes, "num_experts": 128, "num_experts_per_tok": 8, "torch_dtype": "bfloat16"}
    (model / "config.json").write_text(json.dumps(config))
    init, dry_run, _ = manual.lines("docs/moe.md", "sh")
    manual.run(tmp_path, init)
    assert "E=128,N=384,device_name=NVIDIA_H200" in manual.run(tmp_path, dry_run, with_engines)


def test_a_dry_run_for_a_shortened_card_name_suggests_the_full_one(tmp_path, with_engines):
    (tmp_path / "moe.toml").write_text(
        'kernels = "sglang:installed"\ndonor = "kernels:default"\n[options]\nexperts = 128\n'
        "intermediate_size = 768\nhidden_size = 2048\ntop_k = 8\nbatch_sizes = [1]\n"
    )
    dry_run = ("run", "moe.toml", "--dry-run", "--card", "NVIDIA H100")
    notes = "\n".join(answer(tmp_path, *dry_run, env=with_engines)["notes"])
    assert "default heuristic (it ships one for NVIDIA_H100_80GB_HBM3, if" in notes


def test_a_dry_run_names_the_tables_of_a_card_that_is_not_there(tmp_path, with_engines):
    config = {
        "hidden_size": 7168,
        "intermediate_size": 2048,
        "num_experts": 256,
        "num_experts_per_tok": 8,
    }
    config |= {
        "num_attention_heads": 56,
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    answer(tmp_path, "init", "moe.toml", "--engine", "vllm", "--model", ".", "--tp", "8")
    work = answer(
        tmp_path, "run", "moe.toml", "--dry-run", "--card", "NVIDIA H200 NVL", env=with_engines
    )
    assert work["families"]["fused_moe"]["entries"] >= 18
    assert not any(family["unmeasured"] for family in work["families"].values())
    moe = "E=256,N=256,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128]"
    notes = "\n".join(work["notes"])
    assert f"uses: its table {moe}.json" in notes and f"uses: its table {moe}_down.json" in notes
    assert "N=2688,K=7168,device_name=NVIDIA_H200_NVL," in notes

    # vLLM reads a _down table only on Hopper, and Triton has no such FP8 on Ampere.
    dry_run = ("run", "moe.toml", "--dry-run", "--card")
    notes = "\n".join(answer(tmp_path, *dry_run, "NVIDIA L40S", env=with_engines)["notes"])
    assert "sm_89, with 99 KiB" in notes and "NVIDIA_L40S" in notes and "_down" not in notes
    refusal = answer(tmp_path, *dry_run, "NVIDIA A100-SXM4-80GB", code=2, env=with_engines)
    assert "FP8" in refusal["error"] and "This GPU is sm_80" in refusal["error"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--card", "NVIDIA H200"], "nothing can be measured"),
        (["--dry-run", "--card", "H200"], "AMD or NVIDIA"),
    ],
)
def test_a_card_is_named_only_for_a_dry_run_and_in_full(tmp_path, flags, message):
    assert message in answer(tmp_path, "run", "moe.toml", *flags, code=2)["error"]


def test_another_release_is_refused_with_what_to_do(tmp_path):
    (tmp_path / "site/sglang").mkdir(parents=True)
    (tmp_path / "site/sglang/__init__.py").write_text('__version__ = "0.5.2"')
    write_campaign(
        tmp_path,
        "sglang",
        "",
        'donor = "kernels:default"\n[stacks.main]\nenv = { PYTHONPATH = "site" }',
    )
    done = tunecamp(tmp_path, "run", "moe.toml", "--device", "cpu")
    assert done.returncode == 2
    assert (
        "SGLang 0.5.2 is installed, and tunecamp supports 1.0.1.\nInstall sglang==1.0.1"
        in done.stderr
    )
