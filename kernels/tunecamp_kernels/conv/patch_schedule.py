"""Decides how the patch path divides a layer into tiles, and how it uses shared memory.

A program whose tiles all have the same output channels keeps their weights in shared memory, if
they fit, and then fetches only patches.

Shared memory is one pool of 1 KiB pages: the input slots, the weight stages, the output tile.
A tile of the residual is fetched while the products run. It has pages of its own where those cost
no resident program, and otherwise arrives in the output tile's, once the last store has left them.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import NamedTuple

import torch

from tunecamp_kernels.conv.layer import CHANNEL_BLOCK, Layer
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import (
    alignment,
    cdiv,
    overlap_options,
    power_of_two,
)

_PAGE = 1024
_BLOCK_RESERVE = 1024
"""Shared memory that the runtime keeps for each resident program."""
_LONG_FLOPS = 4 * 10**9
_RUN_TERMS = 13_000
"""Weighs a short run of an NCHW output against the terms that each of its pixels sums."""
_CACHED_BYTES = 2**24
_BAND_CHANNELS = 2048


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a launch that is fixed at compile time."""

    rows: int
    images: int
    columns: int
    block_n: int
    block_k: int
    stages: int
    consumers: int
    R: int
    S: int
    stride: int
    reuse: int
    """The consecutive steps that read one input slot."""
    swap: bool
    """Whether channels are the product's rows, so that pixels are its wide side."""
    split: bool
    banded: bool
    """Whether all pixels are done for one band of output channels before the next."""
    groups_first: bool
    """Whether consecutive tiles are one patch of each group, so that they share cache lines."""
    keeps_weights: bool
    """Whether a program fetches weights only for its first tile."""
    integer: bool
    x_planar: bool
    x_blocked: bool
    y_planar: bool
    scatter: bool
    y_vector: int
    """The pixels that a thread stores together, if an NCHW output is transposed first; else 0."""
    x_swizzle: int
    x_slots: int
    w_slots: int
    x_bytes: int
    w_bytes: int
    window_pages: int
    """The part of an input slot that one step reads, where steps share a slot."""
    tap_pages: int
    """The distance between the windows of consecutive filter rows."""
    x_pages: int
    w_pages: int
    y_pages: int
    w_start: int
    y_start: int
    residual_start: int
    pages: int
    activation: str | None
    overlap: int


class Schedule(NamedTuple):
    plan: Plan
    counts: tuple[int, int, int, int]
    """Tiles along a band of output channels (or the groups), columns, rows and images."""
    tiles: int
    resident: int
    """Programs that fit on one processor; 0 if not even one does."""
    registers: int


def scatters(layer: Layer) -> bool:
    """Whether the output's rows are off 16-byte boundaries, so that threads must store it."""
    return (layer.Q if layer.y_layout == "nchw" else layer.K) % 8 != 0


