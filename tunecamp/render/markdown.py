"""Writes a document as GitHub's Markdown, for the text of a pull request."""

import re
from collections.abc import Iterable, Iterator

from tunecamp.render.document import Block, Bullets, Commands, Document, Styled, TextTable
from tunecamp.render.text import one_line

_MARKUP = re.compile(r"[\\`*\[\]<>|~&@#!$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARK = re.compile(r"^[0-9]*([-+=.)])(?= |$|[-=])")
_MOST_CHARACTERS = 65_000
"""GitHub allows 65,536 characters in the description of a pull request."""
_ROW_LIMITS = (None, 200, 100, 50, 20, 5)


def to_markdown(document: Document, *, shorten: bool = False) -> str:
    """The document without its charts and its HTML-only sections.

    With `shorten`, long tables lose as many rows as it takes for the text to fit in a pull request,
    and the reader is sent to report.html for the rest.
    """
    for most_rows in _ROW_LIMITS:
        parts = [f"# {escape(document.title)}", *_blocks(document.lead, "##", most_rows)]
        for section in document.sections:
            if not section.html_only:
                parts += [f"## {escape(section.title)}", *_blocks(section.blocks, "###", most_rows)]
        whole = "\n\n".join(parts) + "\n"
        if not shorten or len(whole) <= _MOST_CHARACTERS:
            break
    return whole


def escape(text: str) -> str:
    """Escapes whatever GitHub would read as markup, a link or a mention."""
    return _MARKUP.sub(lambda found: "\\" + found[0], one_line(text))


def _blocks(blocks: Iterable[Block], heading_mark: str, most_rows: int | None) -> Iterator[str]:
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
            yield f"{heading_mark} {escape(block.title)}"
            yield _table(block, most_rows)
            if most_rows and len(block.rows) > most_rows:
                yield f"Another {len(block.rows) - most_rows:,} rows are in report.html."


def _paragraph(text: str) -> str:
    """Escapes text that starts a line, where it could also begin a list or underline a heading."""
    return _LIST_MARK.sub(lambda found: f"{found[0][:-1]}\\{found[1]}", escape(text))


def _table(table: TextTable, most_rows: int | None) -> str:
    alignment = ["---" if i < table.text_columns else "--:" for i in range(len(table.headings))]
    rows = (map(escape, row) for row in table.rows[:most_rows])
    lines = [map(escape, table.headings), alignment, *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
