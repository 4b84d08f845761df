"""Finds each arm's cell in every row of a section, whether arms are columns or values of one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunecamp.compare.timings.columns import (
    METRIC_COLUMNS,
    UNIT_COLUMNS,
    names_result,
    numbers_rows,
)
from tunecamp.compare.timings.sections import Section
from tunecamp.compare.timings.table import columns_named
from tunecamp.compare.timings.units import MISSING, is_value, measure_in
from tunecamp.errors import InputError
from tunecamp.shapes.sheet import Row, Sheet, fold
from tunecamp.shapes.text import narrow

_DATES = ("timestamp", "date", "datetime")


@dataclass(frozen=True)
class Cell:
    line: int
    text: str
    column: str
    """The name of the column that it is in."""
    unit: str
    metric: str
    """What the row's own columns of units and of metrics say, if it has them."""


@dataclass(frozen=True)
class Entry:
    """One measurement of the arms on one shape."""

    section: Section
    line: int
    described: Mapping[tuple[str, int], str]
    """The other cells, by their column's name and its position among columns of that name."""
    cells: Mapping[str, Cell]
    """By role. An arm with no value is left out."""


def wide_entries(
    section: Section, rows: Sequence[Row], arms: Mapping[str, str]
) -> tuple[list[Entry], dict[str, str]]:
    """The entries of a section with a column for each arm, and those columns' names."""
    sheet = section.sheet
    columns = {role: column_of(sheet, name) for role, name in arms.items()}
    if columns["baseline"] == columns["candidate"]:
        raise InputError(
            f"{sheet.source}: '{arms['baseline']}' is both the baseline and the candidate.",
            "Name two different columns.",
        )
    reader = _RowReader(sheet, rows, list(columns.values()))
    entries = []
    for row in rows:
        cells = {role: reader.cell(row, column) for role, column in columns.items()}
        entries.append(Entry(section, row.line, reader.described(row), _present(cells)))
    return entries, {role: sheet.header[column] for role, column in columns.items()}


def column_of(sheet: Sheet, name: str) -> int:
    found = columns_named(name, sheet.header.cells)
    if len(found) == 1:
        return found[0]
    if len({fold(sheet.header[i]) for i in found}) > 1:
        raise InputError(
            f"{sheet.source}:{sheet.header.line}: '{name}' may mean {_listed(sheet, found)}.",
            "Give the column's whole name.",
        )
    return sheet.column(sheet.header[found[0]] if found else name)


def column_of_arms(sheet: Sheet, arms: Sequence[str]) -> int | None:
    """In a long-form table, the column whose values are the arms' names."""
    columns = range(len(sheet.header.cells))
    values = [{fold(row[i]) for row in sheet.rows} for i in columns]
    return next((i for i in columns if values[i] >= set(map(fold, arms))), None)


