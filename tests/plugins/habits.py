"""Triton kernels that are launched as libraries really launch theirs. Larger blocks are faster."""

import simulated_clock  # noqa: F401
import torch
import triton
import triton.language as tl

from tunecamp.family import Autotuned, Family


@triton.jit
def double(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, at < size), at < size)


@triton.autotune(
    [triton.Config({"TILE": tile, "SUM": tl.float32}) for tile in ((2, 8), (16, 64))], key=["size"]
)
@triton.jit
def double_tiles(x_ptr, out_ptr, size, TILE: tl.constexpr, SUM: tl.constexpr):
    rows = tl.program_id(0) * TILE[0] + tl.arange(0, TILE[0])
    at = rows[:, None] * TILE[1] + tl.arange(0, TILE[1])[None, :]
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, at < size).to(SUM), at < size)


class Double(Family):
    space = ({"BLOCK": [16, 1024]},)

    def inputs(self, problem, device):
        x, out = (torch.empty(problem.shape.M, dtype=torch.half, device=device) for _ in range(2))
        return {"x": x.uniform_(), "out": out}

    def reference(self, problem, tensors):
        return 2 * tensors["x"].cpu().float().numpy()

    def run(self, problem, tensors, block):
        size = problem.shape.M
        return double[(triton.cdiv(size, block),)](tensors["x"], tensors["out"], size, block)


class Popping(Double):
    name = "popping"

    def launch(self, problem, tensors, config):
        self.run(problem, tensors, config.pop("BLOCK"))


class HalfDeaf(Double):
    name = "half_deaf"
    space = ({"BLOCK": [16, 1024], "num_warps": [2, 4]},)

    def launch(self, problem, tensors, config):
        self.run(problem, tensors, config["BLOCK"])


class Remembering(Double):
    """Keeps the first launch of each size. On a GPU, later calls skip Triton's dispatch."""

    name = "remembering"

    def __init__(self):
        self.first = {}

    def launch(self, problem, tensors, config):
        size, x = problem.shape.M, tensors["x"]
        block, kernel = self.first.get((size, x.device), (config["BLOCK"], None))
        if x.is_cuda and kernel is not None:
            kernel[(triton.cdiv(size, block), 1, 1)](x, tensors["out"], size, block)
        else:
            self.first[size, x.device] = block, self.run(problem, tensors, block)


class Tiled(Double):
    name = "tiled"
    tuned = Autotuned(double_tiles)
    space = tuned.space

    def launch(self, problem, tensors, config):
        size = problem.shape.M
        run = double_tiles[lambda meta: (triton.cdiv(size, meta["TILE"][0] * meta["TILE"][1]),)]
        with self.tuned.using(config):
            run(tensors["x"], tensors["out"], size)
