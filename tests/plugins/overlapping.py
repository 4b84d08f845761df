"""A kernel that uses programmatic dependent launch, and so can start beside the one before it."""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from tunecamp.family import Family


@triton.jit(do_not_specialize=["steps"])
def scale(x_ptr, out_ptr, one, zero, steps, EARLY: tl.constexpr):
    if EARLY:
        gdc_launch_dependents()
    factor = one
    for _ in range(steps):  # This reads no memory, so it need not wait for the kernel before.
        factor = factor * one + zero
    if EARLY:
        gdc_wait()
    at = tl.arange(0, 128)
    tl.store(out_ptr + at, tl.load(x_ptr + at) * factor)


class Overlapping(Family):
    name = "overlapping"
    space = ({"EARLY": [False, True], "LAUNCHES": [1, 2]},)
    dtypes = ("fp32",)

    def inputs(self, problem, device):
        x, out = (torch.empty(128, device=device) for _ in range(2))
        return {"x": x.uniform_(), "out": out}

    def launch(self, problem, tensors, config):
        early = config["EARLY"]
        for _ in range(config["LAUNCHES"]):
            arguments = tensors["x"], tensors["out"], 1.0, 0.0, problem.shape.M, early
            scale[(1,)](*arguments, launch_pdl=early)

    def reference(self, problem, tensors):
        return tensors["x"].double()
