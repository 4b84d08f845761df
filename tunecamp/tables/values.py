"""Represents null entries, and compares the values and types of parameters."""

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
        return "NULL"  # This makes copies and pickles of a table refer to the one NULL.


NULL = _NullEntry()
NULL_MEANING = "the entry is null, so another backend serves its shapes"
"""Records hold this text to say why an entry is excluded, so it must not be reworded."""


def same_value(a: object, b: object) -> bool:
    """Whether a kernel would see equal values. 1, 1.0 and true differ; key order is ignored."""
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
        # An item is compared with those at the same position in lists of the same length. If there
        # is no such list, it is compared with every item.
        paired = [model for model in alike if len(model) == len(value)]
        every = [item for model in alike for item in model]
        for index, item in enumerate(value):
            counterparts = [model[index] for model in paired] or every
            yield from type_changes(f"{place}[{index}]", item, counterparts)
