"""Finds each arm's cell in every row of a section.

In a wide table each arm has a column. In a long-form table each arm has rows of its own, and one
column says which arm a row is for.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunecamp.errors import InputError
from tunecamp.readers.sheet import CsvRow, Sheet
from tunecamp.readers.text import fold, half_width
from tunecamp.readers.timings.columns import METRIC_COLUMNS, UNIT_COLUMNS, counts_rows, names_result
from tunecamp.readers.timings.sections import TimingSection
from tunecamp.readers.timings.table import columns_named
from tunecamp.readers.timings.units import MISSING, is_value, measure_in

_DATES = ("timestamp", "date", "datetime")


@dataclass(frozen=True)
class Cell:
    """One arm's value as the file has it, with whatever may state its unit."""

    line: int
    text: str
    column: str
    """The name of the column that it is in."""
    unit: str
    metric: str
    """`unit` and `metric` are the row's cells in columns of units and of metrics, or empty."""


@dataclass(frozen=True)
class TimingEntry:
    """One measurement of the arms on one shape."""

    section: TimingSection
    line: int
    described: Mapping[tuple[str, int], str]
    """The other cells, by their column's name and its position among columns of that name."""
    cells: Mapping[str, Cell]
    """The cell of each role. An arm with no value is left out."""


def wide_entries(
    section: TimingSection, rows: list[CsvRow], arms: Mapping[str, str]
) -> tuple[list[TimingEntry], dict[str, str]]:
    """The entries of a section with a column for each arm, and those columns' names."""
    sheet = section.sheet
    columns = {role: column_of(sheet, name) for role, name in arms.items()}
    if columns["baseline"] == columns["candidate"]:
        raise InputError(
            f"{sheet.source}: '{arms['baseline']}' is both the baseline and the candidate.",
            "Name two different columns.",
        )
    reader = _RowReader(section, rows, list(columns.values()))
    entries = [reader.entry({role: (row, i) for role, i in columns.items()}) for row in rows]
    return entries, {role: sheet.header[column] for role, column in columns.items()}


def column_of(sheet: Sheet, name: str) -> int:
    """The one column that an arm's name means. Raises InputError if there is none, or several."""
    found = columns_named(name, sheet.header.cells)
    if len(found) == 1:
        return found[0]
    if len({fold(sheet.header[i]) for i in found}) > 1:
        raise InputError(
            f"{sheet.where}: '{name}' may mean {_either(sheet, found)}.",
            "Give the column's whole name.",
        )
    return sheet.column(sheet.header[found[0]] if found else name)


def column_of_arms(sheet: Sheet, arms: Sequence[str]) -> int | None:
    """In a long-form table, the column whose values are the arms' names."""
    values = ({fold(row[i]) for row in sheet.rows} for i in range(len(sheet.header.cells)))
    return next((i for i, cells in enumerate(values) if cells >= set(map(fold, arms))), None)


