"""The configs of an implicit GEMM that are worth measuring, and the best guess among them."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tunecamp.family import Grid
from tunecamp_kernels.conv import cost, gather, pack
from tunecamp_kernels.conv.implicit_gemm import Fit, fit
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.tiles import PATCH_PATHS, SPACE_TO_DEPTH, Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import cdiv

_SPLITS = (1, 2, 4, 8)
# BLOCK_M, BLOCK_N, BLOCK_K, num_warps and num_stages of the configs that are tried first.
_LIKELY = {
    "gather": (
        *((32, 32, 128, 4, 4), (32, 64, 64, 4, 3), (64, 16, 128, 4, 4), (64, 32, 32, 4, 2)),
        *((64, 32, 64, 4, 4), (64, 32, 128, 4, 4), (64, 32, 256, 4, 3), (64, 64, 32, 4, 2)),
        *((64, 64, 64, 4, 3), (64, 64, 128, 4, 4), (64, 128, 32, 4, 4), (64, 128, 64, 4, 4)),
        *((128, 32, 64, 4, 4), (128, 64, 32, 4, 3), (128, 64, 64, 4, 3), (128, 128, 32, 8, 3)),
        *((128, 128, 64, 8, 3), (128, 256, 64, 8, 4), (256, 64, 64, 8, 3)),
    ),
    "patch": (
        *((64, 16, 128, 4, 6), (64, 32, 128, 4, 6), (64, 32, 256, 4, 4), (64, 64, 64, 4, 4)),
        *((64, 64, 128, 4, 6), (64, 128, 64, 4, 4), (64, 128, 64, 4, 6), (64, 256, 64, 8, 4)),
        *((128, 32, 64, 4, 6), (128, 64, 64, 4, 4), (128, 64, 64, 4, 8), (128, 128, 64, 8, 4)),
        *((128, 128, 64, 8, 6), (128, 256, 64, 8, 4), (256, 64, 64, 8, 6), (256, 128, 64, 8, 4)),
        *((128, 64, 32, 4, 8), (256, 128, 32, 8, 8), (128, 64, 128, 4, 4), (64, 128, 128, 4, 4)),
        *((128, 128, 64, 4, 6), (64, 64, 128, 4, 4), (64, 32, 64, 4, 4), (256, 32, 64, 4, 4)),
    ),
    "pingpong": (
        *((128, 128, 64, 4, 6), (256, 64, 64, 4, 6), (128, 64, 64, 4, 8), (128, 64, 128, 4, 4)),
        (64, 256, 64, 4, 4),
    ),
    "narrow": ((64, 32, 64, 4, 3), (128, 32, 64, 4, 3), (128, 64, 64, 4, 3), (64, 128, 64, 4, 3)),
}
_LIKELY_ON_SMALL_GROUPS = {
    "gather": ((128, 16, 16, 4, 4), (64, 32, 32, 4, 4), (128, 32, 32, 4, 3), (128, 64, 64, 4, 3)),
    "patch": ((256, 16, 16, 4, 6), (128, 32, 32, 4, 6), (256, 32, 32, 4, 6), (128, 64, 64, 4, 4)),
    "pingpong": ((256, 64, 64, 4, 6), (128, 64, 64, 4, 8), (256, 32, 32, 4, 8)),
}
_SHORTLIST = 10
_HOPELESS = 1.8
"""The estimate's error rarely passes a third, so a config this far behind cannot be the best."""
_KEEP = 1.1
"""A bucket's config was measured on similar layers, so it stays unless it is this far behind."""
_GATHER_ON_SMALL_GROUPS = 1.5
"""Beside the patch path, `gather` can take about so much longer there than the cost model says."""


class Scope(NamedTuple):
    """Which of the optional paths a family's search includes."""

    packs: bool = False
    narrow: bool = False
    small_groups: bool = False

    def splits(self, path: str) -> Sequence[int]:
        return (1,) if self.small_groups or path in ("narrow", "pingpong") else _SPLITS

    def packings(self, path: str) -> Sequence[int]:
        """The families that have the narrow path are those whose layers may have few channels."""
        if self.packs and self.narrow and path in PATCH_PATHS:
            return 0, 1, SPACE_TO_DEPTH
        return (0, 1) if self.packs else (0,)

    def grids(self) -> list[Grid]:
        def grid(
            path: str, m: Sequence[int], n: Sequence[int], k: Sequence[int], warps: int
        ) -> Grid:
            return {
                "BLOCK_M": m,
                "BLOCK_N": n,
                "BLOCK_K": k,
                "GROUP_SIZE_M": 8,
                "SPLIT_K": self.splits(path),
                "PATH": path,
                "PACK": self.packings(path),
                "num_warps": warps,
                "num_stages": (3, 4, 6, 8) if path in PATCH_PATHS else (2, 3, 4),
            }

        if self.small_groups:
            return [
                grid(path, (64, 128, 256), (side,), (side,), 4)
                for path, side in itertools.product(_LIKELY_ON_SMALL_GROUPS, (16, 32, 64))
            ]
        grids = [
            grid("gather", (32, 64, 128), (16, 32, 64, 128), (32, 64, 128, 256), 4),
            grid("gather", (128, 256), (64, 128, 256), (32, 64), 8),
            grid("patch", (64, 128), (16, 32, 64, 128), (32, 64, 128, 256), 4),
            grid("patch", (64, 128, 256), (64, 128, 256), (32, 64), 8),
            grid("pingpong", (64, 128, 256), (64, 128, 256), (64, 128), 4),
        ]
        if self.narrow:
            grids.append(grid("narrow", (64, 128, 256), (32, 64, 128), (32, 64, 128), 4))
        return grids


