"""The route command."""

from __future__ import annotations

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


def route(
    campaign: CampaignFile,
    shapes: Annotated[
        list[Path] | None,
        typer.Option("--shapes", metavar="FILE", help="A list of more shapes to route."),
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
    from tunecamp.campaign.file import Campaign, listed_shapes
    from tunecamp.campaign.route import route
    from tunecamp.cli.opening import workbench
    from tunecamp.cli.results import show_status
    from tunecamp.store.records import Records

    where = Placement.of(device, devices, ray)
    file = Campaign.read(campaign)
    more_shapes = listed_shapes(shapes or (), lambda note: typer.echo(note, err=True))
    with workbench(file, Records(records or file.default_records), where, retry_failed) as bench:
        route(bench, names(stacks), more_shapes)
    show_status(campaign, bench.records, as_json)
