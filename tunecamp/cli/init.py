"""The init command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tunecamp.cli.options import AsJson, names
from tunecamp.cli.output import print_answer
from tunecamp.errors import InputError
from tunecamp.files import user_path


def init(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE",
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
            help="The tables to start from, such as the folder of a similar card. "
            "[default: bundled:portable, or with --shapes kernels:current; for other kernels, "
            "kernels:default]",
        ),
    ] = None,
    kernels: Annotated[
        str | None,
        typer.Option(
            help="The kernels to tune: a module, a .py file or aiter:PATH. "
            "[default: the AITER checkout that holds the donor, or else tunecamp_kernels]",
        ),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="Tune for the shapes in this list, such as a captured model's."
        ),
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(help="With --model: sglang or vllm. [default: that of the donor's tables]"),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="Tune the engine's tables for this model: its folder or config.json."),
    ] = None,
    tp: Annotated[
        int, typer.Option(min=1, metavar="N", help="With --model: the tensor-parallel size.")
    ] = 1,
    ep: Annotated[
        int, typer.Option(min=1, metavar="N", help="With --model: the expert-parallel size.")
    ] = 1,
    name: Annotated[
        str | None, typer.Option(help="The campaign's name. [default: the file's name]")
    ] = None,
    families: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Tune only these families of kernels. [default: all]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a campaign file to start from."""
    from tunecamp.adapters import ServedModel
    from tunecamp.campaign.template import write_model_template, write_template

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
    remarks: list[str] = []
    if model is None:
        if engine is not None or (tp, ep) != (1, 1):
            raise InputError("--engine, --tp and --ep need a model.", "Name it with --model.")
        chosen = names(families) or ()
        remarks = write_template(
            file, name, source, donor, chosen, shapes=shapes or (), new_kernel=kernel
        )
    elif source is not None:
        raise InputError(
            "--model tunes an engine's own kernels.", "Leave out --kernel and --kernels."
        )
    elif shapes:
        raise InputError("--model takes its shapes from the model.", "Leave out --shapes.")
    else:
        served = ServedModel(user_path(model), tp, ep)
        write_model_template(file, name, engine, served, donor, names(families) or ())
    written = {"campaign": str(file), **({"kernel": str(source)} if kernel else {})}
    following = shlex.join(["tunecamp", "run", str(file)])
    lines = f"Wrote {' and '.join(written.values())}.", *remarks, f"Next: {following}"
    print_answer(as_json, {**written, "next": following}, lines)
