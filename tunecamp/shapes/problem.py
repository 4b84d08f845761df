"""What a kernel is asked to compute: a shape, a dtype and a layout."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_FIELD = re.compile(r"\s*([A-Za-z_]\w*)\s*=\s*(-?\d{1,18})\s*", re.ASCII)


class MissingSize(AttributeError, KeyError, ValueError):
    """A shape was asked for a size that it lacks.

    This is also a ValueError, so that a family which reads a size refuses the shapes without it.
    """

    def __str__(self) -> str:
        return str(self.args[0])


class Shape(Mapping[str, int]):
    """Named integer sizes, in order. `shape["M"]` and `shape.M` are the same."""

    __slots__ = ("_sizes",)

    def __init__(self, sizes: Mapping[str, int] | None = None, /, **more: int) -> None:
        self._sizes = {**(sizes or {}), **more}

    @classmethod
    def parse(cls, key: str) -> Shape:
        """Reads a key such as `M=64,N=128`. Raises ValueError for any other text."""
        sizes: dict[str, int] = {}
        for part in key.split(","):
            match = _FIELD.fullmatch(part)
            if match is None:
                raise ValueError(f"'{part}' is not NAME=NUMBER")
            if match[1] in sizes:
                raise ValueError(f"{match[1]} is given twice")
            sizes[match[1]] = int(match[2])
        return cls(sizes)

    @property
    def key(self) -> str:
        """The sizes as text, such as `M=64,N=128`."""
        return ",".join(f"{name}={size}" for name, size in self._sizes.items())

    def replace(self, **sizes: int) -> Shape:
        """A copy with these sizes changed or added."""
        return Shape(self._sizes, **sizes)

    def __getitem__(self, name: str) -> int:
        if name not in self._sizes:
            raise MissingSize(f"the shape {self.key} has no size named {name}")
        return self._sizes[name]

    def __getattr__(self, name: str) -> int:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __hash__(self) -> int:
        return hash(frozenset(self._sizes.items()))

    def __repr__(self) -> str:
        return f"Shape({self.key})"


@dataclass(frozen=True)
class Problem:
    """One computation that a kernel is asked for.

    `dtype` is a short name such as `fp16`, and `layout` is None for a family that has only one.
    """

    shape: Shape
    dtype: str
    layout: str | None = None

    def __str__(self) -> str:
        return " ".join(part for part in (self.shape.key, self.dtype, self.layout) if part)
