"""Both engines' real kernels give the reference's results when the families launch them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tunecamp.tables.pairs import split
from tunecamp_engines.keys import BATCH_SIZES

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("engine", ["sglang", "vllm"])]


def launch_layers(engine, mode, environment):
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    env |= environment | ({"TRITON_INTERPRET": "1"} if mode == "interpret" else {})
    command = [sys.executable, Path(__file__).with_name("launch_layers.py"), engine, mode]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_kind_of_layer_is_right_and_a_wrong_scale_is_caught(engine, with_engines):
    found = launch_layers(engine, "interpret", with_engines)
    assert "rel_l2 of 'out'" in found.pop("two scales in a tile")
    assert found == dict.fromkeys(found, "right") and len(found) > 10


@pytest.mark.gpu
def test_every_kind_of_layer_is_right_on_a_gpu(engine, with_engines):
    found = launch_layers(engine, "gpu", with_engines)
    assert found == dict.fromkeys(found, "right") and len(found) > 10


def test_the_old_table_gives_every_batch_size_what_the_heuristic_gives_it(engine, with_engines):
    found = launch_layers(engine, "tables", with_engines)
    added = {"sglang": [21, 22], "vllm": [33, 65, 97, 129, 513, 2708, 2709]}[engine]
    assert (found["keys"], found["changed"]) == (sorted([*BATCH_SIZES, *added]), [])
    # A batch that leaves experts idle is tested at more sizes, and at each with both routings.
    assert found["cases"] == {
        "1": [[1, False]],
        "4": [[m, skewed] for skewed in (False, True) for m in (4, 6, 5)],
        "64": [[64, False], [57, False], [80, False], [64, True]],
    }


def test_a_worker_without_a_gpu_compiles_the_code_that_hopper_would_run(engine, with_engines):
    found = launch_layers(engine, "compile", with_engines)
    first, second = found["moe"]
    if engine == "sglang":
        assert first["swap_ab"] == first["USE_GDC"] == first["c_sorted"] == "True"
        assert "a_desc" not in second  # It would be a constant if it were None.
        # Its second GEMM would start early if it came straight after the first.
        assert found["order"] == ["gemm", "fill", "gemm"]
    else:
        assert first["SWAP_AB"] == first["USE_TMA_B"] == first["C_IS_SORTED"] == "True"
        assert second["USE_TMA_A"] == "True"
        assert found["order"] == ["gemm", "gemm"]

    pairs = [split(config) for config in found["moe candidates"]]
    separate = [(first, second) for first, second in pairs if second]
    assert all(first["BLOCK_SIZE_M"] == second["BLOCK_SIZE_M"] for first, second in separate)
    assert any(first["BLOCK_SIZE_N"] != second["BLOCK_SIZE_N"] for first, second in separate)
    assert {bool(second and second.get("USE_TMA")) for _, second in pairs} == {False, True}
    assert any("SPLIT_K" in config for config in found["dense candidates"]) == (engine == "sglang")

    # vLLM ships such tiles, and the climb must be able to start from them.
    beside = found["beside a tile that is too deep"]
    assert {config["BLOCK_SIZE_N"] for config in beside} >= {32, 64, 128}
    assert len({config["num_stages"] for config in beside}) >= 3
    assert found["stages"] == {"7": None, "8": "its stages would not fit in shared memory"}
    assert not found["eight stages fit"]
    assert found["blocks of a refined model"] == [64, 128]
    # On AMD, SGLang's loader would replace this tile with one that was never measured.
    assert not found["shallow dense tile on sm_90"]
    assert bool(found["shallow dense tile on gfx942"]) == (engine == "sglang")
