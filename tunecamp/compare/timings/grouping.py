"""Groups a file's entries into shapes. Only entries that agree in all but results are repeats."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise

from tunecamp.compare.observed import Fields, Observed
from tunecamp.compare.timings.cells import Entry
from tunecamp.compare.timings.columns import DISPATCHES, Columns
from tunecamp.compare.timings.sections import Section
from tunecamp.compare.timings.values import Values, fault
from tunecamp.errors import InputError
from tunecamp.shapes import Shape
from tunecamp.shapes.sheet import Row, fold
from tunecamp.shapes.text import narrow, quoted

_GEMM = re.compile(r"(\d{1,18})\s*[x×]\s*(\d{1,18})\s*[x×]\s*(\d{1,18})", re.I | re.A)
_RUN = re.compile(r"(run|repeat|trial|iteration)\W*\d+", re.IGNORECASE)
_SIZE_IN_HEADING = re.compile(r"\b([A-Za-z_]\w*) ?= ?(\d{1,18})\b(?![.,]\d)", re.ASCII)


class Grouping:
    """Sets the entries of all sections out as one sheet, with every column that any of them has."""

    def __init__(self, entries: Sequence[Entry], values: Values, arms: Collection[str]) -> None:
        keys = list(dict.fromkeys(key for entry in entries for key in entry.described))
        rows = [Row(e.line, tuple(e.described.get(key, "") for key in keys)) for e in entries]
        header = Row(0, tuple(name for name, _ in keys))
        self._sheet = replace(entries[0].section.sheet, header=header, rows=rows)
        self._columns = Columns(self._sheet, arms)
        self._sections = {entry.line: entry.section for entry in entries}
        self._has_sections = len(set(self._sections.values())) > 1
        self._numbers = dict(zip(self._sections, values.numbers, strict=True))
        self._higher_is_better = values.higher_is_better
        self.used_headings = False
        """Whether `shapes` found shapes that only their sections' headings tell apart."""

    def shapes(self) -> list[Observed]:
        alike: dict[object, list[Row]] = defaultdict(list)
        namesakes: dict[str, list[Row]] = defaultdict(list)
        settings = self._columns.settings
        for row in self._sheet.rows:
            name = self._name(row)
            roles = (self._columns.cell(row, role) for role in ("label", "dispatch"))
            alike[(name, *roles, *(row[column] for column in settings))].append(row)
            namesakes[name].append(row)
        telling = {
            name: [i for i in settings if len({row[i] for row in rows}) > 1]
            for name, rows in namesakes.items()
        }
        groups = [group for rows in alike.values() for group in self._by_section(rows)]
        self._check_repeats(groups)
        self._check_blocks(groups)
        groups.sort(key=lambda rows: rows[0].line)
        return [self._observed(rows, telling[self._name(rows[0])]) for rows in groups]

    def _by_section(self, rows: list[Row]) -> list[list[Row]]:
        """Equal rows of different sections are repeats only where the file says that they are."""
        parts: dict[Section, list[Row]] = defaultdict(list)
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

    def _check_repeats(self, groups: Sequence[Sequence[Row]]) -> None:
        """Rows are not repeats if the cell that would tell them apart was left out or cut short."""
        repeated = [rows for rows in groups if len(rows) > 1]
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

    def _check_blocks(self, groups: Sequence[Sequence[Row]]) -> None:
        """Shapes that only come again after an empty line or a rule may be another section's."""
        block: dict[int, int] = {}
        for section in set(self._sections.values()):
            lines = [row.line for row in section.sheet.rows]
            steps = [below - above for above, below in pairwise(lines)]
            usual = min(steps, default=1)  # A grid has a rule under every row.
            block.update(zip(lines, accumulate((s > usual for s in steps), initial=0), strict=True))
        repeated = [
            rows for rows in groups if len(rows) > 1 and "repeat" not in self._columns.roles
        ]
        if repeated and all(len({block[r.line] for r in rows}) == len(rows) for rows in repeated):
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

    def _observed(self, repeats: Sequence[Row], telling: Sequence[int]) -> Observed:
        """The `telling` columns set it apart from others of its name."""
        first, numbers = repeats[0], [self._numbers[row.line] for row in repeats]

        def median(role: str) -> float | None:
            values = [each[role] for each in numbers if role in each]
            return statistics.median(values) if values else None

        def time_ratios(role: str, to: str) -> list[float]:
            over, under = (to, role) if self._higher_is_better else (role, to)
            return [each[over] / each[under] for each in numbers if role in each and to in each]

        speedups = time_ratios("baseline", "candidate")
        references = time_ratios("reference", "baseline")
        marks = [f"{self._sheet.header[i] or 'index'}={first[i]}" for i in telling]
        heading = self._sections[first.line].heading if self._has_sections else ""
        if self.used_headings and heading:
            marks.append(f"({heading})")
        in_heading = {name: int(size) for name, size in _SIZE_IN_HEADING.findall(heading)}
        return Observed(
            shape=" ".join([self._name(first), *marks]),
            fields={**in_heading, **self._fields(first)},
            baseline=statistics.median(each["baseline"] for each in numbers),
            candidate=median("candidate"),
            speedups=speedups,
            reference=median("reference"),
            reference_over_baseline=statistics.median(references) if references else None,
            label=self._columns.cell(first, "label") or None,
            count=self._count(first),
            dispatch=DISPATCHES.get(fold(self._columns.cell(first, "dispatch"))),
            failure=None if speedups else "the candidate has no time",
        )

    def _count(self, row: Row) -> int:
        cell = self._columns.cell(row, "count") or "1"
        with suppress(ValueError):
            if (count := self._sheet.whole(cell)) >= 1:
                return count
        raise fault(self._sheet, row.line, f"{quoted(cell)} is not a count of at least 1")

    def _name(self, row: Row) -> str:
        if name := self._columns.cell(row, "shape"):
            return name
        return ",".join(f"{k}={v}" for k, v in self._fields(row).items()) or f"line {row.line}"

    def _fields(self, row: Row) -> Fields:
        fields: dict[str, int | str] = dict(_sizes_in(self._columns.cell(row, "shape")))
        for column in self._columns.sizes:
            if row[column]:
                fields[_field_name(self._sheet.header[column])] = self._sheet.whole(row[column])
        for column in self._columns.words:
            if (name := fold(self._sheet.header[column])) in ("dtype", "layout", "op"):
                fields[name] = row[column]
        return fields


def _sizes_in(name: str) -> Mapping[str, int]:
    if gemm := _GEMM.fullmatch(narrow(name)):
        return dict(zip("MNK", map(int, gemm.groups()), strict=True))
    with suppress(ValueError):
        return Shape.parse(narrow(name))
    return {}


def _field_name(heading: str) -> str:
    return re.sub(r"\W+", "_", narrow(heading)).strip("_")
