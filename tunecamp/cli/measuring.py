"""The work of the commands in `measure`, which load this module only when they run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import typer

from tunecamp.campaign.confirm import confirm
from tunecamp.campaign.estimate import absent_card_note, estimate
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.inputs import CampaignInputs
from tunecamp.campaign.run import CampaignRun
from tunecamp.campaign.sweep import sweep
from tunecamp.cli.opening import campaign_run
from tunecamp.cli.options import Placement
from tunecamp.cli.output import print_answer
from tunecamp.cli.reporting import emit_and_audit, print_status
from tunecamp.errors import InputError
from tunecamp.report.planning import expected_work
from tunecamp.store.records import Records


@contextmanager
def stage(
    campaign: Path, folder: Path | None, where: Placement, retry_failed: bool, as_json: bool
) -> Iterator[CampaignRun]:
    """Opens a campaign for one stage of measuring, and prints its status when that is done."""
    file = Campaign.read(campaign)
    records = Records(folder or file.default_records)
    with campaign_run(file, records, where, retry_failed) as run:
        yield run
    print_status(campaign, records.folder, as_json)


def run_all_stages(
    campaign: Path,
    stacks: list[str] | None,
    folder: Path | None,
    where: Placement,
    budget_s: float | None,
    retry_failed: bool,
    as_json: bool,
) -> None:
    """Sweeps and confirms a campaign, and then writes and audits its tables and its report."""
    file = Campaign.read(campaign)
    file.donor()  # Reading the donor now reports a bad one without waiting for a worker to start.
    records = Records(folder or file.default_records)
    with campaign_run(file, records, where, retry_failed) as run:
        run.open(file.stacks(stacks))  # A broken stack is reported now, not after the sweep.
        sweep(run, budget_s)
        confirm(run, stacks)
    emit_and_audit(file, records, as_json)


def print_estimate(
    campaign: Path,
    stacks: list[str] | None,
    where: Placement,
    budget_s: float | None,
    as_json: bool,
) -> None:
    """Checks a campaign's stacks, and prints its work from empty records. This is `--dry-run`."""
    if where.ray is not None:
        raise InputError(
            "--dry-run estimates for one device of this host, and cannot use --ray.",
            "Leave --ray out, on a node that has a GPU.",
        )
    if len(where.devices) > 1:
        typer.echo("The estimate is for one device.", err=True)
    file = Campaign.read(campaign)
    file.donor()  # Reading the donor now reports a bad one without waiting for a worker to start.
    with (
        tempfile.TemporaryDirectory() as scratch,
        campaign_run(
            file, Records(Path(scratch)), replace(where, devices=where.devices[:1])
        ) as run,
    ):
        runners = run.open(file.stacks(stacks))  # Each must start and load the kernels.
        work = estimate(CampaignInputs.of(run), len(runners), budget_s)
    if where.card is not None:
        work = replace(work, notes=[absent_card_note(where.card), *work.notes])
    print_answer(as_json, asdict(work), expected_work(work))
