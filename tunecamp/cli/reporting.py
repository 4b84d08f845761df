"""The work of the commands in `results`, which load this module only when they run."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

from tunecamp import codec
from tunecamp.campaign.audit import audit_with_records
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.readback import deploy, read_back
from tunecamp.campaign.results import MEASURING_STAGES, Results
from tunecamp.campaign.source import edit_since_tuning
from tunecamp.campaign.stamp import stamped_reports
from tunecamp.cli.opening import find_records
from tunecamp.cli.output import print_answer
from tunecamp.devices import device_names
from tunecamp.errors import InputError
from tunecamp.notes import Note, NoteKind, kind_of
from tunecamp.render.document import Block, Bullets, Commands, Styled
from tunecamp.report import output
from tunecamp.report.attention import concerns, only_informs
from tunecamp.report.closing import audit_command
from tunecamp.report.findings import audit_verdict, problems_in_brief
from tunecamp.report.overview import overview
from tunecamp.report.screen import screen
from tunecamp.report.sections import Report
from tunecamp.report.summary import summarise
from tunecamp.settings import Rule
from tunecamp.store.records import Records
from tunecamp.tables.audit import Audit, read_manifest
from tunecamp.tables.read import name_within, read_tables


def print_status(
    campaign: Path | None, folder: Path | None, as_json: bool, verbose: bool = False
) -> None:
    """Prints how far a campaign has come, and the command that takes it further."""
    campaign, records = _open(campaign, folder)
    results = Results(records)
    summary = _with_warnings(summarise(results), _edit_warnings(campaign, records))
    following = _next_command(results, campaign)
    _print_summary(summary, _detail_command(campaign, records, verbose), following, as_json)


def write_report(
    campaign: Path | None, folder: Path | None, as_json: bool, verbose: bool = False
) -> None:
    """Writes the report of a confirmed campaign, and prints its summary."""
    campaign, records = _open(campaign, folder)
    results = Results(records)
    results.require_confirmed()
    report = Report(results, warnings := _edit_warnings(campaign, records))
    text, page = _write_report(report)
    summary = _with_warnings(report.summary, warnings) | {"report": str(text), "html": str(page)}
    following = _next_command(results, None)
    _print_summary(summary, _detail_command(campaign, records, verbose), following, as_json)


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
    own = results if results.rule == results.folder_rule else Results(records)
    if out and results.next_stage == "emit-tables" and results.manifest_path.exists():
        _renew_own_tables(own)
    warnings = _edit_warnings(campaign, records)
    if outdated:
        text, page = _write_report(Report(own, warnings))
        typer.echo(f"The report was outdated, and is written again: {text}, {page}", err=True)
    if file and (served := read_back(file, results.state, manifest.parent)):
        typer.echo(f"The library's own loader serves all {served} entries.", err=True)
    if out and results.rule != own.rule:
        typer.echo(
            "The report and the records' own tables keep another rule. To give them this one, "
            "run the same command without --out.",
            err=True,
        )
    summary = _with_warnings(summarise(results), warnings)
    summary.update(next_stage="audit-donor", tables=str(manifest.parent), manifest=str(manifest))
    following = audit_command(results, records.folder)
    if out:
        named = name_within(out, results.emitted().tables), "--manifest", manifest
        following += " " + shlex.join(map(str, named))
    if file and not out and (lines := deploy(file, manifest.parent)):
        summary["to_load"] = lines
    _print_summary(summary, _detail_command(campaign, records), following, as_json)


def emit_and_audit(campaign: Campaign, records: Records, as_json: bool) -> None:
    """Ends `run`: writes the tables and the report, audits them, and exits with 1 on a problem."""
    with records.owned():
        results = Results(records, records.state.rule)
        manifest, _ = _write_tables(results)
        report = Report(results)
        text, page = _write_report(report)
    folder = results.tables_folder
    read_back(campaign, records.state, folder)
    tables = read_tables(folder)
    checked = audit_with_records(tables, results.donor, records, read_manifest(manifest))
    paths = {"tables": folder, "manifest": manifest, "report": text, "html": page}
    summary = {"ok": checked.audit.ok, **report.summary, "audit": checked.to_json()}
    summary |= {name: str(path) for name, path in paths.items()}
    if checked.audit.ok and (lines := deploy(campaign, folder)):
        summary["to_load"] = lines
    following = shlex.join(["tunecamp", "explain", "--records", str(records.folder)])
    if not checked.audit.ok:
        following = audit_command(results, records.folder)
    _print_summary(summary, _detail_command(None, records), following, as_json, checked.audit)
    if not checked.audit.ok:
        raise typer.Exit(1)


def _open(campaign: Path | None, folder: Path | None) -> tuple[Path | None, Records]:
    """Finds the records, and the campaign file unless a record folder was given in its place."""
    return campaign if campaign and campaign.is_file() else None, find_records(campaign, folder)


def _write_tables(
    results: Results, out: Path | None = None, force: bool = False
) -> tuple[Path, bool]:
    """Returns the manifest's path, and whether a report that was outdated has been removed.

    With `out`, that happens only if a report's stamp shows it, as it does after `route`.
    """
    manifest, folder = results.write_tables(out, force=force), results.records.folder
    if out and all(stamp in (None, results.stamp) for _, stamp in stamped_reports(folder)):
        return manifest, False
    cleared = output.clear_outdated(folder, results.stamp)
    for path, kept in cleared.items():
        if kept is not None:
            typer.echo(f"{path} is outdated. Since it was edited, it is kept as {kept}.", err=True)
    return manifest, bool(cleared)


def _renew_own_tables(own: Results) -> None:
    """Replaces the record folder's outdated tables, which would fail a reviewer's audit."""
    try:
        folder = own.write_tables().parent
    except InputError as error:  # The tables that the user asked for have been written.
        typer.echo(f"The record folder's own tables are outdated. {error.cause}", err=True)
    else:
        typer.echo(f"The tables in {folder} were outdated, and are written again.", err=True)


def _write_report(report: Report) -> tuple[Path, Path]:
    return output.write(report.results.records.folder, report.document, report.results.stamp)


def _edit_warnings(campaign: Path | None, records: Records) -> list[str]:
    """The warning that the kernels or their inputs have changed since they were measured."""
    kernels = None
    with suppress(InputError):  # The kernels may be missing, as these commands need only records.
        kernels = Campaign.read(campaign).kernels() if campaign else None
    if (edit := edit_since_tuning(records, kernels)) is None:
        return []
    text = f"{edit.message} Run the campaign again."
    return [Note(NoteKind.EDITED_KERNELS if edit.in_source else NoteKind.CHANGED_INPUTS, text)]


def _with_warnings(summary: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    edited = NoteKind.EDITED_KERNELS in map(kind_of, warnings)
    return {**summary, "kernels_changed": edited, "notes": [*summary["notes"], *warnings]}


def _next_command(results: Results, campaign: Path | None) -> str:
    """The command line that runs the next stage. Those that measure need the campaign file."""
    stage, folder = results.next_stage, results.records.folder
    if stage == "audit-donor":
        return audit_command(results, folder)
    if stage != "sweep" and any(verdict.status == "unresolved" for verdict in results.verdicts):
        stage = "explain"  # No later stage can write tables, so the failures come first.
    measures, backend = stage in MEASURING_STAGES, results.state.tuning.identity.backend
    named = [campaign or "CAMPAIGN"] if campaign or measures else []
    device = ["--device", backend] if measures and backend in device_names() else []
    return shlex.join(map(str, ["tunecamp", stage, *named, "--records", folder, *device]))


def _detail_command(campaign: Path | None, records: Records, verbose: bool = False) -> str | None:
    """The command line that prints every detail, or None if this command was asked to do so."""
    words = ["tunecamp", "status", *filter(None, [campaign]), "--records", records.folder]
    return None if verbose else shlex.join(map(str, [*words, "--verbose"]))


def _print_summary(
    summary: dict[str, Any],
    detail: str | None,
    following: str,
    as_json: bool,
    audit: Audit | None = None,
) -> None:
    """Prints the campaign's result, the files that were written, and the `following` command.

    The result takes one screen, which names the command `detail`. If that is None, it is in full.
    """

    def parts() -> Iterator[Block]:
        found = [*(problems_in_brief(audit) if audit else ()), *concerns(summary)]
        closing = [*([_audit_line(audit, summary)] if audit else ()), *_written(summary)]
        commands = [f"Next: {following}", *summary.get("to_load", ())]
        if detail is None:
            yield from overview(summary)
            yield Bullets([note for note in summary["notes"] if only_informs(note)])
            if warnings := [message for each in found for message in each.messages]:
                yield from ("", Styled("Needs attention:", "warning"), Bullets(warnings))
            yield from ("", *closing, Commands(commands))
        else:
            commands.insert(0, f"More detail: {detail}")
            yield from screen(summary, found, [*closing, Commands(commands)])

    print_answer(as_json, {**summary, "next": following}, parts(), wrap=detail is not None)


def _audit_line(audit: Audit, summary: Mapping[str, Any]) -> Styled:
    """The verdict of `run`'s audit, which compares with the donor even where there is a base."""
    if audit.ok and summary["base"]:
        return Styled("Audit passed.", "success")
    return audit_verdict(audit)


def _written(summary: Mapping[str, Any]) -> Iterator[Block]:
    """Names the files that the command wrote."""
    labels = {"tables": "Tables", "report": "Pull request's text", "html": "Page with charts"}
    return (f"{label}: {summary[key]}" for key, label in labels.items() if key in summary)
