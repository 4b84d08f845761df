"""The `tunecamp` program."""

from __future__ import annotations

import atexit
import gc
import io
import json
import sys
from typing import Annotated

import typer

import tunecamp
from tunecamp.cli import (
    audit,
    compare,
    doctor,
    explain,
    init,
    inspect,
    measure,
    rank,
    replay,
    results,
    route,
    shapes,
)
from tunecamp.errors import InterruptError, TunecampError

app = typer.Typer(
    help="Retune a neighbouring GPU's Triton config tables, with claims that a reviewer can check.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    measure.run,
    init.init,
    doctor.doctor,
    rank.rank_donors,
    measure.sweep,
    measure.confirm,
    route.route,
    results.emit_tables,
    audit.audit_donor,
    results.report,
    results.status,
    explain.explain,
    replay.replay,
    compare.compare,
    inspect.inspect,
    shapes.shapes,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tunecamp {tunecamp.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def _run() -> None:
    try:
        app(prog_name="tunecamp")
    except SystemExit as end:
        if end.code == InterruptError.exit_code:  # Typer's answer to Ctrl-C, which says nothing.
            raise InterruptError("Interrupted.", "Run the command again.") from None
        raise


def main() -> None:
    # Collecting among long-lived modules and rows, above all at exit, slows a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # Not every terminal has µ and ×.
    try:
        _run()
    except TunecampError as error:
        typer.echo(f"Error: {error}", err=True)
        if "--json" in sys.argv:
            print(json.dumps({"ok": False, "error": error.cause, "next_step": error.next_step}))
        sys.exit(error.exit_code)
