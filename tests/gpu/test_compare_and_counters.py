"""compare and inspect on a real device. Run these alone, not in parallel."""

import pytest
import torch

from support import answer
from tunecamp.devices.nvidia.counters import NsightCompute
from tunecamp.errors import MachineError

pytestmark = pytest.mark.gpu

SHAPE = "N=1,C=64,H=56,W=56,K=64,R=3,S=3,ph=1,pw=1"


def test_counters_agree_with_the_hot_loop(tmp_path):
    if torch.version.hip or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an sm_90 GPU")
    try:
        NsightCompute()
    except MachineError:
        pytest.skip("needs Nsight Compute (ncu)")
    words = ["inspect", "--family", "conv_3x3_nhwc", "--shape", SHAPE, "--counters"]
    [arm] = answer(tmp_path, *words, "BLOCK_M=64 BLOCK_N=64 BLOCK_K=32")["arms"]
    [kernel], counts = arm["kernels"], arm["counters"]
    print(counts)
    # Every warp passes through the loop once for each of 9 taps and 2 blocks of channels.
    warps, passes = kernel["grid"][0] * kernel["warps"], 9 * 2
    least = warps * passes * kernel["hot_loop"]["instructions"]
    most = least + warps * kernel["whole"]["instructions"]
    assert 0.8 * least < counts["warp_instructions"] < 1.2 * most
    assert counts["global_to_shared_copies"] >= warps * passes * kernel["hot_loop"]["global"]
    assert None not in counts.values()


def test_a_tiny_tile_loses_and_cudnn_is_timed_in_a_graph(tmp_path):
    (tmp_path / "shapes.txt").write_text(SHAPE.replace("N=1", "N=32") + "\n")
    words = ["compare", "--family", "conv_3x3_nhwc", "--shapes", "shapes.txt"]
    words += ["--candidate", "BLOCK_M=16 BLOCK_N=16 BLOCK_K=16", "--reference", "torch"]
    result = answer(tmp_path, *words, "--fail-on-regression", code=1)
    [row] = result["rows"]
    assert row["standing"] == "regressed" and row["interval"][1] < 1
    assert 0.1 < row["reference_over_baseline"] < 10
    assert not result["notes"]
