"""Winograd's F(4×4, 3×3): a 4×4 output tile from 36 products instead of 144.

    Y = Aᵀ [ Σc (G g Gᵀ) ⊙ (Bᵀ d B) ] A

for a 3×3 filter g and a 6×6 input tile d. The sum over channels is 36 matrix products, which is a
pointwise convolution in 36 groups over the T tiles, so the implicit GEMM computes it. Its
operands keep the layout of the layer: [T, 36, C] for `nhwc`, and [36, C, T] for `nchw`, where T is
padded to a multiple of 8.

The interpolation points are 0, ±1/√2, ±√2 and ∞, which lose half as much to fp16 rounding as the
usual 0, ±1, ±2. A factor of 4 is moved from Bᵀ to Aᵀ, so that intermediates are about as large as
the input and the output, and do not overflow long before those do.
"""

# Device code has no lists, so it grows tuples, which mypy takes to have a fixed length.
# mypy: disable-error-code="assignment, misc"

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

from tunecamp.family import Config, for_backend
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
    overlap_options,
    round_up,
)

INPUT_DEFAULT: Config = {"BLOCK_C": 128, "BLOCK_T": 2, "num_warps": 4, "num_stages": 1}
OUTPUT_DEFAULT: Config = {"BLOCK_K": 128, "BLOCK_T": 2, "num_warps": 4, "num_stages": 1}
_FILTER_BLOCK = 256
_A = tl.constexpr(0.5**0.5)
_B = tl.constexpr(2**0.5)
_SIZES = ("N", "C", "H", "W", "T", "tiles_h", "tiles_w", "ph", "pw")


@triton.jit
def _times_bt(d):
    even_a, odd_a = d[4] - 2 * d[2], d[3] * _A - d[1] * _B
    even_b, odd_b = d[4] - 0.5 * d[2], d[3] * _B - d[1] * _A
    first, last = d[0] - 2.5 * d[2] + d[4], d[1] - 2.5 * d[3] + d[5]
    return first, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, last


@triton.jit
def _times_g(g):
    even_a, odd_a = (g[0] + 0.5 * g[2]) * (-2 / 3), g[1] * (_A * -2 / 3)
    even_b, odd_b = (g[0] + 2 * g[2]) * (1 / 6), g[1] * (_B / 6)
    return g[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, g[2]


@triton.jit
def _times_at(m):
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_a + even_b,
        odd_a * _A + odd_b * _B,
        0.5 * even_a + 2 * even_b,
        odd_a * (_A / 2) + odd_b * (2 * _B) + m[5],
    )


@triton.jit
def _column(rows, j: tl.constexpr):
    return rows[0][j], rows[1][j], rows[2][j], rows[3][j], rows[4][j], rows[5][j]


