"""Reads timings that were measured elsewhere: CSV files, and tables as programs print them.

`sections` divides the file, with `delimited` and `aligned` for the two ways to set out a table.
`cells` finds the arms in each section, `values` reads their numbers with the help of `units`, and
`grouping` gathers repeats into shapes by what `columns` says of the remaining columns.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunecamp.errors import InputError, suggestion
from tunecamp.readers.sheet import CsvRow
from tunecamp.readers.text import fold, read_text
from tunecamp.readers.timings import cells
from tunecamp.readers.timings.grouping import Grouping, TimedShape
from tunecamp.readers.timings.sections import TimingSection, check_complete, find_sections
from tunecamp.readers.timings.table import arms_named
from tunecamp.readers.timings.units import is_value
from tunecamp.readers.timings.values import read_values, row_error

__all__ = ["TimedShape", "TimingsFile", "read_timings_file"]


@dataclass(frozen=True)
class TimingsFile:
    """What a timings file says about the arms that the user named."""

    arms: Mapping[str, str]
    """Each role's name, as the file spells it."""
    shapes: Sequence[TimedShape]
    higher_is_better: bool
    unit: str | None
    """The unit to show, or None for times that stand as the file gives them."""
    skipped: Sequence[str]
    notes: Sequence[str]


def read_timings_file(
    path: Path,
    columns: Mapping[str, str],
    *,
    better: str | None = None,
    sections: Sequence[str] = (),
    where: Sequence[str] = (),
    values: str | None = None,
) -> TimingsFile:
    """Reads the arms' values for each shape. Raises InputError if the file is ambiguous.

    `columns` names each role's column or, in a long-form table, its value in the arms' column. The
    other arguments are the options of `tunecamp compare` that have the same names.
    """
    if better not in (None, "lower", "higher"):
        raise InputError(f"--better is '{better}'.", "Give 'lower' or 'higher'.")
    pair = [columns["baseline"], columns["candidate"]]
    found, texts = find_sections(read_text(path, "timings file"), str(path), pair)
    chosen = _chosen(found, sections)
    reader = _Reader(columns, _conditions(where), values)
    for section in chosen:
        reader.read(section)
    reader.check(chosen)
    numbers = read_values(reader.entries, [path.stem, *texts], better)
    grouping = Grouping(reader.entries, numbers, list(reader.names.values()))
    shapes = grouping.shapes()
    # A line of words among the rows counts as a heading if headings were needed to tell shapes
    # apart, or if the user chose sections. Otherwise it is reported as a shape without times.
    for section in [] if sections else found:
        if not (grouping.used_headings and section.sheet.rows) and section not in reader.left_out:
            reader.skipped.update(dict.fromkeys(section.doubtful_lines, "the baseline has no time"))
    notes = [
        f"The table on line {line} has neither arm, and was left out."
        for line in dict.fromkeys(s.sheet.header.line for s in reader.left_out if _has_results(s))
    ]
    skipped = [f"line {line}: {reason}" for line, reason in sorted(reader.skipped.items())]
    notes = [*numbers.notes, *notes]
    return TimingsFile(reader.names, shapes, numbers.higher_is_better, numbers.unit, skipped, notes)


