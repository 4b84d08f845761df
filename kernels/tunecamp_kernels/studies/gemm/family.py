"""The GEMM as tunecamp tunes it, under the name of AITER's table."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tunecamp.family import Config, Grid, Problem, Shape, Tensors, Value, Work, torch_dtype
from tunecamp_kernels.conv import search
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device, current_device
from tunecamp_kernels.families.base import Launch, PlannedFamily, randomised
from tunecamp_kernels.studies.gemm import launch
from tunecamp_kernels.studies.gemm.launch import GemmTiles
from tunecamp_kernels.studies.products import AUTO, as_layer, defaults
from tunecamp_kernels.tiling import power_of_two

_FEW_ROWS = 64
_THIN_TILES = (
    *((16, 16, 512, 4, 3), (16, 32, 256, 4, 4), (16, 64, 128, 4, 5), (16, 64, 256, 4, 5)),
    *((16, 128, 128, 4, 3), (32, 32, 256, 4, 3), (32, 64, 128, 4, 4)),
)
"""For few rows, B's bytes are the cost, so what counts is how many of them are in flight."""


def _config(path: str, m: int, n: int, k: int, warps: int, stages: int) -> dict[str, Value]:
    config: dict[str, Value] = {
        "BLOCK_SIZE_M": m,
        "BLOCK_SIZE_N": n,
        "BLOCK_SIZE_K": k,
        "PATH": path,
        "num_warps": warps,
        "num_stages": stages,
    }
    return {**config, "GROUP_SIZE_M": 8, "ADDRESSES": "once"} if path == "pointers" else config


def _grid(path: str, *tile: int) -> Grid:
    """Tile and pipeline go together, so each is listed whole and the space stays small."""
    return {**_config(path, *tile), "NUM_KSPLIT": [AUTO, 1]}


def product_of(shape: Shape) -> Layer:
    if set(shape) != {"M", "N", "K"} or min(shape.values()) < 1:
        raise ValueError("a GEMM has the sizes M, N and K, each at least 1, and no others")
    return as_layer(shape.M, shape.N, shape.K)


class Gemm(PlannedFamily):
    """`out` [M, N] is `a` [M, K], row-major, times `b` [K, N], column-major."""

    name = "gemm_a16w16"
    dtypes = ("fp16",)
    shapes = (Shape(M=16, N=4096, K=4096), Shape(M=1024, N=1024, K=1024))
    default = defaults(GemmTiles()._asdict(), without="cache_modifier")
    space: Sequence[Grid] = (
        *(_grid("pointers", *tile) for tile in _THIN_TILES),
        _grid("patch", 64, 32, 128, 4, 4),
        _grid("patch", 64, 64, 128, 4, 5),
        _grid("patch", 64, 128, 64, 4, 6),
        # Many rows. Only `pointers` runs on other GPUs, where shared memory allows fewer stages.
        _grid("pointers", 64, 64, 64, 4, 4),
        _grid("pointers", 128, 128, 64, 4, 2),
        _grid("pointers", 128, 128, 64, 8, 4),
        _grid("pointers", 128, 256, 64, 8, 4),
        _grid("patch", 128, 64, 64, 4, 6),
        _grid("patch", 128, 128, 64, 8, 5),
        _grid("patch", 128, 256, 64, 8, 4),
        _grid("patch", 256, 128, 64, 8, 4),
    )

    def m(self, shape: Shape) -> int:
        return product_of(shape).M

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        product_of(problem.shape)
        M, N, K = (problem.shape[size] for size in "MNK")

        def matrix(rows: int, columns: int) -> torch.Tensor:
            return torch.empty(rows, columns, dtype=torch_dtype(problem.dtype), device=device)

        a, b = randomised(matrix(M, K)), randomised(matrix(N, K), K**-0.5)
        return {"a": a, "b": b.t(), "out": matrix(M, N)}

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        run = launch.plan(product_of(problem.shape), GemmTiles.of(config, device), device)
        return lambda tensors: run(tensors["a"], tensors["b"], None, tensors["out"])

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        return tensors["a"].float() @ tensors["b"].float()

    def work(self, problem: Problem) -> Work:
        product = product_of(problem.shape)
        return Work(product.flops, product.least_bytes)

    def skip(self, problem: Problem, config: Config) -> str | None:
        product, device = product_of(problem.shape), current_device()
        tiles = GemmTiles.of(config, device)
        if tiles.PATH == "patch" and not launch.patch_tiles(product, tiles, device):
            return "the patch path does not apply"
        if max(64, 2 * power_of_two(product.M)) < tiles.BLOCK_SIZE_M:
            return "most of the tile's rows would be empty"
        area = tiles.BLOCK_SIZE_M * tiles.BLOCK_SIZE_N
        many = tiles.count(product) > 8 * device.processors
        if many and area < 128 * 128 and product.M > 8 * tiles.BLOCK_SIZE_M:
            return "larger tiles would fill the GPU, and read the operands less often"
        return None

    def suggest(self, problem: Problem) -> Sequence[Config]:
        """What the conv kernels' cost model favours, and for few rows the space's thin tiles."""
        product = product_of(problem.shape)
        configs = [
            _config("patch" if t.PATH == "patch" else "pointers", *t[:3], t.num_warps, t.num_stages)
            | {"NUM_KSPLIT": t.SPLIT_K}
            for t in search.shortlist(product, search.Scope(), current_device())
        ]
        if product.M <= _FEW_ROWS:
            configs += [
                _config("pointers", *tile) | {"NUM_KSPLIT": splits}
                for tile in _THIN_TILES
                for splits in (AUTO, 1)
            ]
        return configs
