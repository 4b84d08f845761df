"""Shortens shapes and entries for a reader, by leaving out the sizes that have their default."""

import re
from collections.abc import Mapping
from functools import lru_cache

from tunecamp.shapes import Shape
from tunecamp.shapes.ops import normalised

_KEY = re.compile(r"[A-Za-z]\w*=[0-9]+(?:,[A-Za-z]\w*=[0-9]+)+")


def brief_sizes(shape: Mapping[str, int], between: str = " ") -> str:
    """Writes a shape as in "M=64 N=32", without the sizes that its operator would fill in."""
    whole = normalised(shape)
    return between.join(
        f"{name}={size}"
        for name, size in shape.items()
        if normalised({k: n for k, n in shape.items() if k != name}) != whole
    )


def brief(name: str) -> str:
    """Shortens the key in the name of an entry or a case. `explain --entry` takes the result."""
    return _KEY.sub(lambda key: _brief_key(key[0]), name)


@lru_cache(maxsize=4096)
def _brief_key(key: str) -> str:
    try:
        return brief_sizes(Shape.parse(key), ",")
    except ValueError:  # A table's key may be any text, and may name a size twice.
        return key
