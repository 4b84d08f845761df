"""Convolution with very few output channels, such as a decoder's last layer.

With K = 3 a tile's columns are mostly padding, and the input is read once for each tap. Here the
taps become columns instead. A pointwise product reads the input once and gives

    z[n, (k, r, s), h, w] = Σc x[n, c, h, w] · w[k, r, s, c]

and a second kernel adds the R·S planes of each k, each shifted by its tap.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from tunecamp_kernels.conv.layer import FusedRun, Layer, Run
from tunecamp_kernels.device import Device
from tunecamp_kernels.epilogue import activate, add_residual, scale_and_shift
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import await_inputs, cdiv, index, overlap_options

_MOST_COLUMNS = 128
_BLOCK = 256
_SIZES = ("H", "W", "K", "P", "Q", "ph", "pw", "dh", "dw")


@triton.jit(do_not_specialize=("elements", *_SIZES))
def _add_taps_kernel(
    z_ptr, bias_ptr, y_ptr, scale_ptr, residual_ptr, elements, H, W, K, P, Q, ph, pw, dh, dw,
    R: tl.constexpr, S: tl.constexpr, Y_PLANAR: tl.constexpr, ACTIVATION: tl.constexpr,
    INT64: tl.constexpr, OVERLAP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    # Output channels vary before images and after a block of pixels, so that the programs that
    # fill one stretch of an NHWC output run together.
    program, P = index(tl.program_id(0), INT64), index(P, INT64)
    k = program % K
    m = program // K * BLOCK + tl.arange(0, BLOCK)
    n, pixel = m // (P * Q), m % (P * Q)
    top, left = pixel // Q - ph, pixel % Q - pw
    live = m < elements // K
    acc = tl.zeros((BLOCK,), tl.float32)
    await_inputs(OVERLAP)
    for tap in tl.static_range(R * S):
        row, column = top + tap // S * dh, left + tap % S * dw
        inside = live & (row >= 0) & (row < H) & (column >= 0) & (column < W)
        plane = (n * K + k) * (R * S) + tap
        acc += tl.load(z_ptr + (plane * H + row) * W + column, mask=inside, other=0.0)
    acc = scale_and_shift(acc, scale_ptr, bias_ptr, k, True)
    offsets = (n * K + k) * (P * Q) + pixel if Y_PLANAR else m * K + k
    acc = activate(add_residual(acc, residual_ptr, offsets, live), ACTIVATION)
    tl.store(y_ptr + offsets, acc, mask=live)


def serves(layer: Layer) -> bool:
    """The planes are float32, and must be no larger than the rereads that they save."""
    plain = layer.groups == layer.sh == layer.sw == 1 and layer.w_layout == "nhwc"
    return plain and layer.taps > 1 and layer.K * layer.taps <= min(_MOST_COLUMNS, layer.C)


def product(layer: Layer) -> Layer:
    """The pointwise layer that gives z."""
    sizes = (layer.N, layer.C, layer.H, layer.W, layer.K * layer.taps, 1, 1, layer.H, layer.W)
    return Layer(*sizes, x_layout=layer.x_layout, y_layout="nchw")


def plan(layer: Layer, inner: Run, device: Device) -> FusedRun:
    """`inner` computes `product(layer)`."""
    planes = product(layer)
    sizes = (layer.y_elements, *(getattr(layer, name) for name in _SIZES))
    constants = {
        "R": layer.R,
        "S": layer.S,
        "Y_PLANAR": layer.y_layout == "nchw",
        "ACTIVATION": layer.activation,
        "INT64": layer.int64 or planes.int64,
        "BLOCK": _BLOCK,
        **overlap_options(device),
    }
    add_taps = Launcher(_add_taps_kernel, cdiv(layer.M, _BLOCK) * layer.K, *sizes, **constants)

    def run(
        x: torch.Tensor,
        w: torch.Tensor,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        scale: torch.Tensor | None = None,
        residual: torch.Tensor | None = None,
    ) -> None:
        z = torch.empty(planes.y_elements, dtype=torch.float32, device=y.device)
        inner(x, w, None, z)
        add_taps(z, bias, y, scale, residual)

    return run
