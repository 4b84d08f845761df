"""The operators that tunecamp knows, such as convolution and GEMM.

Each file in this package defines one, as an instance of `Operator` named `OPERATOR`. A family needs
no operator. Having one lets its shapes leave defaults out, gives `compare` more sizes to describe a
region with, and lets torch be timed as a rival.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from tunecamp.extensions import extensions
from tunecamp.shapes.problem import Shape

if TYPE_CHECKING:
    from torch import Tensor


SizeFormula: TypeAlias = Callable[[Mapping[str, int]], int]
"""Computes one number from a shape's derived sizes. It raises KeyError if one is missing."""


class Operator(ABC):
    """A kind of computation: which sizes describe it, and how torch computes it."""

    name: str
    """The word for it in shape lists."""

    specialised_sizes: tuple[str, ...] = ()
    """The sizes that a kernel is usually written for, such as those of a convolution's filter.

    `explain` does not assume that a family serves other values of them than it was measured on.
    """

    m_formulas: tuple[SizeFormula, ...] = ()
    """What families commonly take for M, other than one of the derived sizes."""

    @abstractmethod
    def normalised(self, sizes: Mapping[str, int]) -> Shape:
        """The shape as tables and records key it, with any defaults filled in.

        Raises ValueError if the sizes do not describe this operator.
        """

    def derived_sizes(self, shape: Shape) -> Mapping[str, int]:
        """The sizes of a normalised shape, together with those that follow from them."""
        return shape

    def run_torch(self, shape: Shape, tensors: Mapping[str, Tensor]) -> Tensor | None:
        """torch's result for a family's tensors, or None if they are not this operator's.

        Import torch inside this method, because the command line loads operators without it.
        """
        return None


def operators() -> Mapping[str, Operator]:
    """Every operator that is installed, by name."""
    return extensions(__name__, "OPERATOR")


def operator_of(shape: Mapping[str, int], op: str | None = None) -> Operator | None:
    """The first operator that the sizes describe. If `op` names an operator, no other is tried."""
    known = operators()
    for operator in [known[op]] if op and op in known else known.values():
        with suppress(ValueError):
            operator.normalised(shape)
            return operator
    return None


def normalised(shape: Mapping[str, int]) -> Shape:
    """The shape with its operator's defaults filled in, or as it is if no operator knows it."""
    return operator.normalised(shape) if (operator := operator_of(shape)) else Shape(shape)


def derived_sizes(shape: Mapping[str, int], op: str | None = None) -> Mapping[str, int]:
    """The shape's sizes and, if an operator knows it, its defaults and what follows from them.

    `op` names the operator, where the shape's source says which it is.
    """
    operator = operator_of(shape, op)
    return operator.derived_sizes(operator.normalised(shape)) if operator else shape
