"""The geometry of a two-dimensional convolution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tunecamp.shapes.problem import Shape

_REQUIRED = ("N", "C", "H", "W", "K", "R", "S")
_KEYED = (*_REQUIRED, "sh", "sw", "ph", "pw", "dh", "dw")


@dataclass(frozen=True)
class ConvShape:
    """An N×C×H×W input under K filters of R×S. C and K count all groups together.

    Raises ValueError for sizes that no convolution has.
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
        if missing := [name for name in _REQUIRED if name not in shape]:
            raise ValueError(f"a convolution needs {', '.join(missing)}")
        if unknown := [name for name in shape if name not in (*_KEYED, "groups")]:
            raise ValueError(f"a convolution has no {', '.join(unknown)}")
        return cls(**shape)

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
        names = _KEYED if self.groups == 1 else (*_KEYED, "groups")
        return Shape({name: getattr(self, name) for name in names})
