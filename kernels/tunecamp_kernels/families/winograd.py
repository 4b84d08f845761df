"""The three stages of Winograd's convolution, each keyed by the convolution's shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from tunecamp.family import Config, Grid, Problem, Shape, Tensors
from tunecamp.shapes import ConvShape
from tunecamp_kernels import reference
from tunecamp_kernels.conv import winograd
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device
from tunecamp_kernels.families.base import ConvFamily, Launch, empty, randomised, typical
from tunecamp_kernels.families.direct import GemmFamily


class WinogradStage(ConvFamily):
    serves = "3×3 filters in one group, with stride and dilation 1"
    # With bf16 intermediates the whole pipeline misses the error bar, so the router never runs it.
    dtypes: Sequence[str] = ("fp16",)
    layouts = ("nchw", "nhwc")
    shapes = typical((512, 32, 512), (512, 128, 512), (256, 256, 256))

    def whole(self, problem: Problem) -> Layer:
        return Layer.of(self.conv(problem.shape), problem.layout or "nchw")

    def accepts(self, conv: ConvShape) -> bool:
        return winograd.serves(Layer.of(conv, "nchw"))

    def variants(self, problem: Problem) -> Sequence[str]:
        return (problem.layout or "nchw",)

    def m(self, shape: Shape) -> int:
        return winograd.tile_count(Layer.of(self.conv(shape), "nchw"))

    def resize(self, shape: Shape, m: int) -> Shape | None:
        conv = self.conv(shape)
        batch = min(conv.N, m)
        rows = math.isqrt(m // batch)
        return self.with_output(conv, batch, 4 * rows, 4 * (m // batch // rows))


class WinogradGemm(WinogradStage, GemmFamily):
    name = "conv_wino_f4x3_gemm"

    def layer(self, problem: Problem) -> Layer:
        return winograd.product(self.whole(problem))


def _space(channels: str) -> Grid:
    return {channels: 128, "BLOCK_T": (1, 2, 4, 8), "num_warps": (2, 4, 8), "num_stages": 1}


class WinogradTransform(WinogradStage):
    channels: str
    """The parameter that, times BLOCK_T, is a program's number of (tile, channel) pairs."""

    def skip(self, problem: Problem, config: Config) -> str | None:
        pairs = int(config[self.channels] or 0) * int(config.get("BLOCK_T") or 1)
        each = pairs / (32 * int(config.get("num_warps") or 4))
        return None if 1 <= each <= 4 else "each thread needs one to four tiles of 36 values"

    def suggest(self, problem: Problem) -> Sequence[Config]:
        return [
            {self.channels: 128, "BLOCK_T": tiles, "num_warps": warps, "num_stages": 1}
            for tiles, warps in ((2, 4), (4, 4), (1, 4), (4, 8))
        ]


class WinogradInput(WinogradTransform):
    name = "conv_wino_f4x3_input"
    channels = "BLOCK_C"
    space = _space(channels)
    default = winograd.INPUT_DEFAULT

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        layer = self.whole(problem)
        x = empty((layer.N, layer.C, layer.H, layer.W), problem, device, layer.x_layout)
        size = (1, 36 * layer.C, 1, winograd.product(layer).W)
        return {"x": randomised(x), "out": empty(size, problem, device, layer.x_layout)}

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        run = winograd.plan_input(self.whole(problem), config, device)
        return lambda tensors: run(tensors["x"], tensors["out"])

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        v = reference.winograd_input(tensors["x"], self.conv(problem.shape))
        padded = torch.nn.functional.pad(v, (0, tensors["out"].shape[-1] - v.shape[-1]))
        return padded.reshape(tensors["out"].shape)


class WinogradOutput(WinogradTransform):
    name = "conv_wino_f4x3_output"
    channels = "BLOCK_K"
    space = _space(channels)
    default = winograd.OUTPUT_DEFAULT

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        layer = self.whole(problem)
        m = empty((1, 36 * layer.K, 1, winograd.product(layer).W), problem, device, layer.y_layout)
        out = empty((layer.N, layer.K, layer.P, layer.Q), problem, device, layer.y_layout)
        return {"m": randomised(m, 1 / 64), "out": out}

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        run = winograd.plan_output(self.whole(problem), config, device)
        return lambda tensors: run(tensors["m"], None, tensors["out"], None, None)

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        conv = self.conv(problem.shape)
        m = tensors["m"][0, :, 0, : self.m(problem.shape)]
        return reference.winograd_output(m.reshape(36, conv.K, -1), conv)
