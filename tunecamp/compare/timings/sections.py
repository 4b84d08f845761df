"""Divides a timings file into sections: runs of rows under one header and one heading."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tunecamp.compare.timings import aligned, delimited
from tunecamp.compare.timings.table import Table, Text, arms_named
from tunecamp.compare.timings.units import is_value
from tunecamp.errors import InputError
from tunecamp.shapes.sheet import Row, Sheet, decimal_marks, split_lines, split_rows

_UNREAD_MARKUP = re.compile(
    r"^ *(?:\{\| class=|\|_\. |\|\|(?:<style| '''))|<t[dh] [^<>]*(?:row|col)span=", re.MULTILINE
)
_HTML_ROW = re.compile(r"<tr\b[^<>]*>((?:(?!<tr\b).)*?)</tr>", re.DOTALL)
_LINES_OF_HEADING = 4
_ELLIPSES = ("...", "..", "…", "⋮")


@dataclass(frozen=True, eq=False)
class Section:
    sheet: Sheet
    titles: tuple[str, ...]
    """The Markdown headings that it is under, and the line of text just above it."""
    text_above: tuple[str, ...]
    heading: str
    """The titles that set it apart from the file's other sections."""
    strays: tuple[int, ...]
    """Lines among its rows that are either headings or shapes with no times."""
    from_triton: bool

    @property
    def where(self) -> str:
        return f"{self.sheet.source}:{self.sheet.header.line}"


def find_sections(text: str, source: str, arms: Sequence[str]) -> tuple[list[Section], list[str]]:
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
            "Check that this is the right file, and that a row of names stands above the numbers.",
        )
    marks = decimal_marks([row for table in tables for row in table.rows], separator)
    sections = list(_sections(tables, source, marks))
    items = (item for table in tables for item in (*table.above, *table.body))
    return _with_headings(sections), [item.plain for item in items if isinstance(item, Text)]


def check_complete(section: Section) -> None:
    """What pandas left out could be a regression, or the size that tells two rows apart."""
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


def _tables(lines: list[str], source: str, arms: Sequence[str]) -> tuple[list[Table], str]:
    def has_arms(tables: Sequence[Table]) -> bool:
        return any(arms_named(arms, table.header.cells) > 1 for table in tables)

    separator, rows = split_rows(lines, source, lambda names: arms_named(arms, names) > 1)
    found = [] if separator == " " else delimited.find_tables(rows, separator, arms)
    found = [table for table in found if table.rows]
    if has_arms(found):
        return found, separator
    spaced = aligned.find_tables(lines, source, arms) if separator in ", " else []
    return (spaced, " ") if has_arms(spaced) or not found else (found, separator)


def _sections(tables: Sequence[Table], source: str, marks: str) -> Iterator[Section]:
    outline: list[Text] = []
    for table in tables:
        caption = ""
        for texts, rows in _runs(table):
            for text in texts:
                if text.level:
                    outline = [*(outer for outer in outline if outer.level < text.level), text]
                caption = "" if text.level else text.plain
            titles = (*(text.plain for text in outline), caption)
            strays = (t.line for t in texts if t.may_be_row and t.line > table.header.line)
            sheet = Sheet(source, table.header, rows, marks)
            from_triton = table.from_triton or _saved_by_triton(sheet)
            above = tuple(text.plain for text in texts[-_LINES_OF_HEADING:] if not text.level)
            yield Section(sheet, titles, above, "", tuple(strays), from_triton)


def _runs(table: Table) -> Iterator[tuple[list[Text], list[Row]]]:
    """Each run of rows with the text above it. Text at the table's end has no rows."""
    texts: list[Text] = list(table.above)
    rows: list[Row] = []
    for item in table.body:
        if isinstance(item, Row):
            rows.append(item)
            continue
        if rows:
            yield texts, rows
            texts, rows = [], []
        texts.append(item)
    yield texts, rows


def _saved_by_triton(sheet: Sheet) -> bool:
    """perf_report writes even the sizes with six decimals, and empty brackets for no unit."""
    if any(name.endswith(" ()") for name in sheet.header.cells):
        return True
    first = [row[0] for row in sheet.rows if is_value(row[0])]
    return bool(first) and all(cell.endswith(".000000") for cell in first)


def _with_headings(sections: Sequence[Section]) -> list[Section]:
    """Text above a table may be whole sentences, so the least that tells them apart is taken."""
    choices: list[Callable[[Section], tuple[str, ...]]] = [
        lambda section: section.titles[:-1] or section.titles,
        lambda section: section.titles,
        lambda section: (*section.titles[:-1], *section.text_above),
    ]
    filled = [section for section in sections if section.sheet.rows]
    parts = max(choices, key=lambda choice: len(set(map(choice, filled))))
    common = set.intersection(*(set(parts(section)) for section in filled))

    def heading(section: Section) -> str:
        own = [part for part in parts(section) if part and part not in common]
        return " / ".join(own or parts(section)[-1:])

    return [replace(section, heading=heading(section)) for section in sections]
