"""The toy library's one kernel. Its config states its simulated time, so it needs no GPU."""

import simulated_clock
import torch

from tunecamp.family import Family


class Scale(Family):
    name = "scale"
    space = ({"DELAY_MS": [1, 8]},)
    dtypes = ("fp32",)

    def __init__(self, factor):
        self.factor = factor

    def inputs(self, problem, device):
        return {
            "x": torch.rand(problem.shape.M, device=device),
            "out": torch.empty(problem.shape.M, device=device),
        }

    def launch(self, problem, tensors, config):
        simulated_clock.spend(1000 * config["DELAY_MS"])
        torch.mul(tensors["x"], self.factor, out=tensors["out"])

    def reference(self, problem, tensors):
        return tensors["x"].double() * self.factor


def adapt(checkout):
    source = checkout / "scale.txt"
    return [Scale(float(source.read_text()))], [source]
