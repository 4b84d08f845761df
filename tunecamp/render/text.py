"""Formats numbers, counts and configs as plain text, in the same way for every document."""

import json
import re
from collections.abc import Mapping, Sequence

_BETWEEN_PARTS = re.compile(r"(?<=,)(?=[^\W\d])|(?<=-)(?=\w+=)|(?<=\w\w\.)(?=[^\W\d]\w{4})")
"""The places between the sizes of a key, or between the parts of a family's long name."""


def printable(text: str) -> str:
    """Spells out control characters, so that they cannot steer a terminal or hide in a page."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """Makes text printable, with a single space in place of each run of white space."""
    return printable(" ".join(text.split()))


def word_parts(word: str) -> list[str]:
    """Splits a long key or name at the places where a line may end without hurting it."""
    return _BETWEEN_PARTS.split(word)


def number(value: float | None, digits: int = 3) -> str:
    """Formats a number with `digits` decimals, or gives a dash if there is none."""
    return "–" if value is None else f"{value:.{digits}f}"


def span(ends: Sequence[float | None] | None, digits: int = 3) -> str:
    """Formats a range as in "1.020–1.080", or gives a dash if there is none."""
    if not ends or ends[0] is None:
        return "–"
    return f"{number(ends[0], digits)}–{number(ends[1], digits)}"


def duration(seconds: float) -> str:
    """Formats a length of time as in "2 min 5 s"."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def counted(count: int, singular: str, plural: str = "") -> str:
    """Puts a count before its noun, as in "1 shape" or "2 shapes"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def listing(items: Sequence[str]) -> str:
    """Joins items as in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def tally(counts: Mapping[str, int]) -> str:
    """Lists counts with their names, as in "12 ok, 1 crashed"."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def config_text(config: Mapping[str, object] | None) -> str:
    """Formats a config as in "BLOCK_M=64 num_warps=4", or gives a dash if there is none."""
    if not config:
        return "–"
    return " ".join(f"{name}={_value_text(value)}" for name, value in config.items())


def _value_text(value: object) -> str:
    """A list or an object is written without spaces, since spaces separate the parameters."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return str(value)
