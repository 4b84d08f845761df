"""The work of the commands in `results`, which load this module only when they run."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import typer

from tunecamp import codec
from tunecamp.campaign.audit import audit_with_records
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.readback import deploy, read_back
from tunecamp.campaign.results import Results
from tunecamp.campaign.source import edit_since_tuning
from tunecamp.cli.opening import find_records
from tunecamp.cli.output import print_answer
from tunecamp.errors import InputError
from tunecamp.render.document import DocumentPart, Section, Styled
from tunecamp.report import output
from tunecamp.report.findings import findings
from tunecamp.report.overview import overview
from tunecamp.report.sections import Report
from tunecamp.report.summary import summarise
from tunecamp.settings import Rule
from tunecamp.store.records import Records
from tunecamp.tables.audit import read_manifest
from tunecamp.tables.read import name_within, read_tables


def print_status(campaign: Path | None, folder: Path | None, as_json: bool) -> None:
    """Prints how far a campaign has come, and the command that takes it further."""
    campaign, records = _open(campaign, folder)
    summary = _with_warnings(summarise(Results(records)), _edit_warnings(campaign, records))
    _print_summary(summary, _next_command(summary["next_stage"], campaign, records), as_json)


def write_report(campaign: Path | None, folder: Path | None, as_json: bool) -> None:
    """Writes the report of a confirmed campaign, and prints its summary."""
    campaign, records = _open(campaign, folder)
    results = Results(records)
    results.require_confirmed()
    report = Report(results)
    text, page = _write_report(report, warnings := _edit_warnings(campaign, records))
    summary = _with_warnings(report.summary, warnings)
    summary |= {"report": str(text), "html": str(page)}
    following = _next_command(results.next_stage, None, records)
    _print_summary(summary, following, as_json, f"Report: {text}, {page}")


def emit(
    campaign: Path | None,
    folder: Path | None,
    rule_options: Mapping[str, object],
    out: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Writes the tables by the campaign's rule, as changed by `rule_options`."""
    campaign, records = _open(campaign, folder)
    file = Campaign.read(campaign) if campaign else None
    rule = asdict(file.contents.rule if file else records.state.rule)
    results = Results(records, codec.load(Rule, {**rule, **rule_options}, "The rule's options"))
    manifest, outdated = _write_tables(results, out, force=force)
    warnings = _edit_warnings(campaign, records)
    if outdated:
        own = results if results.rule == results.folder_rule else Results(records)
        text, page = _write_report(Report(own), warnings)
        typer.echo(f"The report was outdated, and is written again: {text}, {page}", err=True)
    if file and (served := read_back(file, results.state, manifest.parent)):
        typer.echo(f"The library's own loader serves all {served} entries.", err=True)
    if out and results.rule != Results(records).rule:
        typer.echo(
            "The report and the records' own tables keep another rule. To give them this one, "
            "run the same command without --out.",
            err=True,
        )
    summary = _with_warnings(summarise(results), warnings)
    summary.update(next_stage="audit-donor", tables=str(manifest.parent), manifest=str(manifest))
    named = (name_within(out, results.emitted().tables), "--manifest", manifest) if out else ()
    following = _next_command("audit-donor", None, records, *named)
    if file and not out and (lines := deploy(file, manifest.parent)):
        summary["to_load"] = lines
    _print_summary(summary, following, as_json, f"Tables: {manifest.parent}")


def emit_and_audit(campaign: Campaign, records: Records, as_json: bool) -> None:
    """Ends `run`: writes the tables and the report, audits them, and exits with 1 on a problem."""
    with records.owned():
        results = Results(records, records.state.rule)
        manifest, _ = _write_tables(results)
        report = Report(results)
        text, page = _write_report(report, [])
    folder = results.tables_folder
    read_back(campaign, records.state, folder)
    tables = read_tables(folder)
    checked = audit_with_records(tables, results.donor, records, read_manifest(manifest))
    paths = {"tables": folder, "manifest": manifest, "report": text, "html": page}
    summary = {"ok": checked.audit.ok, **report.summary, "audit": checked.to_json()}
    summary |= {name: str(path) for name, path in paths.items()}
    if checked.audit.ok and (lines := deploy(campaign, folder)):
        summary["to_load"] = lines
    audit = Section("Audit", list(findings(checked, report.summary["notes"])))
    written = f"Tables: {folder}", f"Report: {text}, {page}"
    _print_summary(summary, _next_command("explain", None, records), as_json, audit, *written)
    if not checked.audit.ok:
        raise typer.Exit(1)


def _open(campaign: Path | None, folder: Path | None) -> tuple[Path | None, Records]:
    """Finds the records, and the campaign file unless a record folder was given in its place."""
    return campaign if campaign and campaign.is_file() else None, find_records(campaign, folder)


def _write_tables(
    results: Results, out: Path | None = None, force: bool = False
) -> tuple[Path, bool]:
    """Returns the manifest's path, and whether the new tables made a report outdated."""
    manifest = results.write_tables(out, force=force)
    cleared = {} if out else output.clear_outdated(results.records.folder, results.stamp)
    for path, kept in cleared.items():
        if kept is not None:
            typer.echo(f"{path} is outdated. Since it was edited, it is kept as {kept}.", err=True)
    return manifest, bool(cleared)


def _write_report(report: Report, warnings: list[str]) -> tuple[Path, Path]:
    lead = [*(Styled(warning, "warning") for warning in warnings), *report.document.lead]
    document = replace(report.document, lead=lead)
    return output.write(report.results.records.folder, document, report.results.stamp)


def _edit_warnings(campaign: Path | None, records: Records) -> list[str]:
    """The warning that the kernels have been edited since they were measured, if they have."""
    kernels = None
    with suppress(InputError):  # The kernels may be missing, as these commands need only records.
        kernels = Campaign.read(campaign).kernels() if campaign else None
    edit = edit_since_tuning(records, kernels)
    return [f"Warning: {edit} Run the campaign again."] if edit else []


def _with_warnings(summary: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    return {**summary, "kernels_changed": bool(warnings), "notes": [*summary["notes"], *warnings]}


def _next_command(stage: str, campaign: Path | None, records: Records, *more: str | Path) -> str:
    """The command line that runs `stage`. The stages that measure need the campaign file."""
    if (campaign and stage != "audit-donor") or stage in ("sweep", "confirm", "route"):
        more = (*more, campaign or "CAMPAIGN")
    return shlex.join(map(str, ["tunecamp", stage, *more, "--records", records.folder]))


def _print_summary(
    summary: dict[str, Any], following: str, as_json: bool, *more: DocumentPart
) -> None:
    """Prints the campaign's overview, `more`, the next command, and how to load the tables."""
    closing = map(Styled, [f"Next: {following}", *summary.get("to_load", ())])
    parts = chain(overview(summary), more, closing)
    print_answer(as_json, {**summary, "next": following}, parts)
