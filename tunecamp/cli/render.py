"""Printing figures and summaries. Text from users' files is never read as markup."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tunecamp.cli.progress import duration
from tunecamp.report import figures
from tunecamp.report.figures import Figure, printable

_LEAST_TEXT = 10


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(document, indent=2))


def line(text: str = "", style: str = "") -> None:
    Console().print(_text(text, style), soft_wrap=True)


def show(figure: Figure) -> None:
    """A number is never broken: where the columns do not fit, each row becomes a paragraph."""
    if not figure.rows:
        return
    line()
    line(figure.title, "bold")
    console, texts = Console(), figure.text_columns
    columns = list(zip(figure.headings, *figure.rows, strict=True))
    whole = [max(map(cell_len, column)) for column in columns]
    least = [min(width, _LEAST_TEXT) for width in whole[:texts]] + [
        max(map(cell_len, [*heading.split(), *cells])) for heading, *cells in columns[texts:]
    ]
    room = console.width - 2 * (len(columns) - 1)
    if sum(least) > room:
        _show_as_paragraphs(figure, console)
        return
    # The cells pad themselves, since rich before 14.3 miscounts a table's own padding at its edges.
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for index, (heading, width) in enumerate(
        zip(figure.headings, _widths(least, whole, room), strict=True)
    ):
        justify: JustifyMethod = "left" if index < texts else "right"
        cell = _cell(index, heading)
        table.add_column(cell, justify=justify, overflow="fold", width=width + cell.left)
    for row in figure.rows:
        table.add_row(*(_cell(index, text) for index, text in enumerate(row)))
    console.print(table)


def _cell(column: int, text: str) -> Padding:
    return Padding(_text(text), (0, 0, 0, min(column, 1)))


def _widths(least: list[int], whole: list[int], room: int) -> list[int]:
    """Spare room goes to the narrowest column that wants it."""
    widths = list(least)
    for _ in range(min(room, sum(whole)) - sum(least)):
        wanting = (index for index, width in enumerate(widths) if width < whole[index])
        widths[min(wanting, key=widths.__getitem__)] += 1
    return widths


def _show_as_paragraphs(figure: Figure, console: Console) -> None:
    for row in figure.rows:
        if name := " ".join(filter(None, row[: min(figure.text_columns, 2)])):
            console.print(_text(name), overflow="fold")
        rest = list(zip(figure.headings, row, strict=True))[min(figure.text_columns, 2) :]
        said = ", ".join(f"{heading} {cell}".strip() for heading, cell in rest if cell)
        console.print(Padding(_text(said), (0, 0, 0, 2), expand=False), overflow="fold")


def next_command(stage: str, campaign: Path | None, records: Path, *more: str | Path) -> str:
    words: list[str | Path]
    if (campaign and stage != "audit-donor") or stage in ("sweep", "confirm", "route"):
        words = [campaign or "CAMPAIGN", "--records", records]
    else:
        words = ["--records", records]
    return shlex.join(["tunecamp", stage, *map(str, [*more, *words])])


def show_summary(summary: Mapping[str, Any]) -> None:
    heading = f"{summary['name']}: {summary['kernels']['name']} on {summary['device']}"
    line(f"{heading}, from {summary['donor']['name']}", "bold")
    show(figures.families(summary))
    if any(stack["rounds"] for stack in summary["stacks"].values()):
        for make in (figures.stacks, figures.noise, figures.stack_differences, figures.routing):
            show(make(summary))
    line()
    line(f"Verdicts: {figures.tally(summary['reasons']) or 'nothing was retuned'}.")
    line(f"Measurements: {figures.tally(summary['statuses']) or 'none yet'}.")
    if summary["quiet"]:
        line(f"Quiet-machine readings: {figures.span(summary['quiet'], 2)} of the baseline.")
    if summary["seconds"]:
        line(
            f"Wall time: {', '.join(f'{s} {duration(t)}' for s, t in summary['seconds'].items())}."
        )
    for note in summary["notes"]:
        line(note, "yellow")


def close(document: Mapping[str, Any], as_json: bool, *last_lines: str) -> None:
    """A command's closing output: a summary that names the next command."""
    if as_json:
        print_json(document)
        return
    show_summary(document)
    for text in last_lines:
        line(text)
    line(f"Next: {document['next']}", "bold")


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
