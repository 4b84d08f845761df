"""Arguments and options that several commands share."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from tunecamp.devices import device_names
from tunecamp.errors import InputError


def _device(value: str | None) -> str | None:
    """Checks the value of --device, and returns a GPU's index or a backend's name."""
    if value is None:
        return None
    name = value.strip().lower().removeprefix("cuda:")
    if not (name.isascii() and name.isdigit()) and name not in device_names():
        raise typer.BadParameter(f"give a GPU's index, such as 0, or {' or '.join(device_names())}")
    return name


CampaignFile = Annotated[Path, typer.Argument(metavar="CAMPAIGN", help="The campaign's TOML file.")]
MaybeCampaignFile = Annotated[
    Path | None,
    typer.Argument(metavar="CAMPAIGN", help="The campaign's TOML file, or its record folder."),
]
RecordsFolder = Annotated[
    Path | None,
    typer.Option(
        "--records",
        metavar="DIR",
        help="The folder of the campaign's measurements. [default: records/<name>]",
    ),
]
Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="INDEX|cpu",
        callback=_device,
        help="The GPU's index, or cpu for Triton's interpreter. [default: 0]",
    ),
]
Devices = Annotated[
    str | None,
    typer.Option("--devices", metavar="0,1,...", help="Share the work among GPUs of one model."),
]
Ray = Annotated[
    str | None,
    typer.Option(
        "--ray", metavar="ADDRESS", help="Share the work among a Ray cluster's GPUs: HOST:PORT."
    ),
]
Stacks = Annotated[
    list[str] | None,
    typer.Option(
        "--stacks",
        metavar="A,B",
        help="Also use these Python environments. Give their names in the campaign "
        "file, or the paths of their interpreters. "
        "[default: all in the file]",
    ),
]
RetryFailed = Annotated[
    bool,
    typer.Option(
        "--retry-failed", help="Try the configs that failed again, unless they gave wrong results."
    ),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Print every table and every warning in full.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the answer as one JSON document.")]


@dataclass(frozen=True)
class Placement:
    """The devices on which a campaign is measured. The default is this host's first GPU."""

    devices: tuple[str, ...] = ()
    ray: str | None = None
    """A Ray cluster's address. `devices` then applies to each node, and empty means all."""
    card: str | None = None
    """The name of a GPU that this host lacks, for which a dry run plans."""

    @classmethod
    def of(cls, device: str | None, devices: str | None, ray: str | None = None) -> Placement:
        """Checks and combines the values of --device, --devices and --ray."""
        if device is not None and devices is not None:
            raise InputError("--device and --devices are both given.", "Give only one of them.")
        given = device if devices is None else devices
        return cls(() if given is None else _device_list(given), ray)

    @property
    def first(self) -> str | None:
        """The first device that was named, or None if the choice was left open."""
        return self.devices[0] if self.devices else None


def _device_list(given: str) -> tuple[str, ...]:
    form = "Give GPUs' indices, such as 0,1,2,3; or cpu,cpu for two interpreters."
    try:
        devices = [_device(part) or "" for part in given.split(",")]
    except typer.BadParameter:
        raise InputError(f"--devices: '{given}' is not a list of devices.", form) from None
    gpus = [str(int(device)) for device in devices if device.isdigit()]
    if len({"gpu" if device.isdigit() else device for device in devices}) > 1:
        raise InputError(f"--devices: '{given}' mixes kinds of device.", form)
    if len(set(gpus)) < len(gpus):
        raise InputError(f"--devices: '{given}' names a GPU twice.", form)
    return tuple(gpus or devices)


def names(given: list[str] | None) -> list[str] | None:
    """Flattens an option that may be repeated, and may hold several names separated by commas."""
    if not given:
        return None
    return [name.strip() for value in given for name in value.split(",") if name.strip()]
