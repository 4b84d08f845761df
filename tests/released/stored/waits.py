"""Stand-in kernels in plain torch that wait for as long as their config says.

The stored records hold a hash of this file, so not one byte of it may change.
"""

# ruff: noqa
# fmt: off

import time

import torch

from tunecamp.family import Family, Router, Shape, Unsupported, Work, torch_dtype


class Double(Family):
    name = "double"
    space = {"WAIT": [3, 1, 2], "MODE": ["right"]}
    dtypes = ("fp32", "fp16")
    layouts = ("rows", "columns")
    shapes = [Shape(M=8), Shape(M=200)]

    def inputs(self, problem, device):
        x = torch.rand(problem.shape.M, 4, dtype=torch_dtype(problem.dtype), device=device)
        return {"x": x, "out": torch.empty_like(x)}

    def launch(self, problem, tensors, config):
        if config["MODE"] == "unsupported":
            raise Unsupported("this mode runs nowhere")
        time.sleep(config["WAIT"] * 0.0006)
        torch.mul(tensors["x"], 3 if config["MODE"] == "wrong" else 2, out=tensors["out"])

    def reference(self, problem, tensors):
        return tensors["x"].double() * 2

    def torch_operator(self, problem, tensors):
        return tensors["x"] + tensors["x"]


class Direct(Double):
    name = "direct"
    space = {"WAIT": [3, 1], "MODE": ["right"]}

    def work(self, problem):
        return Work(4 * problem.shape.M, 16 * problem.shape.M)


class Whole(Double, Router):
    name = "whole"
    table = "direct"
    pinned_route = "direct"

    def routes(self, problem):
        return {"packed": [("double", problem)], "direct": [("direct", problem)]}

    def launch(self, problem, tensors, config):
        faster = "direct" if problem.shape.M < 16 else "packed"
        wait = 1 if config["ROUTE"] == faster else 4
        super().launch(problem, tensors, {"WAIT": wait, "MODE": "right"})


FAMILIES = [Double(), Direct()]
ROUTERS = [Whole()]