def long_entries(
    section: TimingSection, rows: list[CsvRow], arms: Mapping[str, str], by: int, values: str | None
) -> list[TimingEntry]:
    """The entries of a long-form section, in which the column `by` names each row's arm.

    Rows of different arms are paired if they agree in everything but their results. `values` names
    the column of results.
    """
    sheet = section.sheet
    spelt = {row[by] for row in rows}
    roles = {cell: role for role, name in arms.items() for cell in _spellings(name, spelt)}
    roles |= {name: role for role, name in arms.items() if name in spelt}
    if not {"baseline", "candidate"} <= set(roles.values()):
        return []
    names = sheet.header.cells
    results = [i for i in range(len(names)) if i != by and _holds_results(sheet, i)]
    value = column_of(sheet, values) if values else _only_results_column(sheet, by, results)
    unpaired = [i for i in results if names_result(names[i], ())]
    unpaired += [i for i, name in enumerate(names) if fold(name) in (*_DATES, *UNIT_COLUMNS)]
    reader = _RowReader(section, sheet.rows, [by, value, *unpaired])
    groups: dict[object, dict[str, list[CsvRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row[by] in roles:
            groups[tuple(reader.described(row).values())][roles[row[by]]].append(row)
    if not any({"baseline", "candidate"} <= group.keys() for group in groups.values()):
        raise _no_pairs_error(sheet, by, roles, reader.kept)
    pairs = (paired for group in groups.values() for paired in _pairs(sheet, by, group))
    return [reader.entry({role: (row, value) for role, row in each.items()}) for each in pairs]


def _spellings(name: str, cells: Collection[str]) -> list[str]:
    """The cells that spell an arm's name.

    Punctuation is ignored only as a last resort, because `triton+` may be another arm than
    `triton`.
    """
    alike = [cell for cell in cells if fold(cell) == fold(name)]
    return [c for c in alike if half_width(c).rstrip(".").casefold() == name.casefold()] or alike


class _RowReader:
    """Makes entries from a section's rows. The `dropped` columns do not describe the shape."""

    def __init__(self, section: TimingSection, rows: list[CsvRow], dropped: list[int]) -> None:
        self._section, sheet = section, section.sheet
        self._names = names = sheet.header.cells
        self.kept = {i: (n, names[:i].count(n)) for i, n in enumerate(names) if i not in dropped}
        self._counters = {i for i in self.kept if counts_rows(names[i], [row[i] for row in rows])}
        self._units = [i for i, name in enumerate(names) if fold(name) in UNIT_COLUMNS]
        self._units = [i for i in self._units if not any(is_value(row[i]) for row in rows)]
        self._metrics = [i for i, name in enumerate(names) if fold(name) in METRIC_COLUMNS]
        self._metrics += [i for i in self.kept if any(_is_metric(row[i]) for row in sheet.rows)]

    def described(self, row: CsvRow) -> dict[tuple[str, int], str]:
        """The row's cells that describe its shape, with any row numbers emptied."""
        return {key: "" if i in self._counters else row[i] for i, key in self.kept.items()}

    def entry(self, places: Mapping[str, tuple[CsvRow, int]]) -> TimingEntry:
        """The entry whose value for each role is in the given row and column."""
        cells = {}
        for role, (row, column) in places.items():
            unit, metric = (row[each[0]] if each else "" for each in (self._units, self._metrics))
            if row[column].lower() not in MISSING:
                cells[role] = Cell(row.line, row[column], self._names[column], unit, metric)
        first, _ = next(iter(places.values()))
        return TimingEntry(self._section, first.line, self.described(first), cells)


def _is_metric(cell: str) -> bool:
    """Whether a row is named for a quantity that is no time, as "Output (tok/s)" is."""
    measure = None if re.search(r"\d", cell) else measure_in(cell)
    if measure is None or measure.kind == "time" or (measure.kind == "other" and "(" not in cell):
        return False
    return bool(measure.base) or fold(cell).endswith(("throughput", "bandwidth"))


def _holds_results(sheet: Sheet, column: int) -> bool:
    """Whether the column has numbers that are named like results, or that are not all whole."""
    name, cells = sheet.header[column], list(filter(is_value, sheet.distinct(column)))
    if not cells or fold(name) in _DATES:
        return False
    return not sheet.are_whole(cells) or fold(name) == "value" or names_result(name, ())


def _only_results_column(sheet: Sheet, by: int, results: Sequence[int]) -> int:
    if len(results) == 1:
        return results[0]
    choice = f": {_either(sheet, results)}" if results else ""
    raise InputError(
        f"{sheet.where}: the arms are values of the column '{sheet.header[by]}', and it is not "
        f"clear which column holds the results{choice}.",
        "Name it with --values COLUMN.",
    )


def _pairs(sheet: Sheet, by: int, group: Mapping[str, list[CsvRow]]) -> Iterator[dict[str, CsvRow]]:
    """Pairs one shape's rows. Several rows for each arm are repeats, paired in the file's order."""
    if len({len(rows) for rows in group.values()}) > 1:
        counts = " and ".join(f"{len(rows)} for '{rows[0][by]}'" for rows in group.values())
        raise InputError(
            f"{sheet.source}:{next(iter(group.values()))[0].line}: the rows of this shape cannot "
            f"be paired: the column '{sheet.header[by]}' has {counts}.",
            "Keep as many repeats of each arm, or add the column that tells the rows apart.",
        )
    for rows in zip(*group.values(), strict=True):
        yield dict(zip(group, rows, strict=True))


def _no_pairs_error(
    sheet: Sheet, by: int, roles: Mapping[str, str], kept: Iterable[int]
) -> InputError:
    def values(role: str, column: int) -> set[str]:
        return {row[column] for row in sheet.rows if roles.get(row[by]) == role}

    apart = [i for i in kept if not values("baseline", i) & values("candidate", i)]
    cause = f" They always differ in {_either(sheet, apart)}." if apart else ""
    return InputError(
        f"{sheet.where}: the arms are values of the column '{sheet.header[by]}', but no row of "
        f"the baseline has the same shape as a row of the candidate.{cause}",
        "Remove the columns that describe the arm or the run, and not the shape.",
    )


def _either(sheet: Sheet, columns: Sequence[int]) -> str:
    """The names of the columns, as alternatives in a message."""
    return " or ".join(f"'{sheet.header[i]}'" for i in columns)
