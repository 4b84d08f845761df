"""Prints a document on standard output, with colours and tables that fit the terminal."""

import io
import math
import re
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tunecamp.render import document
from tunecamp.render.text import printable, word_parts

_STYLES = {
    "strong": "bold",
    "note": "cyan",
    "success": "green",
    "warning": "yellow",
    "error": "red",
}
_NARROWEST_TEXT_COLUMN = 10


def show(*parts: document.DocumentPart, wrap: bool = False) -> None:
    """Prints a whole document, or some parts of one. Charts are left out.

    A terminal gets paragraphs that are broken between words. A pipe gets each on one line, where
    it can be searched, unless `wrap` is set.
    """
    console = Console()
    _show(parts, console, wrap or console.is_terminal)


def height(*parts: document.DocumentPart) -> int:
    """The number of the terminal's rows that the parts fill when they are wrapped."""
    console = Console(file=(printed := io.StringIO()), width=Console().width, color_system=None)
    _show(parts, console, wrap=True)
    lines = printed.getvalue().splitlines()
    return sum(math.ceil(cell_len(line) / console.width) or 1 for line in lines)


def _show(parts: Iterable[document.DocumentPart], console: Console, wrap: bool) -> None:
    def paragraph(text: str, style: str = "", mark: str = "") -> None:
        lines = _wrapped(text, console.width - len(mark)) if wrap else [printable(text)]
        console.print(Text(mark + f"\n{' ' * len(mark)}".join(lines), style), soft_wrap=True)

    for part in parts:
        match part:
            case str():
                paragraph(part)
            case document.Styled(text, style):
                paragraph(text, _STYLES[style])
            case document.Bullets(items):
                for item in items:
                    paragraph(item, mark="- ")
            case document.Commands(lines):
                for line in lines:
                    console.print(Text(printable(line), "bold"), soft_wrap=True)
            case document.Document(title, lead, sections):
                _show([document.Styled(title), *lead, *sections], console, wrap)
            case document.Section(title, blocks):
                _show(["", document.Styled(title), *blocks], console, wrap)
            case document.TextTable(title) if part.rows:
                if title:
                    _show(["", document.Styled(title)], console, wrap)
                _show_table(part, console)


def _wrapped(text: str, width: int) -> list[str]:
    """Makes text printable, and breaks it between words.

    A word that is wider than a line is broken between its parts. A part is never broken.
    """
    lines = [""]
    for gap, word in re.findall(r"( *)([^ ]+)", printable(text)):
        for index, part in enumerate(word_parts(word) if cell_len(word) > width else [word]):
            longer = lines[-1] + ("" if index else gap) + part
            if cell_len(longer) > width and lines[-1]:
                lines.append(part)
            else:
                lines[-1] = longer
    return lines


def _least_width(text: str) -> int:
    """The width of the narrowest column in which the text can be wrapped."""
    return max((cell_len(part) for word in text.split() for part in word_parts(word)), default=0)


def _show_table(table: document.TextTable, console: Console) -> None:
    """Wraps text to fit, but no word or number. If that is not enough, each row is a paragraph."""
    lines, texts = [table.headings, *table.rows], table.text_columns
    columns = [list(map(printable, column)) for column in zip(*lines, strict=True)]
    full = [max(map(cell_len, column)) for column in columns]
    if table.greppable and not console.is_terminal:
        for cells in zip(*columns, strict=True):
            print("  ".join(map(set_cell_size, cells, full)).rstrip())
        return
    least = [
        max(min(width, _NARROWEST_TEXT_COLUMN), *map(_least_width, column))
        for width, column in zip(full, columns[:texts], strict=False)
    ]
    least += [max(map(cell_len, [*heading.split(), *cells])) for heading, *cells in columns[texts:]]
    room = console.width - 2 * (len(columns) - 1)
    if sum(least) > room:
        _show_as_paragraphs(table, console)
        return
    # The cells pad themselves, since rich before 14.3 miscounts a table's own padding at its edges.
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    widths = _widths(least, full, room, texts)
    for index, width in enumerate(widths):
        justify: JustifyMethod = "left" if index < texts else "right"
        heading = _cell(index, table.headings[index], width)
        grid.add_column(heading, justify=justify, overflow="fold", width=width + heading.left)
    for row in table.rows:
        style = "bold" if table.totalled and row is table.rows[-1] else None
        grid.add_row(*(_cell(i, text, widths[i]) for i, text in enumerate(row)), style=style)
    console.print(grid)


def _widths(least: list[int], full: list[int], room: int, texts: int) -> list[int]:
    """Widens the columns from `least` towards `full`, narrowest first, until `room` is used up.

    The first `texts` columns come before the others, in which only a heading can wrap.
    """
    widths = list(least)
    for _ in range(min(room, sum(full)) - sum(least)):
        wrapped = (index for index, width in enumerate(widths) if width < full[index])
        widths[min(wrapped, key=lambda index: (index >= texts, widths[index]))] += 1
    return widths


def _show_as_paragraphs(table: document.TextTable, console: Console) -> None:
    """Prints the cells that name each row and, indented below, the others with their headings."""
    naming = min(table.text_columns, 2)
    for row in table.rows:
        rest = zip(table.headings[naming:], row[naming:], strict=True)
        values = ", ".join(f"{heading} {cell}".strip() for heading, cell in rest if cell)
        for indent, text in (("", " ".join(filter(None, row[:naming]))), ("  ", values)):
            for line in filter(None, _wrapped(text, console.width - len(indent))):
                console.print(Text(indent + line), soft_wrap=True)


def _cell(column: int, text: str, width: int) -> Padding:
    # Rich reads markup and emoji codes in a string, but not in a `Text`.
    return Padding(Text("\n".join(_wrapped(text, width))), (0, 0, 0, min(column, 1)))
