"""CSV as people save it.

Copes with the usual encodings and separators, a title above the header, a header inside a comment
or repeated further down, padded cells, empty rows, the rules and borders of a printed table, and
numbers in either decimal convention. It knows nothing about shapes: the caller says what its header
looks like.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, pairwise

from tunecamp.errors import InputError, suggestion
from tunecamp.shapes.text import narrow, quoted

MAX_ROWS = 100_000
MAX_COLUMNS = 1_000
HEADER_WITHIN = 200
"""How many non-empty rows are searched for the header."""

_SEPARATORS = (",", ";", "\t", "|", " ")
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|(geo(metric)?[ .-]*)?mean):?", re.I)
_STATISTIC = re.compile(r"(avg\.?|median|min|max|overall):?", re.IGNORECASE)
_RULE = re.compile(r":?-{2,}:?|")
_RULE_LINE = re.compile(r"[-=+:| \u2500-\u257f]+")
# Only a decimal mark can have other than three digits after it, a lone zero or four digits before
# it, or the other mark before it.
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


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]

    def __getitem__(self, column: int) -> str:
        """The cell without its padding; empty past the end of a short row."""
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    source: str
    header: Row
    """Its line is 0 where the caller named the columns."""
    rows: list[Row]
    decimal_marks: str
    """The decimal mark, or both marks where the file does not show which it uses."""

    def column(self, name: str) -> int:
        """The position of the one column with this name, whatever its case and punctuation."""
        names = self.header.cells
        found = [i for i, cell in enumerate(names) if cell == name]
        found = found or [i for i, cell in enumerate(names) if fold(cell) == fold(name)]
        if not found:
            known = [cell for cell in names if cell]
            raise InputError(
                f"{self.source}: no column is named '{name}'.", suggestion(name, known)
            )
        if len(found) > 1:
            raise InputError(
                f"{self.source}:{self.header.line}: the column '{name}' is named twice.",
                "Rename one of them.",
            )
        return found[0]

    def number(self, cell: str) -> float:
        """Raises ValueError for text that is no number, or that could be either of two."""
        return float(_only(cell, _readings(cell, self.decimal_marks), "a number"))

    def whole(self, cell: str) -> int:
        """Reads 1024, 1,024, 1024.0 and 1.024E+03 alike. Raises ValueError like `number`."""
        if cell.isascii() and cell.isdigit() and len(cell) <= 18:
            return int(cell)
        readings = {value for value in _readings(cell, self.decimal_marks) if value == int(value)}
        return int(_only(cell, readings, "a whole number"))

    def check(self, row: Row) -> None:
        """Raises ValueError for a row whose numbers would be misread: a total under the data, or
        one whose cells a stray separator has moved to the right."""
        width = len(self.header.cells)
        if any(map(is_numeric, row.cells[width:])):
            raise ValueError(f"the row has more cells than the {width} named columns")
        first = next(cell for cell in row.cells if cell)
        # Higher up, "mean" or "sum" is more likely the name of a layer.
        at_end = row.line >= self.rows[-3:][0].line
        is_summary = _SUMMARY.fullmatch(first) and (at_end or "total" in first.lower())
        under_sizes = is_numeric(self.rows[0][row.cells.index(first)])
        if is_summary or (under_sizes and _STATISTIC.fullmatch(first)):
            raise ValueError(f"{quoted(first)} is a summary of other rows")


def fold(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", narrow(name).casefold())


def is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


def parse_sheet(
    text: str,
    source: str,
    score: Callable[[Sequence[str]], int],
    columns: Sequence[str] | None = None,
) -> Sheet:
    """Reads the text of a CSV file. `source` names it in errors.

    `score` rates a row as the header, for instance by how many wanted columns it names. The first
    row with the highest rating is the header; if none rates above 0, the row of names above the
    first numbers is.

    `columns` names the columns, whether or not there is a header.
    """
    lines = split_lines(text, source)
    tops = _top_rows(lines, source)
    if columns is None:
        separator, header = _find_header(tops, score, source)
        start = header.line + 1
    else:
        separator, start = _find_body(tops)
        header = Row(0, tuple(name.strip() for name in columns))
    rows = [
        row
        for row in _rows(lines, separator, source, check_quotes_from=start)
        if row.line >= start and not is_comment(row) and not _repeats(header, row, score, source)
    ]
    return Sheet(source, header, rows, decimal_marks(rows, separator))


def split_lines(text: str, source: str) -> list[str]:
    """The lines, with a printed table's rules emptied and its borders turned into bars."""
    lines = text.split("\n")
    if len(lines) - lines.count("") > MAX_ROWS:
        raise InputError(
            f"{source}: a CSV file may hold at most {MAX_ROWS:,} rows.",
            "Keep the rows that matter most, or split the file.",
        )
    if re.search(r"\\begin\{(tabular|longtable)", text):
        lines = [_from_latex(line) for line in lines]
    lines = ["" if _RULE_LINE.fullmatch(line) else _with_bars(line) for line in lines]
    filled = [i for i, line in enumerate(lines) if "|" in line]
    for i, below in pairwise(filled):
        # In a table without outer borders, a bar after spaces ends an empty first cell.
        if re.match(r" +\|", lines[i]) and re.match(r" *[^ |]", lines[below]):
            lines[i] = "|" + lines[i]
    return lines


