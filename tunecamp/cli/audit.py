"""The audit-donor command."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunecamp import codec
from tunecamp.cli.options import AsJson, Verbose
from tunecamp.cli.output import print_answer
from tunecamp.errors import InputError
from tunecamp.settings import Rule

if TYPE_CHECKING:
    from tunecamp.campaign.audit import RecordsAudit
    from tunecamp.tables.audit import Audit

_DECLARABLE = ("key_set", "section_set")
"""The kinds of problem that a manifest may account for."""


def _threshold(what: str, name: str) -> Any:
    """An option that sets one of the thresholds which --rule demands."""
    return typer.Option(help=f"With --rule: {what} to accept. [default: {getattr(Rule(), name)}]")


def audit_donor(
    tables: Annotated[
        str | None,
        typer.Argument(
            metavar="TABLES",
            help="The tables of one architecture: their folder, the prefix of their names, one "
            "file, or REPO@REV:ARCH. "
            "[default: <records>/tables]",
        ),
    ] = None,
    donor: Annotated[
        str | None,
        typer.Option(
            help="The tables they were made from, named the same way. [default: <records>/donor]"
        ),
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option(help="Also check what this manifest declares.")
    ] = None,
    records: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Also make every verdict again from the raw samples in this record folder.",
        ),
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(
            metavar="strict|plain",
            help="With --records: fail unless every changed entry meets at least this rule.",
        ),
    ] = None,
    min_gain: Annotated[float | None, _threshold("the least gain", "min_gain")] = None,
    max_loss: Annotated[float | None, _threshold("the greatest loss", "max_loss")] = None,
    repeats: Annotated[int | None, _threshold("the fewest repeats", "repeats")] = None,
    controls: Annotated[int | None, _threshold("the fewest controls", "controls")] = None,
    min_votes: Annotated[int | None, _threshold("the fewest votes", "min_votes")] = None,
    kernels: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH|MODULE",
            help="With --records: fail unless these kernels, or those in this checkout, have the "
            "source that was measured. May be repeated, to add a library's folder.",
        ),
    ] = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Check that new tables differ from the old ones only where they should."""
    from tunecamp.report.findings import findings
    from tunecamp.tables import read_tables
    from tunecamp.tables.audit import audit, read_manifest

    thresholds = {"min_gain": min_gain, "max_loss": max_loss, "min_votes": min_votes}
    thresholds |= {"repeats": repeats, "controls": controls}
    demanded = {name: value for name, value in thresholds.items() if value is not None}
    if demanded and rule is None:
        raise InputError(
            f"--{next(iter(demanded)).replace('_', '-')} sets a threshold of a rule, and no rule "
            "is named.",
            "Add --rule strict, or --rule plain.",
        )
    checked: Audit | RecordsAudit
    advice = ""
    if records is not None:
        from tunecamp.campaign.audit import audit_with_records
        from tunecamp.store.records import Records

        stored = Records(records)
        own_donor, least = stored.donor(), None if rule is None else _rule(rule, demanded)
        given, manifest = (tables, manifest) if tables else _emitted(records, manifest)
        subject, before = read_tables(given), read_tables(donor) if donor else own_donor
        declarations = read_manifest(manifest) if manifest else None
        checked = audit_with_records(subject, before, stored, declarations, least, kernels or [])
        if not kernels:
            advice = "The kernels' source was not checked. To check it, add --kernels PATH."
    elif kernels:
        raise InputError(
            "--kernels is checked against the source hash in the records.",
            "Name their folder with --records.",
        )
    elif rule is not None:
        raise InputError(
            "--rule judges the raw samples, and none are given.",
            "Name the record folder that holds them with --records.",
        )
    elif tables is None or donor is None:
        missing = "TABLES" if tables is None else "--donor"
        raise InputError(f"{missing} is missing.", "Give TABLES and --donor, or --records DIR.")
    else:
        declarations = read_manifest(manifest) if manifest else None
        checked = audit(read_tables(tables), read_tables(donor), declarations)
        if not manifest and any(each.kind in _DECLARABLE for each in checked.problems):
            advice = (
                "If tunecamp made these tables, add --records or --manifest, which account for "
                "the entries that were added or removed."
            )
    document = checked.to_json()
    print_answer(as_json, document, findings(checked, verbose=verbose, advice=advice))
    if not document["ok"]:
        raise typer.Exit(1)


def _rule(name: str, thresholds: Mapping[str, object]) -> Rule:
    return codec.load(Rule, {"name": name, **thresholds}, "The rule's options")


def _emitted(records: Path, manifest: Path | None) -> tuple[str | Path, Path | None]:
    """The record folder's own tables, and its own manifest unless another is given."""
    from tunecamp.campaign.results import MANIFEST, TABLES

    if not (records / TABLES).is_dir():
        raise InputError(
            f"{records}: these records have no tables yet.",
            "Run `tunecamp emit-tables` first, or name the TABLES to check.",
        )
    if manifest is None and not (manifest := records / TABLES / MANIFEST).exists():
        raise InputError(
            f"{manifest}: the manifest is missing.",
            f"Write it again with `tunecamp emit-tables --records {shlex.quote(str(records))}`.",
        )
    return records / TABLES, manifest
