"""A convolution as the kernels see it: sizes, and the order of each operand in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import torch

from tunecamp.shapes import ConvShape
from tunecamp_kernels.tiling import needs_int64, round_up

CHANNEL_BLOCK = 64

Run: TypeAlias = Callable[[torch.Tensor, torch.Tensor, "torch.Tensor | None", torch.Tensor], None]
"""A planned convolution: called with the input, the weight, the bias and the output."""


class FusedRun(Protocol):
    """A `Run` with the whole epilogue: y = activation(conv(x, w) · scale + bias + residual).

    The scale and the bias have one value for each output channel, in any floating dtype. The
    residual has the output's size, layout and dtype, and is given exactly if `Layer.residual`.
    """

    def __call__(
        self,
        x: torch.Tensor,
        w: torch.Tensor,
        bias: torch.Tensor | None,
        y: torch.Tensor,
        scale: torch.Tensor | None = None,
        residual: torch.Tensor | None = None,
        /,
    ) -> None: ...


def fused_run(kernel: Callable[..., None]) -> FusedRun:
    """A launch that needs all six tensors, as one to which the last two are optional."""
    return lambda x, w, bias, y, scale=None, residual=None: kernel(x, w, bias, y, scale, residual)


class Layer(NamedTuple):
    """C and K count one group. Every operand is dense, and starts on a 16-byte boundary.

    `ph` and `pw` pad the top and the left; P and Q imply the rest, which may differ.

    | Layout | Order in memory |
    |---|---|
    | `nchw` | [N, groups·C, H, W], and for a weight [groups·K, C, R, S] |
    | `nhwc` | [N, H, W, groups·C], and for a weight [groups·K, R, S, C] |
    | `nchwc` | [N, ⌈C/64⌉, H, W, 64], zero past C; an input of one group only |
    """

    N: int
    C: int
    H: int
    W: int
    K: int
    R: int
    S: int
    P: int
    Q: int
    sh: int = 1
    sw: int = 1
    ph: int = 0
    pw: int = 0
    dh: int = 1
    dw: int = 1
    groups: int = 1
    x_layout: str = "nhwc"
    w_layout: str = "nhwc"
    y_layout: str = "nhwc"
    activation: str | None = None
    residual: bool = False
    """Whether a tensor like the output is added before the activation."""
    batched: bool = False
    """Whether the groups are a batch of matrix products, which are not merged however small."""
    shared_channels: int = 0
    """How many of a pixel's last channels are, in memory, the first of the next in its row.

    Only the patch path reads such an input, which `space_to_depth` makes.
    """

    @classmethod
    def of(cls, shape: ConvShape, layout: str) -> Layer:
        """`shape` with every operand in `layout`."""
        s = shape
        return cls(
            *(s.N, s.C // s.groups, s.H, s.W, s.K // s.groups, s.R, s.S, s.P, s.Q),
            *(s.sh, s.sw, s.ph, s.pw, s.dh, s.dw, s.groups),
            x_layout=layout,
            w_layout=layout,
            y_layout=layout,
        )

    @property
    def shape(self) -> ConvShape:
        """The inverse of `of`. Padding that only the bottom or the right has counts as image."""
        height = (self.P - 1) * self.sh + (self.R - 1) * self.dh + 1 - 2 * self.ph
        width = (self.Q - 1) * self.sw + (self.S - 1) * self.dw + 1 - 2 * self.pw
        return ConvShape(
            *(self.N, self.groups * self.C, max(self.H, height), max(self.W, width)),
            *(self.groups * self.K, self.R, self.S),
            *(self.sh, self.sw, self.ph, self.pw, self.dh, self.dw, self.groups),
        )

    @property
    def M(self) -> int:
        """The output's pixels: the rows of the implicit matrix product."""
        return self.N * self.P * self.Q

    @property
    def taps(self) -> int:
        return self.R * self.S

    @property
    def subsamples(self) -> bool:
        """Whether each output pixel reads one input pixel, which is never padding."""
        return (self.taps, self.ph, self.pw) == (1, 0, 0)

    @property
    def pointwise(self) -> bool:
        """Whether output pixel m reads input pixel m, and no other."""
        return self.subsamples and self.sh == self.sw == 1

    @property
    def _pixel_elements(self) -> int:
        channels = round_up(self.C, CHANNEL_BLOCK) if self.x_layout == "nchwc" else self.C
        return self.groups * channels - self.shared_channels

    @property
    def row_elements(self) -> int:
        return self.W * self._pixel_elements + self.shared_channels

    @property
    def x_elements(self) -> int:
        return self.N * self.H * self.row_elements

    @property
    def w_elements(self) -> int:
        return self.groups * self.K * self.C * self.taps

    @property
    def y_elements(self) -> int:
        return self.M * self.groups * self.K

    @property
    def int64(self) -> bool:
        """An offset is summed from parts that may lie in the padding, so that counts too."""
        rows = (self.P - 1) * self.sh + (self.R - 1) * self.dh
        columns = (self.Q - 1) * self.sw + (self.S - 1) * self.dw
        reach = (rows * self.W + columns) * self._pixel_elements
        return needs_int64(self.x_elements, self.w_elements, self.y_elements, reach)

    @property
    def flops(self) -> int:
        return 2 * self.y_elements * self.C * self.taps

    @property
    def least_bytes(self) -> int:
        """One pass over the output, the weight and the input pixels that a stride does not skip."""
        pixels = self.N * min(self.H, self.P * self.R) * min(self.W, self.Q * self.S)
        channels = self.groups * self.C - self.shared_channels
        return 2 * (pixels * channels + self.w_elements + self.y_elements)


def memory_format(layout: str) -> torch.memory_format:
    return torch.channels_last if layout == "nhwc" else torch.contiguous_format


def laid_out(layer: Layer, layout: str, w_contiguous: bool) -> Layer:
    """`layer` with the layouts in which the kernels take its operands."""
    if layer.H == layer.W == layer.P == layer.Q == 1:
        layout = "nhwc"  # Both layouts are the same bytes, and this one has the wider loads.
    # A weight in neither layout is copied to the one that needs no packing.
    w_layout = layout if layer.taps == 1 or layer.C == 1 else "nchw" if w_contiguous else "nhwc"
    return layer._replace(x_layout=layout, w_layout=w_layout, y_layout=layout)