def split_rows(
    lines: list[str], source: str, is_header: Callable[[Sequence[str]], bool]
) -> tuple[str, list[Row]]:
    """The separator and all rows, with titles and comments, for a file of several tables."""
    tops = _top_rows(lines, source)
    headers = [
        (not is_comment(row), len(row.cells), separator, row.line)
        for separator, rows in tops.items()
        for row in rows
        if separator != " " and is_header(header_names(row))
    ]
    separator, start = max(headers, key=lambda h: h[:2])[2:] if headers else _find_body(tops)
    if separator == " ":
        return separator, []
    return separator, list(_rows(lines, separator, source, check_quotes_from=start))


def _with_bars(line: str) -> str:
    if line.startswith("|| ") and "|" not in line.replace("||", ""):
        return line.replace("||", "|")  # Jira and YouTrack double the bars of a header.
    return line if line.isascii() else re.sub("[│┃║]", "|", line)


def _from_latex(line: str) -> str:
    if not line.rstrip().endswith("\\\\"):
        return "" if line.lstrip().startswith("\\") else line
    cells = re.split(r"(?<!\\)&", line.rstrip().removesuffix("\\\\"))
    return "|" + re.sub(r"\\([_%&#$])", r"\1", "|".join(cells))


def _top_rows(lines: list[str], source: str) -> dict[str, list[Row]]:
    """The first rows by each possible separator. A line that declares one is emptied."""
    separators: Sequence[str] = _SEPARATORS
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separators, lines[0] = [declared[1]], ""
    return {sep: list(islice(_rows(lines, sep, source), HEADER_WITHIN)) for sep in separators}


def _rows(
    lines: list[str], separator: str, source: str, check_quotes_from: int | None = None
) -> Iterator[Row]:
    """The rows that are not empty, each with the line on which it begins."""
    reader = csv.reader(
        (_trimmed(line, separator) + "\n" for line in lines),
        delimiter=separator,
        skipinitialspace=True,
    )
    line = 1
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS and separator != " ":
                raise csv.Error(f"a row may have at most {MAX_COLUMNS:,} cells")
            if check_quotes_from is not None and check_quotes_from <= line < reader.line_num:
                _check_quotes(lines[line - 1 : reader.line_num])
            row = Row(line, tuple(cell.strip() for cell in cells[:MAX_COLUMNS]))
            if not all(map(_RULE.fullmatch, row.cells)):
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}:{line}: cannot read this as CSV: {error}.",
            "Correct that line, or check that this is the right file.",
        ) from error


