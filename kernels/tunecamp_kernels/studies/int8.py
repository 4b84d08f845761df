"""Does an int8 convolution gain from 16-byte copies, over copies of 8 elements?"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tunecamp.family import EXACT, Config, Grid, Problem, Tensors, Tolerance, Work, torch_dtype
from tunecamp.shapes import ConvShape
from tunecamp_kernels import reference
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device, current_device
from tunecamp_kernels.families.base import ConvFamily, Launch, empty, randomised
from tunecamp_kernels.families.direct import Conv3x3Nhwc
from tunecamp_kernels.studies import int8_kernel, int8_patch
from tunecamp_kernels.tiling import cdiv, fitting_stages

_MOST_TERMS = (2**31 - 1) // 128**2
_PRODUCT_STD = 256**2 / 12
"""Of the product of two uniform int8 values."""


def exact_sums(x: torch.Tensor, w: torch.Tensor, shape: ConvShape) -> torch.Tensor:
    """int64 [N, K, P, Q]. torch has no such product on a GPU, but float64 holds every partial sum
    of these integers exactly, in any order."""
    return reference.convolution(x, w, shape, torch.float64).long()


def _uniform(tensor: torch.Tensor, least: int, end: int) -> torch.Tensor:
    return tensor if tensor.is_meta else tensor.random_(least, end)


def _grid(path: str, m: Sequence[int], n: Sequence[int], k: Sequence[int], warps: int) -> Grid:
    return {
        "BLOCK_M": m,
        "BLOCK_N": n,
        "BLOCK_K": k,
        "COPY_ELEMENTS": 16 if path == "patch" else (16, 8),
        "PATH": path,
        "num_warps": warps,
        "num_stages": (4, 6, 8) if path == "patch" else (3, 4),
    }


class ConvInt8Int32(ConvFamily):
    """Channels-last int8 `x` and `w`, and their int32 sums in `out`."""

    name = "conv_int8_int32"
    serves = f"filters of at most {_MOST_TERMS:,} terms, whose sum cannot overflow int32"
    dtypes: Sequence[str] = ("int8",)
    tolerance = EXACT
    default = int8_kernel.PORTABLE
    space = (
        _grid("gather", (64, 128), (64, 128), (64, 128), 4),
        _grid("gather", (64,), (64,), (256,), 4),
        _grid("gather", (128,), (128, 256), (128,), 8),
        _grid("patch", (64, 128), (64, 128), (128, 256), 4),
        _grid("patch", (128, 256), (64, 128), (128,), 8),
    )
    shapes = tuple(
        ConvShape(32, C, side, side, C, 3, 3, ph=1, pw=1).shape
        for C, side in ((64, 56), (128, 28), (256, 14), (512, 7))
    )
    out_dtype = torch.int32

    def accepts(self, conv: ConvShape) -> bool:
        return conv.C // conv.groups * conv.R * conv.S <= _MOST_TERMS

    def layer(self, problem: Problem) -> Layer:
        return Layer.of(self.conv(problem.shape), "nhwc")

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        s = self.conv(problem.shape)
        x = empty((s.N, s.C, s.H, s.W), problem, device, "nhwc")
        w = empty((s.K, s.C // s.groups, s.R, s.S), problem, device, "nhwc")
        size, order = (s.N, s.K, s.P, s.Q), torch.channels_last
        out = torch.empty(size, dtype=self.out_dtype, device=device, memory_format=order)
        if x.is_floating_point():
            std = (s.C // s.groups * s.R * s.S) ** -0.5
            return {"x": randomised(x), "w": randomised(w, std), "out": out}
        return {"x": _uniform(x, -128, 128), "w": _uniform(w, -128, 128), "out": out}

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        layer = self.layer(problem)
        run = int8_patch.plan(layer, config, self.out_dtype, device) or int8_kernel.plan(
            layer, self._for_gather(problem, config, device), device
        )
        return lambda t: run(t["x"], t["w"], t.get("multiplier"), t["out"])

    def _gather_stages(self, problem: Problem, config: Config, device: Device) -> int:
        fitted = int8_kernel.fit(self.layer(problem), config)
        elements = (fitted["BLOCK_M"] + fitted["BLOCK_N"]) * fitted["BLOCK_K"]
        stage_bytes = elements * torch_dtype(problem.dtype).itemsize
        return fitting_stages(fitted["num_stages"], stage_bytes, device)

    def _for_gather(self, problem: Problem, config: Config, device: Device) -> Config:
        if config.get("PATH") != "patch":
            return config
        return {**config, "num_stages": self._gather_stages(problem, config, device)}

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        return exact_sums(tensors["x"], tensors["w"], self.conv(problem.shape))

    def work(self, problem: Problem) -> Work:
        layer = self.layer(problem)
        read = layer.least_bytes // 2 - layer.y_elements
        written = layer.y_elements * self.out_dtype.itemsize
        return Work(layer.flops, read * torch_dtype(problem.dtype).itemsize + written)

    def skip(self, problem: Problem, config: Config) -> str | None:
        layer, device = self.layer(problem), current_device()
        fitted = int8_kernel.fit(layer, config)
        m, n = fitted["BLOCK_M"], fitted["BLOCK_N"]
        if config.get("PATH") == "patch":
            if int8_patch.fit(layer, config, self.out_dtype, device) is None:
                return "its path does not apply"
        elif fitted["num_stages"] > self._gather_stages(problem, config, device):
            return "the stages do not fit in shared memory"
        tiles = cdiv(layer.M, m) * cdiv(layer.K, n) * layer.groups
        if m * n > 64 * 64 and tiles < device.processors // 2:
            return "most processors would have no tile"
        return None


class ConvInt8(ConvInt8Int32):
    """int8 `out`: each sum times its channel's `multiplier` / 2³², rounded and saturated."""

    name = "conv_int8"
    out_dtype = torch.int8

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        layer = self.layer(problem)
        # Outputs spread by 32 to 64, so that most test the rounding and some the saturation.
        least = int(2**32 * 32 / (_PRODUCT_STD * (layer.C * layer.taps) ** 0.5))
        multiplier = torch.empty(layer.groups * layer.K, dtype=torch.int32, device=device)
        tensors = super().inputs(problem, device)
        return {**tensors, "multiplier": _uniform(multiplier, least, 2 * least)}

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        scaled = super().reference(problem, tensors) * tensors["multiplier"].long()[:, None, None]
        return torch.div(scaled + 2**31, 2**32, rounding_mode="floor").clamp(-128, 127)


class ConvFp16Twin(ConvInt8Int32):
    """The same kernel on fp16, where 8 elements are 16 bytes already."""

    name = "conv_fp16_twin"
    serves = ConvFamily.serves
    dtypes = ("fp16",)
    tolerance = Tolerance()
    out_dtype = torch.float16

    def accepts(self, conv: ConvShape) -> bool:
        return True

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        return reference.convolution(tensors["x"], tensors["w"], self.conv(problem.shape))


# The bundled fp16 family is the rival, and is here so that both arms can share a process.
FAMILIES = (ConvInt8(), ConvInt8Int32(), ConvFp16Twin(), Conv3x3Nhwc())
