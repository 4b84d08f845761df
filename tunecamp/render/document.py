"""A document and its blocks, which say what is shown and leave the layout to each writer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from tunecamp.render.svg import Plot

TextStyle: TypeAlias = Literal["strong", "note", "success", "warning", "error"]


@dataclass(frozen=True)
class Styled:
    """A paragraph that stands out. A terminal gives each style a colour, and files use bold."""

    text: str
    style: TextStyle = "strong"


@dataclass(frozen=True)
class Bullets:
    """An unnumbered list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Commands:
    """Shell commands for the reader to copy.

    Markdown cannot escape the inside of a code block, so in a file these must not hold users' text.
    A terminal never breaks them into lines.
    """

    lines: Sequence[str]


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are already formatted. Every writer leaves out a table with no rows."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many columns on the left hold text. The others hold numbers, and are aligned right."""
    totalled: bool = False
    """Whether the last row sums up the others, and so stays last when the table is sorted."""
    greppable: bool = False
    """Whether each row stays on one line, however long, when the output goes to a pipe."""
    essential: bool = False
    """Whether the table is the last to lose rows when a pull request's text is too long."""

    @classmethod
    def of_columns(cls, title: str, columns: Mapping[str, list[str]], texts: int = 1) -> TextTable:
        """Makes a table from the cells under each heading. The first `texts` columns hold text."""
        return cls(title, list(columns), list(zip(*columns.values(), strict=True)), texts)


@dataclass(frozen=True)
class Chart:
    """A plot with a title and a caption. Only the HTML page shows charts."""

    title: str
    caption: str
    plot: Plot | None = None
    """If there was nothing to plot, this is None and the caption says why."""


Block: TypeAlias = str | Styled | Bullets | Commands | TextTable | Chart
"""One piece of a document. A string is a paragraph, or a line in a terminal."""


@dataclass(frozen=True)
class Section:
    """Blocks under a heading."""

    title: str
    blocks: Sequence[Block]
    html_only: bool = False
    """Whether Markdown leaves the section out, because it is too long for a pull request."""


@dataclass(frozen=True)
class Document:
    """A title, the blocks that come straight after it, and any sections."""

    title: str
    lead: Sequence[Block]
    sections: Sequence[Section] = ()


DocumentPart: TypeAlias = Document | Section | Block
