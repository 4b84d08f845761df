"""The commands that measure a campaign: sweep, confirm and run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunecamp.cli.options import (
    AsJson,
    CampaignFile,
    Device,
    Devices,
    Placement,
    Ray,
    RecordsFolder,
    RetryFailed,
    Stacks,
    names,
)
from tunecamp.errors import InputError

if TYPE_CHECKING:
    from tunecamp.store.records import Records


Budget = Annotated[
    str | None,
    typer.Option("--budget", metavar="TIME", help="Sweep for this long, such as 90s or 8m."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print the work and an estimate.")]


def sweep(
    campaign: CampaignFile,
    budget: Budget = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    records: RecordsFolder = None,
    device: Device = None,
    devices: Devices = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Search each entry's configs, and pick a candidate to beat the donor's."""
    from tunecamp.campaign.budget import parse_duration
    from tunecamp.campaign.file import Campaign
    from tunecamp.campaign.sweep import sweep
    from tunecamp.cli.opening import workbench
    from tunecamp.cli.results import show_status
    from tunecamp.store.records import Records

    where = Placement.of(device, devices, ray)
    budget_s = None if budget is None else parse_duration(budget)
    if dry_run:
        _estimate(campaign, None, where, budget_s, as_json)
        return
    file = Campaign.read(campaign)
    with workbench(file, Records(records or file.default_records), where, retry_failed) as bench:
        sweep(bench, budget_s)
    show_status(campaign, bench.records, as_json)


def confirm(
    campaign: CampaignFile,
    stacks: Stacks = None,
    without: Annotated[
        list[str] | None,
        typer.Option(
            "--without",
            metavar="A,B",
            help="Withdraw stacks confirmed earlier. The manifest says so.",
        ),
    ] = None,
    retry_failed: RetryFailed = False,
    records: RecordsFolder = None,
    device: Device = None,
    devices: Devices = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Decide each entry on fresh repeats, against controls, on every stack."""
    from tunecamp.campaign.confirm import confirm
    from tunecamp.campaign.file import Campaign
    from tunecamp.cli.opening import workbench
    from tunecamp.cli.results import show_status
    from tunecamp.store.records import Records

    where = Placement.of(device, devices, ray)
    file = Campaign.read(campaign)
    with workbench(file, Records(records or file.default_records), where, retry_failed) as bench:
        confirm(bench, names(stacks), names(without) or ())
    show_status(campaign, bench.records, as_json)


def run(
    campaign: Annotated[
        Path | None,
        typer.Argument(metavar="CAMPAIGN", help="The campaign's TOML file. [default: the demo]"),
    ] = None,
    stacks: Stacks = None,
    budget: Budget = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    records: RecordsFolder = None,
    device: Device = None,
    devices: Devices = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Sweep, confirm, emit, audit and report. With no campaign, the demo."""
    from tunecamp.bench.local import NoDeviceError
    from tunecamp.campaign.budget import parse_duration
    from tunecamp.campaign.file import bundled

    where = Placement.of(device, devices, ray)
    budget_s = None if budget is None else parse_duration(budget)

    def start(path: Path, where: Placement) -> None:
        if dry_run:
            _estimate(path, names(stacks), where, budget_s, as_json)
        else:
            _finish(path, _measure(path, stacks, records, where, budget_s, retry_failed), as_json)

    try:
        demo = "demo-cpu.toml" if where.first == "cpu" else "demo-gpu.toml"
        start(campaign or bundled(demo), where)
    except NoDeviceError as error:
        if campaign is not None or where != Placement():
            raise
        typer.echo(f"{error.cause} The demo will run under Triton's interpreter.", err=True)
        start(bundled("demo-cpu.toml"), Placement(("cpu",)))


def _estimate(
    campaign: Path,
    stacks: list[str] | None,
    where: Placement,
    budget_s: float | None,
    as_json: bool,
) -> None:
    from tunecamp.cli.dry_run import show_estimate

    if where.ray is not None:
        raise InputError(
            "--dry-run estimates for one device of this host, and cannot use --ray.",
            "Leave --ray out, on a node that has a GPU.",
        )
    if len(where.devices) > 1:
        typer.echo("The estimate is for one device.", err=True)
    show_estimate(campaign, stacks, where.first, budget_s, as_json)


def _measure(
    campaign: Path,
    stacks: list[str] | None,
    folder: Path | None,
    where: Placement,
    budget_s: float | None,
    retry_failed: bool,
) -> Records:
    from tunecamp.campaign.confirm import confirm
    from tunecamp.campaign.file import Campaign
    from tunecamp.campaign.sweep import sweep
    from tunecamp.cli.opening import workbench
    from tunecamp.store.records import Records

    file = Campaign.read(campaign)
    file.donor()  # Bad input is reported before any stack is waited for.
    with workbench(file, Records(folder or file.default_records), where, retry_failed) as bench:
        bench.open(file.stacks(names(stacks)))  # And a bad stack before any time is spent.
        sweep(bench, budget_s)
        confirm(bench, names(stacks))
    return bench.records


def _finish(campaign: Path, records: Records, as_json: bool) -> None:
    from tunecamp.campaign.file import Campaign
    from tunecamp.campaign.readback import read_back
    from tunecamp.campaign.results import Results
    from tunecamp.campaign.support import audit_with_records
    from tunecamp.cli import render
    from tunecamp.cli.audit import show_audit
    from tunecamp.cli.results import write_tables
    from tunecamp.report.output import write
    from tunecamp.report.sections import Report
    from tunecamp.tables import read_tables
    from tunecamp.tables.audit import read_manifest

    with records.owned():
        results = Results(records, records.state.rule)
        manifest, _ = write_tables(results)
        made = Report(results)
        text, page = write(records.folder, made.document, results.stamp)
    folder = results.tables_folder
    read_back(Campaign.read(campaign), records.state, folder)
    checked = audit_with_records(
        read_tables(folder), results.donor, records, read_manifest(manifest)
    )
    ok, following = checked.audit.ok, render.next_command("explain", None, records.folder)
    if as_json:
        paths = {"tables": folder, "manifest": manifest, "report": text, "html": page}
        named = {name: str(path) for name, path in paths.items()}
        render.print_json(
            {"ok": ok, **made.summary, **named, "audit": checked.to_json(), "next": following}
        )
    else:
        render.show_summary(made.summary)
        render.line()
        render.line("Audit", "bold")
        show_audit(checked, said=made.summary["notes"])
        render.line(f"Tables: {folder}")
        render.line(f"Report: {text}, {page}")
        render.line(f"Next: {following}", "bold")
    if not ok:
        raise typer.Exit(1)
