"""Convolution on Hopper's copy engine (TMA), with one warp that loads and others that multiply.

A tile's pixels are a patch of rows × images × columns. For each tap the copy engine fetches the
patch at the tap's offset, and its zero fill outside the tensor is the padding. Programs are
persistent, so the loading warp fetches the next tile while the last one is stored.

Rows are the patch's slowest axis in shared memory. The R taps of one filter column therefore
read overlapping windows of one taller patch, which is fetched once: that more than halves a 3×3
filter's input traffic from L2. With stride 2, each parity of row and column is a tensor of its own,
in which a tap again reads a dense patch.

On the `pingpong` path two groups of four warps, the consumers, take a program's tiles in turn. One
multiplies while the other runs its epilogue, which pays where a tile has few steps.

To the copy engine, a channels-last int8 layer is a 16-bit one with half the input channels. With
`integers`, the output's dtype, a layer's C and a config's BLOCK_K count such pairs, sums are int32,
and a channel's multiplier takes the place of its bias.

`patch_schedule.py` chooses the patches and lays out shared memory.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tunecamp_kernels.conv.layer import CHANNEL_BLOCK, FusedRun, Layer, fused_run
from tunecamp_kernels.conv.patch_schedule import (
    Plan,
    flattened,
    program_count,
    scatters,
    schedule,
    y_element_bytes,
)
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.gluon_support import runs_gluon
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import cdiv, divider

_KEPT_DESCRIPTORS = 32
"""For each operand of a plan. torch's allocator keeps handing out the same few addresses."""


def serves(layer: Layer, device: Device) -> bool:
    """Descriptors need rows on 16-byte boundaries, and cannot shift a patch along such a row."""
    if not runs_gluon(device):
        return False
    view = flattened(layer)
    if layer.x_layout == "nchw":
        readable = layer.pointwise and view.W % 8 == 0
    else:
        strided = (layer.sh, layer.sw) == (2, 2) and min(layer.H, layer.W) > 1
        readable = strided or (layer.sh, layer.sw) == (1, 1) or layer.subsamples
    return (
        readable
        and layer.C % 8 == 0
        and (layer.w_layout == "nhwc" or layer.taps == 1)
        and not (scatters(view) and layer.int64)
        and max(view.W, layer.M) < 2**30
    )


class _View(NamedTuple):
    """A tensor as a descriptor sees it, and the block that one copy moves."""

    shape: list[int]
    strides: list[int]
    block: list[int]
    offset: int = 0


@dataclasses.dataclass(frozen=True)
class _Address:
    """All that Triton reads of a descriptor's tensor. Keeping it keeps no memory alive."""

    address: int
    dtype: torch.dtype

    def data_ptr(self) -> int:
        return self.address


def _image_view(
    layout: str, parts: int, size: tuple[int, int, int, int], block: list[int], split: bool = False
) -> _View:
    """[part, row, image, column, channel], with the last two exchanged for `nchw`.

    A part is a group, a block of 64 channels, or with `split` one whole tensor of partial sums.
    """
    n, c, h, w = size
    beside = 1 if split else parts
    if layout == "nchw":
        part, image = c * h * w, beside * c * h * w
        block = [*block[:3], block[4], block[3]]
        return _View([parts, h, n, c, w], [n * image if split else part, w, image, h * w, 1], block)
    pixel = c if layout == "nchwc" else beside * c
    part, image = (h * w * c if layout == "nchwc" else c), beside * c * h * w
    strides = [n * image if split else part, w * pixel, image, pixel, 1]
    return _View([parts, h, n, w, c], strides, block)


