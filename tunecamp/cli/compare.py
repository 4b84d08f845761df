"""The compare command."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunecamp.cli.options import AsJson, Device
from tunecamp.errors import InputError, InterruptError

if TYPE_CHECKING:
    from tunecamp.compare.observed import Comparison
    from tunecamp.compare.predicate import Predicate
    from tunecamp.compare.spec import ComparisonSpec

_TIMINGS_BAND = "5%"
_MEASURED_BAND = "2%"

FamilyName = Annotated[
    str | None,
    typer.Option(
        "--family", metavar="NAME", help="The family of kernels, unless the config names one."
    ),
]
KernelsName = Annotated[
    str | None,
    typer.Option(
        "--kernels",
        metavar="MODULE|FILE",
        help="The kernels, if no campaign file names them. [default: the bundled kernels]",
    ),
]


def _arm(help_text: str) -> Any:
    """An option that names an arm to measure or, with --timings, a column."""
    return typer.Option(metavar="ARM|COLUMN", help=help_text)


def compare(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A comparison file, or a campaign file."),
    ] = None,
    baseline: Annotated[str | None, _arm("The config or kernels that are used today.")] = None,
    candidate: Annotated[
        str | None, _arm("The config or kernels that would replace the baseline.")
    ] = None,
    reference: Annotated[str | None, _arm("Also time this for comparison, such as torch.")] = None,
    shapes: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A shape list. May be repeated.")
    ] = None,
    family: FamilyName = None,
    kernels: KernelsName = None,
    timings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Analyse this table of timings, and measure nothing."),
    ] = None,
    band: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help=f"A change smaller than this counts as no change. "
            f"[default: {_MEASURED_BAND}; for --timings, {_TIMINGS_BAND}]",
        ),
    ] = None,
    predicate: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Use the candidate only for these shapes, as in 'K >= 96'."
        ),
    ] = None,
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="Exit 1 if a shape regresses or fails.")
    ] = False,
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also write a .md, .csv, .json, .html or .svg file."),
    ] = None,
    records: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the measurements, and resume from them."),
    ] = None,
    device: Device = None,
    as_json: AsJson = False,
    better: Annotated[
        str | None,
        typer.Option(
            metavar="lower|higher",
            help="With --timings: which values are better, if no unit shows it.",
        ),
    ] = None,
    section: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="With --timings: only this heading or number. May be repeated."
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE", help="With --timings: only these rows. May be repeated."
        ),
    ] = None,
    values: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="With --timings: the column of results, if each row holds only one.",
        ),
    ] = None,
) -> None:
    """Compare a candidate with a baseline on every shape, and say whether it should land."""
    from tunecamp.compare import analysis, export, report
    from tunecamp.compare.predicate import Predicate
    from tunecamp.compare.status import parse_band
    from tunecamp.render.terminal import show

    given = {"baseline": baseline, "candidate": candidate, "reference": reference}
    arms = {role: text for role, text in given.items() if text is not None}
    reading: dict[str, Any] = {"better": better, "sections": section or (), "where": where or ()}
    reading["values"] = values
    if timings is None:
        if any(reading.values()):
            raise InputError(
                "--better, --section, --where and --values describe a file of timings.",
                "Leave them out, or give --timings FILE.",
            )
        study = _study(file, kernels, arms, family, shapes)
        export.check_paths(out or (), study.shape_lists)
        width = parse_band(band or study.band or _MEASURED_BAND)
        condition = Predicate(text) if (text := predicate or study.predicate) else None
        comparison = _measured(study, width, condition, device, records)
    elif file or shapes or family or kernels or records or device:
        raise InputError(
            "--timings measures nothing.",
            "Leave out FILE, --shapes, --family, --kernels, --records and --device.",
        )
    elif baseline is None or candidate is None:
        advice = "Give --baseline COLUMN and --candidate COLUMN."
        raise InputError("--timings needs the columns to compare.", advice)
    else:
        from tunecamp.compare.timings import read_timings

        export.check_paths(out or (), [timings])
        width = parse_band(band or _TIMINGS_BAND)
        condition = None if predicate is None else Predicate(predicate)
        comparison = read_timings(timings, arms, **reading)
    result = analysis.analyse(comparison, width, condition)
    if not as_json:
        # This comes first, so that the result is not lost if a file cannot be written.
        show(*report.for_terminal(result, shutil.get_terminal_size().columns))
    for path in [*([records / "result.json"] if records else []), *(out or ())]:
        export.write(result, path)
    if as_json:
        print(export.as_json(result), end="")
    if fail_on_regression and analysis.regresses(result):
        raise typer.Exit(1)


def _study(
    file: Path | None,
    kernels: str | None,
    arms: Mapping[str, str],
    family: str | None,
    shapes: list[Path] | None,
) -> ComparisonSpec:
    """Reads the comparison's file, and lets the options override what it says."""
    from tunecamp.compare.spec import ComparisonSpec

    study = ComparisonSpec.read(file, kernels)
    if "candidate" not in {**study.arms, **arms}:
        raise InputError(
            "No candidate is named.",
            "Give one, as in --candidate 'BLOCK_M=128', or a comparison file, or --timings FILE.",
        )
    defaults = {} if "baseline" in study.arms else {"baseline": "default"}
    study = study.with_arms({**defaults, **arms}, family)
    return replace(study, shape_lists=shapes or study.shape_lists)


def _measured(
    study: ComparisonSpec,
    band: float,
    condition: Predicate | None,
    device: str | None,
    records: Path | None,
) -> Comparison:
    from tunecamp.cli.progress import shown_progress
    from tunecamp.compare.measure import measure

    try:
        with shown_progress() as progress:
            return measure(study, band, condition, device or "0", records, progress)
    except KeyboardInterrupt:
        kept = "The same command resumes." if records else "With --records DIR it could resume."
        raise InterruptError("Interrupted.", kept) from None
