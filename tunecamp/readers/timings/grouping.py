"""Groups a file's entries into shapes. Entries are repeats if only their results differ."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal

from tunecamp.errors import InputError
from tunecamp.files import quoted
from tunecamp.readers.sheet import CsvRow
from tunecamp.readers.text import fold, half_width
from tunecamp.readers.timings.cells import TimingEntry
from tunecamp.readers.timings.columns import DISPATCHES, Columns
from tunecamp.readers.timings.sections import TimingSection
from tunecamp.readers.timings.values import Values, row_error
from tunecamp.shapes import Shape

_GEMM = re.compile(r"(\d{1,18})\s*[x×]\s*(\d{1,18})\s*[x×]\s*(\d{1,18})", re.I | re.A)
_RUN = re.compile(r"(run|repeat|trial|iteration)\W*\d+", re.IGNORECASE)
_SIZE_IN_HEADING = re.compile(r"\b([A-Za-z_]\w*) ?= ?(\d{1,18})\b(?![.,]\d)", re.ASCII)


@dataclass(frozen=True)
class TimedShape:
    """One shape of a timings file, with all of its repeats."""

    name: str
    fields: Mapping[str, int | str]
    """The sizes and settings that a region may be described by."""
    repeats: Sequence[Mapping[str, float]]
    """Each repeat's values, by role. The baseline is always there."""
    label: str | None
    count: int
    dispatch: Literal["dispatch-hit", "fallback", "forced"] | None


