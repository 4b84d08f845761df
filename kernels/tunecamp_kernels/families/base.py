"""What the bundled families have in common."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from tunecamp.family import Config, Family, Problem, Shape, Tensors, Value, torch_dtype
from tunecamp.shapes import ConvShape
from tunecamp_kernels.conv.layer import memory_format
from tunecamp_kernels.device import Device, current_device

Launch: TypeAlias = Callable[[Tensors], None]


def empty(
    size: Sequence[int], problem: Problem, device: torch.device, layout: str = "nchw"
) -> torch.Tensor:
    dtype = torch_dtype(problem.dtype)
    return torch.empty(size, dtype=dtype, device=device, memory_format=memory_format(layout))


def randomised(tensor: torch.Tensor, std: float = 1.0) -> torch.Tensor:
    # Drawing on the meta device would load torch's Python decompositions, which takes seconds.
    return tensor if tensor.is_meta else tensor.normal_(std=std)


def typical(*sizes: tuple[int, int, int], filter_: int = 3) -> list[Shape]:
    """Square, padded layers of batch 1, from their (C, side, K)."""
    pad = filter_ // 2
    return [
        ConvShape(1, C, side, side, K, filter_, filter_, ph=pad, pw=pad).shape
        for C, side, K in sizes
    ]


class PlannedFamily(Family):
    """Works a launch out once, so that repeating it costs the host little."""

    dtypes: Sequence[str] = ("fp16", "bf16")

    @abstractmethod
    def plan(self, problem: Problem, config: Config, device: Device) -> Launch: ...

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        _planned(self, problem, tuple(config.items()), current_device())(tensors)


@functools.lru_cache(maxsize=256)
def _planned(
    family: PlannedFamily, problem: Problem, config: tuple[tuple[str, Value], ...], device: Device
) -> Launch:
    return family.plan(problem, dict(config), device)


class ConvFamily(PlannedFamily):
    """A family that is keyed by a convolution's shape."""

    row_dim = 1
    serves = "any convolution"
    """Completes the sentence "This family serves ..."."""

    def accepts(self, conv: ConvShape) -> bool:
        return True

    def conv(self, shape: Shape) -> ConvShape:
        conv = ConvShape.of(shape)
        if not self.accepts(conv):
            raise ValueError(f"{self.name} serves {self.serves}")
        return conv

    def key(self, shape: Shape) -> str:
        """It names the groups where there are several, so that no layer takes another's pin."""
        return ConvShape.of(shape).shape.key

    def m(self, shape: Shape) -> int:
        conv = self.conv(shape)
        return conv.N * conv.P * conv.Q

    def resize(self, shape: Shape, m: int) -> Shape | None:
        """Scales the image, and keeps the batch unless that alone is too large."""
        conv = self.conv(shape)
        batch = min(conv.N, m)
        pixels = m // batch
        height = min(pixels, max(1, round(math.sqrt(pixels * conv.P / conv.Q))))
        return self.with_output(conv, batch, height, pixels // height)

    @staticmethod
    def with_output(conv: ConvShape, batch: int, height: int, width: int) -> Shape | None:
        rows, columns = conv.H + (height - conv.P) * conv.sh, conv.W + (width - conv.Q) * conv.sw
        return conv.shape.replace(N=batch, H=rows, W=columns) if min(rows, columns) > 0 else None
