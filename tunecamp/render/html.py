"""Writes a document as one HTML page that needs no other file and no network.

The layout is in page.html.jinja, which escapes every value. As a second defence, the page's content
security policy allows only its own style sheet and script, and no request at all.
"""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files

from tunecamp.render.document import Document, TextTable
from tunecamp.render.text import one_line, word_parts


def to_html(document: Document) -> str:
    """The whole document, with tables that the reader can sort and filter."""
    import jinja2  # Most commands that load this module write no page.

    template, page_style, plot_style, script = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("page.html.jinja", "page.css", "plot.css", "page.js")
    )
    jinja = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    jinja.filters.update(text=one_line, sha256=_sha256, pieces=word_parts, body=_body)
    style = plot_style + page_style
    return jinja.from_string(template).render(document=document, style=style, script=script) + "\n"


def _sha256(source: str) -> str:
    """The hash by which a content security policy names an inline style sheet or script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _body(table: TextTable) -> Iterator[Sequence[str]]:
    """The rows that can be sorted, which are all but the total.

    A row whose first cell is empty continues the row above. Sorting would part the two, so its
    empty cells are filled in from that row.
    """
    above = table.rows[0]
    for row in table.rows[: -1 if table.totalled else None]:
        above = row if row[0] else [cell or old for cell, old in zip(row, above, strict=True)]
        yield above