class Grouping:
    """Gathers the entries of all sections into shapes.

    It first sets them out as one sheet, which has every column that any section has.
    """

    def __init__(
        self, entries: Sequence[TimingEntry], values: Values, arms: Collection[str]
    ) -> None:
        keys = list(dict.fromkeys(key for entry in entries for key in entry.described))
        rows = [CsvRow(e.line, tuple(e.described.get(key, "") for key in keys)) for e in entries]
        header = CsvRow(0, tuple(name for name, _ in keys))
        self._sheet = replace(entries[0].section.sheet, header=header, rows=rows)
        self._columns = Columns(self._sheet, arms)
        self._sections = {entry.line: entry.section for entry in entries}
        self._has_sections = len(set(self._sections.values())) > 1
        self._numbers = dict(zip(self._sections, values.numbers, strict=True))
        self.used_headings = False
        """Whether `shapes` found shapes that only their sections' headings tell apart."""

    def shapes(self) -> list[TimedShape]:
        """The shapes in the file's order. Raises InputError if repeats could be other shapes."""
        alike: dict[object, list[CsvRow]] = defaultdict(list)
        same_name: dict[str, list[CsvRow]] = defaultdict(list)
        settings = self._columns.settings
        for row in self._sheet.rows:
            name = self._name(row)
            roles = (self._columns.cell(row, role) for role in ("label", "dispatch"))
            alike[(name, *roles, *(row[column] for column in settings))].append(row)
            same_name[name].append(row)
        distinguishing = {
            name: [i for i in settings if len({row[i] for row in rows}) > 1]
            for name, rows in same_name.items()
        }
        groups = [group for rows in alike.values() for group in self._by_section(rows)]
        repeated = [rows for rows in groups if len(rows) > 1]
        self._check_repeats(repeated)
        if repeated and "repeat" not in self._columns.roles:
            self._check_blocks(repeated)
        groups.sort(key=lambda rows: rows[0].line)
        return [self._shape(rows, distinguishing[self._name(rows[0])]) for rows in groups]

    def _by_section(self, rows: list[CsvRow]) -> list[list[CsvRow]]:
        """Splits equal rows by section, unless the file says that its sections are repeats."""
        parts: dict[TimingSection, list[CsvRow]] = defaultdict(list)
        for row in rows:
            parts[self._sections[row.line]].append(row)
        headings = [section.heading for section in parts]
        if len(parts) == 1 or all(map(_RUN.fullmatch, headings)):
            return [rows]
        if all(headings) and len(set(headings)) == len(headings):
            self.used_headings = True
            return list(parts.values())
        if len({self._columns.cell(row, "repeat") for row in rows}) == len(rows):
            return [rows]
        lines = [part[0].line for part in parts.values()]
        raise self._same_shape(lines, "a repeated header or a line of text")

    def _check_repeats(self, repeated: Sequence[Sequence[CsvRow]]) -> None:
        """Refuses repeats whose cell is empty or truncated in a column that may tell them apart."""
        named = [i for role, i in self._columns.roles.items() if role in ("shape", "label")]
        first_size = min(self._columns.sizes, default=0)
        for column in (*named, *self._columns.settings):
            name, above, last = self._sheet.header[column], {}, ""
            for row in self._sheet.rows:
                last = above[row.line] = row[column] or last
            leads = column <= first_size and self._sheet.rows[0][column]
            for rows in repeated:
                if rows[0][column].endswith(("...", "…")):
                    problem = f"their '{name}' is truncated"
                elif leads and len({above[row.line] for row in rows}) > 1:
                    problem = f"their '{name}' is empty, as under a merged cell or a heading"
                else:
                    continue
                raise InputError(
                    f"{self._sheet.source}: lines {rows[0].line} and {rows[1].line} may be repeats "
                    f"or different shapes, because {problem}.",
                    "Write that column out in full in every row.",
                )

    def _check_blocks(self, repeated: Sequence[Sequence[CsvRow]]) -> None:
        """Refuses shapes that recur only after an empty line or a rule, as in a new section."""
        block: dict[int, int] = {}
        for section in set(self._sections.values()):
            lines = [row.line for row in section.sheet.rows]
            steps = [below - above for above, below in pairwise(lines)]
            usual = min(steps, default=1)  # A grid has a rule under every row.
            block.update(zip(lines, accumulate((s > usual for s in steps), initial=0), strict=True))
        if all(len({block[r.line] for r in rows}) == len(rows) for rows in repeated):
            first, second = repeated[0][:2]
            if self._sections[first.line] is self._sections[second.line]:
                raise self._same_shape([first.line, second.line], "an empty line or a rule")

    def _same_shape(self, lines: Sequence[int], divider: str) -> InputError:
        return InputError(
            f"{self._sheet.source}: lines {', '.join(map(str, lines[:5]))} give the same shape in "
            f"different sections, under {divider}, and no headings tell those sections apart.",
            "Put a different heading above each section. If they are repeats, head them 'Run 1', "
            "'Run 2' and so on, or add a 'run' column.",
        )

    def _shape(self, repeats: Sequence[CsvRow], distinguishing: Sequence[int]) -> TimedShape:
        """One shape, named with the columns that distinguish it from others of the same name."""
        first = repeats[0]
        marks = [f"{self._sheet.header[i] or 'index'}={first[i]}" for i in distinguishing]
        heading = self._sections[first.line].heading if self._has_sections else ""
        if self.used_headings and heading:
            marks.append(f"({heading})")
        in_heading = {name: int(size) for name, size in _SIZE_IN_HEADING.findall(heading)}
        return TimedShape(
            name=" ".join([self._name(first), *marks]),
            fields={**in_heading, **self._fields(first)},
            repeats=[self._numbers[row.line] for row in repeats],
            label=self._columns.cell(first, "label") or None,
            count=self._count(first),
            dispatch=DISPATCHES.get(fold(self._columns.cell(first, "dispatch"))),
        )

    def _count(self, row: CsvRow) -> int:
        cell = self._columns.cell(row, "count") or "1"
        with suppress(ValueError):
            if (count := self._sheet.whole(cell)) >= 1:
                return count
        raise row_error(self._sheet, row.line, f"{quoted(cell)} is not a count of at least 1")

    def _name(self, row: CsvRow) -> str:
        if name := self._columns.cell(row, "shape"):
            return name
        return ",".join(f"{k}={v}" for k, v in self._fields(row).items()) or f"line {row.line}"

    def _fields(self, row: CsvRow) -> dict[str, int | str]:
        fields: dict[str, int | str] = dict(_sizes_in(self._columns.cell(row, "shape")))
        for column in self._columns.sizes:
            if row[column]:
                fields[_field_name(self._sheet.header[column])] = self._sheet.whole(row[column])
        for column in self._columns.words:
            if (name := fold(self._sheet.header[column])) in ("dtype", "layout", "op"):
                fields[name] = row[column]
        return fields


def _sizes_in(name: str) -> Mapping[str, int]:
    """The sizes in a shape's name, if it has the form `64x128x32` or `M=64,N=128`."""
    if gemm := _GEMM.fullmatch(half_width(name)):
        return dict(zip("MNK", map(int, gemm.groups()), strict=True))
    with suppress(ValueError):
        return Shape.parse(half_width(name))
    return {}


def _field_name(heading: str) -> str:
    return re.sub(r"\W+", "_", half_width(heading)).strip("_")
