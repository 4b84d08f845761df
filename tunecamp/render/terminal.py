"""Prints a document on standard output, with colours and tables that fit the terminal."""

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tunecamp.render import document
from tunecamp.render.text import printable

_STYLES = {
    "strong": "bold",
    "note": "cyan",
    "success": "green",
    "warning": "yellow",
    "error": "red",
}
_NARROWEST_TEXT_COLUMN = 10


def show(*parts: document.DocumentPart) -> None:
    """Prints a whole document, or some parts of one. Charts are left out."""
    console = Console()
    for part in parts:
        match part:
            case str():
                console.print(_text(part), soft_wrap=True)
            case document.Styled(text, style):
                console.print(_text(text, _STYLES[style]), soft_wrap=True)
            case document.Bullets(lines) | document.Commands(lines):
                show(*lines)
            case document.Document(title, lead, sections):
                show(document.Styled(title), *lead, *sections)
            case document.Section(title, blocks):
                show("", document.Styled(title), *blocks)
            case document.TextTable(title) if part.rows:
                if title:
                    show("", document.Styled(title))
                _show_table(part, console)


def _show_table(table: document.TextTable, console: Console) -> None:
    """Wraps text to fit, but never a number. If that is not enough, each row is a paragraph."""
    lines, texts = [table.headings, *table.rows], table.text_columns
    columns = [list(map(printable, column)) for column in zip(*lines, strict=True)]
    full = [max(map(cell_len, column)) for column in columns]
    if table.greppable and not console.is_terminal:
        for cells in zip(*columns, strict=True):
            print("  ".join(map(set_cell_size, cells, full)).rstrip())
        return
    least = [min(width, _NARROWEST_TEXT_COLUMN) for width in full[:texts]] + [
        max(map(cell_len, [*heading.split(), *cells])) for heading, *cells in columns[texts:]
    ]
    room = console.width - 2 * (len(columns) - 1)
    if sum(least) > room:
        _show_as_paragraphs(table, console)
        return
    # The cells pad themselves, since rich before 14.3 miscounts a table's own padding at its edges.
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for index, width in enumerate(_widths(least, full, room)):
        justify: JustifyMethod = "left" if index < texts else "right"
        heading = _cell(index, table.headings[index])
        grid.add_column(heading, justify=justify, overflow="fold", width=width + heading.left)
    for row in table.rows:
        style = "bold" if table.totalled and row is table.rows[-1] else None
        grid.add_row(*(_cell(index, text) for index, text in enumerate(row)), style=style)
    console.print(grid)


def _widths(least: list[int], full: list[int], room: int) -> list[int]:
    """Widens the columns from `least` towards `full`, narrowest first, until `room` is used up."""
    widths = list(least)
    for _ in range(min(room, sum(full)) - sum(least)):
        wrapped = (index for index, width in enumerate(widths) if width < full[index])
        widths[min(wrapped, key=widths.__getitem__)] += 1
    return widths


def _show_as_paragraphs(table: document.TextTable, console: Console) -> None:
    """Prints the cells that name each row and, indented below, the others with their headings."""
    naming = min(table.text_columns, 2)
    for row in table.rows:
        if name := " ".join(filter(None, row[:naming])):
            console.print(_text(name), overflow="fold")
        rest = zip(table.headings[naming:], row[naming:], strict=True)
        values = ", ".join(f"{heading} {cell}".strip() for heading, cell in rest if cell)
        console.print(Padding(_text(values), (0, 0, 0, 2), expand=False), overflow="fold")


def _cell(column: int, text: str) -> Padding:
    return Padding(_text(text), (0, 0, 0, min(column, 1)))


def _text(text: str, style: str = "") -> Text:
    """Rich reads markup and emoji codes in a string, but not in a `Text`."""
    return Text(printable(text), style)
