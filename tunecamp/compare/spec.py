"""Reads what to compare from a comparison file, or from a campaign file and the command line."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tunecamp import codec
from tunecamp.campaign.file import BUNDLED_KERNELS, NO_DONOR, STARTER_DONOR, Campaign, Contents
from tunecamp.compare.arm import Arm
from tunecamp.errors import InputError
from tunecamp.files import user_path
from tunecamp.readers.text import read_text

ROLES = ("baseline", "candidate", "reference")


@dataclass(frozen=True)
class _ComparisonFile:
    """The keys of a comparison file, described in docs/compare.md."""

    baseline: str
    candidate: str
    reference: str | None = None
    campaign: str | None = None
    shapes: list[str] | str | None = None
    band: str | None = None
    predicate: str | None = None


@dataclass(frozen=True)
class ComparisonSpec:
    """Everything that the user has asked of a comparison, before any arm is started."""

    campaign: Campaign
    arms: Mapping[str, Arm]
    """The arms by role, which is one of `ROLES`."""
    shape_lists: Sequence[Path]
    band: str | None = None
    predicate: str | None = None

    @classmethod
    def read(cls, path: Path | None, kernels: str | None) -> ComparisonSpec:
        """Reads a comparison file or a campaign file, or uses the defaults if `path` is None.

        A file is a comparison file if it names a baseline or a candidate. `kernels` is the value of
        `--kernels`.
        """
        data = {} if path is None else _read_toml(path)
        if path is None or not {"baseline", "candidate"} & {key.lower() for key in data}:
            campaign = _campaign(path, kernels)
            return cls(campaign, {}, _campaign_lists(campaign))
        file, folder = codec.load(_ComparisonFile, data, str(path)), path.parent
        campaign = _campaign(folder / file.campaign if file.campaign else None, kernels)
        texts = {role: getattr(file, role) for role in ROLES}
        arms = {role: Arm.parse(text, folder) for role, text in texts.items() if text is not None}
        lists = _shape_list_paths(path, file.shapes or []) or _campaign_lists(campaign)
        return cls(campaign, arms, lists, file.band, file.predicate)

    def with_arms(self, texts: Mapping[str, str], family: str | None) -> ComparisonSpec:
        """A copy with these arms, given as text by role, in place of the file's.

        Every arm that names neither a family nor a route gets `family`.
        """
        arms = {**self.arms, **{role: Arm.parse(text, Path()) for role, text in texts.items()}}
        for role, arm in arms.items():
            if not (arm.family or arm.route):
                arms[role] = replace(arm, family=family)
        return replace(self, arms=arms)


def _shape_list_paths(file: Path, names: list[str] | str) -> list[Path]:
    """The paths of the shape lists that a file names, which are relative to that file."""
    return [file.parent / user_path(n) for n in ([names] if isinstance(names, str) else names)]


def _campaign_lists(campaign: Campaign) -> list[Path]:
    return _shape_list_paths(campaign.path, campaign.contents.shapes)


def _campaign(path: Path | None, kernels: str | None) -> Campaign:
    """The campaign in `path`, or a default one for the named or the bundled kernels."""
    if path is None:
        donor = STARTER_DONOR if kernels in (None, BUNDLED_KERNELS) else NO_DONOR
        return Campaign(Path("command line"), Contents(kernels or BUNDLED_KERNELS, donor))
    if kernels is not None:
        raise InputError(
            f"{path} names the kernels already.",
            "Leave out --kernels, or give one arm `kernels=...`.",
        )
    return Campaign.read(path)


def _read_toml(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(read_text(path, "comparison or campaign file"))
    except (ValueError, RecursionError) as error:
        advice = "Fix the syntax at that place, and run the command again."
        if path.suffix.lower() == ".csv":
            advice = "Give a table of timings with --timings."
        raise InputError(f"{path}: this is not valid TOML: {error}.", advice) from error
