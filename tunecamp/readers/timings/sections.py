"""Divides a timings file into sections: runs of rows under one header and one heading."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tunecamp.errors import InputError
from tunecamp.readers.numbers import decimal_marks
from tunecamp.readers.sheet import CsvRow, Sheet, split_lines, split_rows
from tunecamp.readers.timings import aligned, delimited
from tunecamp.readers.timings.table import TextLine, TimingTable, arms_named
from tunecamp.readers.timings.units import Measure, is_value, measure_in_heading

_UNREAD_MARKUP = re.compile(
    r"^ *(?:\{\| class=|\|_\. |\|\|(?:<style| '''))|<t[dh] [^<>]*(?:row|col)span=", re.MULTILINE
)
_HTML_ROW = re.compile(r"<tr\b[^<>]*>((?:(?!<tr\b).)*?)</tr>", re.DOTALL)
_LINES_OF_HEADING = 4
_ELLIPSES = ("...", "..", "…", "⋮")


@dataclass(frozen=True, eq=False)
class TimingSection:
    """A run of rows under one header and one heading."""

    sheet: Sheet
    titles: tuple[str, ...]
    """The Markdown headings that the section is under, and the line of text just above it."""
    text_above: tuple[str, ...]
    heading: str
    """Those of the titles that set this section apart from the file's other sections."""
    doubtful_lines: tuple[int, ...]
    """Lines among the rows that may be either headings or shapes with no times."""
    from_triton: bool

    @cached_property
    def stated_measure(self) -> Measure | None:
        """The quantity that the nearest of the titles states, if any does."""
        return next(filter(None, map(measure_in_heading, reversed(self.titles))), None)


def find_sections(
    text: str, source: str, arms: Sequence[str]
) -> tuple[list[TimingSection], list[str]]:
    """The sections, and all the text around them. `arms` names the baseline and the candidate."""
    if _UNREAD_MARKUP.search(text):
        raise InputError(
            f"{source}: tables in wiki markup, or in HTML with merged cells, are not read.",
            "Save the table as CSV, or print it as Markdown or plain text.",
        )
    if "<table" in text:
        text = re.sub(r"</?t(?:able|head|body)\b[^<>\n]*>", "", _HTML_ROW.sub(_with_bars, text))
    tables, separator = _tables(split_lines(text, source), source, arms)
    if not tables:
        raise InputError(
            f"{source}: no table with a header and rows of numbers was found.",
            "Check that this is the right file, and that a row of names stands above the numbers. "
            "A pandas Series has no such row: print its `.reset_index()`.",
        )
    marks = decimal_marks((row.cells for table in tables for row in table.rows), separator)
    sections = list(_sections(tables, source, marks))
    items = (item for table in tables for item in (*table.above, *table.body))
    return _with_headings(sections), [item.plain for item in items if isinstance(item, TextLine)]


def check_complete(section: TimingSection) -> None:
    """Refuses a table in which pandas printed '...' in place of rows or columns.

    What it left out could be a regression, or the size that tells two rows apart.
    """
    sheet = section.sheet
    cut = [row for row in sheet.rows if all(cell in (*_ELLIPSES, "") for cell in row.cells)]
    if cut or {"...", "…"} & set(sheet.header.cells):
        line, what = (cut[0].line, "rows") if cut else (sheet.header.line, "columns")
        raise InputError(
            f"{sheet.source}:{line}: the table is truncated: '...' stands for {what} that were "
            "left out.",
            "Give the whole table. In pandas, print it with to_string() or save it with to_csv().",
        )


def _with_bars(row: re.Match[str]) -> str:
    """A row of an HTML table as Markdown has it. The lines after it keep their numbers."""
    cells = (re.sub(r"<[^<>]*>", " ", cell) for cell in re.split("</t[dh]>", row[1])[:-1])
    line = "|".join(" ".join(html.unescape(cell).split()) for cell in cells)
    ends_line = row.string.startswith("\n", row.end())
    return f"|{line}|" + "\n" * (row[0].count("\n") + (not ends_line))


def _tables(lines: list[str], source: str, arms: Sequence[str]) -> tuple[list[TimingTable], str]:
    """The file's tables and their separator, which is a space if the columns are lined up."""

    def has_arms(tables: Sequence[TimingTable]) -> bool:
        return any(arms_named(arms, table.header.cells) > 1 for table in tables)

    separator, rows = split_rows(lines, source, lambda names: arms_named(arms, names) > 1)
    found = [] if separator == " " else delimited.find_tables(rows, separator, arms)
    found = [table for table in found if table.rows]
    if has_arms(found):
        return found, separator
    spaced = aligned.find_tables(lines, source, arms) if separator in ", " else []
    return (spaced, " ") if has_arms(spaced) or not found else (found, separator)


def _sections(tables: Sequence[TimingTable], source: str, marks: str) -> Iterator[TimingSection]:
    """Splits the tables at their lines of text. `marks` are the file's decimal marks."""
    outline: list[TextLine] = []
    for table in tables:
        caption = ""
        for texts, rows in _runs(table):
            for text in texts:
                if text.level:
                    outline = [*(outer for outer in outline if outer.level < text.level), text]
                caption = "" if text.level else text.plain
            titles = (*(text.plain for text in outline), caption)
            doubtful_lines = (t.line for t in texts if t.may_be_row and t.line > table.header.line)
            sheet = Sheet(source, table.header, rows, marks)
            from_triton = table.from_triton or _saved_by_triton(sheet)
            above = tuple(text.plain for text in texts[-_LINES_OF_HEADING:] if not text.level)
            yield TimingSection(sheet, titles, above, "", tuple(doubtful_lines), from_triton)


def _runs(table: TimingTable) -> Iterator[tuple[list[TextLine], list[CsvRow]]]:
    """Each run of rows with the text above it. Text at the table's end has no rows."""
    texts: list[TextLine] = list(table.above)
    rows: list[CsvRow] = []
    for item in table.body:
        if isinstance(item, CsvRow):
            rows.append(item)
            continue
        if rows:
            yield texts, rows
            texts, rows = [], []
        texts.append(item)
    yield texts, rows


def _saved_by_triton(sheet: Sheet) -> bool:
    """Whether perf_report saved the sheet. It gives sizes six decimals, and no unit as `()`."""
    if any(name.endswith(" ()") for name in sheet.header.cells):
        return True
    first = [row[0] for row in sheet.rows if is_value(row[0])]
    return bool(first) and all(cell.endswith(".000000") for cell in first)


def _with_headings(sections: Sequence[TimingSection]) -> list[TimingSection]:
    """Gives each section a heading.

    The text above a table may be whole sentences, so the heading is the least of it that tells the
    sections apart.
    """
    choices: list[Callable[[TimingSection], tuple[str, ...]]] = [
        lambda section: section.titles[:-1] or section.titles,
        lambda section: section.titles,
        lambda section: (*section.titles[:-1], *section.text_above),
    ]
    filled = [section for section in sections if section.sheet.rows]
    parts = max(choices, key=lambda choice: len(set(map(choice, filled))))
    common = set.intersection(*(set(parts(section)) for section in filled))

    def heading(section: TimingSection) -> str:
        own = [part for part in parts(section) if part and part not in common]
        return " / ".join(own or parts(section)[-1:])

    return [replace(section, heading=heading(section)) for section in sections]
