"""Is a one-dimensional kernel faster than the same call through `conv2d`?

A shape is a convolution's with H = R = 1: W is the signal's length, and S the filter's.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tunecamp.family import Config, Grid, Problem, Shape, Tensors, Work
from tunecamp.shapes import ConvShape
from tunecamp_kernels import forward, reference
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device
from tunecamp_kernels.families.base import ConvFamily, Launch, empty, randomised
from tunecamp_kernels.line import launch
from tunecamp_kernels.tiling import power_of_two


class _Signals(ConvFamily):
    """Dense tensors `x` [N, C, L], `w` [K, C / groups, S] and `out` [N, K, Q]."""

    serves = "one-dimensional convolutions, whose H and R are 1"
    shapes = (
        ConvShape(32, 64, 1, 512, 64, 1, 3, pw=1).shape,
        ConvShape(64, 48, 1, 1024, 128, 1, 5, sw=2, pw=2).shape,
        ConvShape(16, 24, 1, 2048, 96, 1, 7, pw=3, groups=2).shape,
        ConvShape(8, 8, 1, 8192, 16, 1, 11, pw=5).shape,
    )

    def accepts(self, conv: ConvShape) -> bool:
        return (conv.H, conv.R, conv.ph) == (1, 1, 0)

    def layer(self, problem: Problem) -> Layer:
        return Layer.of(self.conv(problem.shape), "nchw")._replace(sh=1, dh=1)

    def resize(self, shape: Shape, m: int) -> Shape | None:
        conv = self.conv(shape)
        batch = min(conv.N, m)
        return self.with_output(conv, batch, 1, m // batch)

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        s = self.conv(problem.shape)
        w = empty((s.K, s.C // s.groups, s.S), problem, device)
        return {
            "x": randomised(empty((s.N, s.C, s.W), problem, device)),
            "w": randomised(w, (s.C // s.groups * s.S) ** -0.5),
            "out": empty((s.N, s.K, s.Q), problem, device),
        }

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        x, w = tensors["x"].unsqueeze(2), tensors["w"].unsqueeze(2)
        return reference.convolution(x, w, self.conv(problem.shape)).squeeze(2)

    def work(self, problem: Problem) -> Work:
        layer = self.layer(problem)
        return Work(layer.flops, layer.least_bytes)


def _grid(path: str, m: Sequence[int], n: Sequence[int], k: Sequence[int], warps: int) -> Grid:
    return {
        "PATH": path,
        "BLOCK_M": m,
        "BLOCK_N": n,
        "BLOCK_K": k,
        "num_warps": warps,
        "num_stages": 1,
    }


class Conv1d(_Signals):
    name = launch.FAMILY
    default = launch.PORTABLE
    space = (
        _grid("window", (64, 128), (64, 128), (16, 32), 4),
        _grid("window", (128,), (128,), (16, 32), 8),
        # With few output channels, more warps would only wait for each other at every tap.
        _grid("window", (32, 64), (16, 32), (16,), 1),
        _grid("window", (128, 256), (16, 32), (16,), 4),
        _grid("gather", (64, 128), (32, 64, 128), (32,), 4),
    )

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        run = launch.plan(self.layer(problem), config, device)
        return lambda tensors: run(tensors["x"], tensors["w"], None, tensors["out"])

    def skip(self, problem: Problem, config: Config) -> str | None:
        layer = self.layer(problem)
        fitted = launch.fit(layer, config)
        if fitted["PATH"] != config.get("PATH", fitted["PATH"]):
            return "a window needs an even length and a short filter"
        if fitted["BLOCK_M"] * fitted["BLOCK_N"] > 64 * 32 * fitted["num_warps"]:
            return "the accumulators would leave too few registers for the input"
        if fitted["BLOCK_N"] < min(64, power_of_two(layer.K)):
            return "narrow tiles would load and shift the same input again"
        return None


class Conv1dUnsqueezed(_Signals):
    """What `conv2d` launches for [N, C, 1, L]. TABLES is its `tables` argument."""

    name = "conv1d_unsqueezed"
    space = ({"TABLES": (None,)},)

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        layer, tables = self.layer(problem), config.get("TABLES")
        folder = None if tables is None else str(tables)
        run = forward.plan_2d(layer, problem.dtype, folder, device)
        return lambda tensors: run(
            tensors["x"].unsqueeze(2), tensors["w"].unsqueeze(2), None, tensors["out"].unsqueeze(2)
        )


FAMILIES = (Conv1d(), Conv1dUnsqueezed())
