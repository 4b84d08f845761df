"""A plug-in in plain torch whose times are invented, so that a busy machine cannot change them.

Each launch advances the simulated clock. Everything else is real.
"""

import os
import signal
from pathlib import Path

import simulated_clock
import torch

from tunecamp.family import Family, Problem, Router, Shape, Unsupported

SLOW_FROM_M = 1000


def spend(us, problem):
    """Advances the clock as a launch would, and logs which process ran which shape."""
    simulated_clock.spend(us * float(os.environ.get("PACE", 1)))
    with Path(os.environ["LAUNCH_LOG"]).open("a") as log:
        log.write(f"{os.getpid()} {problem.shape.M}\n")


class Double(Family):
    """Doubles a tensor. It takes 100 µs more for each step from TILE to M, and for WASTE=1."""

    name = "double"
    space = {"TILE": [1, 2, 3, 4], "WASTE": [0, 1], "FAULTY": [False]}  # noqa: RUF012
    default = {"TILE": 1, "WASTE": 0, "FAULTY": False}  # noqa: RUF012
    dtypes = ("fp32", "fp16")
    shapes = (Shape(M=2),)

    def inputs(self, problem, device):
        x = torch.rand(problem.shape.M, 8, device=device)
        return {"x": x, "out": torch.empty_like(x)}

    def launch(self, problem, tensors, config):
        m = problem.shape.M
        torch.mul(tensors["x"], 2, out=tensors["out"])
        if config["FAULTY"] and m == 1:
            tensors["out"][-1] = 0
        if config["FAULTY"] and m == 2:
            os.kill(os.getpid(), signal.SIGSEGV)
        if (config["FAULTY"] and m == 3) or m == 99:
            raise Unsupported("not this size")
        steps = 4 + abs(config["TILE"] - min(m, 4)) + config["WASTE"]
        spend(100 * steps * (1.1 if m >= SLOW_FROM_M else 1), problem)

    def torch_operator(self, problem, tensors):
        spend(200, problem)
        return tensors["x"] + tensors["x"]

    def reference(self, problem, tensors):
        return tensors["x"].double() * 2


class Routed(Double, Router):
    name = "routed"
    space = {"ROUTE": ["once", "twice"]}  # noqa: RUF012
    default = None
    table, pinned_route = "double", "once"

    def routes(self, problem):
        return {route: [("double", Problem(problem.shape, "fp32"))] for route in ("once", "twice")}

    def launch(self, problem, tensors, config):
        own = {k.removeprefix("double."): v for k, v in config.items() if "." in k}
        for _ in range(2 if config["ROUTE"] == "twice" else 1):
            super().launch(problem, tensors, own)


FAMILIES, ROUTERS = [Double()], [Routed()]
