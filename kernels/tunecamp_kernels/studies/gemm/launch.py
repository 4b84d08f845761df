"""Fits a config to a product, and plans the kernels that then run.

The product is described as the 1×1 convolution that it equals, with M pixels, K output channels
and C terms. The `patch` path and the sum of a split reduction are then the conv kernels' own.
"""

from __future__ import annotations

from typing import NamedTuple

from tunecamp.family import Config, Value
from tunecamp_kernels.conv import implicit_gemm, split
from tunecamp_kernels.conv.layer import Layer, Run
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.studies.gemm.kernel import gemm_kernel
from tunecamp_kernels.studies.products import BLOCKS, SPLITS, parameters, split_count
from tunecamp_kernels.tiling import (
    alignment,
    cdiv,
    fitting_stages,
    needs_int64,
    overlap_options,
    round_up,
    shrunk,
)

ADDRESSES = ("once", "each_step", "forced")
_ALLOWED = {
    "BLOCK_SIZE_M": BLOCKS,
    "BLOCK_SIZE_N": BLOCKS,
    "BLOCK_SIZE_K": BLOCKS,
    "NUM_KSPLIT": SPLITS,
    "PATH": ("pointers", "patch"),
    "ADDRESSES": ADDRESSES,
}
_LEAST_STEPS = 4
"""In an automatic split. Fewer would not fill the pipeline."""


class GemmTiles(NamedTuple):
    """A config, with defaults for what a donor leaves out. Fields are named as in AITER."""

    BLOCK_SIZE_M: int = 64
    BLOCK_SIZE_N: int = 64
    BLOCK_SIZE_K: int = 64
    GROUP_SIZE_M: int = 8
    NUM_KSPLIT: int | str = 1
    PATH: str = "pointers"
    ADDRESSES: str = "once"
    cache_modifier: str | None = None
    """Of B's loads."""
    num_warps: int = 4
    num_stages: int = 2
    options: tuple[tuple[str, Value], ...] = ()

    @classmethod
    def of(cls, config: Config, device: Device) -> GemmTiles:
        return cls(**parameters(config, cls._fields[:-1], _ALLOWED, device))

    @property
    def stage_bytes(self) -> int:
        return 2 * (self.BLOCK_SIZE_M + self.BLOCK_SIZE_N) * self.BLOCK_SIZE_K

    def count(self, product: Layer) -> int:
        return cdiv(product.M, self.BLOCK_SIZE_M) * cdiv(product.K, self.BLOCK_SIZE_N)

    def splits(self, product: Layer, device: Device) -> int:
        """`auto` splits until the processors are full: each with two programs, if two fit."""
        steps = cdiv(product.C, self.BLOCK_SIZE_K)
        resident = 2 if 2 * self.num_stages * self.stage_bytes <= device.shared_bytes else 1
        automatic = min(resident * device.processors // self.count(product), steps // _LEAST_STEPS)
        return split_count(self.NUM_KSPLIT, automatic, steps, product.y_elements)


def patch_tiles(product: Layer, tiles: GemmTiles, device: Device) -> Tiles | None:
    """The conv kernels' config, if `tiles` asks for the patch path and that applies here."""
    if tiles.PATH != "patch":
        return None
    wanted = Tiles(
        *(tiles.BLOCK_SIZE_M, tiles.BLOCK_SIZE_N, tiles.BLOCK_SIZE_K),
        SPLIT_K=tiles.splits(product, device),
        PATH="patch",
        num_warps=tiles.num_warps,
        num_stages=tiles.num_stages,
    )
    fitted = implicit_gemm.fit(product, wanted, device).tiles
    return fitted if fitted.PATH == "patch" else None


def plan(product: Layer, tiles: GemmTiles, device: Device) -> Run:
    """The result is called with A, B, None and C. A bucket's config meets shapes that it was not
    measured on, so where `patch` does not apply, `pointers` runs with the stages that fit."""
    if patch := patch_tiles(product, tiles, device):
        return implicit_gemm.plan(product, patch, device)
    tiles = tiles._replace(
        BLOCK_SIZE_N=shrunk(tiles.BLOCK_SIZE_N, product.K),
        BLOCK_SIZE_K=shrunk(tiles.BLOCK_SIZE_K, product.C),
    )
    if tiles.PATH == "patch":
        stages = fitting_stages(tiles.num_stages, tiles.stage_bytes, device)
        tiles = tiles._replace(num_stages=stages)
    splits = tiles.splits(product, device)
    run = _pointers(product, tiles, splits, device)
    return run if splits == 1 else split.plan(product, splits, run, device)


def _pointers(product: Layer, tiles: GemmTiles, splits: int, device: Device) -> Run:
    M, N, K = product.M, product.K, product.C
    sizes = (M, N, K, cdiv(cdiv(K, tiles.BLOCK_SIZE_K), splits), max(1, tiles.GROUP_SIZE_M), 0)
    constants = {
        "ADDRESSES": tiles.ADDRESSES,
        "B_CACHE": tiles.cache_modifier or "",
        "WHOLE_STEPS": K % tiles.BLOCK_SIZE_K == 0,
        "N_ALIGN": alignment(N),
        "K_ALIGN": alignment(K),
        "INT64": product.int64 or needs_int64(splits * M * N),
        "BLOCK_M": tiles.BLOCK_SIZE_M,
        "BLOCK_N": tiles.BLOCK_SIZE_N,
        "BLOCK_K": tiles.BLOCK_SIZE_K,
        "num_warps": tiles.num_warps,
        "num_stages": tiles.num_stages,
        **overlap_options(device, 2 * round_up(M, tiles.BLOCK_SIZE_M) * N * K * (splits == 1)),
        **dict(tiles.options),
    }
    kernel = Launcher(gemm_kernel, tiles.count(product) * splits, *sizes, **constants)
    return lambda a, b, _, c: kernel(a, b, c)
