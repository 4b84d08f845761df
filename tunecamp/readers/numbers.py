"""Reads numbers as programs and spreadsheets write them, with either decimal mark."""

import re
from collections.abc import Iterable
from decimal import Decimal

from tunecamp.files import quoted
from tunecamp.readers.text import half_width

_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?")
# A mark cannot be grouping digits, and so is the decimal mark, if other than three digits follow
# it, if a lone zero or four digits precede it, or if the other mark precedes it.
_DECIMAL_MARK = re.compile(
    r"[-+]?(?:\d*([.,])(?:\d{1,2}|\d{4,})|(?:0|\d{4,})([.,])\d+|[\d,]+,\d{3}(\.)\d+"
    r"|[\d.]+\.\d{3}(,)\d+)"
)
_NUMBER_WITH = {
    mark: re.compile(
        rf"([-+]?(?:[0-9]{{0,30}}|[1-9][0-9]{{0,2}}(?:[{other}'\u2019\s][0-9]{{3}}){{1,9}}))"
        rf"(?:[{mark}]([0-9]{{0,30}}))?([eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}


def is_numeric(cell: str) -> bool:
    """Whether the cell looks like a number, in any convention."""
    return _NUMERIC.fullmatch(cell) is not None


def integer(word: str, name: str) -> int:
    """The value of a command's argument `name`. Raises ValueError unless it is plain digits."""
    if not _INTEGER.fullmatch(half_width(word)):
        raise ValueError(f"{name} is {quoted(word)}, which is not a whole number")
    return int(word)


def decimal_marks(rows: Iterable[Iterable[str]], separator: str) -> str:
    """The decimal mark that a table's cells use, or both marks if the cells do not show which."""
    shown = {
        match[match.lastindex or 0]
        for row in rows
        for cell in row
        if not cell.isdigit() and len(cell) < 60 and (match := _DECIMAL_MARK.fullmatch(cell))
    }
    if len(shown) == 1:
        return shown.pop()
    # Spreadsheets write semicolons where the comma is the decimal mark, but so do some people.
    return ".," if shown or separator == ";" else "."


def read_number(cell: str, marks: str) -> float:
    """The number in a cell. Raises ValueError unless the decimal `marks` give it exactly one."""
    return float(_only(cell, _readings(cell, marks), "a number"))


def read_whole(cell: str, marks: str) -> int:
    """Reads 1024, 1,024, 1024.0 and 1.024E+03 alike. Raises ValueError as `read_number` does."""
    if cell.isascii() and cell.isdigit() and len(cell) <= 18:
        return int(cell)
    readings = {value for value in _readings(cell, marks) if value == int(value)}
    return int(_only(cell, readings, "a whole number"))


def _readings(cell: str, marks: str) -> set[Decimal]:
    """The values that the cell has with each of the decimal marks."""
    readings = set()
    for mark in marks:
        match = _NUMBER_WITH[mark].fullmatch(half_width(cell).removeprefix("'").replace("−", "-"))
        if match and (match[1].strip("+-") or match[2]):
            digits = re.sub(r"[^-0-9]", "", match[1])
            readings.add(Decimal(f"{digits}.{match[2] or 0}{match[3] or ''}"))
    return readings


def _only(cell: str, readings: set[Decimal], wanted: str) -> Decimal:
    if not readings:
        raise ValueError(f"{quoted(cell)} is not {wanted}")
    if len(readings) > 1:
        low, high = (f"{value.normalize():f}" for value in sorted(readings))
        raise ValueError(f"{quoted(cell)} may be {low} or {high}; save it without digit grouping")
    return readings.pop()
