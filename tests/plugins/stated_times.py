"""A kernel for the stand-in AMD card. Each launch states the simulated time that it takes."""

import os

import torch
import triton
import triton.language as tl

from tunecamp.family import Family, torch_dtype


@triton.jit
def _double(x_ptr, out_ptr, size, simulated_us, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, offsets < size) * 2, offsets < size)


class Stated(Family):
    """The donor takes 200 µs. The shape gives the candidate's gain on each stack, in percent."""

    name = "stated"
    space = ({"CANDIDATE": [0, 1]},)
    dtypes = ("fp16", "int8")

    def inputs(self, problem, device):
        x = torch.randint(60, (problem.shape.M,), device=device).to(torch_dtype(problem.dtype))
        return {"x": x, "out": torch.empty_like(x)}

    def launch(self, problem, tensors, config):
        gain = problem.shape[os.environ.get("STACK", "main")] / 100 if config["CANDIDATE"] else 1
        _double[(1,)](tensors["x"], tensors["out"], problem.shape.M, 200 / gain, BLOCK=32)

    def reference(self, problem, tensors):
        """A convolution in fp32, as many users' references are, which MIOpen would run."""
        x = tensors["x"].float().view(1, 1, 1, -1)
        return torch.nn.functional.conv2d(
            x, torch.full((1, 1, 1, 1), 2.0, device=x.device)
        ).flatten()