@triton.jit
def _lanes(
    C, T, PLANAR: tl.constexpr, ALIGN: tl.constexpr, INT64: tl.constexpr, BLOCK: tl.constexpr
):
    """This program's (tile, channel) pairs, their offsets in product 0, and a product's stride."""
    lane = index(tl.program_id(0), INT64) * BLOCK + tl.arange(0, BLOCK)
    if PLANAR:
        tile, c, offsets, stride = lane % T, lane // T, lane, C * T
    else:
        tile = tl.max_constancy(lane // C, ALIGN)
        c = tl.max_contiguous(tl.multiple_of(lane % C, ALIGN), ALIGN)
        offsets, stride = tile * (36 * C) + c, C
    return tile, c, offsets, stride, lane < C * T


@triton.jit
def _corner(tile, c, C, H, W, tiles_h, tiles_w, ph, pw, PLANAR: tl.constexpr):
    """A tile's image, first row and column, that pixel's offset, and the stride of a column."""
    n = tile // (tiles_h * tiles_w)
    top, left = tile // tiles_w % tiles_h * 4 - ph, tile % tiles_w * 4 - pw
    if PLANAR:
        offsets, stride = ((n * C + c) * H + top) * W + left, 1
    else:
        offsets, stride = ((n * H + top) * W + left) * C + c, C
    return n, top, left, offsets, stride


@triton.jit(do_not_specialize=_SIZES)
def _input_kernel(
    x_ptr, v_ptr, N, C, H, W, T, tiles_h, tiles_w, ph, pw,
    PLANAR: tl.constexpr, ALIGN: tl.constexpr, ROW_ALIGN: tl.constexpr, INT64: tl.constexpr,
    OVERLAP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    C, T = aligned(index(C, INT64), ALIGN), aligned(T, 8 if PLANAR else 1)
    tile, c, v_offsets, stride_v, live = _lanes(C, T, PLANAR, ALIGN, INT64, BLOCK)
    n, top, left, corner, stride_w = _corner(tile, c, C, H, W, tiles_h, tiles_w, ph, pw, PLANAR)
    await_inputs(OVERLAP)
    rows = ()
    for i in tl.static_range(6):
        row_inside = live & (n < N) & (top + i >= 0) & (top + i < H)
        d = ()
        for j in tl.static_range(6):
            inside = row_inside & (left + j >= 0) & (left + j < W)
            value = tl.load(x_ptr + corner + (i * W + j) * stride_w, mask=inside, other=0.0)
            d += (value.to(tl.float32),)
        rows += (_times_bt(d),)
    for j in tl.static_range(6):
        v = _times_bt(_column(rows, j))
        for i in tl.static_range(6):
            tl.store(v_ptr + v_offsets + (6 * i + j) * stride_v, v[i] * (1 / 16), mask=live)


@triton.jit(do_not_specialize=_SIZES)
def _output_kernel(
    m_ptr, bias_ptr, y_ptr, scale_ptr, residual_ptr, N, C, H, W, T, tiles_h, tiles_w, ph, pw,
    PLANAR: tl.constexpr, ALIGN: tl.constexpr, ROW_ALIGN: tl.constexpr, INT64: tl.constexpr,
    OVERLAP: tl.constexpr, BLOCK: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    """C, H and W are the output's."""
    C, T = aligned(index(C, INT64), ALIGN), aligned(T, 8 if PLANAR else 1)
    W = aligned(W, ROW_ALIGN)
    tile, c, m_offsets, stride_m, live = _lanes(C, T, PLANAR, ALIGN, INT64, BLOCK)
    n, top, left, corner, stride_w = _corner(tile, c, C, H, W, tiles_h, tiles_w, 0, 0, PLANAR)
    await_inputs(OVERLAP)
    columns = ()
    for j in tl.static_range(6):
        m = ()
        for i in tl.static_range(6):
            m += (tl.load(m_ptr + m_offsets + (6 * i + j) * stride_m, mask=live).to(tl.float32),)
        columns += (_times_at(m),)
    for i in tl.static_range(4):
        sums = _times_at(_column(columns, i))
        y = ()
        for j in tl.static_range(4):
            value = scale_and_shift(sums[j] * 16, scale_ptr, bias_ptr, c, live)
            if residual_ptr is not None:
                stored = live & (n < N) & (top + i < H) & (left + j < W)
                value = add_residual(value, residual_ptr, corner + (i * W + j) * stride_w, stored)
            y += (activate(value, ACTIVATION).to(y_ptr.dtype.element_ty),)
        inside = live & (n < N) & (top + i < H)
        if PLANAR:
            # A tile's four columns are neighbours in memory, so they leave in one store.
            four = tl.arange(0, 4)[None, :]
            tl.store(
                y_ptr + (corner + i * W)[:, None] + four,
                tl.join(tl.join(y[0], y[2]), tl.join(y[1], y[3])).reshape(BLOCK, 4),
                mask=inside[:, None] & (left[:, None] + four < W),
            )
        else:
            for j in tl.static_range(4):
                tl.store(
                    y_ptr + corner + (i * W + j) * stride_w, y[j], mask=inside & (left + j < W)
                )


@triton.jit(do_not_specialize=("pairs", "C"))
def _filter_kernel(
    w_ptr, u_ptr, pairs, C,
    PLANAR: tl.constexpr, ALIGN: tl.constexpr, INT64: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """[K, C, 3, 3] in either layout to [36, K, C]. `pairs` is K·C."""
    pairs, C = aligned(index(pairs, INT64), ALIGN), aligned(C, ALIGN)
    pair = index(tl.program_id(0), INT64) * BLOCK + tl.arange(0, BLOCK)
    if PLANAR:
        first, stride_tap = pair * 9, 1
    else:
        first = tl.max_contiguous(tl.multiple_of(pair // C * (9 * C) + pair % C, ALIGN), ALIGN)
        stride_tap = C
    await_inputs(OVERLAP)
    rows = ()
    for r in tl.static_range(3):
        g = ()
        for s in tl.static_range(3):
            g += (tl.load(w_ptr + first + (3 * r + s) * stride_tap, pair < pairs).to(tl.float32),)
        rows += (_times_g(g),)
    for j in tl.static_range(6):
        u = _times_g((rows[0][j], rows[1][j], rows[2][j]))
        for i in tl.static_range(6):
            tl.store(u_ptr + (6 * i + j) * pairs + pair, u[i], mask=pair < pairs)


def serves(layer: Layer) -> bool:
    plain = (layer.R, layer.S, layer.sh, layer.sw, layer.dh, layer.dw) == (3, 3, 1, 1, 1, 1)
    return plain and layer.groups == 1


def tile_count(layer: Layer) -> int:
    return layer.N * cdiv(layer.P, 4) * cdiv(layer.Q, 4)


def product(layer: Layer) -> Layer:
    """The 36 matrix products."""
    layout = layer.x_layout
    tiles = round_up(tile_count(layer), 8 if layout == "nchw" else 1)
    sizes = (1, layer.C, 1, tiles, layer.K, 1, 1, 1, tiles)
    return Layer(*sizes, groups=36, x_layout=layout, y_layout=layout, batched=True)


def _plan_transform(
    kernel: Any, layer: Layer, size: tuple[int, int, int], options: dict[str, Any], device: Device
) -> Launcher:
    """`size` is the image's (channels, height, width). A program takes BLOCK (tile, channel)
    pairs that are neighbours in memory, so one config suits both layouts."""
    products, planar = product(layer), layer.x_layout == "nchw"
    programs = cdiv(size[0] * products.W, options["BLOCK"])
    sizes = (layer.N, *size, products.W, cdiv(layer.P, 4), cdiv(layer.Q, 4), layer.ph, layer.pw)
    constants = {
        "PLANAR": planar,
        "ALIGN": 1 if planar else alignment(size[0]),
        "ROW_ALIGN": min(4, alignment(size[2])) if planar else 1,
        "INT64": products.int64,
        **options,
        **overlap_options(device),
    }
    return Launcher(kernel, programs, *sizes, **constants)


def _options(config: Config, channels: str, device: Device) -> dict[str, Any]:
    options: dict[str, Any] = {"BLOCK_T": 1, **for_backend(config, device.backend)}
    options["BLOCK"] = options.pop(channels) * options.pop("BLOCK_T")
    return options


def plan_input(layer: Layer, config: Config, device: Device) -> Launcher:
    """A launch that takes the input and the transformed input."""
    options = _options(config, "BLOCK_C", device)
    return _plan_transform(_input_kernel, layer, (layer.C, layer.H, layer.W), options, device)


def plan_output(layer: Layer, config: Config, device: Device) -> Launcher:
    """A launch that takes the products, the bias, the output, the scale and the residual."""
    options = _options(config, "BLOCK_K", device) | {"ACTIVATION": layer.activation}
    return _plan_transform(_output_kernel, layer, (layer.K, layer.P, layer.Q), options, device)


def plan(
    layer: Layer, input_config: Config, multiply: Run, output_config: Config, device: Device
) -> FusedRun:
    """`multiply` computes `product(layer)`."""
    products = product(layer)
    transform_input = plan_input(layer, input_config, device)
    transform_output = plan_output(layer, output_config, device)
    pairs = layer.K * layer.C
    constants = {
        "PLANAR": layer.w_layout == "nchw",
        "ALIGN": alignment(layer.C),
        "INT64": products.int64,
        "BLOCK": _FILTER_BLOCK,
        **overlap_options(device),
    }
    programs = cdiv(pairs, _FILTER_BLOCK)
    transform_filter = Launcher(_filter_kernel, programs, pairs, layer.C, **constants)

    def run(
        x: torch.Tensor,
        w: torch.Tensor,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        scale: torch.Tensor | None = None,
        residual: torch.Tensor | None = None,
    ) -> None:
        u, v = w.new_empty(products.w_elements), x.new_empty(products.x_elements)
        m = y.new_empty(products.y_elements)
        transform_input(x, v)
        transform_filter(w, u)
        multiply(v, u, None, m)
        transform_output(m, bias, y, scale, residual)

    return run
