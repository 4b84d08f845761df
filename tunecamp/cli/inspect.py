"""The inspect command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tunecamp.cli.compare import FamilyName, KernelsName
from tunecamp.cli.options import AsJson
from tunecamp.cli.output import print_answer


def inspect(
    shape: Annotated[
        str, typer.Option(metavar="KEY", help="The shape's sizes, as in M=64,N=128,K=256.")
    ],
    arms: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ARM...",
            help="One or two configs, such as 'BLOCK_M=64 num_warps=8'. [default: the table's]",
        ),
    ] = None,
    family: FamilyName = None,
    target: Annotated[
        str,
        typer.Option(
            metavar="ARCH", help="The GPU to compile for, such as sm_80, sm_100 or gfx942."
        ),
    ] = "sm_90",
    campaign: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A campaign file, or a comparison file with its arms."),
    ] = None,
    kernels: KernelsName = None,
    counters: Annotated[
        bool, typer.Option("--counters", help="Also count executed instructions with ncu.")
    ] = False,
    device: Annotated[
        int, typer.Option(min=0, metavar="INDEX", help="With --counters: the GPU to run on.")
    ] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each kernel's disassembly here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a config's registers, spills and instruction mix, or two side by side, with no GPU."""
    from tunecamp.compare.spec import ComparisonSpec
    from tunecamp.files import write_atomically
    from tunecamp.inspection.report import inspection
    from tunecamp.inspection.survey import parse_shape, survey

    sizes, study = parse_shape(shape), ComparisonSpec.read(campaign, kernels)
    given = arms or ([] if study.arms else ["default"])
    texts = {str(index): text for index, text in enumerate(given)}
    own = {} if texts else {role: study.arms[role] for role in ("baseline", "candidate")}
    chosen = list(replace(study, arms=own).with_arms(texts, family).arms.values())
    found = survey(study.campaign, chosen, sizes, target.lower(), str(device) if counters else None)
    if out is not None:
        for name, assembly in found.assembly.items():
            write_atomically(out / name, assembly.encode())
    print_answer(as_json, found.document, inspection(found.document))
