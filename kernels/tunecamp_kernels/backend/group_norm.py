# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Group norm's statistics for a channels-last image, as a scale and a bias for each channel.

A group is a few neighbouring channels of every pixel, so a reduction over one group reads only a
few bytes of each cache line. Here the first kernel reads whole pixels and sums each channel, and
the second joins the channels of a group. Inductor applies the result, fused with what follows.

A sum of squares loses the variance unless it is taken about a value near the mean. Each lane of a
tile therefore sums distances from its own first pixel, and lanes, chunks and channels are joined
by their means and squared deviations. A pixel that is far from the rest then affects only one lane.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from tunecamp_kernels.device import current_device
from tunecamp_kernels.forward import dense
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import (
    aligned,
    alignment,
    await_inputs,
    cdiv,
    overlap_options,
    power_of_two,
    round_up,
)

MOST_CHANNELS = 1024
"""In one group, which has to fit in a tile."""
_TILE = 2048
_UNROLLED = 4
"""Tiles that a program loads in one step, so that enough bytes are in flight."""
_WIDEST = 128
_PROGRAMS_PER_PROCESSOR = 3
_SIZES = ("C", "pixels", "chunks", "chunk_pixels")


@triton.jit(do_not_specialize=_SIZES)
def _sum_kernel(
    x_ptr, sums_ptr, C, pixels, chunks, chunk_pixels,
    ALIGN: tl.constexpr, UNROLLED: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    """Writes [N, chunks, 2, C]: each chunk's mean, and the sum of its squared deviations."""
    C = aligned(C, ALIGN)
    program, tiles_c = tl.program_id(0).to(tl.int64), tl.cdiv(C, BLOCK_C)
    c = program % tiles_c * BLOCK_C + tl.arange(0, BLOCK_C)
    image, start = program // tiles_c // chunks, program // tiles_c % chunks * chunk_pixels
    x_ptrs, lane = x_ptr + image * pixels * C + c[None, :], tl.arange(0, BLOCK_M)[:, None]
    sums = tl.zeros((BLOCK_M, BLOCK_C), tl.float32)
    squares = tl.zeros((BLOCK_M, BLOCK_C), tl.float32)
    await_inputs(OVERLAP)
    live = (start + lane < pixels) & (c[None, :] < C)
    first = tl.load(x_ptrs + (start + lane) * C, mask=live, other=0.0).to(tl.float32)
    for step in range(0, chunk_pixels, UNROLLED * BLOCK_M):
        for tile in tl.static_range(UNROLLED):
            m = start + step + tile * BLOCK_M + lane
            live = (m < pixels) & (c[None, :] < C)
            x = tl.load(x_ptrs + m * C, mask=live, other=0.0).to(tl.float32)
            distance = tl.where(live, x - first, 0.0)
            sums += distance
            squares += distance * distance
    count = tl.minimum(pixels - start, chunk_pixels)
    counts = ((count - lane + BLOCK_M - 1) // BLOCK_M).to(tl.float32)
    distance = sums / tl.maximum(counts, 1.0)
    mean = tl.sum(counts * first + sums, 0) / count.to(tl.float32)
    apart = first - mean[None, :] + distance
    deviations = tl.sum(squares - sums * distance + counts * apart * apart, 0)
    sums_ptrs = sums_ptr + program // tiles_c * 2 * C + c
    tl.store(sums_ptrs, mean, mask=c < C)
    tl.store(sums_ptrs + C, deviations, mask=c < C)


@triton.jit(do_not_specialize=_SIZES)
def _join_kernel(
    sums_ptr, weight_ptr, bias_ptr, shift_ptr, out_ptr, C, pixels, chunks, chunk_pixels, eps,
    GROUP: tl.constexpr, OVERLAP: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    """A program takes the GROUP channels of one group in one image."""
    program = tl.program_id(0).to(tl.int64)
    image, in_group = program // (C // GROUP), tl.arange(0, BLOCK_C) < GROUP
    c = program % (C // GROUP) * GROUP + tl.arange(0, BLOCK_C)
    sums = tl.zeros((BLOCK_M, BLOCK_C), tl.float32)
    squares = tl.zeros((BLOCK_M, BLOCK_C), tl.float32)
    await_inputs(OVERLAP)
    first = tl.load(sums_ptr + image * chunks * 2 * C + c, mask=in_group, other=0.0)
    for step in range(0, chunks, BLOCK_M):
        chunk = step + tl.arange(0, BLOCK_M)[:, None]
        sums_ptrs = sums_ptr + (image * chunks + chunk) * 2 * C + c[None, :]
        live = (chunk < chunks) & in_group[None, :]
        counts = tl.minimum(pixels - chunk.to(tl.int64) * chunk_pixels, chunk_pixels).to(tl.float32)
        apart = tl.where(live, tl.load(sums_ptrs, mask=live, other=0.0) - first[None, :], 0.0)
        sums += counts * apart
        squares += tl.load(sums_ptrs + C, mask=live, other=0.0) + counts * apart * apart
    distance = tl.sum(sums, 0) / pixels
    means, variances = first + distance, tl.sum(squares, 0) / pixels - distance * distance
    shift = tl.zeros((BLOCK_C,), tl.float32)
    if shift_ptr is not None:
        shift = tl.load(shift_ptr + image * C + c, mask=in_group, other=0.0).to(tl.float32)
    means += shift
    mean = tl.sum(means) / GROUP
    variance = tl.sum(tl.where(in_group, variances + (means - mean) * (means - mean), 0.0)) / GROUP
    scale = tl.zeros((BLOCK_C,), tl.float32) + 1.0 / tl.sqrt(variance + eps)
    if weight_ptr is not None:
        scale *= tl.load(weight_ptr + c, mask=in_group, other=0.0).to(tl.float32)
    bias = (shift - mean) * scale
    if bias_ptr is not None:
        bias += tl.load(bias_ptr + c, mask=in_group, other=0.0).to(tl.float32)
    tl.store(out_ptr + image * 2 * C + c, scale, mask=in_group)
    tl.store(out_ptr + (image * 2 + 1) * C + c, bias, mask=in_group)


def statistics(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    groups: int,
    eps: float,
    shift: torch.Tensor | None = None,
    *,
    out: torch.Tensor,
) -> None:
    """Writes a float32 [N, 2, C], with which the norm is x · out[:, 0] + out[:, 1].

    With `shift`, which is a contiguous [N, C, 1, 1], that is the norm of x + shift.
    """
    add_up, join, elements = _plan(x.shape, groups, eps, x.get_device())
    x, sums = dense(x, torch.channels_last), out.new_empty(elements)
    add_up(x, sums)
    join(sums, weight, bias, shift, out)


@functools.lru_cache(maxsize=1024)
def _plan(size: Sequence[int], groups: int, eps: float, gpu: int) -> tuple[Launcher, Launcher, int]:
    """The two launches, and the number of sums that pass between them."""
    (N, C, H, W), device = size, current_device()
    pixels, block_c, overlap = H * W, min(power_of_two(C), _WIDEST), overlap_options(device)
    block_m, tiles_c = _TILE // block_c, cdiv(C, block_c)
    wanted = cdiv(_PROGRAMS_PER_PROCESSOR * device.processors, N * tiles_c)
    chunk_pixels = round_up(cdiv(pixels, wanted), _UNROLLED * block_m)
    chunks = cdiv(pixels, chunk_pixels)
    add_up = Launcher(
        *(_sum_kernel, N * chunks * tiles_c, C, pixels, chunks, chunk_pixels),
        **{"ALIGN": alignment(C), "BLOCK_M": block_m, "BLOCK_C": block_c, **overlap},
        UNROLLED=_UNROLLED,
        num_warps=8,
    )
    block_c = power_of_two(C // groups)
    join = Launcher(
        *(_join_kernel, N * groups, C, pixels, chunks, chunk_pixels, float(eps)),
        **{"GROUP": C // groups, "BLOCK_M": _TILE // block_c, "BLOCK_C": block_c, **overlap},
        num_warps=8,
    )
    return add_up, join, N * chunks * 2 * C
