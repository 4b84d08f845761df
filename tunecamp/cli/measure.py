"""The commands that measure for a campaign: sweep, confirm, route, run, rank-donors and doctor."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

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
from tunecamp.cli.output import print_answer
from tunecamp.devices import target_for, traits_of
from tunecamp.errors import InputError, TunecampError

Budget = Annotated[
    str | None,
    typer.Option("--budget", metavar="TIME", help="Sweep for this long, such as 90s or 8m."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only check the stacks, and estimate the work.")
]
Card = Annotated[
    str | None,
    typer.Option("--card", metavar="NAME", help="With --dry-run: plan for this GPU, without it."),
]


def _on_card(where: Placement, card: str | None, dry_run: bool) -> Placement:
    """Checks the value of --card, and puts it in the place of this machine's devices."""
    if card is None:
        return where
    if not dry_run or where != Placement():
        raise InputError(
            "--card names a GPU that is not here, so nothing can be measured on it.",
            "Give it with --dry-run, and without --device, --devices or --ray.",
        )
    target_for(card)
    return Placement(card=card)


def sweep(
    campaign: CampaignFile,
    budget: Budget = None,
    dry_run: DryRun = False,
    card: Card = None,
    retry_failed: RetryFailed = False,
    records: RecordsFolder = None,
    device: Device = None,
    devices: Devices = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Search each entry's configs, and pick a candidate to beat the donor's."""
    from tunecamp.campaign.sweep import sweep
    from tunecamp.cli.measuring import print_estimate, stage
    from tunecamp.search.budget import parse_duration

    where = _on_card(Placement.of(device, devices, ray), card, dry_run)
    budget_s = None if budget is None else parse_duration(budget)
    if dry_run:
        print_estimate(campaign, None, where, budget_s, as_json)
        return
    with stage(campaign, records, where, retry_failed, as_json) as bench:
        sweep(bench, budget_s)


def confirm(
    campaign: CampaignFile,
    stacks: Stacks = None,
    without: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Withdraw stacks confirmed earlier. The manifest says so."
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
    from tunecamp.cli.measuring import stage

    where = Placement.of(device, devices, ray)
    with stage(campaign, records, where, retry_failed, as_json) as bench:
        confirm(bench, names(stacks), names(without) or ())


def route(
    campaign: CampaignFile,
    shapes: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A list of more shapes to route.")
    ] = None,
    stacks: Stacks = None,
    retry_failed: RetryFailed = False,
    records: RecordsFolder = None,
    device: Device = None,
    devices: Devices = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Time every route of each key, so that a routing table can be emitted."""
    from tunecamp.campaign.file import listed_shapes
    from tunecamp.campaign.route import route
    from tunecamp.cli.measuring import stage

    where = Placement.of(device, devices, ray)
    more_shapes = listed_shapes(shapes or (), lambda note: typer.echo(note, err=True))
    with stage(campaign, records, where, retry_failed, as_json) as bench:
        route(bench, names(stacks), more_shapes)


def run(
    campaign: Annotated[
        Path | None,
        typer.Argument(metavar="CAMPAIGN", help="The campaign's TOML file. [default: the demo]"),
    ] = None,
    stacks: Stacks = None,
    budget: Budget = None,
    dry_run: DryRun = False,
    card: Card = None,
    retry_failed: RetryFailed = False,
    records: RecordsFolder = None,
    device: Device = None,
    devices: Devices = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Tune a campaign, and write its tables and report. With no campaign file, run the demo."""
    from tunecamp.campaign.file import bundled
    from tunecamp.cli.measuring import print_estimate, run_all_stages
    from tunecamp.runners.local import NoDeviceError
    from tunecamp.search.budget import parse_duration

    where = _on_card(Placement.of(device, devices, ray), card, dry_run)
    budget_s = None if budget is None else parse_duration(budget)

    def start(path: Path, where: Placement) -> None:
        if dry_run:
            print_estimate(path, names(stacks), where, budget_s, as_json)
        else:
            run_all_stages(path, names(stacks), records, where, budget_s, retry_failed, as_json)

    try:
        demo = "demo-gpu.toml" if traits_of(where.first or "0").real_times else "demo-cpu.toml"
        start(campaign or bundled(demo), where)
    except NoDeviceError as error:
        if campaign is not None or where != Placement():
            raise
        typer.echo(f"{error.cause} The demo will run under Triton's interpreter.", err=True)
        start(bundled("demo-cpu.toml"), Placement(("cpu",)))


def rank_donors(
    campaign: CampaignFile,
    donors: Annotated[
        list[str], typer.Argument(help="Tables to rank beside the campaign's own donor.")
    ],
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Measure several donors on this device, and rank them."""
    from tunecamp.campaign import ranking
    from tunecamp.campaign.catalog import donor_from_kernels, library_tables
    from tunecamp.campaign.file import Campaign, named_tables
    from tunecamp.cli.opening import local_machine
    from tunecamp.cli.progress import shown_progress
    from tunecamp.report.planning import donor_ranks
    from tunecamp.store.state import TUNING_STACK

    file = Campaign.read(campaign)
    own, others = file.named_donor(), {given: named_tables(given, Path()) for given in donors}
    with shown_progress() as progress, local_machine(file, device, progress) as machine:
        runner = machine.open(file.stacks([]))[TUNING_STACK]
        if file.kernels_supply_tables:
            baseline = f"{file.kernels().adapter.title}'s own configs"
            tables = {baseline: library_tables(runner)[0]}
        else:
            own = own or donor_from_kernels(file, runner)
            baseline, tables = own.arch, {}
        tables |= {f"{own.arch} (the campaign's)": own} if own else {}
        ranks = ranking.rank_donors(file, tables | others, runner, progress)
    data = {"device": runner.identity.device, "donors": [asdict(rank) for rank in ranks]}
    print_answer(as_json, data, donor_ranks(ranks, baseline, runner.identity.device))


def doctor(
    campaign: Annotated[
        Path | None,
        typer.Argument(metavar="CAMPAIGN", help="Check this campaign's stacks and timing."),
    ] = None,
    stacks: Stacks = None,
    device: Device = None,
    report: Annotated[
        Path | None,
        typer.Option(
            "--bug-report",
            metavar="FILE",
            help="Also write what was found to this file, free of personal details.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the device, the timer, the noise and the stacks."""
    from tunecamp.campaign.bug_report import bug_report
    from tunecamp.campaign.doctor import Diagnosis, diagnose
    from tunecamp.campaign.file import Campaign, bundled
    from tunecamp.cli.progress import shown_progress
    from tunecamp.report.planning import checks

    diagnosis = Diagnosis()
    with ExitStack() as context:
        if report:
            context.enter_context(bug_report(report, diagnosis))
            typer.echo(f"The bug report goes to {report}. Read it before you send it.", err=True)
        file = Campaign.read(campaign or bundled("demo-gpu.toml"))
        timing, rule = file.contents.timing, file.contents.rule
        try:
            with shown_progress() as progress:
                diagnose(diagnosis, file.stacks(names(stacks)), device, timing, rule, progress)
        except TunecampError:
            # What was found so far, such as a wrong Triton, may be the cause of the error.
            for check in diagnosis.checks:
                typer.echo(f"{check.level:8}{check.name}: {check.message}", err=True)
            raise
    print_answer(as_json, diagnosis.to_json(), checks(diagnosis))
    if not diagnosis.ok:
        raise typer.Exit(1)
