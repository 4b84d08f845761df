"""Fits a config to a layer, and plans the kernels that then run."""

from __future__ import annotations

from typing import NamedTuple

import torch

from tunecamp.family import Config
from tunecamp_kernels.conv import gather, narrow, pack, patch, space_to_depth, split
from tunecamp_kernels.conv.layer import FusedRun, Layer
from tunecamp_kernels.conv.patch_schedule import schedule
from tunecamp_kernels.conv.tiles import SPACE_TO_DEPTH, Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import cdiv, fitting_stages, shrunk

_MOST_PARTIALS = 1 << 24


class Fit(NamedTuple):
    """What a config means for one layer."""

    tiles: Tiles
    moves: pack.Packing
    core: Layer
    """The layer that the matrix product computes."""


def fit(layer: Layer, tiles: Tiles, device: Device) -> Fit:
    """A bucket's config meets layers that it was never measured on, so any config runs any layer.

    Blocks shrink to the sizes that they divide, and a path that does not apply becomes `gather`.
    Small groups are merged until they fill a tile's channels.
    """
    if tiles.PACK == SPACE_TO_DEPTH and tiles.reads_patches and space_to_depth.serves(layer):
        core = space_to_depth.packed(layer)
        if fitted := fit_patch(core, tiles, device):
            return Fit(fitted, pack.Packing(True, True, core), core)
    merged = pack.mergeable(layer, tiles.BLOCK_K, tiles.BLOCK_N)
    moves = pack.packing(layer, x=bool(tiles.PACK), merged=merged)
    tiles = tiles._replace(PACK=int(moves.x))
    if tiles.PATH == "narrow" and narrow.serves(moves.packed):
        core = narrow.product(moves.packed)
        return Fit(_fit_gather(core, tiles._replace(SPLIT_K=1)), moves, core)
    if merged == 1 and not moves.x and (layer.x_layout == "nchw" or layer.C < pack.FEW_CHANNELS):
        # The input is read element by element in any case, so the weight's order can stay.
        moves = pack.Packing(False, False, layer)
    core = moves.packed
    if tiles.PATH == "gather":
        return Fit(_fit_gather(core, tiles), moves, core)
    if tiles.reads_patches and (fitted := fit_patch(core, tiles, device)):
        return Fit(fitted, moves, core)
    fitted = _fit_gather(core, tiles._replace(PATH="gather"))
    stages = fitting_stages(fitted.num_stages, gather.stage_bytes(fitted), device)
    return Fit(fitted._replace(num_stages=stages), moves, core)


def _splits(layer: Layer, wanted: int, steps: int) -> int:
    """No split is left without a step, and the partial sums stay small."""
    splits = max(1, min(wanted, steps, _MOST_PARTIALS // layer.y_elements))
    return cdiv(steps, cdiv(steps, splits))


def _fit_gather(layer: Layer, tiles: Tiles) -> Tiles:
    block_k = shrunk(tiles.BLOCK_K, layer.C * layer.taps if gather.folds(layer) else layer.C)
    return tiles._replace(
        BLOCK_N=shrunk(tiles.BLOCK_N, layer.K),
        BLOCK_K=block_k,
        SPLIT_K=_splits(layer, tiles.SPLIT_K, gather.steps(layer, block_k)),
    )


def fit_patch(
    layer: Layer, tiles: Tiles, device: Device, integers: torch.dtype | None = None
) -> Tiles | None:
    """None if the patch path cannot run the layer with such tiles."""
    block_n = shrunk(tiles.BLOCK_N, layer.K)
    block_k = shrunk(tiles.BLOCK_K, layer.C)
    area = tiles.BLOCK_M * block_n
    buildable = 64 <= tiles.BLOCK_M <= 256 and max(block_n, block_k) <= 256 and area <= 32768
    if not (buildable and patch.serves(layer, device)):
        return None
    wanted = tiles.SPLIT_K if layer.groups == 1 else 1
    tiles = tiles._replace(
        BLOCK_N=block_n,
        BLOCK_K=block_k,
        SPLIT_K=_splits(layer, wanted, cdiv(layer.C, block_k)),
        num_warps=8 if area > 16384 or (area > 4096 and tiles.num_warps > 4) else 4,
    )
    if tiles.PATH == "pingpong":
        suits = area <= 16384 and tiles.SPLIT_K == 1
        tiles = tiles._replace(num_warps=4) if suits else tiles._replace(PATH="patch")
    for stages in range(max(2, tiles.num_stages), 1, -1):
        if schedule(layer, tiles._replace(num_stages=stages), device, integers).resident:
            return tiles._replace(num_stages=stages)
    return None


def plan(
    layer: Layer, tiles: Tiles, device: Device, pack_config: Config = pack.DEFAULT
) -> FusedRun:
    tiles, moves, core = fit(layer, tiles, device)
    path = patch if tiles.reads_patches else gather
    if tiles.SPLIT_K > 1:
        partial = path.plan(core._replace(activation=None, residual=False), tiles, device)
        run = split.plan(core, tiles.SPLIT_K, partial, device)
    else:
        run = path.plan(core, tiles, device)
    if tiles.PATH == "narrow":
        run = narrow.plan(moves.packed, run, device)
    if tiles.PACK == SPACE_TO_DEPTH:
        return pack.plan(moves, space_to_depth.plan_pack(layer, device), run)
    if moves.x or moves.w:
        return pack.plan(moves, pack.plan_pack(layer, moves, pack_config, device), run)
    return run