class Candidate(NamedTuple):
    estimate_us: float
    tiles: Tiles


def _flaw(layer: Layer, tiles: Tiles, device: Device) -> str | None:
    """What rules a config out at a glance."""
    if tiles.BLOCK_M * tiles.BLOCK_N // (32 * tiles.num_warps) > 128:
        return "the accumulators would spill"
    count = cdiv(layer.M, tiles.BLOCK_M) * cdiv(layer.K, tiles.BLOCK_N) * layer.groups
    if tiles.SPLIT_K > 1 and count * tiles.SPLIT_K > 3 * device.processors:
        return "there are enough tiles without a split"
    needed = gather.stage_bytes(tiles) * tiles.num_stages
    if not tiles.reads_patches and needed > device.shared_bytes:
        return "the stages do not fit in shared memory"
    return None


def _estimate_us(layer: Layer, fitted: Fit, device: Device) -> float:
    slow = pack.has_small_groups(layer) and not fitted.tiles.reads_patches
    return cost.estimate_us(fitted, device) * (_GATHER_ON_SMALL_GROUPS if slow else 1)


@functools.lru_cache(maxsize=4096)
def _assess(layer: Layer, tiles: Tiles, device: Device) -> Candidate | str:
    """The fitted config and its estimate, or why it is no candidate."""
    if flaw := _flaw(layer, tiles, device):
        return flaw
    fitted = fit(layer, tiles, device)
    if (fitted.tiles.PATH, fitted.tiles.PACK) != (tiles.PATH, tiles.PACK):
        return "its path or its packing does not apply"
    return Candidate(_estimate_us(layer, fitted, device), fitted.tiles)


def _likely(scope: Scope) -> Iterator[Tiles]:
    for path, rows in (_LIKELY_ON_SMALL_GROUPS if scope.small_groups else _LIKELY).items():
        if path != "narrow" or scope.narrow:
            for row, splits, packing in itertools.product(
                rows, scope.splits(path), scope.packings(path)
            ):
                yield Tiles(*row[:3], 8, splits, path, packing, *row[3:])


@functools.lru_cache(maxsize=1024)
def ranked(layer: Layer, scope: Scope, device: Device) -> Sequence[Candidate]:
    """The likely configs, each fitted to `layer`, by their estimates."""
    found = {_assess(layer, tiles, device) for tiles in _likely(scope)}
    return sorted(candidate for candidate in found if isinstance(candidate, Candidate))


def _limit_us(candidates: Sequence[Candidate]) -> float:
    """The worst estimate that still deserves a measurement. The best few always do."""
    few = candidates[: _SHORTLIST // 2 + 1]
    return max(_HOPELESS * few[0].estimate_us, few[-1].estimate_us)


def shortlist(layer: Layer, scope: Scope, device: Device) -> list[Tiles]:
    """The most promising configs. Estimates err alike within a kind, so no kind takes them all."""
    candidates = ranked(layer, scope, device)
    taken: Counter[tuple[str, int, bool]] = Counter()
    chosen = []
    for estimate_us, tiles in candidates:
        kind = (tiles.PATH, tiles.PACK, tiles.SPLIT_K > 1)
        taken[kind] += 1
        if taken[kind] <= _SHORTLIST // 2 and estimate_us <= _limit_us(candidates):
            chosen.append(tiles)
    return chosen[:_SHORTLIST]


def objection(layer: Layer, tiles: Tiles, scope: Scope, device: Device) -> str | None:
    """Why `tiles` is not worth measuring on `layer`."""
    candidate = _assess(layer, tiles, device)
    if isinstance(candidate, str):
        return candidate
    if device.hopper and candidate.estimate_us > _limit_us(ranked(layer, scope, device)):
        return "estimated to be far slower than the best"
    return None


def adapted(layer: Layer, tiles: Tiles, scope: Scope, device: Device) -> Tiles:
    """A bucket's config, or a likely one if that suits this layer's channels clearly better."""
    if not device.hopper:
        return tiles
    best = ranked(layer, scope, device)[0]
    own = _estimate_us(layer, fit(layer, tiles, device), device)
    return tiles if own <= _KEEP * best.estimate_us else best.tiles