def _check_quotes(lines: list[str]) -> None:
    if sum(line.count('"') for line in lines) % 2:
        raise csv.Error("a quotation mark is never closed")


def _trimmed(line: str, separator: str) -> str:
    if separator == "|":
        return line.strip().removeprefix("|")
    return " ".join(line.split()) if separator == " " else line


def is_comment(row: Row) -> bool:
    # "#3" may be a label, and "#N/A" is a spreadsheet's failed look-up.
    return re.match(r"#(?!\d|[A-Z/0]+[!?]?$)", row[0]) is not None


def header_names(row: Row) -> tuple[str, ...]:
    return (row[0].lstrip("# "), *row.cells[1:])


def _repeats(header: Row, row: Row, score: Callable[[Sequence[str]], int], source: str) -> bool:
    """Whether the row is the header again. Another header would change what the columns mean."""
    if not header.line or any(map(is_numeric, row.cells)):
        return False
    if len({",".join(map(fold, names.cells)).rstrip(",") for names in (header, row)}) == 1:
        return True
    if 2 * score(row.cells) > score(header.cells):
        raise InputError(
            f"{source}:{row.line}: a second header differs from the one on line {header.line}.",
            "Give each table a file of its own.",
        )
    return False


def _find_header(
    tops: dict[str, list[Row]], score: Callable[[Sequence[str]], int], source: str
) -> tuple[str, Row]:
    candidates = [
        # A comment or a sentence that mentions the columns loses to a real header.
        ((sep != " ", not is_comment(row), rating), sep, Row(row.line, header_names(row)))
        for sep, rows in tops.items()
        for row in rows
        if (rating := score(header_names(row))) > 0
    ]
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1:]
    separator, start = _find_body(tops)
    above = [row for row in tops[separator] if row.line < start]
    body = [row for row in tops[separator] if row.line >= start]
    if not any(is_numeric(cell) for row in body for cell in row.cells):
        raise InputError(
            f"{source}: neither a known header nor a row of numbers was found.",
            "Check that this is the right file.",
        )
    if not above or len(above[-1].cells) < sum(map(bool, body[0].cells)):
        raise InputError(
            f"{source}:{start}: the file has no header, so the meaning of its columns is unknown.",
            "Add a header row, or name the columns in order with --columns.",
        )
    return separator, Row(above[-1].line, header_names(above[-1]))


def _find_body(tops: dict[str, list[Row]]) -> tuple[str, int]:
    """The separator that sets the most numbers apart, and the line of the first row of them."""
    counts = {
        sep: {row.line: sum(map(is_numeric, row.cells)) for row in rows if not is_comment(row)}
        for sep, rows in tops.items()
    }

    def merit(sep: str) -> tuple[bool, int]:
        # Commas and spaces also occur within numbers, so any other separator that works is it.
        split = sum(len(row.cells) > 1 and counts[sep].get(row.line, 0) > 0 for row in tops[sep])
        return sep not in ", " and 2 * split >= len(tops[sep]), sum(counts[sep].values())

    separator = max(tops, key=merit)
    most = max(counts[separator].values(), default=0)
    return separator, next((line for line, n in counts[separator].items() if 2 * n > most), 1)


def decimal_marks(rows: list[Row], separator: str) -> str:
    shown = {
        match[match.lastindex or 0]
        for row in rows
        for cell in row.cells
        if not cell.isdigit() and len(cell) < 60 and (match := _DECIMAL_MARK.fullmatch(cell))
    }
    if len(shown) == 1:
        return shown.pop()
    # Spreadsheets write semicolons where the comma is the decimal mark, but so do some people.
    return ".," if shown or separator == ";" else "."


def _readings(cell: str, marks: str) -> set[Decimal]:
    readings = set()
    for mark in marks:
        match = _NUMBER_WITH[mark].fullmatch(narrow(cell).removeprefix("'").replace("−", "-"))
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
