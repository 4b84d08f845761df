"""A table of a timings file, and the search for the arms among its columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tunecamp.readers.sheet import CsvRow
from tunecamp.readers.text import fold
from tunecamp.readers.timings.units import measure_in, without_unit


@dataclass(frozen=True)
class TextLine:
    """A line outside the rows: a heading, a comment or a sentence."""

    line: int
    text: str
    may_be_row: bool = False
    """Whether the line could instead be the row of a shape whose times are missing."""

    @property
    def level(self) -> int:
        """The level of a Markdown heading, or 0 for other text."""
        text = self.text.lstrip()
        return len(text) - len(text.lstrip("#"))

    @property
    def plain(self) -> str:
        """The text without markup, and without the marks around a heading."""
        return " ".join(re.sub(r"</?\w+>|[*`]", " ", self.text.strip()).strip("#=-: \t").split())


@dataclass
class TimingTable:
    """A header, with the rows and the lines of text that follow it up to the next header."""

    header: CsvRow
    above: list[TextLine]
    """The text between the previous table's last row and this header."""
    body: list[CsvRow | TextLine] = field(default_factory=list)
    from_triton: bool = False
    """Whether the table has the form in which `triton.testing.perf_report` prints."""

    @property
    def rows(self) -> list[CsvRow]:
        return [item for item in self.body if isinstance(item, CsvRow)]


def columns_named(name: str, header: Sequence[str]) -> list[int]:
    """The columns that `name` may mean: as it is written, in any spelling, or without the unit."""
    exact = [i for i, cell in enumerate(header) if cell == name]
    folded = [i for i, cell in enumerate(header) if _spellings(cell)[0] == _spellings(name)[0]]
    return exact or folded or [i for i, cell in enumerate(header) if _same_arm(name, cell)]


def arms_named(arms: Sequence[str], header: Sequence[str]) -> int:
    """How many of the arms have a column in the header."""
    return sum(bool(columns_named(name, header)) for name in arms)


@lru_cache(maxsize=4096)
def _spellings(name: str) -> tuple[str, str]:
    """The folded name, with its unit and without it."""
    return fold(name), fold(without_unit(name))


def _same_arm(name: str, cell: str) -> bool:
    """Whether a column is for the named arm, if a unit is left out or can be converted."""
    (whole, stem), cell_stem = _spellings(name), _spellings(cell)[1]
    if cell_stem != stem:
        return cell_stem == whole
    # Another table may give the same arm in another unit, such as ms in place of us.
    asked, given = measure_in(name), measure_in(cell)
    return whole == stem or bool(asked and given and asked.base and asked.base == given.base)
