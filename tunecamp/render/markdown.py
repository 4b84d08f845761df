"""Writes a document as GitHub's Markdown, for the text of a pull request."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tunecamp.render.document import Block, Bullets, Commands, Document, Styled, TextTable
from tunecamp.render.text import counted, one_line

_MARKUP = re.compile(r"[\\`*\[\]<>|~&@#!$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_MENTION = re.compile(r"(?<=@)(?=\w)|(?<=#)(?=\d)")
"""GitHub finds mentions and issue numbers after it has undone the escapes, so a backslash does not
stop them. A zero-width space does."""
_LIST_MARK = re.compile(r"^[0-9]*([-+=.)])(?= |$|[-=])")
_MOST_BYTES = 65_000
"""GitHub allows 65,536 characters in the description of a pull request. Counting bytes is safe
however it counts, and the margin leaves room for the comments that end a report."""
_MOST_UNFOLDED_ROWS = 12
_ROW_LIMITS = (200, 100, 50, 20, _MOST_UNFOLDED_ROWS)
_LEFT_OUT = "To fit GitHub's limit for a pull request, this text leaves out {}. See report.html."


@dataclass(frozen=True)
class _Limits:
    """How much of a document is written. None means all of it."""

    rows: int | None = None
    """The most rows in a table, and the most tables in a section."""
    essential_rows: int | None = None


def to_markdown(document: Document, *, shorten: bool = False) -> str:
    """The document without its charts and its HTML-only sections. Long tables are folded.

    With `shorten`, the text always fits in a pull request. Tables lose rows, the essential ones
    last, and the text says what it leaves out and sends the reader to report.html.
    """

    def fits(limits: _Limits) -> bool:
        return _size(_parts(document, limits)) <= _MOST_BYTES

    limits = _Limits()
    if shorten:
        tried = (_Limits(rows) for rows in (None, *_ROW_LIMITS))
        if fitting := next(filter(fits, tried), None):
            limits = fitting
        else:
            few = _ROW_LIMITS[-1]
            choices = [_Limits(few, rows) for rows in range(few, _MOST_BYTES // 10)]
            limits = choices[max(bisect_left(choices, True, key=lambda c: not fits(c)) - 1, 0)]
    parts = list(_parts(document, limits))
    return "\n\n".join(_those_that_fit(parts) if shorten else parts) + "\n"


def escape(text: str) -> str:
    """Escapes whatever GitHub would read as markup, a link or a mention."""
    return _MENTION.sub("&#8203;", _MARKUP.sub(lambda found: "\\" + found[0], one_line(text)))


def _size(parts: Iterable[str]) -> int:
    return sum(len(part.encode()) + 2 for part in parts)


def _those_that_fit(parts: list[str]) -> list[str]:
    """Leaves out whole paragraphs and tables, if even short tables make the text too long."""
    if _size(parts) <= _MOST_BYTES:
        return parts
    kept, room = [], _MOST_BYTES - 2 * len(_LEFT_OUT)
    for part in parts:
        if (size := _size([part])) <= room:
            kept.append(part)
            room -= size
    lost = counted(len(parts) - len(kept), "paragraph or table", "paragraphs or tables")
    return [*kept, _LEFT_OUT.format(lost)]


def _parts(document: Document, limits: _Limits) -> Iterator[str]:
    yield f"# {escape(document.title)}"
    yield from _blocks(document.lead, "##", limits)
    for section in document.sections:
        if not section.html_only:
            yield f"## {escape(section.title)}"
            yield from _blocks(section.blocks, "###", limits)


def _blocks(blocks: Iterable[Block], heading_mark: str, limits: _Limits) -> Iterator[str]:
    tables = 0
    for block in blocks:
        if isinstance(block, str):
            yield _paragraph(block)
        elif isinstance(block, Styled):
            yield f"**{escape(block.text)}**"
        elif isinstance(block, Bullets):
            yield "\n".join(f"- {_paragraph(item)}" for item in block.items)
        elif isinstance(block, Commands):
            yield "\n".join(["```sh", *block.lines, "```"])
        elif isinstance(block, TextTable) and block.rows:
            tables += 1
            if limits.rows is None or tables <= limits.rows:
                most_rows = limits.essential_rows if block.essential else limits.rows
                yield f"{heading_mark} {escape(block.title)}\n\n{_table(block, most_rows)}"
    if limits.rows is not None and tables > limits.rows:
        yield _LEFT_OUT.format(f"{tables - limits.rows:,} of this section's {tables:,} tables")


def _paragraph(text: str) -> str:
    """Escapes text that starts a line, where it could also begin a list or underline a heading."""
    return _LIST_MARK.sub(lambda found: f"{found[0][:-1]}\\{found[1]}", escape(text))


def _table(table: TextTable, most_rows: int | None) -> str:
    """The table with at most `most_rows` rows, of which the last is its total if it has one."""
    rows: Sequence[Sequence[str]] = table.rows[:most_rows]
    if table.totalled:
        rows = [*rows[:-1], table.rows[-1]]
    alignment = ["---" if i < table.text_columns else "--:" for i in range(len(table.headings))]
    lines = [map(escape, table.headings), alignment, *(map(escape, row) for row in rows)]
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    if len(rows) > _MOST_UNFOLDED_ROWS:
        text = f"<details><summary>Show {len(rows):,} rows</summary>\n\n{text}\n\n</details>"
    if lost := len(table.rows) - len(rows):
        text += "\n\n" + _LEFT_OUT.format(f"{lost:,} of this table's {len(table.rows):,} rows")
    return text