def flattened(layer: Layer) -> Layer:
    """A pointwise layer as one long row, which patches divide with the least waste."""
    if not layer.pointwise:
        return layer
    images = 1 if layer.x_layout == layer.y_layout == "nhwc" else layer.N
    return layer._replace(N=images, H=1, P=1, W=layer.M // images, Q=layer.M // images)


def _halo(layer: Layer, tiles: Tiles, row_pixels: int, rows: int) -> int:
    """The extra rows of a patch that serves R taps, or 0 where that cannot be done or loses."""
    if layer.R == 1 or layer.sh > 1 or tiles.BLOCK_K > 64:
        return 0
    extra = power_of_two((layer.R - 1) * layer.dh)
    whole_pages = 2 * row_pixels * tiles.BLOCK_K % _PAGE == 0
    return extra if whole_pages and extra <= rows else 0


@functools.lru_cache(maxsize=4096)
def _patch(layer: Layer, block_m: int, block_k: int) -> tuple[int, int, int]:
    """The (rows, images, columns) that cover the output in the fewest tiles and bytes."""
    tiles = Tiles(BLOCK_M=block_m, BLOCK_K=block_k)
    # Each run of an NCHW row is a write of its own, which matters more beside a shallow product.
    run_cost = max(2, _RUN_TERMS / (layer.C * layer.taps)) if layer.y_layout == "nchw" else 0.2

    def cost(patch: tuple[int, int, int]) -> float:
        rows, images, columns = patch
        count = cdiv(layer.P, rows) * cdiv(layer.N, images) * cdiv(layer.Q, columns)
        halo = _halo(layer, tiles, images * columns, rows)
        fetched = (rows + halo) / (rows * layer.R) if halo else 1
        return count * (4 + fetched + run_cost / min(columns, layer.Q, 32))

    if layer.x_layout == "nchw":
        return 1, 1, block_m
    sides = [1 << bit for bit in range(block_m.bit_length())]
    patches = [
        (block_m // (images * columns), images, columns)
        for images, columns in itertools.product(sides, sides)
        if images * columns <= block_m
        and (columns >= 8 or layer.y_layout == "nhwc" or scatters(layer))
    ]
    return min(patches, key=cost)


def _band(layer: Layer, tiles: Tiles) -> int:
    """Tiles of output channels that are worked on together, so that L2 keeps their weights."""
    count = cdiv(layer.K, tiles.BLOCK_N)
    if layer.groups * tiles.SPLIT_K > 1 or 2 * layer.w_elements <= _CACHED_BYTES:
        return count
    widest = _BAND_CHANNELS // tiles.BLOCK_N
    return next((band for band in range(widest, widest // 2, -1) if count % band == 0), count)


def y_element_bytes(tiles: Tiles, integers: torch.dtype | None) -> int:
    if integers is not None:
        return integers.itemsize
    return 4 if tiles.SPLIT_K > 1 else 2


@functools.lru_cache(maxsize=4096)
def schedule(layer: Layer, tiles: Tiles, device: Device, integers: torch.dtype | None) -> Schedule:
    """Weights are kept where that costs no resident program and no further round of tiles."""
    usual = _schedule(layer, tiles, device, integers, keeps_weights=False)
    programs = program_count(usual, device)
    alone = layer.groups == 1 or usual.plan.groups_first
    if not (alone and usual.tiles > programs >= usual.counts[0]):
        return usual
    if usual.plan.split or usual.plan.banded:
        return usual
    kept = _schedule(layer, tiles, device, integers, keeps_weights=True)
    if kept.resident != usual.resident:
        return usual
    return (
        kept
        if cdiv(kept.tiles, program_count(kept, device)) == cdiv(kept.tiles, programs)
        else usual
    )


def program_count(found: Schedule, device: Device) -> int:
    """To keep its weights, a program must step over whole sets of output channels."""
    programs = min(found.tiles, device.processors * found.resident)
    return programs - programs % found.counts[0] if found.plan.keeps_weights else programs


def _schedule(
    layer: Layer, tiles: Tiles, device: Device, integers: torch.dtype | None, keeps_weights: bool
) -> Schedule:
    view = flattened(layer)
    block_m, block_n, block_k = tiles.BLOCK_M, tiles.BLOCK_N, tiles.BLOCK_K
    rows, images, columns = _patch(view, block_m, block_k)
    counts = (
        cdiv(view.K, block_n),
        cdiv(view.Q, columns),
        cdiv(view.P, rows),
        cdiv(view.N, images),
    )
    total = counts[0] * counts[1] * counts[2] * counts[3] * layer.groups * tiles.SPLIT_K
    band = _band(view, tiles) if total > device.processors else counts[0]
    groups_first = layer.groups > 1 and counts[0] == 1 and layer.C <= CHANNEL_BLOCK

    halo = _halo(layer, tiles, images * columns, rows)
    reuse = layer.R if halo else 1
    # When a slot is refilled, the steps up to `num_stages` back are known to be complete.
    x_slots = cdiv(tiles.num_stages + reuse - 1, reuse)
    row_bytes = 2 * images * columns * block_k
    x_bytes, w_bytes = (rows + halo) * row_bytes, 2 * block_n * block_k
    x_pages, w_pages = cdiv(x_bytes, _PAGE), cdiv(w_bytes, _PAGE)
    w_slots = cdiv(layer.C, block_k) * layer.taps if keeps_weights else tiles.num_stages
    ring = x_slots * x_pages + w_slots * w_pages
    scatter = scatters(view)
    rounded_once = tiles.SPLIT_K == 1 and not layer.residual and integers is None
    transposes = scatter and layer.y_layout == "nchw" and rounded_once
    in_registers = scatter and not transposes
    y_pages = (
        0 if in_registers else cdiv(block_m * block_n * y_element_bytes(tiles, integers), _PAGE)
    )

    # The loading warp occupies a group of four, which hands its spare registers to the others.
    # Even so, the assembler wants the accumulators to fit in the count that a program starts with.
    consumers = 2 if tiles.PATH == "pingpong" else 1
    warps = consumers * tiles.num_warps + 4
    accumulators = block_m * block_n // (32 * tiles.num_warps)
    registers = 80 if accumulators <= 32 else 128 if accumulators * warps <= 512 else 168
    if consumers > 1:
        registers = 168

    def resident(pages: int) -> int:
        each = pages * _PAGE + 16 * (tiles.num_stages + consumers) + _BLOCK_RESERVE
        return min((device.shared_bytes + _BLOCK_RESERVE) // each, 2048 // (warps * registers))

    # A program with a single tile needs its stages no longer when it stores the output.
    single = total <= device.processors * resident(max(ring, y_pages)) and not keeps_weights
    single &= consumers == 1
    fetches_residual = layer.residual and tiles.SPLIT_K == 1 and not scatter
    y_start = 0 if single or in_registers else ring
    residual_start = ring if fetches_residual else 0
    has_room = consumers == 1 and resident(ring + 2 * y_pages) == resident(ring + y_pages)
    if fetches_residual and not single and has_room:
        residual_start += y_pages
    elif fetches_residual:
        y_start = ring
    pages = max(ring, max(y_start, residual_start) + consumers * y_pages)
    x_planar = layer.x_layout == "nchw"
    # A square tile is swapped too, because a thread then holds few channels and loads few biases.
    swap = block_m > block_n >= 64 or (block_m == block_n and integers is None)
    # Where one program fills a processor, a successor of its like cannot start beside it anyway.
    doubles = resident(pages) > 1 and tiles.SPLIT_K == 1 and layer.flops > _LONG_FLOPS
    plan = Plan(
        rows=rows,
        images=images,
        columns=columns,
        block_n=block_n,
        block_k=block_k,
        stages=tiles.num_stages,
        consumers=consumers,
        R=layer.R,
        S=layer.S,
        stride=1 if layer.subsamples else layer.sh,
        reuse=reuse,
        # Transposed, int8 results would be stored a byte at a time.
        swap=swap and not in_registers and integers != torch.int8,
        split=tiles.SPLIT_K > 1,
        banded=band < counts[0],
        groups_first=groups_first,
        keeps_weights=keeps_weights,
        integer=integers is not None,
        x_planar=x_planar,
        x_blocked=layer.x_layout == "nchwc",
        y_planar=layer.y_layout == "nchw",
        scatter=scatter,
        y_vector=alignment(view.Q, columns) if transposes else 0,
        x_swizzle=min(128, 2 * (block_m if x_planar else block_k)),
        x_slots=x_slots,
        w_slots=w_slots,
        x_bytes=x_bytes,
        w_bytes=w_bytes,
        window_pages=rows * row_bytes // _PAGE if halo else 0,
        tap_pages=layer.dh * row_bytes // _PAGE if halo else 0,
        x_pages=x_pages,
        w_pages=w_pages,
        y_pages=y_pages,
        w_start=x_slots * x_pages,
        y_start=y_start,
        residual_start=residual_start,
        pages=pages,
        activation=layer.activation,
        overlap=overlap_options(device, layer.flops * doubles)["OVERLAP"],
    )
    across = layer.groups if groups_first else band
    return Schedule(plan, (across, *counts[1:]), total, resident(pages), registers)
