"""A plug-in whose one family calls `conv2d` as a user would, with the shipped tables."""

from __future__ import annotations

from collections.abc import MutableMapping

import torch

from tunecamp.family import Config, Family, Problem, Tensors, torch_dtype
from tunecamp.shapes import ConvShape
from tunecamp_kernels import conv2d, reference
from tunecamp_kernels.conv.layer import memory_format


class WholeConv(Family):
    name = "conv2d"
    space = ({"TABLES": ["shipped"]},)
    layouts = ("nhwc", "nchw")
    row_dim = 1

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        s, order = ConvShape.of(problem.shape), memory_format(problem.layout or "nhwc")
        x, w, out = (
            torch.empty(size, dtype=torch_dtype(problem.dtype), device=device, memory_format=order)
            for size in ((s.N, s.C, s.H, s.W), (s.K, s.C, s.R, s.S), (s.N, s.K, s.P, s.Q))
        )
        if not x.is_meta:
            x.normal_()
            w.normal_(std=(s.C * s.R * s.S) ** -0.5)
        return {"x": x, "w": w, "out": out}

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        s = ConvShape.of(problem.shape)
        assert isinstance(tensors, MutableMapping)
        del tensors["out"]  # The new result can then take the memory of the last.
        tensors["out"] = conv2d(
            tensors["x"], tensors["w"], None, (s.sh, s.sw), (s.ph, s.pw), (s.dh, s.dw)
        )

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        return reference.convolution(tensors["x"], tensors["w"], ConvShape.of(problem.shape))
