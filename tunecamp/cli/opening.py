"""Turns the usual arguments into the objects that commands work on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from tunecamp.bench.cluster import ray_hosts
from tunecamp.bench.fleet import Fleet
from tunecamp.bench.host import LocalHost
from tunecamp.bench.local import Assignment
from tunecamp.bench.machine import LocalMachine, Machine
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.source import edit_since_tuning
from tunecamp.campaign.workbench import Workbench
from tunecamp.cli.options import Placement
from tunecamp.cli.progress import shown_progress
from tunecamp.errors import InputError, InterruptError
from tunecamp.judge.caveats import BACK_TO_BACK
from tunecamp.progress import Progress
from tunecamp.store.records import Records

_COMMON_DTYPES = ["fp16", "bf16", "fp32", "int8"]


def find_records(campaign: Path | None, folder: Path | None) -> Records:
    """The folder may also stand in the campaign file's place."""
    if campaign is not None and campaign.is_dir():
        return Records(folder or campaign)
    if campaign is not None:
        named = Campaign.read(campaign).default_records
        return Records(folder or named)
    if folder is not None:
        return Records(folder)
    found = sorted(path.parent for path in Path("records").glob("*/campaign.json"))
    if len(found) != 1:
        choices = f" Here are {', '.join(map(str, found))}." if found else ""
        raise InputError("No campaign is named.", f"Give its file, or --records DIR.{choices}")
    return Records(found[0])


def local_machine(campaign: Campaign, device: str | None, progress: Progress) -> LocalMachine:
    return LocalMachine(_assignment(campaign, device), progress)


def _assignment(campaign: Campaign, device: str | None) -> Assignment:
    contents = campaign.contents
    dtypes = [dtype.lower() for dtype in contents.dtypes or _COMMON_DTYPES]
    return Assignment(campaign.kernels(), device or "0", contents.timing, dtypes)


@contextmanager
def _machine(campaign: Campaign, where: Placement, progress: Progress) -> Iterator[Machine]:
    if where.ray is not None:
        with ray_hosts(where.ray, _assignment(campaign, None), where.devices, progress) as hosts:
            yield Fleet(hosts, progress)
    elif len(where.devices) > 1:
        with closing(LocalHost(_assignment(campaign, None), where.devices, progress)) as host:
            yield Fleet([host], progress)
    else:
        with local_machine(campaign, where.first, progress) as machine:
            yield machine


def _timed_as_begun(campaign: Campaign, records: Records, progress: Progress) -> Campaign:
    """Records that were begun back to back go on that way, so that their rows are not lost.

    The campaign file can say otherwise. After an edit of the kernels they are lost in any case.
    """
    contents = campaign.contents
    if contents.timing.spacing is not None or not records.started:
        return campaign
    spacing = records.state.tuning.instrument.spacing
    if spacing == "apart" or edit_since_tuning(records, campaign.kernels()):
        return campaign
    progress.note(BACK_TO_BACK)
    timing = replace(contents.timing, spacing=spacing)
    return replace(campaign, contents=replace(contents, timing=timing))


@contextmanager
def workbench(
    campaign: Campaign, records: Records, device: str | Placement | None, retry_failed: bool = False
) -> Iterator[Workbench]:
    where = device if isinstance(device, Placement) else Placement.of(device, None)
    try:
        with records.owned(), shown_progress() as progress:
            campaign = _timed_as_begun(campaign, records, progress)
            with _machine(campaign, where, progress) as machine:
                if retry_failed:
                    records.retry_failed()
                yield Workbench(campaign, records, machine, progress)
    except KeyboardInterrupt:
        raise InterruptError(
            "Interrupted.", "Finished measurements are kept; the same command resumes."
        ) from None
