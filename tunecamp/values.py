"""Converts the values of parameters into the JSON that tables and records store."""

import enum
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any


class OneValue(tuple[Any, ...]):
    """A sequence that is a single value of a parameter, rather than a list of values to try."""

    original: Any


def as_one_value(value: Any) -> Any:
    """Marks a sequence so that a grid does not take it for a list of values."""
    if not _is_sequence(value):
        return value
    marked = OneValue(value)
    marked.original = unmarked(value)
    return marked


def unmarked(value: Any) -> Any:
    """Returns the value as it was before `as_one_value`."""
    return value.original if isinstance(value, OneValue) else value


def grid_values(values: object) -> list[Any]:
    """Returns the list of values that a grid gives for a parameter, even if it gives just one."""
    if isinstance(values, Sequence) and _is_sequence(values) and not isinstance(values, OneValue):
        return list(values)
    return [values]


def stored(value: Any) -> Any:
    """Returns the value as JSON data. Tuples become lists, and objects become their names.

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
    # The repr of a function or a Triton kernel contains its address, so its name is used.
    name = getattr(getattr(value, "fn", value), "__name__", None) or repr(value)
    if " at 0x" in name:
        raise ValueError(
            f"the class {type(value).__name__} needs a __repr__ to be named in a table"
        )
    return name


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