def long_entries(
    section: Section, rows: Sequence[Row], arms: Mapping[str, str], by: int, values: str | None
) -> list[Entry]:
    """Pairs the rows of the arms that agree in everything but their results."""
    sheet = section.sheet
    spelt = {row[by] for row in rows}
    roles = {cell: role for role, name in arms.items() for cell in _spellings(name, spelt)}
    roles |= {name: role for role, name in arms.items() if name in spelt}
    if not {"baseline", "candidate"} <= set(roles.values()):
        return []
    names = sheet.header.cells
    results = [i for i in range(len(names)) if i != by and _holds_results(sheet, i)]
    value = column_of(sheet, values) if values else _only_values(section, by, results)
    unpaired = [i for i in results if names_result(names[i], ())]
    unpaired += [i for i, name in enumerate(names) if fold(name) in (*_DATES, *UNIT_COLUMNS)]
    reader = _RowReader(sheet, sheet.rows, [by, value, *unpaired])
    groups: dict[object, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row[by] in roles:
            groups[tuple(reader.described(row).values())][roles[row[by]]].append(row)
    if not any({"baseline", "candidate"} <= group.keys() for group in groups.values()):
        raise _nothing_pairs(section, by, roles, reader.kept)
    entries = []
    for paired in (each for group in groups.values() for each in _pairs(sheet, by, group)):
        first = next(iter(paired.values()))
        cells = {role: reader.cell(row, value) for role, row in paired.items()}
        entries.append(Entry(section, first.line, reader.described(first), _present(cells)))
    return entries


def _spellings(name: str, cells: Collection[str]) -> list[str]:
    """Punctuation is only ignored as a last resort, since `triton+` may be another arm."""
    alike = [cell for cell in cells if fold(cell) == fold(name)]
    return [c for c in alike if narrow(c).rstrip(".").casefold() == name.casefold()] or alike


class _RowReader:
    def __init__(self, sheet: Sheet, rows: Sequence[Row], dropped: Sequence[int]) -> None:
        self._names = names = sheet.header.cells
        self.kept = {i: (n, names[:i].count(n)) for i, n in enumerate(names) if i not in dropped}
        self._counters = {i for i in self.kept if numbers_rows(names[i], [row[i] for row in rows])}
        self._units = [i for i, name in enumerate(names) if fold(name) in UNIT_COLUMNS]
        self._units = [i for i in self._units if not any(is_value(row[i]) for row in rows)]
        self._metrics = [i for i, name in enumerate(names) if fold(name) in METRIC_COLUMNS]
        self._metrics += [i for i in self.kept if any(_is_metric(row[i]) for row in sheet.rows)]

    def described(self, row: Row) -> dict[tuple[str, int], str]:
        return {key: "" if i in self._counters else row[i] for i, key in self.kept.items()}

    def cell(self, row: Row, column: int) -> Cell:
        unit, metric = (row[found[0]] if found else "" for found in (self._units, self._metrics))
        return Cell(row.line, row[column], self._names[column], unit, metric)


def _is_metric(cell: str) -> bool:
    """Whether a row is named for a quantity that is no time, as "Output (tok/s)" is."""
    measure = None if re.search(r"\d", cell) else measure_in(cell)
    if measure is None or measure.kind == "time" or (measure.kind == "other" and "(" not in cell):
        return False
    return bool(measure.base) or fold(cell).endswith(("throughput", "bandwidth"))


def _present(cells: Mapping[str, Cell]) -> dict[str, Cell]:
    return {role: cell for role, cell in cells.items() if cell.text.lower() not in MISSING}


def _holds_results(sheet: Sheet, column: int) -> bool:
    """Whether the column has numbers that are named like results, or that are not all whole."""
    cells = {row[column] for row in sheet.rows if is_value(row[column])}
    if not cells or fold(sheet.header[column]) in _DATES:
        return False
    try:
        for cell in cells:
            sheet.whole(cell)
    except ValueError:
        return True
    return fold(sheet.header[column]) == "value" or names_result(sheet.header[column], ())


def _only_values(section: Section, by: int, results: Sequence[int]) -> int:
    if len(results) == 1:
        return results[0]
    sheet = section.sheet
    choice = f": {_listed(sheet, results)}" if results else ""
    raise InputError(
        f"{section.where}: the arms are values of the column '{sheet.header[by]}', and it is not "
        f"clear which column holds the results{choice}.",
        "Name it with --values COLUMN.",
    )


def _pairs(sheet: Sheet, by: int, group: Mapping[str, list[Row]]) -> Iterator[dict[str, Row]]:
    """Several rows for each arm are repeats, and are paired in the file's order."""
    if len({len(rows) for rows in group.values()}) > 1:
        counts = " and ".join(f"{len(rows)} for '{rows[0][by]}'" for rows in group.values())
        raise InputError(
            f"{sheet.source}:{next(iter(group.values()))[0].line}: the rows of this shape cannot "
            f"be paired: the column '{sheet.header[by]}' has {counts}.",
            "Keep as many repeats of each arm, or add the column that tells the rows apart.",
        )
    for rows in zip(*group.values(), strict=True):
        yield dict(zip(group, rows, strict=True))


def _nothing_pairs(
    section: Section, by: int, roles: Mapping[str, str], kept: Mapping[int, object]
) -> InputError:
    sheet = section.sheet

    def values(role: str, column: int) -> set[str]:
        return {row[column] for row in sheet.rows if roles.get(row[by]) == role}

    apart = [i for i in kept if not values("baseline", i) & values("candidate", i)]
    cause = f" They always differ in {_listed(sheet, apart)}." if apart else ""
    return InputError(
        f"{section.where}: the arms are values of the column '{sheet.header[by]}', but no row of "
        f"the baseline has the same shape as a row of the candidate.{cause}",
        "Remove the columns that describe the arm or the run, and not the shape.",
    )


def _listed(sheet: Sheet, columns: Sequence[int]) -> str:
    return " or ".join(f"'{sheet.header[i]}'" for i in columns)
