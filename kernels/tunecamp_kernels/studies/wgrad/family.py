"""The weight gradient as tunecamp tunes it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch

from tunecamp.family import Config, Grid, Problem, Tensors, Value, Work
from tunecamp.shapes import ConvShape
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device, current_device
from tunecamp_kernels.families.base import ConvFamily, Launch, empty, randomised
from tunecamp_kernels.studies.products import AUTO, defaults
from tunecamp_kernels.studies.wgrad import launch
from tunecamp_kernels.studies.wgrad.launch import WgradTiles
from tunecamp_kernels.tiling import DIVIDEND_BITS

SPLIT_K: Sequence[Value] = (AUTO, 1, 2, 4, 8, 16, 32, 64)
# (BLOCK_M, BLOCK_N, BLOCK_K, num_warps, num_stages). Both pipelines get the same ones.
_TILES = (
    (64, 64, 64, 4, 4),
    (64, 64, 128, 4, 3),
    (64, 128, 64, 4, 4),
    (64, 256, 64, 8, 4),
    (128, 128, 64, 8, 4),
)
_NAMES = ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages")
_PIPELINES: Sequence[Grid] = (
    {"PIPELINE": "ordinary"},
    {"PIPELINE": "specialised", "LOAD_WARPS": [4, 8]},
)


class WeightGradient(ConvFamily):
    """`out` [K, C/groups, R, S] from `x` [N, C, H, W] and `dy` [N, K, P, Q], all channels-last."""

    name = "conv_wgrad"
    serves = f"convolutions with fewer than 2^{DIVIDEND_BITS - 1} output pixels"
    shapes = tuple(ConvShape(16, 256, side, side, 36, 3, 3, ph=1, pw=1).shape for side in (7, 13))
    default = defaults(WgradTiles()._asdict(), without="LOAD_WARPS")
    space: Sequence[Grid] = tuple(
        {**dict(zip(_NAMES, tile, strict=True)), "SPLIT_K": SPLIT_K, **pipeline}
        for tile, pipeline in itertools.product(_TILES, _PIPELINES)
    )

    def accepts(self, conv: ConvShape) -> bool:
        # The spare bit covers the pixels of a step that hangs over the end.
        return conv.N * conv.P * conv.Q < 1 << DIVIDEND_BITS - 1

    def layer(self, problem: Problem) -> Layer:
        return Layer.of(self.conv(problem.shape), "nhwc")

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        s = self.conv(problem.shape)
        x = empty((s.N, s.C, s.H, s.W), problem, device, "nhwc")
        dy = empty((s.N, s.K, s.P, s.Q), problem, device, "nhwc")
        out = empty((s.K, s.C // s.groups, s.R, s.S), problem, device, "nhwc")
        return {"x": randomised(x), "dy": randomised(dy, (s.N * s.P * s.Q) ** -0.5), "out": out}

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        run = launch.plan(self.layer(problem), WgradTiles.of(config, device), device)
        return lambda tensors: run(tensors["x"], tensors["dy"], None, tensors["out"])

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        """One float32 matrix product for each tap, which spares the vendor's algorithm search."""
        s, x, dy = self.conv(problem.shape), tensors["x"], tensors["dy"]
        x = torch.nn.functional.pad(x.permute(0, 2, 3, 1), (0, 0, s.pw, s.pw, s.ph, s.ph)).float()
        dy = dy.transpose(0, 1).reshape(s.groups, s.K // s.groups, -1).float()
        dw = x.new_empty(s.K, s.C // s.groups, s.R, s.S)
        for row, column in itertools.product(range(s.R), range(s.S)):
            window = x[:, row * s.dh :: s.sh, column * s.dw :: s.sw][:, : s.P, : s.Q]
            pixels = window.reshape(-1, s.groups, s.C // s.groups).transpose(0, 1)
            dw[..., row, column] = (dy @ pixels).flatten(0, 1)
        return dw

    def torch_operator(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        """Only the weight's size and layout are read, so `out` stands for it."""
        s = self.conv(problem.shape)
        _, dw, _ = torch.ops.aten.convolution_backward(
            *(tensors["dy"], tensors["x"], tensors["out"], None),
            *((s.sh, s.sw), (s.ph, s.pw), (s.dh, s.dw), False, (0, 0), s.groups),
            (False, True, False),
        )
        assert isinstance(dw, torch.Tensor)
        return dw

    def work(self, problem: Problem) -> Work:
        layer = self.layer(problem)
        return Work(layer.flops, layer.least_bytes)

    def skip(self, problem: Problem, config: Config) -> str | None:
        layer, device = self.layer(problem), current_device()
        return launch.objection(WgradTiles.of(config, device).fitted(layer), device)

    def suggest(self, problem: Problem) -> Sequence[Config]:
        """Each tile and pipeline at `auto`. The split is then refined, which compiles little."""
        pipelines: Sequence[Config] = (
            {"PIPELINE": "ordinary"},
            {"PIPELINE": "specialised", "LOAD_WARPS": 4},
        )
        return [
            {**dict(zip(_NAMES, tile, strict=True)), "SPLIT_K": AUTO, **pipeline}
            for tile, pipeline in itertools.product(_TILES, pipelines)
        ]
