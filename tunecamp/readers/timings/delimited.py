"""Finds the tables of a file whose cells are separated by commas, semicolons, tabs or bars."""

import re
from collections.abc import Sequence

from tunecamp.readers.sheet import CsvRow
from tunecamp.readers.text import fold
from tunecamp.readers.timings.table import TextLine, TimingTable, arms_named
from tunecamp.readers.timings.units import MISSING, is_value, measure_in

_EMPHASIS = re.compile(r"\*\*|`|^__(?=\d)|(?<=\d)__$|^\*(?=.+\*$)|(?<=\d)\*$|</?b>")


def find_tables(rows: Sequence[CsvRow], separator: str, arms: Sequence[str]) -> list[TimingTable]:
    """The tables in the rows. The names of the baseline and the candidate help to find headers."""
    if separator == "|":
        rows = [_without_markup(row) for row in rows]
    with_values = {row.line for row in rows if any(map(is_value, row.cells))}
    first_cells = {row[0] for row in rows if row.line in with_values}
    headers = _headers_naming(arms, rows)
    tables: list[TimingTable] = []
    pending: list[TextLine] = []
    for row, following in zip(rows, [*rows[1:], CsvRow(0, ())], strict=False):
        table = tables[-1] if tables else None
        words_only = row.line not in with_values
        if table and words_only and not table.body and _holds_units(row):
            table.header = _with_units(table.header, row)
        elif table and words_only and not table.body and _names_index(row, table):
            names = (row[i] or name for i, name in enumerate(table.header.cells))
            table.header = CsvRow(table.header.line, tuple(names))
        elif row.line in headers or (
            words_only
            and (following.line in with_values or not table)
            and _is_header(row, following)
        ):
            if table and not table.body:
                # What looked like a header was a title, or the upper line of this header.
                empty = tables.pop()
                pending = [*empty.above, _text(empty.header, separator), *pending]
            tables.append(TimingTable(row.as_header(), pending))
            pending = []
        elif not table or _is_text(row, table, separator, words_only and row[0] not in first_cells):
            pending.append(_text(row, separator))
        else:
            table.body += [*pending, row]
            pending = []
    if tables:
        tables[-1].body += pending
    return tables


def _without_markup(row: CsvRow) -> CsvRow:
    return CsvRow(row.line, tuple(_EMPHASIS.sub("", cell).strip() for cell in row.cells))


def _headers_naming(arms: Sequence[str], rows: Sequence[CsvRow]) -> set[int]:
    """The lines of the headers that name both arms. Comments count only if no other row does."""
    numbered = any(map(is_value, arms))
    named = [
        row
        for row in rows
        if (numbered or sum(not is_value(cell) for cell in row.cells) > 1)
        and arms_named(arms, row.as_header().cells) > 1
    ]
    plain = [row for row in named if not row.is_comment or row[0] == "#"]
    return {row.line for row in plain or named}


def _is_header(row: CsvRow, following: CsvRow) -> bool:
    """Whether a row of words has a different name above each cell of the next row."""
    names = [cell for cell in row.cells if cell]
    return (
        not row.is_comment
        and len(set(names)) == len(names) >= max(2, sum(map(bool, following.cells)) - 1)
        and len(row.cells) >= sum(map(bool, following.cells))
        and not any(name.lower() in MISSING or "=" in name for name in names)
    )


def _holds_units(row: CsvRow) -> bool:
    """Whether the row gives the units of the header above it."""
    measures = [measure_in(cell) for cell in row.cells[1:] if cell.lower() not in MISSING]
    short = all(len(fold(cell)) <= 9 and not re.search(r"\w[ _]", cell) for cell in row.cells)
    return short and sum(bool(measure and measure.base) for measure in measures) > 1


def _names_index(row: CsvRow, table: TimingTable) -> bool:
    """Whether the row names pandas's index, which it does under the header's empty cells.

    If the header has two lines, its first cell may instead name what the columns differ in.
    """
    header, upper = table.header, table.above[-1].text.split(", ") if table.above else []
    has_two_lines = len(set(upper)) < len(upper)  # The upper line repeats its names.
    filled = [i for i, cell in enumerate(row.cells) if cell and (i or not has_two_lines)]
    return not row.is_comment and all(any(header.cells[i:]) and not header[i] for i in filled)


def _with_units(header: CsvRow, units: CsvRow) -> CsvRow:
    names = (
        name if units[i].lower() in MISSING else f"{name} ({units[i].strip('()[]')})"
        for i, name in enumerate(header.cells)
    )
    return CsvRow(header.line, tuple(names))


def _is_text(row: CsvRow, table: TimingTable, separator: str, names_no_shape: bool) -> bool:
    """Whether the row is a heading or a remark, and no row of the table.

    `names_no_shape` says that it has no values, and that no row with values begins as it does.
    """
    if row.is_comment or (separator == "|" and len(row.cells) == 1):
        return True
    cells = [cell for cell in row.cells if cell]
    fills_the_row = len(cells) > 1 and len(row.cells) == len(table.header.cells)
    return names_no_shape and (not fills_the_row or all("=" in cell for cell in cells))


def _text(row: CsvRow, separator: str) -> TextLine:
    may_be_row = not row.is_comment and (separator != "|" or len(row.cells) > 1)
    return TextLine(row.line, ", ".join(cell for cell in row.cells if cell), may_be_row)
