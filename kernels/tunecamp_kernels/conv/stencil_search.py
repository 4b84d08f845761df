"""The configs of a depthwise layer that are worth measuring, and the best guess among them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tunecamp.family import Grid
from tunecamp_kernels.conv import stencil
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.conv.stencil_cost import estimate_us
from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import alignment, cdiv

# TILE_H, TILE_W and VECTOR of the configs that are tried first.
_FOR_SMALL_FILTERS = ((4, 4, 2), (2, 2, 2), (2, 2, 4), (4, 2, 4), (7, 1, 4), (7, 2, 4))
_FOR_LARGE_FILTERS = (
    *((2, 2, 1), (4, 4, 1), (4, 7, 1), (7, 7, 1)),
    *((2, 2, 2), (2, 4, 2), (2, 7, 2), (4, 2, 2), (4, 4, 2), (7, 2, 2), (7, 7, 2)),
)
_KEEP = 1.1
"""A bucket's config was measured on similar layers, so it stays unless it is this far behind."""


def grid(layout: str) -> Grid:
    planar = layout == "nchw"
    return {
        "TILE_H": (1, 2, 4, 7, 14),
        "TILE_W": (1, 2, 4, 7, 8, 14) if planar else (1, 2, 4, 7),
        "VECTOR": 1 if planar else (1, 2, 4, 8),
        "BLOCK_C": 64 if planar else (32, 64, 128),
        "PREFETCH": (2, 3, 8),
        "num_warps": (2, 4),
        "REPEATS": (1, 2),
    }


def objection(layer: Layer, config: Stencil, device: Device) -> str | None:
    """Why `config` is not worth measuring on `layer`."""
    if stencil.serves(layer, device) and not stencil.fits(layer, config):
        return "the tile does not fit in a thread's registers"
    return None


def _likely(layer: Layer) -> list[Stencil]:
    small = layer.taps <= 9
    if layer.x_layout == "nhwc":
        tiles = _FOR_SMALL_FILTERS if small else _FOR_LARGE_FILTERS
        return [Stencil(*tile, 32 * tile[2], 3 if small else 2) for tile in tiles]
    # A tile that is wider than a thread's store spreads a warp's accesses over many cache lines.
    widest = max(alignment(layer.Q), 1 if layer.Q < 8 else 2)
    prefetch = 8 if small and layer.W < 16 else 3
    sizes = [(rows, columns) for rows in (2, 4, 7) for columns in {widest, cdiv(widest, 2)}]
    whole_row = [(1, 14)] if layer.Q <= 14 else []
    return [Stencil(*size, 1, 64, prefetch) for size in sorted(sizes + whole_row)]


@functools.lru_cache(maxsize=1024)
def ranked(layer: Layer, device: Device) -> Sequence[Stencil]:
    """The likely configs that fit `layer`, by their estimates."""
    if not stencil.serves(layer, device):
        return [Stencil(), Stencil(2, 4), Stencil(7, 4), Stencil(2, 2)]
    fitting = [config for config in _likely(layer) if stencil.fits(layer, config)]
    return sorted(fitting, key=lambda config: estimate_us(layer, config, device)) or [Stencil()]


def adapted(layer: Layer, config: Stencil, device: Device) -> Stencil:
    """A bucket's config, or a likely one if that suits this layer's filter clearly better."""
    if not stencil.serves(layer, device):
        return config
    best = ranked(layer, device)[0]
    limit_us = _KEEP * estimate_us(layer, best, device)
    suits = stencil.fits(layer, config) and estimate_us(layer, config, device) <= limit_us
    return config if suits else best
