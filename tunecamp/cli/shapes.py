"""tunecamp shapes: read a shape list, or capture one from a script."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tunecamp.shapes.listed import Listed, ShapeList

_REASONS_SHOWN = 20
_LINES_SHOWN = 8


def shapes(
    file: Annotated[Path, typer.Argument(help="A shape list or, with --capture, a script.")],
    args: Annotated[
        list[str] | None, typer.Argument(help="With --capture: the script's arguments, after --.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Read one model of a JSON list: a part of its name.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            help="miopen, rocmlir, ck, hipblaslt, tunableop, keys, json, csv or sizes. "
            "Default: by content."
        ),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(help="A CSV file's columns in order, such as label,M,N,K. - ignores one."),
    ] = None,
    capture: Annotated[
        bool, typer.Option("--capture", help="Run FILE and record what PyTorch is asked to do.")
    ] = False,
    python: Annotated[
        str | None, typer.Option(help="With --capture: the interpreter that runs the script.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also save the list as JSON here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Read a shape list, or capture one from a PyTorch script."""
    import json

    from tunecamp.errors import InputError
    from tunecamp.shapes.lists import read_shapes
    from tunecamp.shapes.script import capture_script

    if out is not None:
        _check_out(out, file)
    if capture:
        if model or format or columns:
            raise InputError(
                "--model, --format and --columns describe a list, not a script.",
                "Leave them out, or put the script's own options after --.",
            )
        found = capture_script(file, args or (), python)
    else:
        if args or python or file.suffix == ".py":
            raise InputError(
                "Without --capture, this command reads one shape list and runs nothing.",
                "Name a single list, or add --capture to run a script.",
            )
        names = None if columns is None else columns.split(",")
        found = read_shapes(file, model=model, format=format, columns=names)
    if out is not None:
        found.save(out)
    if as_json:
        typer.echo(json.dumps(found.to_json(), indent=2))
        for note in found.notes:
            typer.echo(note, err=True)
    else:
        _show(found)


def _check_out(out: Path, file: Path) -> None:
    """Refuses a bad --out before a script has run for an hour."""
    import tempfile

    from tunecamp.errors import InputError
    from tunecamp.files import writing

    with writing(out):
        if out.is_dir() or out.resolve() == file.resolve():
            raise InputError(f"{out}: this is a folder or the input.", "Give --out a new file.")
        folder = next(parent for parent in out.absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()


def _show(found: ShapeList) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    rows = [_cells(listed) for listed in found.shapes]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    table = Table(box=None, pad_edge=False)
    for name in names:
        table.add_column(name, justify="right" if name == "count" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_printable(row[name], console.encoding) for name in names))
    if not console.is_terminal:
        console.width = 1000  # One shape to a line, for grep.
    console.print(table)
    calls = sum(listed.count for listed in found.shapes)
    console.print(
        f"\nShapes: {len(rows):,}. Total count: {calls:,}. Skipped: {len(found.skipped):,}."
    )
    for line in (*_skipped_lines(found), *found.notes):
        console.print(_printable(line, console.encoding))


def _cells(listed: Listed) -> dict[str, str]:
    return {
        "op": listed.op or "",
        "shape": _shape_text(listed),
        "dtype": listed.dtype or "",
        "layout": listed.layout or "",
        "count": f"{listed.count:,}",
        "label": listed.label or "",
    }


def _shape_text(listed: Listed) -> str:
    """The sizes, without those of a conv that have their default."""
    defaults = {"sh": 1, "sw": 1, "ph": 0, "pw": 0, "dh": 1, "dw": 1} if listed.op else {}
    return " ".join(f"{name}={n}" for name, n in listed.shape.items() if defaults.get(name) != n)


def _skipped_lines(found: ShapeList) -> list[str]:
    by_reason: dict[str, list[int]] = {}
    for skipped in found.skipped:
        by_reason.setdefault(skipped.reason, []).append(skipped.line)
    shown = []
    for reason, lines in list(by_reason.items())[:_REASONS_SHOWN]:
        where = ", ".join(map(str, lines[:_LINES_SHOWN]))
        if len(lines) > _LINES_SHOWN:
            where += f" and {len(lines) - _LINES_SHOWN:,} more"
        word = "lines" if len(lines) > 1 else "line"
        shown.append(f"  {word} {where}: {reason}" if lines[0] else f"  {reason}")
    if len(by_reason) > _REASONS_SHOWN:
        shown.append(f"  and {len(by_reason) - _REASONS_SHOWN:,} other reasons, which --json lists")
    return shown


def _printable(text: str, encoding: str) -> str:
    """A label must neither steer the terminal nor fail in its encoding."""
    plain = "".join(char if char.isprintable() else " " for char in text)
    return plain.encode(encoding, "replace").decode(encoding)
