"""Depthwise convolution in which each thread computes a tile of outputs in its registers.

A thread walks down the input rows of its tile. It loads each row once, converts it to float32 once,
and adds it to every output row that reads it. An output row is stored when its last input row has
been added. Rows are loaded ahead of their use, so that arithmetic hides the memory's latency.

| Layout | A thread's vector | Neighbouring threads |
|---|---|---|
| NHWC | VECTOR channels of one pixel | The rest of a slab of up to BLOCK_C channels, then tiles |
| NCHW | Adjacent pixels of one row, as many as the width allows | Tiles, then planes |

Where one tile covers a whole axis, the taps that fall in the padding are left out at compile time.
Otherwise sizes are run-time arguments, so layers with the same filter (and in NHWC the same
channels) share binaries.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

from tunecamp.family import Config, Unsupported
from tunecamp_kernels.conv.layer import FusedRun, Layer, fused_run
from tunecamp_kernels.device import Device
from tunecamp_kernels.gluon_support import runs_gluon
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.tiling import (
    DIVIDEND_BITS,
    alignment,
    cdiv,
    check_choice,
    checked_block,
    divider,
    overlap_options,
    power_of_two,
    round_up,
)

_MOST_TAPS = 121
_MOST_REGISTERS = 255
_MOST_PRODUCTS = 2600
"""Longer code takes many seconds to compile, and overflows the instruction cache."""


class Stencil(NamedTuple):
    """A config of this path. Fields are named as in tables."""

    TILE_H: int = 4
    TILE_W: int = 4
    VECTOR: int = 2
    BLOCK_C: int = 64
    PREFETCH: int = 3
    """Input rows that are loaded ahead of the one in use."""
    num_warps: int = 4
    REPEATS: int = 1
    """Tiles, one below another, that a thread computes with the weights that it has loaded."""

    @classmethod
    def of(cls, config: Config) -> Stencil:
        """Other parameters, such as a donor's options for another GPU, have no effect."""
        given = cls(**{name: config[name] for name in cls._fields if name in config})
        for name in ("TILE_H", "TILE_W", "PREFETCH", "REPEATS"):
            if not isinstance(value := getattr(given, name), int) or value < 1:
                raise Unsupported(f"{name} is {value!r}, and must be a positive integer")
        check_choice("VECTOR", given.VECTOR, (1, 2, 4, 8))
        checked_block("BLOCK_C", given.BLOCK_C)
        return given


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a launch that is fixed at compile time."""

    planar: bool
    R: int
    S: int
    sh: int
    sw: int
    multiplier: int
    groups: int
    """This and the next two are 0, 1 and 0 in NCHW, whose binaries serve any number of channels."""
    slabs: int
    lanes: int
    """The threads that lie side by side across a slab."""
    loops: bool
    """Whether a thread computes several tiles."""
    tile_h: int
    tile_w: int
    x_vector: int
    y_vector: int
    x_rows: tuple[int, ...]
    """The input rows that a tile reads, counted from its first output row times the stride."""
    x_columns: tuple[int, ...]
    """Likewise, the columns at which its loads start."""
    feeds: tuple[tuple[int, ...], ...]
    """For each of `x_rows` and each output row, the filter row between them, or -1."""
    last_rows: tuple[int, ...]
    """For each output row, the index in `x_rows` after which it is complete."""
    reads: tuple[tuple[int, ...], ...]
    """For each output column and filter column, the index of the loaded column, or -1."""
    prefetch: int
    slab_weights: int
    thread_weights: int
    """The weights of a slab and of a thread in NHWC, each rounded up to a power of two."""
    activation: str | None
    overlap: int

    @property
    def products(self) -> int:
        """The multiplications of a tile, for one channel."""
        rows = sum(tap >= 0 for feeds in self.feeds for tap in feeds)
        return rows * sum(column >= 0 for reads in self.reads for column in reads)


def serves(layer: Layer, device: Device) -> bool:
    """Whether a depthwise layer's filter fits in registers, and its indices in 32 bits."""
    threads = layer.y_elements + 2**16
    small = layer.taps <= _MOST_TAPS and threads < 2**DIVIDEND_BITS
    return small and not layer._replace(N=1).int64 and runs_gluon(device)


def _inputs(
    tile: int, outputs: int, size: int, taps: int, stride: int, pad: int, dilation: int
) -> list[list[int | None]]:
    """Along one axis, the input that each of a tile's outputs reads at each tap.

    None stands for padding, which is known only if the tile covers all outputs.
    """
    reached = [[i * stride + tap * dilation - pad for tap in range(taps)] for i in range(tile)]
    return [[at if tile < outputs or 0 <= at < size else None for at in own] for own in reached]


def _distinct(inputs: list[list[int | None]], vector: int = 1) -> list[int]:
    """The starts of the vectors that hold `inputs`. There is at least one."""
    return sorted({at - at % vector for own in inputs for at in own if at is not None} or {0})


