"""A Triton kernel for `inspect` to compile."""

# ruff: noqa
# fmt: off

import torch
import triton
import triton.language as tl

from tunecamp.family import Family, Shape, torch_dtype


@triton.jit
def softmax(x_ptr, out_ptr, M, N, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    offsets = tl.minimum(rows, M - 1).to(tl.int64) * N + columns
    x = tl.load(x_ptr + offsets, columns < N, -float("inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, 1, keep_dims=True))
    tl.store(out_ptr + offsets, e / tl.sum(e, 1, keep_dims=True), (rows < M) & (columns < N))


class Softmax(Family):
    name = "softmax"
    space = {"ROWS": [1, 2, 4, 8], "num_warps": [4, 1, 2, 8]}  # The first values are the default.
    shapes = [Shape(M=2, N=8192), Shape(M=8, N=1000)]

    def inputs(self, problem, device):
        M, N = problem.shape.M, problem.shape.N
        x = torch.randn(M, N, dtype=torch_dtype(problem.dtype), device=device)
        return {"x": x, "out": torch.empty_like(x)}

    def launch(self, problem, tensors, config):
        M, N = tensors["x"].shape
        run = softmax[(triton.cdiv(M, config["ROWS"]),)]
        run(tensors["x"], tensors["out"], M, N, COLUMNS=triton.next_power_of_2(N), **config)

    def reference(self, problem, tensors):
        return tensors["x"].float().softmax(-1)

    def skip(self, problem, config):
        each = config["ROWS"] * problem.shape.N / (32 * config["num_warps"])
        return "threads would spill, and compiling can take a minute" if each > 256 else None
