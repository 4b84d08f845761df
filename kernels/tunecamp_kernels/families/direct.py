"""The families that run a whole convolution as one implicit GEMM."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Sequence

import torch

from tunecamp.family import Config, Problem, Tensors, Work
from tunecamp.shapes import ConvShape
from tunecamp_kernels import reference
from tunecamp_kernels.conv import depthwise, implicit_gemm, pack, search
from tunecamp_kernels.conv.layer import CHANNEL_BLOCK, Layer
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device, current_device
from tunecamp_kernels.families.base import ConvFamily, Launch, empty, randomised, typical
from tunecamp_kernels.tiling import cdiv, round_up

_TYPICAL = ((512, 7, 512), (256, 14, 256), (64, 56, 64), (256, 128, 512), (128, 512, 128))
SUGGESTIONS = 6
"""Each costs a compile, and the later ones of a shortlist almost never win."""


class LayerFamily(ConvFamily):
    """Tensors `x`, `w` and `out`, with the sizes and layouts that `layer` gives."""

    def layer(self, problem: Problem) -> Layer:
        return Layer.of(
            self.conv(problem.shape), problem.layout or next(iter(self.layouts), "nhwc")
        )

    @abstractmethod
    def adapted(self, problem: Problem, config: Config, device: Device) -> Config:
        """What `conv2d` launches for a config that came from a bucket, which knows only M."""

    def variants(self, problem: Problem) -> Sequence[str]:
        return (problem.dtype,)

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        layer = self.layer(problem)
        s = layer.shape
        if layer.x_layout == "nchwc":
            blocks = cdiv(s.C, CHANNEL_BLOCK)
            x = randomised(empty((s.N, blocks, s.H, s.W, CHANNEL_BLOCK), problem, device))
            if s.C % CHANNEL_BLOCK and not x.is_meta:
                x[:, -1, ..., s.C % CHANNEL_BLOCK :] = 0
        else:
            x = randomised(empty((s.N, s.C, s.H, s.W), problem, device, layer.x_layout))
        w = empty((s.K, layer.C, s.R, s.S), problem, device, layer.w_layout)
        return {
            "x": x,
            "w": randomised(w, (layer.C * layer.taps) ** -0.5),
            "out": empty((s.N, s.K, s.P, s.Q), problem, device, layer.y_layout),
        }

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        layer, x = self.layer(problem), tensors["x"]
        if layer.x_layout == "nchwc":
            x = x.permute(0, 1, 4, 2, 3).flatten(1, 2)[:, : layer.C]
        return reference.convolution(x, tensors["w"], layer.shape)

    def work(self, problem: Problem) -> Work:
        layer = self.layer(problem)
        return Work(layer.flops, layer.least_bytes)


class GemmFamily(LayerFamily):
    default = Tiles().config
    scope = search.Scope()

    def __init__(self) -> None:
        self.space = self.scope.grids()

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        run = implicit_gemm.plan(self.layer(problem), Tiles.of(config, device), device)
        return lambda tensors: run(tensors["x"], tensors["w"], None, tensors["out"])

    def adapted(self, problem: Problem, config: Config, device: Device) -> Config:
        tiles = Tiles.of(config, device)
        return search.adapted(self.layer(problem), tiles, self.scope, device).config

    def skip(self, problem: Problem, config: Config) -> str | None:
        device = current_device()
        return search.objection(_layer(self, problem), Tiles.of(config, device), self.scope, device)

    def suggest(self, problem: Problem) -> Sequence[Config]:
        best = search.shortlist(self.layer(problem), self.scope, current_device())
        return [tiles.config for tiles in best[:SUGGESTIONS]]


@functools.lru_cache(maxsize=64)
def _layer(family: LayerFamily, problem: Problem) -> Layer:
    """A search asks about thousands of configs on each problem."""
    return family.layer(problem)


def _has_wide_groups(conv: ConvShape) -> bool:
    """Other layers have families of their own, and never read the tables of those below."""
    layer = Layer.of(conv, "nhwc")
    return not (depthwise.serves(layer) or pack.has_small_groups(layer))


class ConvGeneral(GemmFamily):
    name = "conv_general"
    serves = "any filter, but neither depthwise layers nor small groups"
    layouts = ("nhwc", "nchw")
    scope = search.Scope(packs=True, narrow=True)
    shapes = typical((3, 224, 64), (32, 28, 96), (64, 112, 64), filter_=5)

    def accepts(self, conv: ConvShape) -> bool:
        return _has_wide_groups(conv)

    def variants(self, problem: Problem) -> Sequence[str]:
        layout = problem.layout or "nhwc"
        return (f"{layout}_{problem.dtype}", layout, problem.dtype)


class Conv1x1(ConvGeneral):
    name = "conv_1x1"
    serves = "1×1 filters, but neither depthwise layers nor small groups"
    scope = search.Scope(packs=True)
    shapes = typical(*_TYPICAL, filter_=1)

    def accepts(self, conv: ConvShape) -> bool:
        return (conv.R, conv.S) == (1, 1) and _has_wide_groups(conv)


class Conv3x3Nhwc(GemmFamily):
    name = "conv_3x3_nhwc"
    serves = "3×3 filters, but neither depthwise layers nor small groups"
    scope = search.Scope(packs=True, narrow=True)
    shapes = typical(*_TYPICAL)

    def accepts(self, conv: ConvShape) -> bool:
        return (conv.R, conv.S) == (3, 3) and _has_wide_groups(conv)

    def layer(self, problem: Problem) -> Layer:
        return Layer.of(self.conv(problem.shape), "nhwc")


class Conv3x3Cblocked(Conv3x3Nhwc):
    """From what `conv_prepack` leaves, to NCHW."""

    name = "conv_3x3_cblocked"
    serves = "3×3 filters in one group"
    scope = search.Scope(narrow=True)

    def accepts(self, conv: ConvShape) -> bool:
        return super().accepts(conv) and conv.groups == 1

    def layer(self, problem: Problem) -> Layer:
        layer = super().layer(problem)
        return layer._replace(C=round_up(layer.C, 8), x_layout="nchwc", y_layout="nchw")


class Conv3x3Nchw(Conv3x3Cblocked):
    """NCHW to NCHW, reading the input where it lies. The router reads this family's keys."""

    name = "conv_3x3_nchw"

    def layer(self, problem: Problem) -> Layer:
        return Layer.of(self.conv(problem.shape), "nchw")

    def variants(self, problem: Problem) -> Sequence[str]:
        return ()
