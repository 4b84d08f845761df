"""A plug-in for the mocked GPU. Each launch takes the simulated time that its config gives."""

from types import SimpleNamespace

import torch
import triton

from tunecamp.family import Family


class Double(Family):
    name = "double"
    space = ({"US": [10, 20]},)

    def inputs(self, problem, device):
        x = torch.rand(problem.shape.M, 8, device=device)
        return {"x": x, "out": torch.empty_like(x)}

    def launch(self, problem, tensors, config):
        torch.mul(tensors["x"], 2, out=tensors["out"])
        launcher = triton.runtime.driver.active.launcher_cls(None, SimpleNamespace(hash="binary"))
        launcher(1, 1, 1, 0, id(launcher), config.get(problem.dtype) or config["US"])
        if config.get("SYNCHRONISES"):
            torch.cuda.synchronize()

    def reference(self, problem, tensors):
        return tensors["x"].double() * 2
