"""Moves channels to the fastest axis, and pads them with zeros to a whole number of wide loads.

An input [N, C, H, W] becomes [N, ⌈C/64⌉, H, W, 64] or [N, H, W, C], and a weight [K, C, R, S]
becomes [K, R, S, C]. Both are batches of transposes, and share one launch. Weights are packed on
every call: no cache could notice an update made through `.data`, or between replays of a graph.

Groups of a few channels would fill little of a tile. Several are therefore merged into one group,
whose weight is block-diagonal: each filter gets zeros for the channels of the other groups.
Zero times a NaN or an infinity is NaN, so such an input spreads over all the merged groups.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from tunecamp.family import Config, for_backend
from tunecamp_kernels.conv.layer import CHANNEL_BLOCK, FusedRun, Layer
from tunecamp_kernels.device import Device
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import (
    LAST_AXIS_FIRST,
    aligned,
    alignment,
    await_inputs,
    cdiv,
    divide,
    divider,
    index,
    needs_int64,
    outer,
    overlap_options,
    power_of_two,
    round_up,
)

FEW_CHANNELS = 16
"""Below this, blocks of 64 channels would be mostly padding."""
SMALL_GROUP = 16
"""Wider groups fill enough of a tile by themselves."""
DEFAULT: Config = {"BLOCK_C": 64, "BLOCK_M": 64, "num_warps": 4, "num_stages": 1}
_SIZES = (
    *("x_programs", "C", "x_padded", "pixels", "plane", "Q", "stride_p", "stride_q"),
    *("w_channels", "w_padded", "taps", "filters", "merged"),
    *("by_x_m", "by_x_c", "by_w_m", "by_w_c", "by_q", "by_filters", "by_merged"),
)


@triton.jit
def _move_tile(
    source_ptr, target_ptr, program, C, padded, pixels, plane, by_m, by_c, window, diagonal,
    PLANAR: tl.constexpr, BLOCKED: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr,
):  # fmt: skip
    """One tile of [batch, C, plane] or [batch, plane, C] to [batch, pixels, padded].

    The target is in blocks of BLOCKED channels, unless that is 0. `window` is None, or
    (Q, by_q, stride_p, stride_q) to take only the pixels that a stride reaches. `diagonal` is None,
    or (filters, by_filters, merged, by_merged) to put each group's channels after those before it.
    """
    program, tile_m = divide(program, tl.cdiv(pixels, BLOCK_M), by_m)
    batch, tile_c = divide(program, tl.cdiv(padded, BLOCK_C), by_c)
    m = outer(tile_m * BLOCK_M + tl.arange(0, BLOCK_M), LAST_AXIS_FIRST)
    c = outer(tile_c * BLOCK_C + tl.arange(0, BLOCK_C), not LAST_AXIS_FIRST)
    pixel, own = m, c
    if window is not None:
        p, q = divide(m, window[0], window[1])
        pixel = p * window[2] + q * window[3]
    if diagonal is not None:
        group, _ = divide(batch, diagonal[0], diagonal[1])
        _, place = divide(group, diagonal[2], diagonal[3])
        own = c - place * C
    exists = c < C if diagonal is None else (own >= 0) & (own < C)
    source = (batch * C + own) * plane + pixel if PLANAR else (batch * plane + pixel) * C + own
    target = (c // BLOCKED * pixels + m) * BLOCKED + c % BLOCKED if BLOCKED else m * padded + c
    await_inputs(OVERLAP)
    tile = tl.load(source_ptr + source, mask=(m < pixels) & exists, other=0.0)
    tl.store(target_ptr + batch * pixels * padded + target, tile, mask=(m < pixels) & (c < padded))


@triton.jit(do_not_specialize=_SIZES)
def _pack_kernel(
    x_ptr, packed_x_ptr, w_ptr, packed_w_ptr,
    x_programs, C, x_padded, pixels, plane, Q, stride_p, stride_q, w_channels, w_padded, taps,
    filters, merged, by_x_m, by_x_c, by_w_m, by_w_c, by_q, by_filters, by_merged,
    MERGES: tl.constexpr,
    X_PLANAR: tl.constexpr, W_PLANAR: tl.constexpr, BLOCKED: tl.constexpr, STRIDED: tl.constexpr,
    PLANE_ALIGN: tl.constexpr, C_ALIGN: tl.constexpr, INT64: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr, W_BLOCK_C: tl.constexpr, W_BLOCK_M: tl.constexpr,
):  # fmt: skip
    program = index(tl.program_id(0), INT64)
    if program < x_programs:
        if x_ptr is not None:
            _move_tile(
                x_ptr, packed_x_ptr, program, C, aligned(x_padded, C_ALIGN),
                aligned(index(pixels, INT64), PLANE_ALIGN), aligned(plane, PLANE_ALIGN),
                by_x_m, by_x_c, (Q, by_q, stride_p, stride_q) if STRIDED else None, None,
                X_PLANAR, BLOCKED, OVERLAP, BLOCK_C, BLOCK_M,
            )  # fmt: skip
    elif w_ptr is not None:
        _move_tile(
            w_ptr, packed_w_ptr, program - x_programs, w_channels, aligned(w_padded, C_ALIGN),
            taps, taps, by_w_m, by_w_c, None,
            (filters, by_filters, merged, by_merged) if MERGES else None,
            W_PLANAR, 0, OVERLAP, W_BLOCK_C, W_BLOCK_M,
        )  # fmt: skip


class Packing(NamedTuple):
    """Which operands of a layer move, and the layer that is left to compute."""

    x: bool
    w: bool
    packed: Layer


def has_small_groups(layer: Layer) -> bool:
    return layer.groups > 1 and not layer.batched and max(layer.C, layer.K) <= SMALL_GROUP


def mergeable(layer: Layer, block_k: int, block_n: int) -> int:
    """How many small groups fit in one tile's channels. It divides the number of groups."""
    most = min(block_k // layer.C, block_n // layer.K) if has_small_groups(layer) else 1
    return max(count for count in range(1, max(1, most) + 1) if layer.groups % count == 0)


def packing(layer: Layer, *, x: bool, merged: int = 1) -> Packing:
    """The weight moves if its channels are apart, or if `merged` groups are to become one.

    With `x`, so does an input that gains by it.
    """
    if merged > 1:
        wide = layer._replace(C=layer.C * merged, K=layer.K * merged, groups=layer.groups // merged)
        return packing(wide, x=x)._replace(w=True)
    channels = layer.C
    if x and layer.groups == 1:
        channels = round_up(layer.C, 4 if layer.C <= 4 else 8)
    x = x and (layer.x_layout == "nchw" or channels != layer.C)
    packed = layer._replace(w_layout="nhwc", C=channels)
    if x:
        blocked = layer.x_layout == "nchw" and layer.groups == 1 and layer.C >= FEW_CHANNELS
        packed = packed._replace(x_layout="nchwc" if blocked else "nhwc")
    if x and layer.subsamples:
        packed = packed._replace(H=layer.P, W=layer.Q, sh=1, sw=1)
    return Packing(x, (layer.w_layout == "nchw" and layer.taps > 1) or channels != layer.C, packed)


def plan_pack(layer: Layer, moves: Packing, config: Config, device: Device) -> Launcher:
    """A launch that takes x, packed x, w and packed w, with None for a pair that does not move."""
    options: dict[str, Any] = {**DEFAULT, **for_backend(config, device.backend)}
    packed = moves.packed
    pixels, plane = packed.H * packed.W, layer.H * layer.W
    blocked = packed.x_layout == "nchwc"
    x_padded = round_up(packed.C, CHANNEL_BLOCK) if blocked else packed.groups * packed.C
    block_c = min(options["BLOCK_C"], power_of_two(x_padded))
    block_m = options["BLOCK_M"] * min(options["BLOCK_C"] // block_c, 4)
    x_tiles = cdiv(pixels, block_m), cdiv(x_padded, block_c)
    x_programs = moves.x * layer.N * math.prod(x_tiles)

    w_block_m = min(power_of_two(layer.taps), 32)
    w_block_c = min(power_of_two(packed.C), 128)
    w_tiles = cdiv(layer.taps, w_block_m), cdiv(packed.C, w_block_c)
    programs = x_programs + moves.w * layer.groups * layer.K * math.prod(w_tiles)
    merged = layer.groups // packed.groups
    sizes = (
        *(x_programs, layer.groups * layer.C, x_padded, pixels, plane),
        *(layer.Q, layer.sh * layer.W, layer.sw, layer.C, packed.C, layer.taps),
        *(layer.K, merged, *map(divider, (*x_tiles, *w_tiles, layer.Q, layer.K, merged))),
    )
    constants = {
        **options,
        "MERGES": merged > 1,
        "X_PLANAR": layer.x_layout == "nchw",
        "W_PLANAR": moves.w and layer.w_layout == "nchw",
        "BLOCKED": CHANNEL_BLOCK if blocked else 0,
        "STRIDED": pixels != plane,
        "PLANE_ALIGN": alignment(pixels) if moves.x and pixels == plane else 1,
        "C_ALIGN": alignment(x_padded, packed.C) if moves.w else alignment(x_padded),
        "INT64": needs_int64(layer.x_elements, packed.x_elements, packed.w_elements),
        "BLOCK_C": block_c,
        "BLOCK_M": block_m,
        "W_BLOCK_C": moves.w * w_block_c,
        "W_BLOCK_M": moves.w * w_block_m,
        **overlap_options(device, layer.flops),
    }
    return Launcher(_pack_kernel, programs, *sizes, **constants)


def plan(moves: Packing, pack: Launcher, inner: FusedRun) -> FusedRun:
    """Packs into temporary tensors, on which `inner` computes `moves.packed`."""
    x_elements, w_elements = moves.packed.x_elements, moves.packed.w_elements

    def run(
        x: torch.Tensor,
        w: torch.Tensor,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        scale: torch.Tensor | None = None,
        residual: torch.Tensor | None = None,
    ) -> None:
        x_pair = (x, x.new_empty(x_elements)) if moves.x else (None, None)
        w_pair = (w, w.new_empty(w_elements)) if moves.w else (None, None)
        pack(*x_pair, *w_pair)
        x, w = x if x_pair[1] is None else x_pair[1], w if w_pair[1] is None else w_pair[1]
        inner(x, w, bias, y, scale, residual)

    return run
