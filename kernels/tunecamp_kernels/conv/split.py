"""The second half of split-K: adds the partial results of several programs.

A kernel of its own needs no atomics and no zeroed memory, so the sum is the same on every run,
and calls on different streams share nothing.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from tunecamp_kernels.conv.layer import FusedRun, Layer, Run
from tunecamp_kernels.device import Device
from tunecamp_kernels.epilogue import activate, add_residual, scale_and_shift
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import (
    aligned,
    alignment,
    await_inputs,
    cdiv,
    index,
    needs_int64,
    overlap_options,
)

_BLOCK = 512


@triton.jit(do_not_specialize=("elements", "stride_k", "channels"))
def _sum_kernel(
    partial_ptr, bias_ptr, y_ptr, scale_ptr, residual_ptr, elements, stride_k, channels,
    SPLITS: tl.constexpr, ALIGN: tl.constexpr, ACTIVATION: tl.constexpr,
    INT64: tl.constexpr, OVERLAP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    elements = aligned(index(elements, INT64), ALIGN)
    offsets = index(tl.program_id(0), INT64) * BLOCK + tl.arange(0, BLOCK)
    live = offsets < elements
    acc = tl.zeros((BLOCK,), tl.float32)
    await_inputs(OVERLAP)
    # Unrolled, so that all loads are in flight together.
    for split in tl.static_range(SPLITS):
        acc += tl.load(partial_ptr + split * elements + offsets, mask=live)
    acc = scale_and_shift(acc, scale_ptr, bias_ptr, offsets // stride_k % channels, live)
    acc = activate(add_residual(acc, residual_ptr, offsets, live), ACTIVATION)
    tl.store(y_ptr + offsets, acc, mask=live)


def plan(layer: Layer, splits: int, partial: Run, device: Device) -> FusedRun:
    """`partial` writes `splits` float32 tensors that are laid out like the output."""
    elements = layer.y_elements
    sizes = (elements, layer.P * layer.Q if layer.y_layout == "nchw" else 1, layer.groups * layer.K)
    constants = {
        "SPLITS": splits,
        "ALIGN": min(alignment(elements), 4),
        "ACTIVATION": layer.activation,
        "INT64": needs_int64(splits * elements),
        "BLOCK": _BLOCK,
        **overlap_options(device, layer.flops),
    }
    add = Launcher(_sum_kernel, cdiv(elements, _BLOCK), *sizes, **constants)

    def run(
        x: torch.Tensor,
        w: torch.Tensor,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        scale: torch.Tensor | None = None,
        residual: torch.Tensor | None = None,
    ) -> None:
        partials = torch.empty(splits * elements, dtype=torch.float32, device=y.device)
        partial(x, w, None, partials)
        add(partials, bias, y, scale, residual)

    return run