def slab(layer: Layer, config: Stencil) -> int:
    """The channels of an NHWC program: at most BLOCK_C, and nearly a divisor of all channels."""
    channels = layer.groups * layer.K
    even = cdiv(channels, cdiv(channels, config.BLOCK_C))
    return round_up(even, 16 if channels % 16 == 0 else 8)


@functools.lru_cache(maxsize=256)
def describe(layer: Layer, config: Stencil, overlap: int = 0) -> Plan:
    planar = layer.x_layout == "nchw"
    tile_h, tile_w = min(config.TILE_H, layer.P), min(config.TILE_W, layer.Q)
    if planar:
        x_vector = alignment(layer.W, tile_w * layer.sw if tile_w < layer.Q else 0)
        y_vector = alignment(layer.Q, tile_w)
    else:
        x_vector = y_vector = math.gcd(config.VECTOR, layer.groups) if layer.K == 1 else 1
    rows = _inputs(tile_h, layer.P, layer.H, layer.R, layer.sh, layer.ph, layer.dh)
    columns = _inputs(tile_w, layer.Q, layer.W, layer.S, layer.sw, layer.pw, layer.dw)
    span = x_vector if planar else 1
    x_rows, x_columns = _distinct(rows), _distinct(columns, span)
    loaded = [start + i for start in x_columns for i in range(span)]
    return Plan(
        planar=planar,
        R=layer.R,
        S=layer.S,
        sh=layer.sh,
        sw=layer.sw,
        multiplier=layer.K,
        groups=0 if planar else layer.groups,
        slabs=1 if planar else cdiv(layer.groups * layer.K, slab(layer, config)),
        lanes=0 if planar else slab(layer, config) // x_vector,
        loops=config.REPEATS > 1 and tile_h < layer.P,
        tile_h=tile_h,
        tile_w=tile_w,
        x_vector=x_vector,
        y_vector=y_vector,
        x_rows=tuple(x_rows),
        x_columns=tuple(x_columns),
        feeds=tuple(tuple(own.index(at) if at in own else -1 for own in rows) for at in x_rows),
        last_rows=tuple(
            max((i for i, at in enumerate(x_rows) if at in own), default=0) for own in rows
        ),
        reads=tuple(tuple(-1 if at is None else loaded.index(at) for at in own) for own in columns),
        prefetch=min(config.PREFETCH, len(x_rows)),
        slab_weights=0 if planar else power_of_two(slab(layer, config) * layer.taps),
        thread_weights=0 if planar else power_of_two(x_vector * layer.taps),
        activation=layer.activation,
        overlap=overlap,
    )


def registers(layer: Layer, config: Stencil) -> int:
    """About how many a thread needs for weights, unfinished sums and the rows that it holds."""
    fixed = describe(layer, config)
    sums = min(fixed.tile_h, cdiv((layer.R - 1) * layer.dh + 1, layer.sh)) * fixed.tile_w
    columns = len({column for reads in fixed.reads for column in reads})
    ahead = fixed.prefetch * len(fixed.x_columns) * cdiv(fixed.x_vector, 2)
    return 24 + (1 if fixed.planar else fixed.x_vector) * (layer.taps + sums + columns) + ahead


def fits(layer: Layer, config: Stencil) -> bool:
    fixed = describe(layer, config)
    products = fixed.products * (1 if fixed.planar else fixed.x_vector)
    return registers(layer, config) <= _MOST_REGISTERS and products <= _MOST_PRODUCTS


def grid(layer: Layer, config: Stencil) -> tuple[int, int, int, int]:
    """Programs; a plane's tiles across; its runs of tiles down; and the tiles in such a run."""
    fixed = describe(layer, config)
    tiles_w, tiles_h = cdiv(layer.Q, fixed.tile_w), cdiv(layer.P, fixed.tile_h)
    runs = cdiv(tiles_h, config.REPEATS)
    lanes = layer.groups * layer.K if fixed.planar else fixed.lanes
    programs = fixed.slabs * cdiv(layer.N * runs * tiles_w * lanes, 32 * config.num_warps)
    return programs, tiles_w, runs, cdiv(tiles_h, runs)


def plan(layer: Layer, config: Stencil, device: Device) -> FusedRun:
    from tunecamp_kernels.conv.stencil_kernel import stencil_kernel

    options = overlap_options(device)
    fixed = describe(layer, config, options.pop("OVERLAP"))
    programs, tiles_w, runs, repeats = grid(layer, config)
    divisors = (layer.groups * layer.K, tiles_w, runs)
    image = (layer.N, layer.H, layer.W, layer.P, layer.Q)
    sizes = (*image, *divisors, repeats, *map(divider, divisors))
    # Triton builds its overflow checks even where it then drops them, which slows the compile.
    options |= {"num_warps": config.num_warps, "sanitize_overflow": False}
    return fused_run(Launcher(stencil_kernel, programs, *sizes, fixed, **options))
