"""Convolution in which each output channel reads one input channel.

There is no sum over channels for the tensor cores to do, so each thread adds up its own taps.
The kernel here runs on any GPU, and loads an input anew for each tap. On Hopper, `stencil.py` takes
its place.
"""

from __future__ import annotations

import triton
import triton.language as tl

from tunecamp_kernels.conv import stencil
from tunecamp_kernels.conv.layer import FusedRun, Layer, fused_run
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.device import Device
from tunecamp_kernels.epilogue import activate, add_residual, scale_and_shift
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import (
    LAST_AXIS_FIRST,
    aligned,
    alignment,
    await_inputs,
    cdiv,
    index,
    outer,
    overlap_options,
    power_of_two,
)

_SIZES = ("N", "H", "W", "P", "Q", "sh", "sw", "ph", "pw", "dh", "dw", "groups", "R")
_MOST_UNROLLED = 15


@triton.jit(do_not_specialize=_SIZES)
def _depthwise_kernel(
    x_ptr, w_ptr, bias_ptr, y_ptr, scale_ptr, residual_ptr,
    N, H, W, P, Q, sh, sw, ph, pw, dh, dw, groups, R,
    S: tl.constexpr, MULTIPLIER: tl.constexpr, PLANAR: tl.constexpr, ALIGN: tl.constexpr,
    ACTIVATION: tl.constexpr, INT64: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    TURNED: tl.constexpr = PLANAR and LAST_AXIS_FIRST
    groups, W = aligned(index(groups, INT64), ALIGN), index(W, INT64)
    K, plane = groups * MULTIPLIER, index(P, INT64) * Q
    program, tiles_n = index(tl.program_id(0), INT64), tl.cdiv(K, BLOCK_N)
    m = outer(program // tiles_n * BLOCK_M + tl.arange(0, BLOCK_M), TURNED)
    k = outer(program % tiles_n * BLOCK_N + tl.arange(0, BLOCK_N), not TURNED)
    n, pixel = m // plane, m % plane
    top, left = pixel // Q * sh - ph, pixel % Q * sw - pw
    if PLANAR:
        x_ptrs, stride_w = x_ptr + ((n * groups + k // MULTIPLIER) * H + top) * W + left, 1
        y_row, y_column = (n * K + k) * plane, pixel
    else:
        x_ptrs = x_ptr + ((n * H + top) * W + left) * groups + k // MULTIPLIER
        y_row, y_column, stride_w = m * K, k, groups
    y_ptrs = y_ptr + y_row + y_column
    live = (n < N) & (k < K)
    acc = tl.zeros(live.shape, tl.float32)
    await_inputs(OVERLAP)
    for r in range(R):
        row = top + r * dh
        for s in tl.static_range(S):
            column = left + s * dw
            inside = live & (row >= 0) & (row < H) & (column >= 0) & (column < W)
            x = tl.load(x_ptrs + (r * dh * W + s * dw) * stride_w, mask=inside, other=0.0)
            w = tl.load(w_ptr + (k * R + r) * S + s, mask=k < K, other=0.0)
            acc += x.to(tl.float32) * w.to(tl.float32)
    acc = scale_and_shift(acc, scale_ptr, bias_ptr, k, k < K)
    acc = add_residual(acc, residual_ptr, y_row + y_column, live)
    tl.store(y_ptrs, activate(acc, ACTIVATION), mask=live)


def serves(layer: Layer) -> bool:
    return layer.C == 1 and layer.groups > 1 and layer.K < 16 and layer.S <= _MOST_UNROLLED


def plan(layer: Layer, config: Stencil, device: Device) -> FusedRun:
    """Any config runs any layer: where the stencil kernel cannot take it, the plain one does."""
    if stencil.serves(layer, device) and stencil.fits(layer, config):
        return stencil.plan(layer, config, device)
    return plan_plain(layer, config, device)


def plan_plain(layer: Layer, config: Stencil, device: Device) -> FusedRun:
    """Of the tile, only its area counts: it is a thread's share of the outputs."""
    planar = layer.x_layout == "nchw"
    channels = layer.groups * layer.K
    block_n = 4 if planar else min(config.BLOCK_C, power_of_two(channels))
    area = min(32, power_of_two(config.TILE_H * config.TILE_W))
    block_m = max(1, config.num_warps * area * (8 if planar else 32) // block_n)
    programs = cdiv(layer.M, block_m) * cdiv(channels, block_n)
    sizes = [getattr(layer, name) for name in _SIZES]
    constants = {
        "S": layer.S,
        "MULTIPLIER": layer.K,
        "PLANAR": planar,
        "ALIGN": 1 if planar else alignment(layer.groups),
        "ACTIVATION": layer.activation,
        "INT64": layer.int64,
        "BLOCK_M": block_m,
        "BLOCK_N": block_n,
        "num_warps": config.num_warps,
        **overlap_options(device),
    }
    return fused_run(Launcher(_depthwise_kernel, programs, *sizes, **constants))
