"""Convolution as a matrix product whose left operand is gathered through pointers.

Row m of the product is the output pixel (n, p, q), and column k an output channel. The reduction
runs over taps (r, s) and input channels c, and reads

    x[n, c, p·sh − ph + r·dh, q·sw − pw + s·dw]

or zero outside the image. It is one flat loop, so that Triton pipelines its loads across taps.
Sizes are run-time arguments, so shapes share binaries. This path runs any layer on any GPU.
"""

from __future__ import annotations

import triton
import triton.language as tl

from tunecamp_kernels.conv.layer import CHANNEL_BLOCK, FusedRun, Layer, fused_run
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.epilogue import activate, add_residual, scale_and_shift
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
)

_LAYER_SIZES = Layer._fields[: Layer._fields.index("groups") + 1]
_SIZES = (
    *(*_LAYER_SIZES, "steps", "split_steps", "group_m", "by_tiles", "by_groups", "by_band"),
    *("by_group_m", "by_last_rows", "by_plane", "by_q", "by_c_blocks", "by_s"),
)
_BLOCK = tl.constexpr(CHANNEL_BLOCK)


@triton.jit
def _planar_offsets(image, pixel, stride_n, ALIGN: tl.constexpr):
    """Where pixels lie in channel 0 of an NCHW tensor. Runs of ALIGN stay in one image."""
    offsets = image * stride_n + pixel
    return tl.max_contiguous(tl.multiple_of(offsets, ALIGN), ALIGN)


