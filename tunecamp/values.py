"""A parameter's value as a kernel takes it, and as tables and records store it in JSON."""

from __future__ import annotations

import enum
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any


class OneValue(tuple[Any, ...]):
    """A sequence that is a single value of a parameter, and not a list of values to try."""

    original: Any


def as_one_value(value: Any) -> Any:
    """The value in a form that a grid will not take for a list of values."""
    if not _is_sequence(value):
        return value
    marked = OneValue(value)
    marked.original = unmarked(value)
    return marked


def unmarked(value: Any) -> Any:
    return value.original if isinstance(value, OneValue) else value


def grid_values(values: object) -> list[Any]:
    """A grid's values for one parameter, which may have been given as a single one."""
    if isinstance(values, Sequence) and _is_sequence(values) and not isinstance(values, OneValue):
        return list(values)
    return [values]


def stored(value: Any) -> Any:
    """The value as JSON. Tuples become lists, and objects such as dtypes become their names.

    Raises ValueError for an object that has no name which is the same in every process.
    """
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(float(value))
    if _is_sequence(value):
        return [stored(each) for each in value]
    if isinstance(value, Mapping):
        return {str(key): stored(each) for key, each in value.items()}
    if type(value).__name__ == "constexpr":
        return stored(value.value)
    # Functions and Triton kernels print their addresses, so their names are used.
    name = getattr(getattr(value, "fn", value), "__name__", None) or repr(value)
    if " at 0x" in name:
        raise ValueError(
            f"the class {type(value).__name__} needs a __repr__ to be named in a table"
        )
    return name


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
