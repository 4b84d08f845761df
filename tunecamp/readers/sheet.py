"""Reads CSV as people save it.

It copes with the usual separators, a title above the header, a header inside a comment or repeated
further down, padded cells, empty rows, and the rules and borders of a printed table. It knows
nothing about shapes or timings: the caller says what its header looks like.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TypeAlias

from tunecamp.errors import InputError, suggestion
from tunecamp.files import check_limit, quoted
from tunecamp.readers.numbers import decimal_marks, is_numeric, read_number, read_whole
from tunecamp.readers.text import fold

MAX_ROWS = 100_000
MAX_COLUMNS = 1_000
HEADER_WITHIN = 200
"""How many non-empty rows are searched for the header."""

_SEPARATORS = (",", ";", "\t", "|", " ")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|(geo(metric)?[ .-]*)?mean):?", re.I)
_STATISTIC = re.compile(r"(avg\.?|median|min|max|overall):?", re.IGNORECASE)
_RULE = re.compile(r":?-{2,}:?|")
_RULE_LINE = re.compile(r"[-=+:| \u2500-\u257f]+")


_HeaderScore: TypeAlias = Callable[[Sequence[str]], int]
"""Rates a row's cells as a header. A row that cannot be the header rates 0."""


@dataclass(frozen=True)
class CsvRow:
    """The cells of one row, and the line of the file on which the row begins."""

    line: int
    cells: tuple[str, ...]

    def __getitem__(self, column: int) -> str:
        """The cell in a column, which is empty past the end of a short row."""
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def is_comment(self) -> bool:
        """Whether it begins with `#`, unless as the label "#3" or a spreadsheet's "#N/A" does."""
        return re.match(r"#(?!\d|[A-Z/0]+[!?]?$)", self[0]) is not None

    def as_header(self) -> CsvRow:
        """The row without the `#` that a header in a comment begins with."""
        return CsvRow(self.line, (self[0].lstrip("# "), *self.cells[1:]))


@dataclass(frozen=True)
class Sheet:
    """One table of a file: its header, and the rows under it. `source` names the file in errors."""

    source: str
    header: CsvRow
    """The header's line is 0 if the caller named the columns."""
    rows: list[CsvRow]
    decimal_marks: str
    """The decimal mark, or both marks where the file does not show which it uses."""

    @property
    def where(self) -> str:
        """The file and the header's line, as errors give them."""
        return f"{self.source}:{self.header.line}"

    def column(self, name: str) -> int:
        """The position of the one column with this name, whatever its case and punctuation."""
        names = self.header.cells
        found = [i for i, cell in enumerate(names) if cell == name]
        found = found or [i for i, cell in enumerate(names) if fold(cell) == fold(name)]
        if not found:
            raise self.no_column_error(name)
        if len(found) > 1:
            cause = f"{self.where}: the column '{name}' is named twice."
            raise InputError(cause, "Rename one of them.")
        return found[0]

    def no_column_error(self, name: str) -> InputError:
        known = [cell for cell in self.header.cells if cell]
        return InputError(f"{self.source}: no column is named '{name}'.", suggestion(name, known))

    def distinct(self, column: int) -> set[str]:
        """The different cells that a column has, other than empty ones."""
        return {row[column] for row in self.rows} - {""}

    def are_whole(self, cells: Iterable[str]) -> bool:
        """Whether there are any cells, and all of them are whole numbers."""
        try:
            return bool([self.whole(cell) for cell in cells])
        except ValueError:
            return False

    def number(self, cell: str) -> float:
        """The cell's number. Raises ValueError for other text, or if it could be either of two."""
        return read_number(cell, self.decimal_marks)

    def whole(self, cell: str) -> int:
        """The cell's whole number. Raises ValueError as `number` does."""
        return read_whole(cell, self.decimal_marks)

    def check(self, row: CsvRow) -> None:
        """Raises ValueError for a row whose numbers would be misread.

        That is a total under the data, or a row whose cells a stray separator has moved to the
        right.
        """
        width = len(self.header.cells)
        if any(map(is_numeric, row.cells[width:])):
            raise ValueError(f"the row has more cells than the {width} named columns")
        first = next(cell for cell in row.cells if cell)
        # Above the last three rows, "mean" or "sum" is more likely the name of a layer.
        at_end = row.line >= self.rows[-3:][0].line
        is_summary = _SUMMARY.fullmatch(first) and (at_end or "total" in first.lower())
        under_sizes = is_numeric(self.rows[0][row.cells.index(first)])
        if is_summary or (under_sizes and _STATISTIC.fullmatch(first)):
            raise ValueError(f"{quoted(first)} is a summary of other rows")


