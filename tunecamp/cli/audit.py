"""The audit-donor command."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunecamp.cli.options import AsJson
from tunecamp.errors import InputError

if TYPE_CHECKING:
    from tunecamp.campaign.support import Support
    from tunecamp.tables.audit import Audit, Finding

_MOST_OF_A_KIND = 20
_MOST_NAMED = 3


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
            "--donor",
            help="The tables they were made from, named the same way. [default: <records>/donor]",
        ),
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option("--manifest", help="Also check what this manifest declares.")
    ] = None,
    records: Annotated[
        Path | None,
        typer.Option(
            "--records",
            metavar="DIR",
            help="Also make every verdict again from the raw samples in this record folder.",
        ),
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(
            "--rule",
            metavar="strict|plain",
            help="With --records: demand at least this rule, with its usual thresholds.",
        ),
    ] = None,
    min_gain: Annotated[
        float | None, typer.Option("--min-gain", help="With --rule: demand at least this gain.")
    ] = None,
    kernels: Annotated[
        list[str] | None,
        typer.Option(
            "--kernels",
            metavar="PATH|MODULE",
            help="With --records: fail unless these kernels, or those in this checkout, have the "
            "source that was measured. May be repeated, to add a library's folder.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that tables keep their donor's structure and, where not tuned, its bytes."""
    import json

    from tunecamp.tables import read_tables
    from tunecamp.tables.audit import audit, read_manifest

    if min_gain is not None and rule is None:
        raise InputError("--min-gain raises the bar of a rule, and none is named.", "Add --rule.")
    checked: Audit | Support
    if records is not None:
        checked = _against_records(records, tables, donor, manifest, rule, min_gain, kernels or [])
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
    if as_json:
        typer.echo(json.dumps(document, indent=2))
    else:
        show_audit(checked)
    if not document["ok"]:
        raise typer.Exit(1)


def _against_records(
    folder: Path,
    tables: str | None,
    donor: str | None,
    manifest: Path | None,
    rule: str | None,
    min_gain: float | None,
    kernels: list[str],
) -> Support:
    from tunecamp import codec
    from tunecamp.campaign.results import MANIFEST, TABLES
    from tunecamp.campaign.support import audit_with_records
    from tunecamp.settings import Rule
    from tunecamp.store.records import Records
    from tunecamp.tables import read_tables
    from tunecamp.tables.audit import read_manifest

    records, least = Records(folder), None
    frozen = records.donor()
    if rule is not None:
        demand = {"name": rule} | ({} if min_gain is None else {"min_gain": min_gain})
        least = codec.load(Rule, demand, "The rule's options")
    if tables is None:
        if not (folder / TABLES).is_dir():
            raise InputError(
                f"{folder}: these records have no tables yet.",
                "Run `tunecamp emit-tables` first, or name the TABLES to check.",
            )
        if manifest is None and not (manifest := folder / TABLES / MANIFEST).exists():
            raise InputError(
                f"{manifest}: the manifest is missing.",
                f"Write it again with `tunecamp emit-tables --records {shlex.quote(str(folder))}`.",
            )
    return audit_with_records(
        read_tables(tables or folder / TABLES),
        read_tables(donor) if donor else frozen,
        records,
        read_manifest(manifest) if manifest else None,
        least,
        kernels,
    )


def show_audit(checked: Audit | Support, said: Collection[str] = ()) -> None:
    """Prints the counts, the notes that have not been `said`, the problems and the verdict."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from tunecamp.report.figures import printable
    from tunecamp.tables.audit import Audit

    console = Console()
    audit = checked if isinstance(checked, Audit) else checked.audit
    table = Table(box=box.SIMPLE, show_edge=False, show_footer=True, pad_edge=False)
    table.add_column("family", "all", overflow="fold")
    for heading, total in audit.total.to_json().items():
        table.add_column(heading, str(total), justify="right")
    for family, counts in audit.families.items():
        table.add_row(Text(printable(family)), *map(str, counts.to_json().values()))
    console.print(table)
    console.print()
    for label, style, findings in (
        ("note", "cyan", _folded([note for note in audit.notes if note.message not in said])),
        ("problem", "red", audit.problems),
    ):
        for kind, line in _lines(findings):
            text = Text.assemble((f"{label} {kind}", style), f" {printable(line)}")
            console.print(text, soft_wrap=True)
    if not isinstance(checked, Audit):
        support = (
            f"By the rule {checked.rule.name}, the records support {checked.supported} of "
            f"{audit.total.tuned} changed entries, {checked.confirmed} with a confirmed gain."
        )
        console.print(Text(support), soft_wrap=True)
    style = "bold green" if audit.ok else "bold red"
    console.print(Text(_verdict(audit), style), soft_wrap=True)


def _folded(notes: list[Finding]) -> list[Finding]:
    """Kernels with more parameters than the donor's would otherwise get a note for each entry."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for note in notes:
        if note.change:
            alike.setdefault((note.family, note.change), []).append(note)
    for first, *rest in (each for each in alike.values() if len(each) > _MOST_NAMED):
        message = f"Against the donor's parameters, each of {1 + len(rest)} entries {first.change}."
        notes = [replace(n, message=message) if n is first else n for n in notes if n not in rest]
    return notes


def _lines(findings: list[Finding]) -> list[tuple[str, str]]:
    """Each kind's lines. What holds for several families is said once."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for finding in findings:
        kinds.setdefault(finding.kind, {}).setdefault(finding.message, []).append(finding.family)
    lines = []
    for kind, messages in kinds.items():
        for message, families in list(messages.items())[:_MOST_OF_A_KIND]:
            lines.append((kind, f"in {', '.join(families)}: {message}"))
        if len(messages) > _MOST_OF_A_KIND:
            lines.append((kind, f"and {len(messages) - _MOST_OF_A_KIND} more; --json lists all."))
    return lines


def _verdict(audit: Audit) -> str:
    if not audit.ok:
        count = len(audit.problems)
        return f"Audit failed: {count} problem{'s' if count > 1 else ''}."
    how = "byte for byte" if audit.byte_identical else "apart from the differences noted"
    return f"Audit passed: {audit.total.tuned} tuned, {audit.total.inherited} inherited {how}."
