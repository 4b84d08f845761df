"""Fits a config to a layer, and plans the kernels of its weight gradient."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from tunecamp.family import Config, Unsupported, Value
from tunecamp_kernels.conv import split
from tunecamp_kernels.conv.layer import Layer, Run
from tunecamp_kernels.device import Device
from tunecamp_kernels.gluon_support import runs_gluon
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.studies.products import (
    AUTO,
    BLOCKS,
    SPLITS,
    as_layer,
    parameters,
    split_count,
)
from tunecamp_kernels.studies.wgrad.ordinary import wgrad_kernel
from tunecamp_kernels.tiling import (
    alignment,
    cdiv,
    needs_int64,
    overlap_options,
    reciprocal,
    shrunk,
)

_ALLOWED = {
    "BLOCK_M": BLOCKS,
    "BLOCK_N": BLOCKS,
    "BLOCK_K": BLOCKS,
    "SPLIT_K": SPLITS,
    "PIPELINE": ("ordinary", "specialised"),
    "LOAD_WARPS": (4, 8),
}
_REGISTERS = 128
"""For a thread of either role. With equal shares, neither depends on what the other gives up."""
_MOST_ACCUMULATORS = 64
_LEAST_STEPS = 3
"""In an automatic split. With fewer, its partial result costs more than it spares."""


class WgradTiles(NamedTuple):
    """A config, with defaults for what a donor leaves out. Fields are named as in tables."""

    BLOCK_M: int = 64
    """Filters in a tile."""
    BLOCK_N: int = 64
    """Terms (r, s, c) in a tile."""
    BLOCK_K: int = 64
    """Pixels in one step of the reduction."""
    SPLIT_K: int | str = AUTO
    PIPELINE: str = "ordinary"
    LOAD_WARPS: int = 4
    """Of the specialised pipeline, where `num_warps` counts those that multiply."""
    num_warps: int = 4
    num_stages: int = 2
    options: tuple[tuple[str, Value], ...] = ()

    @classmethod
    def of(cls, config: Config, device: Device) -> WgradTiles:
        return cls(**parameters(config, cls._fields[:-1], _ALLOWED, device))

    @property
    def specialised(self) -> bool:
        return self.PIPELINE == "specialised"

    @property
    def ring_bytes(self) -> int:
        return 2 * (self.BLOCK_M + self.BLOCK_N) * self.BLOCK_K * self.num_stages

    def fitted(self, layer: Layer) -> WgradTiles:
        """Blocks shrink to the layer, but not below what a group of math warps multiplies."""
        least = 64 if self.specialised else 16
        return self._replace(
            BLOCK_M=shrunk(self.BLOCK_M, layer.K, least),
            BLOCK_N=shrunk(self.BLOCK_N, layer.taps * layer.C, least),
        )

    def count(self, layer: Layer) -> int:
        return layer.groups * cdiv(layer.K, self.BLOCK_M) * cdiv(layer.taps * layer.C, self.BLOCK_N)

    def splits(self, layer: Layer, device: Device) -> int:
        """`auto` splits until the processors are full: each with two programs, if two fit."""
        steps, warps = cdiv(layer.M, self.BLOCK_K), self.num_warps
        warps += self.LOAD_WARPS if self.specialised else 0
        resident = 2 if warps <= 8 and 2 * self.ring_bytes <= device.shared_bytes else 1
        automatic = min(resident * device.processors // self.count(layer), steps // _LEAST_STEPS)
        return split_count(self.SPLIT_K, automatic, steps, layer.w_elements)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything about a launch that is fixed at compile time."""

    block_m: int
    block_n: int
    block_k: int
    c_align: int
    k_align: int
    int64: bool
    overlap: int
    stages: int
    load_warps: int
    registers: int = _REGISTERS


def objection(tiles: WgradTiles, device: Device) -> str | None:
    """Why fitted tiles cannot run. Falling back would let a pipeline be compared with itself."""
    if not tiles.specialised:
        return None
    if not runs_gluon(device):
        return "the specialised pipeline needs sm_90, and a Triton whose Gluon works"
    if tiles.num_stages < 2 or tiles.num_warps not in (4, 8):
        return "the specialised pipeline needs at least 2 stages, and 4 or 8 math warps"
    accumulators = tiles.BLOCK_M * tiles.BLOCK_N // (32 * tiles.num_warps)
    if min(tiles.BLOCK_M, tiles.BLOCK_N) < 64 or accumulators > _MOST_ACCUMULATORS:
        return "a specialised tile must be at least 64×64, and at most 2,048 sums for a math warp"
    return None


def plan(layer: Layer, tiles: WgradTiles, device: Device) -> Run:
    """The result is called with x, dy, None and dw, all channels-last.

    Splits write float32 partial results that a second kernel adds, so nothing needs zeroing.
    """
    tiles = tiles.fitted(layer)
    if reason := objection(tiles, device):
        raise Unsupported(reason)
    splits = tiles.splits(layer, device)
    run = partial(layer, tiles, splits, device)
    product = as_layer(layer.groups * layer.K, layer.taps * layer.C, layer.M)
    return run if splits == 1 else split.plan(product, splits, run, device)


def partial(layer: Layer, tiles: WgradTiles, splits: int, device: Device) -> Run:
    """Writes `splits` gradients, one after another, whose sum is the whole."""
    options: dict[str, Value] = {**overlap_options(device, layer.flops * (splits == 1))}
    fixed = Plan(
        *(tiles.BLOCK_M, tiles.BLOCK_N, tiles.BLOCK_K, alignment(layer.C), alignment(layer.K)),
        int64=layer.int64 or needs_int64(splits * layer.w_elements),
        overlap=int(options.pop("OVERLAP") or 0),
        stages=tiles.num_stages,
        load_warps=tiles.LOAD_WARPS,
    )
    options |= {"num_warps": tiles.num_warps, **dict(tiles.options)}
    if tiles.specialised:
        from tunecamp_kernels.studies.wgrad.specialised import wgrad_specialised_kernel

        function, options["maxnreg"] = wgrad_specialised_kernel, fixed.registers
    else:
        function, options["num_stages"] = wgrad_kernel, tiles.num_stages
    split_steps = cdiv(cdiv(layer.M, tiles.BLOCK_K), splits)
    sizes = (
        *(layer.C, layer.K, layer.R, layer.S, layer.groups, layer.M, split_steps),
        *(layer.H, layer.W, layer.P, layer.Q),
        *(layer.sh, layer.sw, layer.ph, layer.pw, layer.dh, layer.dw),
        *reciprocal(layer.P),
        *reciprocal(layer.Q),
    )
    kernel = Launcher(function, tiles.count(layer) * splits, *sizes, fixed, **options)
    return lambda x, dy, _, dw: kernel(x, dy, dw)
