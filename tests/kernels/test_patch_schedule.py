"""The compiled patch kernel never waits forever, and each product reads what it should."""

import itertools
import re
from unittest import mock

import pytest
import torch

from kernels.simulated_ttgir import Program
from support import descriptors_in
from tunecamp.shapes import ConvShape
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels.conv import implicit_gemm, patch, patch_schedule
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device

pytestmark = pytest.mark.slow
FEW_PROCESSORS = Device("cuda", 90, 2, 232_448)
SQUARE = ConvShape(3, 136, 13, 16, 72, 3, 3, ph=1, pw=1)
CASES = {
    "shared-patches": (SQUARE, Tiles(128, 64, 64, PATH="patch", num_stages=4), False),
    "split": (SQUARE, Tiles(64, 64, 64, SPLIT_K=2, PATH="patch", num_stages=3), False),
    "two-consumers": (SQUARE, Tiles(128, 64, 64, PATH="pingpong", num_stages=5), True),
    "kept-weights": (
        ConvShape(9, 136, 1, 64, 128, 1, 1),
        Tiles(64, 64, 64, PATH="pingpong", num_stages=4),
        False,
    ),
    "merged-groups": (
        ConvShape(5, 64, 16, 16, 64, 3, 3, ph=1, pw=1, groups=16),
        Tiles(128, 32, 32, PATH="patch", num_stages=6),
        True,
    ),
}


def compiled(shape, tiles, residual):
    """The layer that the kernel computes, its launch, and the launch's arguments by name."""
    layer = Layer.of(shape, "nhwc")._replace(residual=residual)
    x = torch.empty(1024, dtype=torch.float16, device="meta")
    with mock.patch.object(patch, "Launcher", wraps=patch.Launcher) as launcher:
        run = implicit_gemm.plan(layer, tiles, FEW_PROCESSORS)
    operands = (x, x, x, x, None, x if residual else None)
    launches = replay(lambda: run(*operands), TARGETS["sm_90"], compile=True)
    kernel, _, *sizes = launcher.call_args.args
    (launch,) = (each for each in launches if each.kernel.name == "patch_kernel")
    arguments = dict(zip(kernel.arg_names[-len(sizes) :], sizes, strict=True))
    return (
        patch_schedule.flattened(implicit_gemm.fit(layer, tiles, FEW_PROCESSORS).core),
        launch,
        arguments,
    )


@pytest.mark.parametrize("name", CASES)
def test_every_tile_sums_each_of_its_taps_and_channels_once(name):
    layer, launch, arguments = compiled(*CASES[name])
    plan, (programs,), ttgir = arguments["PLAN"], launch.grid, launch.kernel.asm["ttgir"]
    assert plan.keeps_weights == (name in ("kept-weights", "merged-groups"))
    assert arguments["tiles"] > programs
    summed = []
    for program in range(programs):
        for (part, p, n, q, k), steps in Program(ttgir, arguments, program, programs).run().tiles:
            group = 0 if plan.split else part
            for (_, (*w_group, tap, w_k, c), _), (_, (x_group, row, *x_rest), page) in steps:
                r, s = divmod(tap, layer.S)
                assert (w_group, x_group, w_k) == ([group], group, k)
                assert row + page // (plan.tap_pages or 1) == p + r - layer.ph
                assert x_rest == [n, q + s - layer.pw, c]
                summed.append((group, p, n, q, k, tap, c))
    sizes = (layer.groups, layer.P, layer.N, layer.Q, layer.K, layer.taps, layer.C)
    steps = (1, plan.rows, plan.images, plan.columns, plan.block_n, 1, plan.block_k)
    assert sorted(summed) == list(itertools.product(*map(range, [0] * 7, sizes, steps)))


def test_a_stage_that_is_never_released_is_noticed():
    _, launch, arguments = compiled(*CASES["shared-patches"])
    broken = re.sub(r".*arrive_barrier.*\n", "", launch.kernel.asm["ttgir"], count=1)
    with pytest.raises(AssertionError, match="every role waits"):
        Program(broken, arguments, 0, launch.grid[0]).run()


@pytest.mark.parametrize(
    ("shape", "residual", "count"),
    [
        (SQUARE, True, 5),
        (ConvShape(3, 136, 13, 16, 72, 3, 3, 2, 2, 1, 1), False, 6),
        (ConvShape(3, 136, 13, 16, 3, 1, 1), True, 2),
    ],
    ids=["halo", "stride", "output-by-pointer"],
)
def test_the_kernel_prefetches_its_descriptors_and_nothing_else(shape, residual, count):
    _, launch, _ = compiled(shape, CASES["shared-patches"][1], residual)
    declared, prefetched = descriptors_in(launch.kernel.asm["ptx"])
    assert (prefetched, len(prefetched)) == (declared, count)
