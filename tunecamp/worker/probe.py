"""A plug-in of one trivial kernel, with which `doctor` tries the whole measuring path."""

import torch
import triton
import triton.language as tl

from tunecamp.family import Config, Family, Problem, Tensors


@triton.jit  # type: ignore[untyped-decorator]
def _double(x_ptr, out_ptr, size, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, offsets < size) * 2, offsets < size)


class Probe(Family):
    name = "probe"
    space = ({"BLOCK": [1024]},)

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        x, out = (torch.empty(problem.shape.M, dtype=torch.half, device=device) for _ in range(2))
        return {"x": x.uniform_(), "out": out}

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        grid = (triton.cdiv(problem.shape.M, config["BLOCK"]),)
        _double[grid](tensors["x"], tensors["out"], problem.shape.M, **config)

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        return tensors["x"].float() * 2
