"""The init command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tunecamp.cli.options import AsJson, names
from tunecamp.cli.output import print_answer
from tunecamp.errors import InputError


def init(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE...",
            help="The campaign file to write and, with --kernel, the .py file. "
            "[default: campaign.toml, my_kernel.py]",
        ),
    ] = None,
    kernel: Annotated[
        bool, typer.Option("--kernel", help="Also write a working kernel, to edit into your own.")
    ] = False,
    donor: Annotated[
        str | None,
        typer.Option(
            help="The tables to start from, named as for audit-donor. "
            "[default: bundled:portable, or kernels:default for other kernels]",
        ),
    ] = None,
    kernels: Annotated[
        str | None,
        typer.Option(
            help="A module, a .py file or aiter:PATH. "
            "[default: the AITER checkout that holds the donor, or else tunecamp_kernels]",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="[default: the file's name]")] = None,
    families: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="[default: all]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a campaign file to start from."""
    from tunecamp.campaign.template import write_template

    sources = [str(file) for file in files or () if file.suffix == ".py"]
    campaigns = [file for file in files or () if file.suffix != ".py"] or [Path("campaign.toml")]
    if sources and not kernel:
        raise InputError(
            f"{sources[0]} cannot be a campaign file.",
            "Add --kernel to write a new kernel there, or name one that exists with --kernels.",
        )
    sources += [kernels] if kernels else []
    if len(campaigns) > 1 or len(sources) > 1:
        raise InputError("Too many files are named.", "Name one campaign file and one kernel.")
    file = campaigns[0]
    source = sources[0] if sources else str(file.parent / "my_kernel.py") if kernel else None
    write_template(file, name, source, donor, names(families) or (), new_kernel=kernel)
    written = {"campaign": str(file), **({"kernel": str(source)} if kernel else {})}
    following = shlex.join(["tunecamp", "run", str(file)])
    lines = f"Wrote {' and '.join(written.values())}.", f"Next: {following}"
    print_answer(as_json, {**written, "next": following}, lines)
