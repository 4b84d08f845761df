"""The commands that need only records: emit-tables, status and report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunecamp.cli.options import AsJson, MaybeCampaignFile, RecordsFolder
from tunecamp.errors import InputError

if TYPE_CHECKING:
    from tunecamp.campaign.results import Results
    from tunecamp.store.records import Records


def emit_tables(
    campaign: MaybeCampaignFile = None,
    records: RecordsFolder = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="Where to write. [default: <records>/tables]"),
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option("--rule", metavar="strict|plain", help="Decide again by this rule."),
    ] = None,
    min_gain: Annotated[
        float | None, typer.Option("--min-gain", help="The least gain to accept, such as 1.05.")
    ] = None,
    max_loss: Annotated[
        float | None,
        typer.Option("--max-loss", help="The most that another stack may lose, such as 0.02."),
    ] = None,
    fallback: Annotated[
        str | None,
        typer.Option("--fallback", metavar="measured|vote|inherit", help="For buckets and `any`."),
    ] = None,
    min_votes: Annotated[
        int | None, typer.Option("--min-votes", help="The least majority that wins a vote.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that tunecamp did not write.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write the tables and their manifest from the records."""
    from dataclasses import asdict

    from tunecamp import codec
    from tunecamp.campaign.file import Campaign
    from tunecamp.campaign.readback import read_back
    from tunecamp.campaign.results import Results
    from tunecamp.cli import render
    from tunecamp.cli.opening import find_records
    from tunecamp.report.output import write
    from tunecamp.report.sections import Report
    from tunecamp.report.summary import summarise
    from tunecamp.settings import Rule
    from tunecamp.tables.read import name_within

    found = find_records(campaign, records)
    file = Campaign.read(campaign) if campaign and campaign.is_file() else None
    usual = file.contents.rule if file else found.state.rule
    flags = {
        "name": rule,
        "min_gain": min_gain,
        "max_loss": max_loss,
        "fallback": fallback,
        "min_votes": min_votes,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    results = Results(found, codec.load(Rule, asdict(usual) | given, "The rule's options"))
    manifest, outdated = write_tables(results, out, force=force)
    if outdated:
        own = results if results.rule == results.folder_rule else Results(found)
        text, page = write(found.folder, Report(own).document, own.stamp)
        typer.echo(f"The report was outdated, and is written again: {text}, {page}", err=True)
    if file and (served := read_back(file, results.state, manifest.parent)):
        typer.echo(f"The library's own loader serves all {served} entries.", err=True)
    elsewhere: list[str | Path] = []
    if out:
        elsewhere = [name_within(out, results.emitted().tables), "--manifest", manifest]
        if results.rule != Results(found).rule:
            typer.echo(
                "The report and the records' own tables keep another rule. To give them this one, "
                "run the same command without --out.",
                err=True,
            )
    document = {
        **_with_warning(summarise(results), campaign, found),
        "next_stage": "audit-donor",
        "tables": str(manifest.parent),
        "manifest": str(manifest),
        "next": render.next_command("audit-donor", None, found.folder, *elsewhere),
    }
    render.close(document, as_json, f"Tables: {manifest.parent}")


def status(
    campaign: MaybeCampaignFile = None, records: RecordsFolder = None, as_json: AsJson = False
) -> None:
    """Show how far a campaign has come, and what to run next."""
    from tunecamp.cli.opening import find_records

    show_status(
        campaign if campaign and campaign.is_file() else None,
        find_records(campaign, records),
        as_json,
    )


def report(
    campaign: MaybeCampaignFile = None, records: RecordsFolder = None, as_json: AsJson = False
) -> None:
    """Write the pull request's text and a page with charts, into the record folder."""
    from tunecamp.campaign.results import Results
    from tunecamp.cli import render
    from tunecamp.cli.opening import find_records
    from tunecamp.report.output import write
    from tunecamp.report.sections import Report

    results = Results(find_records(campaign, records))
    results.require_confirmed()
    made = Report(results)
    text, page = write(results.records.folder, made.document, results.stamp)
    following = render.next_command(results.next_stage, None, results.records.folder)
    summary = _with_warning(made.summary, campaign, results.records)
    document = {**summary, "report": str(text), "html": str(page), "next": following}
    render.close(document, as_json, f"Report: {text}, {page}")


def write_tables(
    results: Results, out: Path | None = None, *, force: bool = False
) -> tuple[Path, bool]:
    """Gives the manifest's path, and whether an outdated report has been cleared away."""
    from tunecamp.report.output import clear_outdated

    before = results.stamp if results.next_stage == "audit-donor" else None
    manifest = results.write_tables(out, force=force)
    changed = out is None and results.stamp != before
    cleared = clear_outdated(results.records.folder, results.stamp, tables_changed=changed)
    for path, kept in cleared.items():
        if kept is not None:
            typer.echo(f"{path} is outdated. Since it was edited, it is kept as {kept}.", err=True)
    return manifest, bool(cleared)


def _with_warning(
    summary: dict[str, Any], campaign: Path | None, records: Records
) -> dict[str, Any]:
    """Adds whether the kernels have been edited since they were measured."""
    from contextlib import suppress

    from tunecamp.campaign.file import Campaign
    from tunecamp.campaign.source import edit_since_tuning

    kernels = None
    if campaign is not None and campaign.is_file():
        with suppress(InputError):  # These commands need only the records.
            kernels = Campaign.read(campaign).kernels()
    edit = edit_since_tuning(records, kernels)
    warnings = [f"Warning: {edit} Run the campaign again."] if edit else []
    return {**summary, "kernels_changed": bool(edit), "notes": [*summary["notes"], *warnings]}


def show_status(campaign: Path | None, records: Records, as_json: bool) -> None:
    from tunecamp.campaign.results import Results
    from tunecamp.cli import render
    from tunecamp.report.summary import summarise

    summary = _with_warning(summarise(Results(records)), campaign, records)
    following = render.next_command(summary["next_stage"], campaign, records.folder)
    render.close({**summary, "next": following}, as_json)
