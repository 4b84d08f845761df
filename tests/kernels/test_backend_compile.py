"""Compiles the back end's own kernels for GPUs that are absent."""

import pytest
import torch

from tunecamp.devices import backends
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels.backend import folding, group_norm, runtime

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_the_fold_and_the_group_statistics_compile(target):
    x = torch.empty(1, 64, 64, 128, dtype=torch.bfloat16, device="meta").permute(0, 3, 1, 2)
    vector, layers = torch.empty(128), folding.MOST_LAYERS
    out = torch.empty(layers, 2, 128, device="meta")

    def launch():
        folding.fold((128,) * layers, 1e-5, *[None, *[vector] * 4] * layers, out=out)
        group_norm.statistics(x, vector, None, 32, 1e-5, vector, out=out)

    try:
        fold, add_up, _ = replay(launch, TARGETS[target], compile=True)
    finally:  # These plans are for a GPU that is not there.
        folding._plan.cache_clear()
        group_norm._plan.cache_clear()
    assert fold.grid == (layers,)
    if target == "sm_90":
        assert "ld.global.v4.b32" in add_up.kernel.asm["ptx"]


def test_convnexts_widening_layer_keeps_its_gelu_short_and_in_registers():
    def listing(activation):
        x, w, y = (
            torch.empty(size, dtype=torch.float16, device="meta", memory_format=torch.channels_last)
            for size in ((32, 96, 56, 56), (384, 96, 1, 1), (32, 384, 56, 56))
        )
        operands = (x, w, None, w.new_empty(384), None, runtime.Geometry(), activation, None)
        try:
            (launch,) = replay(
                lambda: runtime.convolve(*operands, out=y), TARGETS["sm_90"], compile=True
            )
        finally:
            runtime._plan.cache_clear()
        cuda = backends()["cuda"]
        return cuda.read_listing(*cuda.disassemble(launch.kernel))

    plain, gelu = listing(None), listing("gelu")
    assert gelu.spills == 0
    # Each of two consumers has 128 sums in a thread. `erf` takes 34 instructions for each.
    assert len(gelu.instructions) - len(plain.instructions) < 12 * 2 * 128
