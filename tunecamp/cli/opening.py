"""Opens the records, the machine and the campaign run that a command's arguments name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from tunecamp.campaign.file import Campaign
from tunecamp.campaign.run import CampaignRun
from tunecamp.campaign.source import edit_since_tuning
from tunecamp.cli.options import Placement
from tunecamp.cli.progress import shown_progress
from tunecamp.errors import InputError, InterruptError
from tunecamp.judge.caveats import BACK_TO_BACK
from tunecamp.progress import Progress
from tunecamp.runners.cluster import ray_hosts
from tunecamp.runners.fleet import Fleet
from tunecamp.runners.host import LocalHost
from tunecamp.runners.local import RunnerSettings
from tunecamp.runners.machine import LocalMachine, Machine
from tunecamp.store.records import Records


def find_records(campaign: Path | None, folder: Path | None) -> Records:
    """The records in `folder`, or else the campaign's, or else the only ones under records/.

    `campaign` may be a campaign file or a records folder.
    """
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
    """One device of this machine, set up for the campaign. The default is the first GPU."""
    return LocalMachine(_settings(campaign, device), progress)


def _settings(campaign: Campaign, device: str | None) -> RunnerSettings:
    contents = campaign.contents
    dtypes = [dtype.lower() for dtype in contents.dtypes] if contents.dtypes else None
    return RunnerSettings(campaign.kernels(), device or "0", contents.timing, dtypes)


@contextmanager
def _machine(campaign: Campaign, where: Placement, progress: Progress) -> Iterator[Machine]:
    """Opens the devices that the options name: a Ray cluster's, several local ones, or one."""
    if where.ray is not None:
        with ray_hosts(where.ray, _settings(campaign, None), where.devices, progress) as hosts:
            yield Fleet(hosts, progress)
    elif where.card is not None:
        settings = replace(_settings(campaign, None), absent_card=where.card)
        with LocalMachine(settings, progress) as machine:
            yield machine
    elif len(where.devices) > 1:
        with closing(LocalHost(_settings(campaign, None), where.devices, progress)) as host:
            yield Fleet([host], progress)
    else:
        with local_machine(campaign, where.first, progress) as machine:
            yield machine


def _timed_as_begun(campaign: Campaign, records: Records, progress: Progress) -> Campaign:
    """The campaign, set to time calls back to back if its records were begun that way.

    Changing the spacing would make the stored rows useless. The campaign is left as it is if its
    file sets the spacing, or if the kernels were edited, which outdates those rows anyway.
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
def campaign_run(
    campaign: Campaign, records: Records, device: str | Placement | None, retry_failed: bool = False
) -> Iterator[CampaignRun]:
    """Locks the records, opens the devices and shows progress for a command that measures.

    Ctrl-C becomes an InterruptError, which tells the user how to resume.
    """
    where = device if isinstance(device, Placement) else Placement.of(device, None)
    try:
        with records.owned(), shown_progress() as progress:
            campaign = _timed_as_begun(campaign, records, progress)
            with _machine(campaign, where, progress) as machine:
                if retry_failed:
                    records.retry_failed()
                yield CampaignRun(campaign, records, machine, progress)
    except KeyboardInterrupt:
        raise InterruptError(
            "Interrupted.", "Finished measurements are kept; the same command resumes."
        ) from None