def parse_sheet(
    text: str, source: str, score: _HeaderScore, columns: Sequence[str] | None = None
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
        separator, header = _best_header(tops, score) or _header_above_numbers(tops, source)
        start = header.line + 1
    else:
        separator, start = _find_body(tops)
        header = CsvRow(0, tuple(name.strip() for name in columns))
    every_row = _rows(lines, separator, source, check_quotes_from=start)
    body = (row for row in every_row if row.line >= start and not row.is_comment)
    rows = [row for row in body if not _repeats_header(header, row, score, source)]
    return Sheet(source, header, rows, decimal_marks((row.cells for row in rows), separator))


def split_lines(text: str, source: str) -> list[str]:
    """The lines, with a printed table's rules emptied and its borders turned into bars."""
    lines = text.split("\n")
    advice = "Keep the rows that matter most, or split the file."
    check_limit(source, "CSV file", len(lines) - lines.count(""), MAX_ROWS, "rows", advice)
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
) -> tuple[str, list[CsvRow]]:
    """The separator and all the rows, titles and comments included, of a file of several tables.

    If only spaces separate the cells, no rows are returned, because cells may then hold spaces too.
    """
    tops = _top_rows(lines, source)
    found = _best_header(tops, lambda names: len(names) if is_header(names) else 0)
    separator, start = (found[0], found[1].line) if found and found[0] != " " else _find_body(tops)
    if separator == " ":
        return separator, []
    return separator, list(_rows(lines, separator, source, check_quotes_from=start))


def _with_bars(line: str) -> str:
    """The line with plain bars in place of other column borders."""
    if line.startswith("|| ") and "|" not in line.replace("||", ""):
        return line.replace("||", "|")  # Jira and YouTrack double the bars of a header.
    return line if line.isascii() else re.sub("[│┃║]", "|", line)


def _from_latex(line: str) -> str:
    """A row of a LaTeX table with bars between its cells. LaTeX's commands become empty lines."""
    if not line.rstrip().endswith("\\\\"):
        return "" if line.lstrip().startswith("\\") else line
    cells = re.split(r"(?<!\\)&", line.rstrip().removesuffix("\\\\"))
    return "|" + re.sub(r"\\([_%&#$])", r"\1", "|".join(cells))


def _top_rows(lines: list[str], source: str) -> dict[str, list[CsvRow]]:
    """The first rows as each possible separator splits them.

    Excel's `sep=` line leaves only that separator, and is emptied in `lines`.
    """
    separators: Sequence[str] = _SEPARATORS
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separators, lines[0] = [declared[1]], ""
    return {sep: list(islice(_rows(lines, sep, source), HEADER_WITHIN)) for sep in separators}


def _rows(
    lines: list[str], separator: str, source: str, check_quotes_from: int | None = None
) -> Iterator[CsvRow]:
    """The rows that are not empty, each with the line on which it begins."""
    trimmed = (_trimmed(line, separator) + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS and separator != " ":
                raise csv.Error(f"a row may have at most {MAX_COLUMNS:,} cells")
            if check_quotes_from is not None and check_quotes_from <= line < reader.line_num:
                quotes = sum(each.count('"') for each in lines[line - 1 : reader.line_num])
                if quotes % 2:
                    raise csv.Error("a quotation mark is never closed")
            row = CsvRow(line, tuple(cell.strip() for cell in cells[:MAX_COLUMNS]))
            if not all(map(_RULE.fullmatch, row.cells)):
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}:{line}: cannot read this as CSV: {error}.",
            "Correct that line, or check that this is the right file.",
        ) from error


def _trimmed(line: str, separator: str) -> str:
    if separator == "|":
        return line.strip().removeprefix("|")
    return " ".join(line.split()) if separator == " " else line


def _repeats_header(header: CsvRow, row: CsvRow, score: _HeaderScore, source: str) -> bool:
    """Whether the row is the header again. Raises InputError if it is a different header."""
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


def _best_header(tops: dict[str, list[CsvRow]], score: _HeaderScore) -> tuple[str, CsvRow] | None:
    """The separator and the row that rate highest as a header, if any rates above 0."""
    candidates = {
        # A comment or a sentence that mentions the columns loses to a real header.
        (sep, row.as_header()): (sep != " ", not row.is_comment, rating)
        for sep, rows in tops.items()
        for row in rows
        if (rating := score(row.as_header().cells)) > 0
    }
    return max(candidates, key=candidates.__getitem__, default=None)


def _header_above_numbers(tops: dict[str, list[CsvRow]], source: str) -> tuple[str, CsvRow]:
    """The separator and the row of names above the first numbers, for a header of unknown names."""
    separator, start = _find_body(tops)
    above = [row for row in tops[separator] if row.line < start]
    body = tops[separator][len(above) :]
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
    return separator, above[-1].as_header()


def _find_body(tops: dict[str, list[CsvRow]]) -> tuple[str, int]:
    """The separator that sets the most numbers apart, and the line of the first row of them."""
    counts = {
        sep: {row.line: sum(map(is_numeric, row.cells)) for row in rows if not row.is_comment}
        for sep, rows in tops.items()
    }

    def rating(sep: str) -> tuple[bool, int]:
        # Commas and spaces also occur within numbers, so any other separator is preferred.
        split = sum(len(row.cells) > 1 and counts[sep].get(row.line, 0) > 0 for row in tops[sep])
        return sep not in ", " and 2 * split >= len(tops[sep]), sum(counts[sep].values())

    separator = max(tops, key=rating)
    most = max(counts[separator].values(), default=0)
    return separator, next((line for line, n in counts[separator].items() if 2 * n > most), 1)
