"""The values in a table: the null entry, equality, and the types of parameters."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_TYPE_NAMES: dict[type, str] = {
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    str: "text",
    list: "a list",
    dict: "an object",
}


class _NullEntry(Mapping[str, Any]):
    """An entry that is `null`, which says that another backend serves its shapes.

    It is a config without parameters, so code that walks a table's configs needs no special case.
    It is not None, which stands for an entry that is absent, and it does not equal `{}`.
    """

    def __getitem__(self, name: str) -> Any:
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return other is self

    def __repr__(self) -> str:
        return "null"

    def __reduce__(self) -> str:
        return "NULL"  # A copy of a table must hold this same object.


NULL = _NullEntry()
NULL_MEANING = "the entry is null, so another backend serves its shapes"


def same_value(a: object, b: object) -> bool:
    """Equality as a kernel sees it: 1, 1.0 and true all differ, and key order does not matter."""
    if a is NULL or b is NULL:
        return a is b
    return json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)


def type_changes(place: str, value: object, models: Sequence[object]) -> Iterator[str]:
    """Describes each part of `value` whose type none of the donor's values in `models` has.

    Null may replace any value, and any value may replace null.
    """
    typed = [model for model in models if model is not None]
    if value is None or not typed:
        return
    alike: list[Any] = [model for model in typed if type(model) is type(value)]
    if not alike:
        expected = " or ".join(sorted({_TYPE_NAMES[type(model)] for model in typed}))
        found = f"{json.dumps(value)[:40]}, which is {_TYPE_NAMES[type(value)]}"
        yield f"{place} is {found}, where the donor has {expected}"
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from type_changes(f"{place}.{key}", item, [model.get(key) for model in alike])
    elif isinstance(value, list):
        # Items are paired by position only in lists of one length.
        paired = [model for model in alike if len(model) == len(value)]
        every = [item for model in alike for item in model]
        for index, item in enumerate(value):
            counterparts = [model[index] for model in paired] or every
            yield from type_changes(f"{place}[{index}]", item, counterparts)
