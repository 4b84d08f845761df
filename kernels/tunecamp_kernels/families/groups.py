"""The families of depthwise layers and of small groups.

Each layout has its own, because the configs that suit one are slow in the other.
"""

from __future__ import annotations

from collections.abc import Sequence

from tunecamp.family import Config, Problem
from tunecamp.shapes import ConvShape
from tunecamp_kernels.conv import depthwise, pack, search, stencil_search
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device, current_device
from tunecamp_kernels.families.base import Launch
from tunecamp_kernels.families.direct import SUGGESTIONS, GemmFamily, LayerFamily

# (C, side, taps, stride) and (C, side, stride, groups), at batch 32.
_DEPTHWISE = ((768, 7, 7, 1), (480, 14, 5, 1), (240, 28, 3, 2), (96, 56, 7, 1), (32, 112, 3, 1))
_GROUPED = ((512, 7, 1, 64), (512, 14, 1, 32), (256, 56, 2, 32), (128, 56, 1, 32))


class Depthwise(LayerFamily):
    serves = "groups of one input channel and under 16 filters, at most 15 taps wide"
    default = Stencil()._asdict()
    shapes = tuple(
        ConvShape(32, C, side, side, C, R, R, stride, stride, R // 2, R // 2, groups=C).shape
        for C, side, R, stride in _DEPTHWISE
    )

    def __init__(self, layout: str) -> None:
        self.name, self.layouts = f"conv_depthwise_{layout}", (layout,)
        self.space = stencil_search.grid(layout)

    def accepts(self, conv: ConvShape) -> bool:
        return depthwise.serves(Layer.of(conv, self.layouts[0]))

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        run = depthwise.plan(self.layer(problem), Stencil.of(config), device)
        return lambda tensors: run(tensors["x"], tensors["w"], None, tensors["out"])

    def skip(self, problem: Problem, config: Config) -> str | None:
        return stencil_search.objection(self.layer(problem), Stencil.of(config), current_device())

    def suggest(self, problem: Problem) -> Sequence[Config]:
        best = stencil_search.ranked(self.layer(problem), current_device())
        return [config._asdict() for config in best[:SUGGESTIONS]]

    def adapted(self, problem: Problem, config: Config, device: Device) -> Config:
        return stencil_search.adapted(self.layer(problem), Stencil.of(config), device)._asdict()


class Grouped(GemmFamily):
    serves = f"groups of up to {pack.SMALL_GROUP} channels and filters that are not depthwise"
    default = Tiles(128, 32, 32, num_stages=3).config
    shapes = tuple(
        ConvShape(32, C, side, side, C, 3, 3, stride, stride, 1, 1, groups=groups).shape
        for C, side, stride, groups in _GROUPED
    )

    def __init__(self, layout: str) -> None:
        self.name, self.layouts = f"conv_grouped_{layout}", (layout,)
        self.scope = search.Scope(packs=layout == "nchw", small_groups=True)
        super().__init__()

    def accepts(self, conv: ConvShape) -> bool:
        layer = Layer.of(conv, self.layouts[0])
        return pack.has_small_groups(layer) and not depthwise.serves(layer)
