"""The audit-donor command."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunecamp import codec
from tunecamp.cli.options import AsJson
from tunecamp.cli.output import print_answer
from tunecamp.errors import InputError
from tunecamp.settings import Rule

if TYPE_CHECKING:
    from tunecamp.campaign.audit import RecordsAudit
    from tunecamp.tables.audit import Audit


def audit_donor(
    tables: Annotated[
        str | None,
        typer.Argument(
            metavar="TABLES",
            help="One architecture: its folder, a flat prefix, a file, or REPO@REV:ARCH. "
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
            help="With --records: demand at least this rule, with its usual thresholds.",
        ),
    ] = None,
    min_gain: Annotated[
        float | None, typer.Option(help="With --rule: demand at least this gain.")
    ] = None,
    kernels: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH|MODULE",
            help="With --records: fail unless these kernels, or those in this checkout, have the "
            "source that was measured. May be repeated, to add a library's folder.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that tables keep their donor's structure and, where not tuned, its bytes."""
    from tunecamp.report.findings import findings
    from tunecamp.tables import read_tables
    from tunecamp.tables.audit import audit, read_manifest

    if min_gain is not None and rule is None:
        raise InputError("--min-gain raises the bar of a rule, and none is named.", "Add --rule.")
    checked: Audit | RecordsAudit
    if records is not None:
        from tunecamp.campaign.audit import audit_with_records
        from tunecamp.store.records import Records

        stored = Records(records)
        own_donor, least = stored.donor(), None if rule is None else _rule(rule, min_gain)
        given, manifest = (tables, manifest) if tables else _emitted(records, manifest)
        subject, before = read_tables(given), read_tables(donor) if donor else own_donor
        declarations = read_manifest(manifest) if manifest else None
        checked = audit_with_records(subject, before, stored, declarations, least, kernels or [])
    elif kernels:
        raise InputError(
            "--kernels is checked against the source hash in the records.",
            "Name their folder with --records.",
        )
    elif rule is not None:
        raise InputError("A rule needs samples to judge.", "Name their folder with --records.")
    elif tables is None or donor is None:
        missing = "TABLES" if tables is None else "--donor"
        raise InputError(f"{missing} is missing.", "Give TABLES and --donor, or --records DIR.")
    else:
        declarations = read_manifest(manifest) if manifest else None
        checked = audit(read_tables(tables), read_tables(donor), declarations)
    document = checked.to_json()
    print_answer(as_json, document, findings(checked))
    if not document["ok"]:
        raise typer.Exit(1)


def _rule(name: str, min_gain: float | None) -> Rule:
    demand = {"name": name} | ({} if min_gain is None else {"min_gain": min_gain})
    return codec.load(Rule, demand, "The rule's options")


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
