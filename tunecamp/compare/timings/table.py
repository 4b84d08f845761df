"""A table of a timings file, and the search for the arms among its columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tunecamp.compare.timings.units import measure_in, without_unit
from tunecamp.shapes.sheet import Row, fold


@dataclass(frozen=True)
class Text:
    """A line outside the rows: a heading, a comment or a sentence."""

    line: int
    text: str
    may_be_row: bool = False
    """It may also be a shape whose times are missing."""

    @property
    def level(self) -> int:
        """The level of a Markdown heading, or 0 for other text."""
        return len(self.text) - len(self.text.lstrip("#"))

    @property
    def plain(self) -> str:
        return " ".join(re.sub(r"</?\w+>|[*`]", " ", self.text).strip("#=-: \t").split())


@dataclass
class Table:
    header: Row
    above: list[Text]
    """The text between the previous table's last row and this header."""
    body: list[Row | Text] = field(default_factory=list)
    from_triton: bool = False
    """It has the form in which `triton.testing.perf_report` prints."""

    @property
    def rows(self) -> list[Row]:
        return [item for item in self.body if isinstance(item, Row)]


def columns_named(name: str, header: Sequence[str]) -> list[int]:
    """The columns that `name` may mean: as it is written, in any spelling, or without the unit."""
    exact = [i for i, cell in enumerate(header) if cell == name]
    folded = [i for i, cell in enumerate(header) if _spellings(cell)[0] == _spellings(name)[0]]
    return exact or folded or [i for i, cell in enumerate(header) if _same_arm(name, cell)]


def arms_named(arms: Sequence[str], header: Sequence[str]) -> int:
    return sum(bool(columns_named(name, header)) for name in arms)


@lru_cache(maxsize=4096)
def _spellings(name: str) -> tuple[str, str]:
    return fold(name), fold(without_unit(name))


def _same_arm(name: str, cell: str) -> bool:
    (whole, stem), cell_stem = _spellings(name), _spellings(cell)[1]
    if cell_stem != stem:
        return cell_stem == whole
    # Another table may give the same arm in another unit, such as ms in place of us.
    asked, given = measure_in(name), measure_in(cell)
    return whole == stem or bool(asked and given and asked.base and asked.base == given.base)
