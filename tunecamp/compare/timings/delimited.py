"""The tables of a file whose cells are separated by commas, semicolons, tabs or bars."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tunecamp.compare.timings.table import Table, Text, arms_named
from tunecamp.compare.timings.units import MISSING, is_value, measure_in
from tunecamp.shapes.sheet import Row, fold, header_names, is_comment

_EMPHASIS = re.compile(r"\*\*|`|^__(?=\d)|(?<=\d)__$|^\*(?=.+\*$)|(?<=\d)\*$|</?b>")


def find_tables(rows: Sequence[Row], separator: str, arms: Sequence[str]) -> list[Table]:
    """`arms` are the names of the baseline and the candidate, which help to find the headers."""
    if separator == "|":
        rows = [_without_markup(row) for row in rows]
    with_values = {row.line for row in rows if any(map(is_value, row.cells))}
    first_cells = {row[0] for row in rows if row.line in with_values}
    headers = _headers_naming(arms, rows)
    tables: list[Table] = []
    pending: list[Text] = []
    for row, following in zip(rows, [*rows[1:], Row(0, ())], strict=False):
        table = tables[-1] if tables else None
        words_only = row.line not in with_values
        if table and words_only and not table.body and _holds_units(row):
            table.header = _with_units(table.header, row)
        elif table and words_only and not table.body and _names_index(row, table.header):
            names = (name or row[i] for i, name in enumerate(table.header.cells))
            table.header = Row(table.header.line, tuple(names))
        elif row.line in headers or (
            words_only
            and (following.line in with_values or not table)
            and _is_header(row, following)
        ):
            if table and not table.body:
                # What looked like a header was a title, or the upper line of this header.
                empty = tables.pop()
                pending = [*empty.above, _text(empty.header, separator), *pending]
            tables.append(Table(Row(row.line, header_names(row)), pending))
            pending = []
        elif not table or _is_text(row, table, separator, words_only and row[0] not in first_cells):
            pending.append(_text(row, separator))
        else:
            table.body += [*pending, row]
            pending = []
    if tables:
        tables[-1].body += pending
    return tables


def _without_markup(row: Row) -> Row:
    return Row(row.line, tuple(_EMPHASIS.sub("", cell).strip() for cell in row.cells))


def _headers_naming(arms: Sequence[str], rows: Sequence[Row]) -> set[int]:
    """A header in a comment counts only in a file that has no other."""
    numbered = any(map(is_value, arms))
    named = [
        row
        for row in rows
        if (numbered or sum(not is_value(cell) for cell in row.cells) > 1)
        and arms_named(arms, header_names(row)) > 1
    ]
    plain = [row for row in named if not is_comment(row) or row[0] == "#"]
    return {row.line for row in plain or named}


def _is_header(row: Row, following: Row) -> bool:
    """Whether a row of words has a different name above each cell of the next row."""
    names = [cell for cell in row.cells if cell]
    return (
        not is_comment(row)
        and len(set(names)) == len(names) >= max(2, sum(map(bool, following.cells)) - 1)
        and len(row.cells) >= sum(map(bool, following.cells))
        and not any(name.lower() in MISSING or "=" in name for name in names)
    )


def _holds_units(row: Row) -> bool:
    measures = [measure_in(cell) for cell in row.cells[1:] if cell.lower() not in MISSING]
    short = all(len(fold(cell)) <= 9 and not re.search(r"\w[ _]", cell) for cell in row.cells)
    return short and sum(bool(measure and measure.base) for measure in measures) > 1


def _names_index(row: Row, header: Row) -> bool:
    """pandas names an index on a row of its own, under the header's empty cells."""
    filled = [i for i, cell in enumerate(row.cells) if cell]
    return not is_comment(row) and all(any(header.cells[i:]) and not header[i] for i in filled)


def _with_units(header: Row, units: Row) -> Row:
    names = (
        name if units[i].lower() in MISSING else f"{name} ({units[i].strip('()[]')})"
        for i, name in enumerate(header.cells)
    )
    return Row(header.line, tuple(names))


def _is_text(row: Row, table: Table, separator: str, names_no_shape: bool) -> bool:
    if is_comment(row) or (separator == "|" and len(row.cells) == 1):
        return True
    cells = [cell for cell in row.cells if cell]
    fills_the_row = len(cells) > 1 and len(row.cells) == len(table.header.cells)
    return names_no_shape and (not fills_the_row or all("=" in cell for cell in cells))


def _text(row: Row, separator: str) -> Text:
    may_be_row = not is_comment(row) and (separator != "|" or len(row.cells) > 1)
    return Text(row.line, ", ".join(cell for cell in row.cells if cell), may_be_row)