class _Reader:
    """Gathers the entries of the sections that have the arms."""

    def __init__(
        self, arms: Mapping[str, str], conditions: Mapping[str, list[str]], values: str | None
    ) -> None:
        self._arms, self._conditions, self._values = arms, conditions, values
        self._pair = [arms["baseline"], arms["candidate"]]
        self.names: dict[str, str] = {}
        self.entries: list[cells.TimingEntry] = []
        self.skipped: dict[int, str] = {}
        self.left_out: list[TimingSection] = []

    def read(self, section: TimingSection) -> None:
        """Adds the section's entries, or notes that it does not have the arms."""
        sheet = section.sheet
        if arms_named(self._pair, sheet.header.cells) > 1:
            if self._values:
                cause = f"{sheet.where}: each arm has a column of its own."
                raise InputError(cause, "Leave out --values.")
            entries, names = cells.wide_entries(section, self._rows(section), self._arms)
        elif (by := cells.column_of_arms(sheet, self._pair)) is not None:
            self._check_arms(section, by)
            entries = cells.long_entries(section, self._rows(section), self._arms, by, self._values)
            names = dict(self._arms)
        else:
            self.left_out.append(section)
            return
        self.names = self.names or names
        for entry in entries:
            if "baseline" in entry.cells:
                self.entries.append(entry)
            else:
                self.skipped[entry.line] = "the baseline has no time"

    def check(self, sections: Sequence[TimingSection]) -> None:
        """Refuses a file without the arms, or with a table that should perhaps have had them."""
        missing = [section for section in self.left_out if section.sheet.rows]
        if not self.names:
            raise self._no_arms_error(max(missing, key=self._likeness))
        first = next(section for section in sections if section not in self.left_out)
        for section in missing:
            later = section.sheet.header.line > first.sheet.header.line
            if (self._likeness(section)[0] and _has_results(section)) or (
                later and not section.titles[-1] and section.titles == first.titles
            ):
                raise InputError(
                    f"{section.sheet.where}: a second header differs from the one on line "
                    f"{first.sheet.header.line}, and its table does not have both arms.",
                    "Give the tables the same names, or choose the right ones with --section.",
                )
        if not any("candidate" in entry.cells for entry in self.entries):
            raise InputError(
                f"{first.sheet.source}: no row has both '{self._pair[0]}' and '{self._pair[1]}'.",
                "Check --where." if self._conditions else "Check that these are the right columns.",
            )

    def _likeness(self, section: TimingSection) -> tuple[int, int]:
        """Rates how likely the user is to mean this section: by its arms, then by its size."""
        sheet = section.sheet
        as_values = (cells.column_of_arms(sheet, [name]) is not None for name in self._pair)
        return arms_named(self._pair, sheet.header.cells) + sum(as_values), len(sheet.rows)

    def _no_arms_error(self, section: TimingSection) -> InputError:
        check_complete(section)
        sheet = section.sheet
        if not arms_named(self._pair, sheet.header.cells):
            for name in self._pair:
                if (by := cells.column_of_arms(sheet, [name])) is not None:
                    self._check_arms(section, by)
        name = next(name for name in self._pair if not arms_named([name], sheet.header.cells))
        return sheet.no_column_error(name)

    def _check_arms(self, section: TimingSection, by: int) -> None:
        """Refuses a long-form section whose column `by` lacks one of the arms."""
        known = list(dict.fromkeys(row[by] for row in section.sheet.rows))
        for name in self._arms.values():
            if fold(name) not in map(fold, known):
                raise InputError(
                    f"{section.sheet.where}: the arms are values of the column "
                    f"'{section.sheet.header[by]}', which has no '{name}'.",
                    suggestion(name, known),
                )

    def _rows(self, section: TimingSection) -> list[CsvRow]:
        """The section's rows that --where selects, without any totals."""
        check_complete(section)
        sheet, rows = section.sheet, []
        for row in sheet.rows:
            try:
                sheet.check(row)
                rows.append(row)
            except ValueError as error:
                # Leaving out a damaged row could hide a regression. A total is only left out.
                if any(row.cells[len(sheet.header.cells) :]):
                    raise row_error(sheet, row.line, str(error)) from error
                self.skipped[row.line] = str(error)
        for name, wanted in self._conditions.items():
            column = sheet.column(name)
            rows = [row for row in rows if row[column].casefold() in wanted]
        return rows


def _conditions(where: Sequence[str]) -> dict[str, list[str]]:
    """The values that --where allows for each column."""
    conditions = defaultdict(list)
    for text in where:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--where is '{text}'.", "Give COLUMN=VALUE, as in metric_name=speed.")
        conditions[name.strip()].append(value.strip().casefold())
    return conditions


def _chosen(found: Sequence[TimingSection], wanted: Sequence[str]) -> list[TimingSection]:
    """The sections that --section names by a whole heading, a number or a part of a heading."""
    if not wanted:
        return list(found)
    filled = [section for section in found if section.sheet.rows]
    chosen: set[TimingSection] = set()
    for text in map(str.casefold, wanted):
        matches = (
            [s for s in filled if text in map(str.casefold, (s.heading, *s.titles))]
            or [s for number, s in enumerate(filled, 1) if text == str(number)]
            or [s for s in filled if any(text in t.casefold() for t in (s.heading, *s.titles))]
        )
        if not matches:
            known = (f"{n} ({s.heading or 'no heading'})" for n, s in enumerate(filled[:20], 1))
            raise InputError(
                f"{filled[0].sheet.source}: no section matches '{text}'.",
                f"Give a number or a part of a heading: {', '.join(known)}.",
            )
        chosen.update(matches)
    return [section for section in filled if section in chosen]


def _has_results(section: TimingSection) -> bool:
    """Whether the section is more than a list of facts, such as the GPU's name."""
    return any(sum(map(is_value, row.cells)) > 1 for row in section.sheet.rows)