@triton.jit(do_not_specialize=_SIZES)
def _gather_kernel(
    x_ptr, w_ptr, bias_ptr, y_ptr, scale_ptr, residual_ptr,
    N, C, H, W, K, R, S, P, Q, sh, sw, ph, pw, dh, dw, groups, steps, split_steps, group_m,
    by_tiles, by_groups, by_band, by_group_m, by_last_rows, by_plane, by_q, by_c_blocks, by_s,
    X_LAYOUT: tl.constexpr, W_LAYOUT: tl.constexpr, Y_LAYOUT: tl.constexpr,
    POINTWISE: tl.constexpr, FOLD_MIDDLE: tl.constexpr, FOLD_INNER: tl.constexpr,
    C_ALIGN: tl.constexpr, K_ALIGN: tl.constexpr, PLANE_ALIGN: tl.constexpr,
    ACTIVATION: tl.constexpr, INT64: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    X_PLANAR: tl.constexpr = X_LAYOUT == "nchw"
    Y_PLANAR: tl.constexpr = Y_LAYOUT == "nchw"
    X_TURNED: tl.constexpr = X_PLANAR and LAST_AXIS_FIRST
    Y_TURNED: tl.constexpr = Y_PLANAR and LAST_AXIS_FIRST
    C = aligned(index(C, INT64), C_ALIGN)
    K = aligned(index(K, INT64), K_ALIGN)
    W = index(W, INT64)
    plane = aligned(index(P, INT64) * Q, PLANE_ALIGN)
    M = N * plane
    depth = C * R * S

    # Programs are numbered (split, group, tile), all on the one grid axis that has no low limit.
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(K, BLOCK_N)
    program = index(tl.program_id(0), INT64)
    part, tile = divide(program, tiles_m * tiles_n, by_tiles)
    split, group = divide(part, groups, by_groups)
    # Tiles walk down a band of `group_m` rows first, so that programs share operands in L2.
    band, tile = divide(tile, group_m * tiles_n, by_band)
    band_rows = tl.minimum(tiles_m - band * group_m, group_m)
    by_rows = tl.where(band_rows == group_m, by_group_m, by_last_rows)
    tile_n, tile_m = divide(tile, band_rows, by_rows)
    m = (band * group_m + tile_m) * BLOCK_M + tl.arange(0, BLOCK_M)
    image, in_image = divide(m, plane, by_plane)
    k = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    lanes = tl.arange(0, BLOCK_K)

    x_plane = plane if POINTWISE else index(H, INT64) * W
    if X_PLANAR:
        stride_xn, stride_xc, stride_xw = groups * C * x_plane, x_plane, 1
    elif X_LAYOUT == "nhwc":
        stride_xn, stride_xc, stride_xw = groups * C * x_plane, 1, groups * C
    else:
        stride_xn, stride_xc, stride_xw = tl.cdiv(C, _BLOCK) * _BLOCK * x_plane, 1, _BLOCK

    # `pixel` is the offset of the first tap, which may lie in the padding.
    if POINTWISE and X_PLANAR:
        pixel = _planar_offsets(image, in_image, stride_xn, PLANE_ALIGN)
    elif POINTWISE:
        pixel = m * stride_xw
    else:
        p, q = divide(in_image, Q, by_q)
        top, left = p * sh - ph, q * sw - pw
        pixel = image * stride_xn + (top * W + left) * stride_xw
        # Rows past M start below the image, so the test for padding masks them too.
        top = outer(tl.where(m < M, top, H), X_TURNED)
        left = outer(left, X_TURNED)
    x_ptrs = x_ptr + outer(group * C * stride_xc + pixel, X_TURNED)
    w_ptrs = w_ptr + ((group * K + k) * depth)[None, :]

    first = split * split_steps
    c_blocks = tl.cdiv(C, BLOCK_K)
    tap, block = divide(first, c_blocks, by_c_blocks)
    r0, s0 = divide(tap, S, by_s)
    c0 = block * BLOCK_K
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    for step in range(first, tl.minimum(first + split_steps, steps)):
        if FOLD_INNER:
            # A step takes the next BLOCK_K terms in the weight's own order, across taps.
            term = step * BLOCK_K + lanes
            live = term < depth
            terms = outer(term, not X_TURNED)
            slow = terms // (FOLD_INNER * FOLD_MIDDLE)
            middle, fast = terms // FOLD_INNER % FOLD_MIDDLE, terms % FOLD_INNER
            if W_LAYOUT == "nchw":
                c, r, s = slow, middle, fast
            else:
                r, s, c = slow, middle, fast
        else:
            # A step takes BLOCK_K channels of one tap. Counting spares a division in each step.
            term = (r0 * S + s0) * C + c0 + lanes
            live = c0 + lanes < C
            r, s, c = r0, s0, outer(c0 + lanes, not X_TURNED)
            c0 = tl.where(c0 + BLOCK_K < C, c0 + BLOCK_K, 0)
            c0 = tl.multiple_of(c0, BLOCK_K)
            s0 += (c0 == 0).to(s0.dtype)
            r0 += (s0 == S).to(r0.dtype)
            s0 = tl.where(s0 == S, 0, s0)

        if X_LAYOUT == "nchwc":
            offsets = c // _BLOCK * (x_plane * _BLOCK) + c % _BLOCK
        else:
            offsets = c * stride_xc
        if POINTWISE:
            inside = outer(m < M, X_TURNED)
        else:
            offsets += (r * dh * W + s * dw) * stride_xw
            row, column = top + r * dh, left + s * dw
            inside = (row >= 0) & (row < H) & (column >= 0) & (column < W)
        x = tl.load(x_ptrs + offsets, mask=inside & outer(live, not X_TURNED), other=0.0)
        w = tl.load(w_ptrs + term[:, None], mask=live[:, None] & (k < K)[None, :], other=0.0)
        acc = tl.dot(tl.trans(x) if X_TURNED else x, w, acc)

    channel = group * K + k
    acc = scale_and_shift(acc, scale_ptr, bias_ptr, channel[None, :], (k < K)[None, :])
    if residual_ptr is None:
        # Narrowed first, the tile is half as large when it moves to the layout of the store.
        acc = activate(acc, ACTIVATION).to(y_ptr.dtype.element_ty)
    y_ptr += split * M * groups * K
    if Y_PLANAR:
        rows = _planar_offsets(image, in_image, groups * K * plane, PLANE_ALIGN)
        columns = channel * plane
    else:
        rows, columns = m * (groups * K), channel
    rows, columns = outer(rows, Y_TURNED), outer(columns, not Y_TURNED)
    y_ptrs = y_ptr + rows + columns
    result = tl.trans(acc) if Y_TURNED else acc
    stored = outer(m < M, Y_TURNED) & outer(k < K, not Y_TURNED)
    if residual_ptr is not None:
        result = activate(add_residual(result, residual_ptr, rows + columns, stored), ACTIVATION)
    tl.store(y_ptrs, result, mask=stored)


def folds(layer: Layer) -> bool:
    """Whether steps run across taps. One tap's channels may be too few, or far apart."""
    if layer.taps == 1 or layer.x_layout == "nchwc":
        return False
    return layer.w_layout == "nchw" or layer.C < 16 or layer.C in (24, 40)


def steps(layer: Layer, block_k: int) -> int:
    """The length of the reduction loop."""
    if folds(layer):
        return cdiv(layer.C * layer.taps, block_k)
    return layer.taps * cdiv(layer.C, block_k)


def stage_bytes(tiles: Tiles) -> int:
    return 2 * (tiles.BLOCK_M + tiles.BLOCK_N) * tiles.BLOCK_K


def plan(layer: Layer, tiles: Tiles, device: Device) -> FusedRun:
    """With SPLIT_K above 1, the output holds that many partial results, one after another."""
    total = steps(layer, tiles.BLOCK_K)
    tiles_m, tiles_n = cdiv(layer.M, tiles.BLOCK_M), cdiv(layer.K, tiles.BLOCK_N)
    programs, group_m = tiles_m * tiles_n * layer.groups, min(tiles.GROUP_SIZE_M, tiles_m)
    divisors = (
        *(tiles_m * tiles_n, layer.groups, group_m * tiles_n, group_m, tiles_m % group_m or 1),
        *(layer.P * layer.Q, layer.Q, cdiv(layer.C, tiles.BLOCK_K), layer.S),
    )
    sizes = (
        *(*layer[: len(_LAYER_SIZES)], total, cdiv(total, tiles.SPLIT_K), group_m),
        *map(divider, divisors),
    )
    fold = (layer.R, layer.S) if layer.w_layout == "nchw" else (layer.S, layer.C)
    middle, inner = fold if folds(layer) else (0, 0)
    planar = layer.y_layout == "nchw"
    constants = {
        "X_LAYOUT": layer.x_layout,
        "W_LAYOUT": layer.w_layout if inner else "nhwc",
        "Y_LAYOUT": layer.y_layout,
        "POINTWISE": layer.pointwise and layer.x_layout != "nchwc",
        "FOLD_MIDDLE": middle,
        "FOLD_INNER": inner,
        "C_ALIGN": alignment(layer.C),
        "K_ALIGN": 1 if planar else alignment(layer.K),
        "PLANE_ALIGN": alignment(layer.P * layer.Q) if planar else 1,
        "ACTIVATION": layer.activation,
        "INT64": layer.int64 or needs_int64(layer.y_elements * tiles.SPLIT_K),
        "BLOCK_M": tiles.BLOCK_M,
        "BLOCK_N": tiles.BLOCK_N,
        "BLOCK_K": tiles.BLOCK_K,
        "num_warps": tiles.num_warps,
        "num_stages": tiles.num_stages,
        **overlap_options(device, layer.flops * (tiles.SPLIT_K == 1)),
        **dict(tiles.options),
    }
    return fused_run(Launcher(_gather_kernel, programs * tiles.SPLIT_K, *sizes, **constants))
