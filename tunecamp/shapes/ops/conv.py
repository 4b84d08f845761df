"""The two-dimensional convolution: its geometry, and how torch computes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from tunecamp.shapes.ops import Operator
from tunecamp.shapes.problem import Shape

if TYPE_CHECKING:
    from torch import Tensor

_REQUIRED = ("N", "C", "H", "W", "K", "R", "S")
_KEYED = (*_REQUIRED, "sh", "sw", "ph", "pw", "dh", "dw")


@dataclass(frozen=True)
class ConvShape:
    """An N×C×H×W input under K filters of R×S. C and K count all groups together.

    `sh` and `sw` are the strides, `ph` and `pw` the padding, and `dh` and `dw` the dilations along
    the height and the width. Raises ValueError for sizes that no convolution has.
    """

    N: int
    C: int
    H: int
    W: int
    K: int
    R: int
    S: int
    sh: int = 1
    sw: int = 1
    ph: int = 0
    pw: int = 0
    dh: int = 1
    dw: int = 1
    groups: int = 1

    def __post_init__(self) -> None:
        for name in (*_KEYED, "groups"):
            least = 0 if name in ("ph", "pw") else 1
            if getattr(self, name) < least:
                raise ValueError(f"{name} is {getattr(self, name)}, and must be at least {least}")
        if self.C % self.groups or self.K % self.groups:
            raise ValueError(f"{self.groups} groups do not divide C={self.C} and K={self.K}")
        if self.P < 1 or self.Q < 1:
            raise ValueError("the filter is larger than the padded input")

    @classmethod
    def of(cls, shape: Mapping[str, int]) -> ConvShape:
        """The convolution with these sizes. Raises ValueError if one is missing or unknown."""
        if missing := [name for name in _REQUIRED if name not in shape]:
            raise ValueError(f"a convolution needs {', '.join(missing)}")
        if unknown := [name for name in shape if name not in (*_KEYED, "groups")]:
            raise ValueError(f"a convolution has no {', '.join(unknown)}")
        return cls(**shape)

    @classmethod
    def from_axes(cls, n: int, c: int, k: int, groups: int, *axes: Sequence[int]) -> ConvShape:
        """The convolution with these spatial axes, of which there are one or two.

        Each axis is its input size, filter size, stride, padding and dilation. A 1-D convolution is
        exactly the 2-D one over an image of height 1.
        """
        if len(axes) > 2:
            raise ValueError("3-D convolutions are not supported")
        (h, r, sh, ph, dh), (w, s, sw, pw, dw) = [(1, 1, 1, 0, 1), *axes][-2:]
        return cls(n, c, h, w, k, r, s, sh, sw, ph, pw, dh, dw, groups)

    @property
    def P(self) -> int:
        """The output's height."""
        return (self.H + 2 * self.ph - self.dh * (self.R - 1) - 1) // self.sh + 1

    @property
    def Q(self) -> int:
        """The output's width."""
        return (self.W + 2 * self.pw - self.dw * (self.S - 1) - 1) // self.sw + 1

    @property
    def key(self) -> str:
        """The key in AITER's tables, which has no place for groups. `shape.key` names them."""
        return ",".join(f"{name}={getattr(self, name)}" for name in _KEYED)

    @property
    def shape(self) -> Shape:
        """All the sizes as a `Shape`, which names the groups only if there are several."""
        names = _KEYED if self.groups == 1 else (*_KEYED, "groups")
        return Shape({name: getattr(self, name) for name in names})


def same_padding(size: int, taps: int, stride: int, dilation: int = 1) -> int:
    """The padding of both sides together that gives ceil(size / stride) outputs along an axis."""
    return max(dilation * (taps - 1) - (size - 1) % max(stride, 1), 0)


class Convolution(Operator):
    """The forward convolution of the tensor `x` with the filters `w`, plus any `bias`."""

    name = "conv_fwd"
    specialised_sizes = ("R", "S")
    m_formulas = (
        lambda sizes: sizes["N"] * ((sizes["P"] + 3) // 4) * ((sizes["Q"] + 3) // 4),
        lambda sizes: sizes["H"] * sizes["W"],
    )
    """The number of 4×4 tiles in the output, and the number of pixels in one input image."""

    def normalised(self, sizes: Mapping[str, int]) -> Shape:
        return ConvShape.of(sizes).shape

    def derived_sizes(self, shape: Shape) -> Mapping[str, int]:
        """Adds the output's height P and width Q, and M, its number of pixels in the batch."""
        conv = ConvShape.of(shape)
        return {**asdict(conv), "P": conv.P, "Q": conv.Q, "M": conv.N * conv.P * conv.Q}

    def run_torch(self, shape: Shape, tensors: Mapping[str, Tensor]) -> Tensor | None:
        from torch.nn import functional

        try:
            conv = ConvShape.of(shape)
        except ValueError:
            return None
        x, w, bias = tensors.get("x"), tensors.get("w"), tensors.get("bias")
        if x is None or w is None or not x.dim() == w.dim() in (3, 4):
            return None
        # One stage of a convolution has that convolution's shape, but tensors of other sizes.
        if not x.shape[1] == w.shape[1] * conv.groups == conv.C:
            return None
        if x.dim() == 3:
            return functional.conv1d(x, w, bias, conv.sw, conv.pw, conv.dw, conv.groups)
        geometry = (conv.sh, conv.sw), (conv.ph, conv.pw), (conv.dh, conv.dw)
        return functional.conv2d(x, w, bias, *geometry, conv.groups)


OPERATOR = Convolution()
