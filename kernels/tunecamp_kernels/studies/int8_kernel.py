"""Channels-last convolution of int8, with a limit on the elements that a thread copies at once.

Row m of the product is the output pixel (n, p, q), and column k an output channel. The reduction
runs over the terms (r·S + s)·C + c, which is the weight's own order, and reads

    x[n, p·sh − ph + r·dh, q·sw − pw + s·dw, c]

or zero outside the image. Both operands are contiguous along the reduction, as Hopper's 8-bit
matrix instructions require. The same source multiplies fp16, to compare the code.

Triton has no setting for a copy's width: it takes the widest that it can prove aligned. Every row
starts at a multiple of C, so what the kernel reveals of C (C_ALIGN) is the limit.
"""

from __future__ import annotations

import math
from typing import Any

import triton
import triton.language as tl

from tunecamp.family import Config, for_backend
from tunecamp_kernels.conv.layer import Layer, Run
from tunecamp_kernels.device import Device
from tunecamp_kernels.epilogue import requantise
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import (
    aligned,
    await_inputs,
    cdiv,
    check_choice,
    checked_block,
    grouped_tile,
    index,
    overlap_options,
    shrunk,
)

PORTABLE: Config = {
    "BLOCK_M": 64,
    "BLOCK_N": 64,
    "BLOCK_K": 64,
    "COPY_ELEMENTS": 16,
    "PATH": "gather",
    "num_warps": 4,
    "num_stages": 2,
}
_COPY_ELEMENTS = (1, 2, 4, 8, 16)
_PATHS = ("gather", "patch")
_GROUP_SIZE_M = tl.constexpr(8)
_SIZES = Layer._fields[: Layer._fields.index("groups") + 1]


@triton.jit(do_not_specialize=_SIZES)
def _int8_kernel(
    x_ptr, w_ptr, multiplier_ptr, y_ptr,
    N, C, H, W, K, R, S, P, Q, sh, sw, ph, pw, dh, dw, groups,
    POINTWISE: tl.constexpr, FOLD_C: tl.constexpr, FOLD_S: tl.constexpr,
    C_ALIGN: tl.constexpr, K_ALIGN: tl.constexpr, INT64: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    SUM: tl.constexpr = tl.int32 if x_ptr.dtype.element_ty == tl.int8 else tl.float32
    C = aligned(index(C, INT64), C_ALIGN)
    K = aligned(index(K, INT64), K_ALIGN)
    W = index(W, INT64)
    plane = index(P, INT64) * Q
    M = N * plane
    depth = C * R * S

    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(K, BLOCK_N)
    program = index(tl.program_id(0), INT64)
    tile_m, tile_n = grouped_tile(program % (tiles_m * tiles_n), tiles_m, tiles_n, _GROUP_SIZE_M)
    group = program // (tiles_m * tiles_n)
    m = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
    k = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    lanes = tl.arange(0, BLOCK_K)

    # `pixel` numbers the first tap, which may lie in the padding.
    if POINTWISE:
        pixel = m
    else:
        top = m % plane // Q * sh - ph
        left = m % plane % Q * sw - pw
        pixel = (m // plane * H + top) * W + left
        # Rows past M start below the image, so the test for padding masks them too.
        top, left = tl.where(m < M, top, H)[:, None], left[:, None]
    x_ptrs = x_ptr + ((pixel * groups + group) * C)[:, None]
    w_ptrs = w_ptr + ((group * K + k) * depth)[None, :]

    steps = tl.cdiv(depth, BLOCK_K) if FOLD_C else R * S * tl.cdiv(C, BLOCK_K)
    c0, s0, r0 = 0, 0, 0
    acc = tl.zeros((BLOCK_M, BLOCK_N), SUM)
    await_inputs(OVERLAP)
    for step in range(steps):
        if FOLD_C:
            # One tap's channels would not fill a step, so steps run across taps.
            term = step * BLOCK_K + lanes
            live = term < depth
            tap = term[None, :] // FOLD_C
            r, s, c = tap // FOLD_S, tap % FOLD_S, term[None, :] % FOLD_C
        else:
            # A step takes BLOCK_K channels of one tap. Counting spares a division in each step.
            term = (r0 * S + s0) * C + c0 + lanes
            live = c0 + lanes < C
            r, s, c = r0, s0, (c0 + lanes)[None, :]
            c0 = tl.where(c0 + BLOCK_K < C, c0 + BLOCK_K, 0)
            c0 = tl.multiple_of(c0, BLOCK_K)
            s0 += (c0 == 0).to(tl.int32)
            r0 += (s0 == S).to(tl.int32)
            s0 = tl.where(s0 == S, 0, s0)

        if POINTWISE:
            offsets, inside = c, (m < M)[:, None]
        else:
            offsets = (r * dh * W + s * dw) * (groups * C) + c
            row, column = top + r * dh, left + s * dw
            inside = (row >= 0) & (row < H) & (column >= 0) & (column < W)
        x = tl.load(x_ptrs + offsets, mask=inside & live[None, :], other=0)
        w = tl.load(w_ptrs + term[:, None], mask=live[:, None] & (k < K)[None, :], other=0)
        acc = tl.dot(x, w, acc, out_dtype=SUM)

    channel = group * K + k
    if multiplier_ptr is not None:
        acc = requantise(acc, tl.load(multiplier_ptr + channel, mask=k < K, other=0)[None, :])
    tl.store(
        y_ptr + (m * (groups * K))[:, None] + channel[None, :],
        acc.to(y_ptr.dtype.element_ty),
        mask=(m < M)[:, None] & (k < K)[None, :],
    )


def folds(layer: Layer) -> bool:
    """An 8-bit matrix instruction takes 32 terms."""
    return layer.taps > 1 and layer.C < 32


def fit(layer: Layer, config: Config) -> dict[str, Any]:
    """Any config runs any layer: blocks shrink to the sizes that they divide."""
    fitted: dict[str, Any] = {**PORTABLE, **config}
    check_choice("COPY_ELEMENTS", fitted["COPY_ELEMENTS"], _COPY_ELEMENTS)
    check_choice("PATH", fitted.pop("PATH"), _PATHS)
    depth = layer.C * layer.taps if folds(layer) else layer.C
    limits = (("BLOCK_M", layer.M, 16), ("BLOCK_N", layer.K, 16), ("BLOCK_K", depth, 32))
    for name, size, least in limits:
        fitted[name] = shrunk(checked_block(name, fitted[name], least), size, least)
    if layer.C % 2:
        # Single bytes are copied through registers, and a deeper step would spill.
        fitted["BLOCK_K"] = 32
    return fitted


def plan(layer: Layer, config: Config, device: Device) -> Run:
    """For dense NHWC tensors. The third holds each channel's multiplier (int32, not negative), or
    is None for raw sums."""
    fitted = fit(layer, for_backend(config, device.backend))
    programs = cdiv(layer.M, fitted["BLOCK_M"]) * cdiv(layer.K, fitted["BLOCK_N"]) * layer.groups
    sizes = layer[: len(_SIZES)]
    constants = {
        "POINTWISE": layer.pointwise,
        "FOLD_C": layer.C if folds(layer) else 0,
        "FOLD_S": layer.S if folds(layer) else 0,
        "C_ALIGN": math.gcd(layer.C, fitted.pop("COPY_ELEMENTS")),
        "K_ALIGN": math.gcd(layer.K, 16),
        "INT64": layer.int64,
        **overlap_options(device, layer.flops),
        **fitted,
    }
    return Launcher(_int8_kernel, programs, *sizes, **constants)
