"""The GPU benchmark's steps are rehearsed on the CPU, so that no GPU time goes to their faults."""

import itertools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support import answer

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
MODEL = {"hidden_size": 64, "moe_intermediate_size": 32, "num_experts": 2, "num_experts_per_tok": 1}
SPACE = """
[space.fused_moe]
BLOCK_SIZE_M = 16
BLOCK_SIZE_N = 64
BLOCK_SIZE_K = 64
GROUP_SIZE_M = 1
num_warps = 4
num_stages = 2
"""


def benchmark(folder, *words, env=None):
    program = Path(__file__).with_name("rehearse_benchmark.py")
    command = [sys.executable, program, "sglang", "config.json", ".", *words]
    environment = os.environ | (env or {})
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_every_step_runs_on_the_file_that_init_writes(tmp_path, with_engines):
    (tmp_path / "config.json").write_text(json.dumps(MODEL | {"dtype": "float16"}))
    answer(tmp_path, "init", "moe.toml", "--engine", "sglang", "--model", ".")
    text = (tmp_path / "moe.toml").read_text()
    text = text.replace("# batch_sizes = [1, 64, 4096]", "batch_sizes = [1]")
    text = text.replace("[timing]", "[timing]\nrounds = 2\nmax_rounds = 2")
    text = text.replace("[rule]", '[rule]\nname = "plain"\nrepeats = 2\ncontrols = 2')
    (tmp_path / "moe.toml").write_text(text + SPACE)

    steps = "campaign", "afresh", "exhaustive", "script"
    done = benchmark(tmp_path, *steps, "--sizes", "1", env=with_engines)
    assert "Traceback" not in done.stderr, done.stderr
    assert "1 of 19 entries tuned" in done.stdout
    assert "     1  even" in done.stdout and "(same config)" not in done.stdout
    assert "M=1: the search's best takes" in done.stdout
    assert "the script's 1,920 configs would take" in done.stdout

    refused = benchmark(tmp_path, "exhaustive", "--sizes", "3", env=with_engines)
    assert "did not search M=3" in refused.stderr


@pytest.mark.slow
def test_no_step_follows_a_campaign_that_did_not_finish(tmp_path):
    (tmp_path / "records").mkdir()
    done = benchmark(tmp_path, "campaign", "exhaustive")
    assert done.returncode == 1
    assert "would look fast" in done.stderr and "no finished campaign" in done.stderr


def test_the_scripts_sample_has_the_grids_share_of_configs_that_spill(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    sample = runpy.run_path(str(BENCHMARKS / "moe.py"))["_sample"]
    values = itertools.product((16, 32, 64, 128, 256), (32, 64, 128, 256), (4, 8), (2, 3, 4, 5))
    names = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "num_warps", "num_stages"
    grid = [dict(zip(names, each, strict=True)) for each in values]

    def share(configs):
        registers = [c["BLOCK_SIZE_M"] * c["BLOCK_SIZE_N"] / (32 * c["num_warps"]) for c in configs]
        return sum(each >= 256 for each in registers) / len(configs)

    assert share(sample(grid)) == share(grid) == 0.1
