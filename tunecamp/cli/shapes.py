"""The shapes command."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tunecamp.cli.options import AsJson
from tunecamp.cli.output import print_answer
from tunecamp.errors import InputError
from tunecamp.files import writing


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
    as_json: AsJson = False,
) -> None:
    """Read a shape list, or capture one from a PyTorch script."""
    from tunecamp.readers.script import capture_script
    from tunecamp.report.shape_list import shape_list
    from tunecamp.shapes.lists import read_shapes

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
    print_answer(as_json, found.to_json(), shape_list(found))
    if as_json:
        for note in found.notes:
            typer.echo(note, err=True)


def _check_out(out: Path, file: Path) -> None:
    """Refuses a path that cannot be written now, and not after a script has run for an hour."""
    with writing(out):
        if out.is_dir() or out.resolve() == file.resolve():
            raise InputError(f"{out}: this is a folder or the input.", "Give --out a new file.")
        folder = next(parent for parent in out.absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
