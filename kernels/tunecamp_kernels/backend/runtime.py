"""The convolution that compiled code calls. It reads the weights anew on every call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tunecamp_kernels.arguments import DTYPES
from tunecamp_kernels.conv.layer import FusedRun, Layer, laid_out, memory_format
from tunecamp_kernels.device import current_device
from tunecamp_kernels.forward import dense, plan_2d

_CHANNELS_LAST = torch.channels_last


class Geometry(NamedTuple):
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1


def convolve(
    x: torch.Tensor,
    w: torch.Tensor,
    scale: torch.Tensor | None,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    geometry: tuple[Any, ...],
    activation: str | None,
    tables: str | None,
    candidate: int = 0,
    *,
    out: torch.Tensor,
) -> None:
    """out = activation(conv(x, w) · scale + bias + residual), where `out` is channels-last.

    `candidate` numbers the config among those of `router.candidates`. The tables' own is 0.

    The compiler has checked the operands, and has selected their GPU. This does not go through
    torch's dispatcher, which would cost the host more than all the rest.
    """
    if torch._C._len_torch_dispatch_stack():
        _show_to_dispatch_modes(x, w, geometry)
    run, w_order = _plan(
        *(x.shape, w.shape, out.shape, w.is_contiguous(), x.dtype, x.get_device()),
        *(geometry, activation, residual is not None, tables, candidate),
    )
    run(
        dense(x, _CHANNELS_LAST),
        dense(w, w_order),
        None if bias is None else dense(bias),
        out,
        scale,
        None if residual is None else dense(residual, _CHANNELS_LAST),
    )


def _show_to_dispatch_modes(x: torch.Tensor, w: torch.Tensor, geometry: tuple[Any, ...]) -> None:
    """Calls torch's convolution on meta tensors, so that `tunecamp capture` records the layer."""
    x, w = (torch.empty_like(t, device="meta", memory_format=_CHANNELS_LAST) for t in (x, w))
    torch.conv2d(x, w, None, *geometry)


@functools.lru_cache(maxsize=4096)
def _plan(
    x_size: Sequence[int],
    w_size: Sequence[int],
    y_size: Sequence[int],
    w_contiguous: bool,
    dtype: torch.dtype,
    gpu: int,
    geometry: tuple[Any, ...],
    activation: str | None,
    residual: bool,
    tables: str | None,
    candidate: int,
) -> tuple[FusedRun, torch.memory_format]:
    """The launches for one size of input, and the order in which they take the weight."""
    layer = layer_of(x_size, w_size, y_size, w_contiguous, geometry, activation, residual)
    run = plan_2d(layer, DTYPES[dtype], tables, current_device(), candidate)
    return run, memory_format(layer.w_layout)


def layer_of(
    x_size: Sequence[int],
    w_size: Sequence[int],
    y_size: Sequence[int],
    w_contiguous: bool,
    geometry: tuple[Any, ...],
    activation: str | None,
    residual: bool,
) -> Layer:
    (N, _, H, W), (K, C, R, S), (_, _, P, Q) = x_size, w_size, y_size
    (sh, sw), (ph, pw), (dh, dw), groups = geometry
    layer = Layer(N, C, H, W, K // groups, R, S, P, Q, sh, sw, ph, pw, dh, dw, groups)
    return laid_out(layer._replace(activation=activation, residual=residual), "nhwc", w_contiguous)
