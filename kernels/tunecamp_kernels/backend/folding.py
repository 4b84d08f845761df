# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Folds each layer's bias and batch norm into the scale and the bias of its epilogue.

This is done on every call, because nothing would tell a cache of an update through `.data`, or of
one between replays of a graph. So that it costs little, one launch serves many layers.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from tunecamp_kernels.device import current_device
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import await_inputs, cdiv, overlap_options

MOST_LAYERS = 64
"""Their addresses must fit in the 4 KiB that a kernel's arguments may take."""
_VECTORS = 5
_BLOCK = 256
_TYPES = {
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}


@triton.jit
def _load(addresses, layer, channel, live, VECTOR: tl.constexpr, DTYPE: tl.constexpr, absent):
    """One of a layer's five vectors in float32, or `absent` if the layers do not have it."""
    values = tl.full(channel.shape, absent, tl.float32)
    if DTYPE is not None:
        address = tl.zeros((), tl.int64)
        for i in tl.static_range(len(addresses) // 5):
            address = tl.where(layer == i, addresses[5 * i + VECTOR], address)
        pointer = address.to(tl.pointer_type(DTYPE))
        values = tl.load(pointer + channel, mask=live, other=1.0).to(tl.float32)
    return values


@triton.jit
def _fold_kernel(
    out_ptr, addresses, CHANNELS: tl.constexpr, WIDTH: tl.constexpr, EPS: tl.constexpr,
    CONV_BIAS: tl.constexpr, MEAN: tl.constexpr, VARIANCE: tl.constexpr, WEIGHT: tl.constexpr,
    BIAS: tl.constexpr, OVERLAP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    layer = tl.program_id(0) % len(CHANNELS)
    channel = tl.program_id(0) // len(CHANNELS) * BLOCK + tl.arange(0, BLOCK)
    channels = tl.zeros((), tl.int32)
    for i in tl.static_range(len(CHANNELS)):
        channels = tl.where(layer == i, CHANNELS[i], channels)
    live = channel < channels
    await_inputs(OVERLAP)
    conv_bias = _load(addresses, layer, channel, live, 0, CONV_BIAS, 0.0)
    mean = _load(addresses, layer, channel, live, 1, MEAN, 0.0)
    variance = _load(addresses, layer, channel, live, 2, VARIANCE, 1.0)
    weight = _load(addresses, layer, channel, live, 3, WEIGHT, 1.0)
    bias = _load(addresses, layer, channel, live, 4, BIAS, 0.0)
    scale = weight / tl.sqrt(variance + EPS)
    tl.store(out_ptr + 2 * layer * WIDTH + channel, scale, mask=live)
    tl.store(out_ptr + (2 * layer + 1) * WIDTH + channel, (conv_bias - mean) * scale + bias, live)


def fold(
    channels: tuple[int, ...], eps: float, *vectors: torch.Tensor | None, out: torch.Tensor
) -> None:
    """Writes each layer's scale and bias to the rows of `out`, a float32 [layers, 2, width].

    A layer has five contiguous `vectors`: its convolution's bias, and its norm's mean, variance,
    weight and bias. All layers lack the same ones, and have the others in the same dtypes.
    """
    addresses = tuple([0 if vector is None else vector.data_ptr() for vector in vectors])
    dtypes = tuple([None if vector is None else vector.dtype for vector in vectors[:_VECTORS]])
    _plan(addresses, dtypes, channels, out.shape[2], eps, out.get_device())(out)


@functools.lru_cache(maxsize=256)
def _plan(
    addresses: tuple[int, ...],
    dtypes: Sequence[torch.dtype | None],
    channels: tuple[int, ...],
    width: int,
    eps: float,
    gpu: int,
) -> Launcher:
    """Addresses go to the kernel as numbers, so that hundreds of tensors need not be bound."""
    names = ("CONV_BIAS", "MEAN", "VARIANCE", "WEIGHT", "BIAS")
    constants = {
        **{name: dtype and _TYPES[dtype] for name, dtype in zip(names, dtypes, strict=True)},
        **{"CHANNELS": channels, "WIDTH": width, "EPS": eps, "BLOCK": _BLOCK},
        **overlap_options(current_device()),
    }
    return Launcher(_fold_kernel, len(channels) * cdiv(width, _BLOCK), addresses, **constants)