def input_views(layer: Layer, plan: Plan) -> list[_View]:
    parts, channels = layer.groups, layer.C
    block = [1, plan.rows, plan.images, plan.columns, plan.block_k]
    if plan.x_blocked:
        # Shared memory holds a wide operand as strips of 64 channels, one for each block.
        parts, channels = cdiv(layer.C, CHANNEL_BLOCK), CHANNEL_BLOCK
        block[0], block[4] = cdiv(plan.block_k, CHANNEL_BLOCK), min(plan.block_k, CHANNEL_BLOCK)
    whole = _image_view(layer.x_layout, parts, (layer.N, channels, layer.H, layer.W), block)
    if layer.shared_channels:
        row, column = layer.row_elements, layer.C - layer.shared_channels
        whole = whole._replace(strides=[layer.x_elements, row, layer.H * row, column, 1])
    if plan.reuse > 1:
        halo = plan.x_pages * plan.rows // plan.window_pages - plan.rows
        return [whole, whole._replace(block=[1, halo, *block[2:]])]
    if (layer.sh, layer.sw) == (1, 1):
        return [whole]
    part, row, image, column, _ = whole.strides
    return [
        _View(
            [parts, cdiv(layer.H - i, layer.sh), layer.N, cdiv(layer.W - j, layer.sw), channels],
            [part, row * layer.sh, image, column * layer.sw, 1],
            block,
            offset=i * row + j * column,
        )
        for i, j in itertools.product(range(plan.stride), repeat=2)
    ]


def plan(
    layer: Layer, tiles: Tiles, device: Device, integers: torch.dtype | None = None
) -> FusedRun:
    """With SPLIT_K above 1, the output holds that many partial results, one after another."""
    from tunecamp_kernels.conv.patch_kernel import TensorDescriptor, patch_kernel, shared_layout

    def describer(view: _View, bits: int = 16) -> Callable[[torch.Tensor], object]:
        layout = shared_layout(view.block, bits)

        # Building a descriptor checks it, which costs the host more than the launch.
        @functools.lru_cache(maxsize=_KEPT_DESCRIPTORS)
        def describe(address: int, dtype: torch.dtype) -> object:
            dtype = torch.float16 if integers and bits == 16 else dtype
            base = _Address(address + view.offset * dtype.itemsize, dtype)
            return TensorDescriptor(base, view.shape, view.strides, view.block, layout)

        return lambda tensor: describe(tensor.data_ptr(), tensor.dtype)

    found = schedule(layer, tiles, device, integers)
    fixed, counts, total, _, registers = found
    v = flattened(layer)
    inputs = [describer(view) for view in input_views(v, fixed)]
    unused = (None,) * (4 - len(inputs))
    weight = describer(
        _View(
            [v.groups, v.taps, v.K, v.C],
            [v.K * v.taps * v.C, v.C, v.taps * v.C, 1],
            [1, 1, tiles.BLOCK_N, tiles.BLOCK_K],
        )
    )
    block = [1, fixed.rows, fixed.images, fixed.columns, tiles.BLOCK_N]
    parts = v.groups * tiles.SPLIT_K
    y_view = _image_view(v.y_layout, parts, (v.N, v.K, v.P, v.Q), block, fixed.split)
    output = (
        (lambda y: y) if fixed.scatter else describer(y_view, 8 * y_element_bytes(tiles, integers))
    )
    c_blocks = cdiv(v.C, tiles.BLOCK_K)
    sizes = (
        *(total, *counts, c_blocks, cdiv(c_blocks, tiles.SPLIT_K)),
        *map(divider, counts),
        *(v.ph, v.pw, v.dh, v.dw, v.N, v.P, v.Q, v.K),
        *(y_view.strides[:4] if fixed.scatter else (0, 0, 0, 0)),
    )
    options: dict[str, Any] = {"num_warps": tiles.num_warps, "maxnreg": registers}

    def describe(
        x: torch.Tensor,
        w: torch.Tensor,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        scale: torch.Tensor | None,
        residual: torch.Tensor | None,
    ) -> tuple[object, ...]:
        added = None if residual is None else output(residual)
        return *[view(x) for view in inputs], *unused, weight(w), bias, output(y), scale, added

    # Triton builds its overflow checks even where it then drops them, which slows the compile.
    options |= {"describe": describe, "launch_pdl": True, "sanitize_overflow": False}
    return fused_run(Launcher(patch_kernel, program_count(found, device), *sizes, fixed, **options))
