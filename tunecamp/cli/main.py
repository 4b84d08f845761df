"""The `tunecamp` program."""

import atexit
import gc
import io
import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

import tunecamp
from tunecamp.cli import audit, compare, init, inspect, measure, results, shapes
from tunecamp.cli.help import CommandsByJob
from tunecamp.errors import InterruptError, TunecampError

app = typer.Typer(
    cls=CommandsByJob,
    help="Tune Triton kernels ahead of time, and write their configs to tables with evidence that "
    "a reviewer can check. To see a whole campaign, with or without a GPU, try `tunecamp run`.",
    epilog="`tunecamp COMMAND --help` lists a command's options.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    measure.run,
    init.init,
    measure.doctor,
    measure.rank_donors,
    measure.sweep,
    measure.confirm,
    measure.route,
    results.emit_tables,
    audit.audit_donor,
    results.report,
    results.status,
    results.explain,
    results.replay,
    compare.compare,
    inspect.inspect,
    shapes.shapes,
):
    app.command()(command)
# An adapter's folder may hold a cli.py with commands of its own. Looking for the file, rather than
# asking each adapter, spares every other command the time to import the adapters.
for file in sorted(Path(tunecamp.__file__).parent.glob("adapters/*/cli.py")):
    module = import_module(f"tunecamp.adapters.{file.parent.name}.cli")
    for command in getattr(module, "COMMANDS", ()):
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
    """Runs the command, and reports Ctrl-C like any other error."""
    try:
        app(prog_name="tunecamp")
    except SystemExit as end:
        if end.code == InterruptError.exit_code:  # Typer exits this way on Ctrl-C, silently.
            raise InterruptError("Interrupted.", "Run the command again.") from None
        raise


def main() -> None:
    """Runs the program, and turns an expected error into a message and an exit code."""
    # Most objects live until the end, so frequent garbage collection, and the last one at exit,
    # would only slow a short command down.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # Not every terminal can encode µ and ×.
    try:
        _run()
    except TunecampError as error:
        typer.echo(f"Error: {error}", err=True)
        if "--json" in sys.argv:
            print(json.dumps({"ok": False, "error": error.cause, "next_step": error.next_step}))
        sys.exit(error.exit_code)
