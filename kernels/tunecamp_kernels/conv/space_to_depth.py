"""Packs a layer of very few channels, such as a network's first, so that the patch path can run it.

Each block of sh × sw input pixels becomes one pixel with all their channels, and the padding is
written out. The weight is rearranged alike, which leaves a layer of stride 1 with a smaller filter.
The pixels under one of its rows are adjacent in memory, so the copy engine reads them as a single
pixel that overlaps its neighbours. A 7×7 filter of stride 2 over 3 channels thus becomes a 4×1
filter over 64 channels.
"""

from __future__ import annotations

import triton
import triton.language as tl

from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import (
    await_inputs,
    cdiv,
    divide,
    divider,
    overlap_options,
    power_of_two,
    round_up,
    within,
)

_MOST_CHANNELS = 64
_TILE_ELEMENTS = 2048
_SIZES = (
    *("x_programs", "N", "H", "W", "rows", "columns", "ph", "pw", "K", "R", "S"),
    *("by_rows", "by_columns", "by_r", "by_s"),
)


@triton.jit
def _move_blocks(
    source_ptr, target_ptr, program, N, H, W, rows, columns, by_rows, by_columns, ph, pw,
    PLANAR: tl.constexpr, C: tl.constexpr, SH: tl.constexpr, SW: tl.constexpr,
    DEPTH: tl.constexpr, OVERLAP: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    """BLOCK_M pixels of the target, which is [N, rows, columns, DEPTH]."""
    m = program * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    line, column = divide(m, columns, by_columns)
    n, row = divide(line, rows, by_rows)
    top, left = row * SH - ph, column * SW - pw
    d = tl.arange(0, BLOCK_C)[None, :]
    i, j, c = d // (SW * C), d // C % SW, d % C
    if PLANAR:
        source = ((n * C * H + top) * W + left) + ((c * H + i) * W + j)
    else:
        source = ((n * H + top) * W + left) * C + ((i * W + j) * C + c)
    inside = (n < N) & (i < SH) & within(top + i, H) & within(left + j, W)
    await_inputs(OVERLAP)
    tile = tl.load(source_ptr + source, mask=inside, other=0.0)
    tl.store(target_ptr + m * DEPTH + d, tile, mask=(n < N) & (d < DEPTH))


@triton.jit(do_not_specialize=_SIZES)
def _space_to_depth_kernel(
    x_ptr, packed_x_ptr, w_ptr, packed_w_ptr,
    x_programs, N, H, W, rows, columns, ph, pw, K, R, S, by_rows, by_columns, by_r, by_s,
    X_PLANAR: tl.constexpr, W_PLANAR: tl.constexpr, C: tl.constexpr, SH: tl.constexpr,
    SW: tl.constexpr, DEPTH: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0)
    if program < x_programs:
        _move_blocks(
            x_ptr, packed_x_ptr, program, N, H, W, rows, columns, by_rows, by_columns, ph, pw,
            X_PLANAR, C, SH, SW, DEPTH, OVERLAP, BLOCK_M, BLOCK_C,
        )  # fmt: skip
    else:
        _move_blocks(
            w_ptr, packed_w_ptr, program - x_programs, K, R, S, tl.cdiv(R, SH), tl.cdiv(S, SW),
            by_r, by_s, 0, 0, W_PLANAR, C, SH, SW, DEPTH, OVERLAP, BLOCK_M, BLOCK_C,
        )  # fmt: skip


def _depth(layer: Layer) -> int:
    """The channels of a packed pixel, which starts on a 16-byte boundary."""
    return round_up(layer.C * layer.sh * layer.sw, 8)


def packed(layer: Layer) -> Layer:
    """The layer that is left to compute."""
    rows, columns = cdiv(layer.R, layer.sh), cdiv(layer.S, layer.sw)
    return Layer(
        *(layer.N, columns * _depth(layer), layer.P + rows - 1, layer.Q),
        *(layer.K, rows, 1, layer.P, layer.Q),
        y_layout=layer.y_layout,
        activation=layer.activation,
        residual=layer.residual,
        shared_channels=(columns - 1) * _depth(layer),
    )


def serves(layer: Layer) -> bool:
    plain = layer.groups == layer.dh == layer.dw == 1 and layer.taps > 1
    if not (plain and layer.C < 16 and _depth(layer) <= _MOST_CHANNELS):
        return False
    left = packed(layer)
    # The patch path reads a pointwise layer as one long row, so its pixels must not overlap.
    return not (layer.int64 or left.int64 or (left.pointwise and left.shared_channels))


def plan_pack(layer: Layer, device: Device) -> Launcher:
    """A launch that takes x, packed x, w and packed w."""
    left, depth = packed(layer), _depth(layer)
    block_c = power_of_two(depth)
    block_m = _TILE_ELEMENTS // block_c
    x_programs = cdiv(left.x_elements // depth, block_m)
    programs = x_programs + cdiv(left.w_elements // depth, block_m)
    image = left.H, left.row_elements // depth
    sizes = (
        *(x_programs, layer.N, layer.H, layer.W, *image, layer.ph, layer.pw),
        *(layer.K, layer.R, layer.S, *map(divider, (*image, left.R, left.C // depth))),
    )
    constants = {
        "X_PLANAR": layer.x_layout == "nchw",
        "W_PLANAR": layer.w_layout == "nchw",
        "C": layer.C,
        "SH": layer.sh,
        "SW": layer.sw,
        "DEPTH": depth,
        "BLOCK_M": block_m,
        "BLOCK_C": block_c,
        **overlap_options(device, layer.flops),
    }
    return Launcher(_space_to_depth_kernel, programs, *sizes, **constants)
