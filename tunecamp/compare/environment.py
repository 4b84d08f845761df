"""Where an arm runs: a stack, and one version of the kernels' source."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from tunecamp.adapters import Kernels
from tunecamp.campaign.file import Campaign
from tunecamp.compare.arm import Arm
from tunecamp.errors import InputError
from tunecamp.files import writing
from tunecamp.runners.shared import SharedMachine, SharedRunner
from tunecamp.runners.stacks import Stack
from tunecamp.store.state import TUNING_STACK
from tunecamp.tables import git

_CODE_AND_TABLES = (".py", ".json")
_SMALL_FILE_BYTES = 2**16
_LOADER = "from tunecamp.worker.import_revision import load\n\nload(__name__, {!a}, {!a}, {!a})\n"
"""The text of a small module that stands in for the plug-in, and imports it from the copy."""


@dataclass(frozen=True)
class ArmEnvironment:
    """The stack and the kernels of an arm. Arms with equal environments can share a process."""

    stack_name: str
    kernels: Kernels
    revision: str | None
    stack: Stack = field(compare=False)

    @classmethod
    def of(cls, arm: Arm, campaign: Campaign, scratch: Path) -> ArmEnvironment:
        """Finds the arm's stack and kernels. A revision that it names is copied into `scratch`."""
        try:
            name, stack = _stack(arm, campaign)
            kernels = Kernels.locate(arm.kernels, arm.folder) if arm.kernels else campaign.kernels()
            if arm.revision is None:
                return cls(name, kernels, kernels.revision(), stack)
            return cls(name, *_at_revision(kernels, arm.revision, scratch), stack)
        except InputError as error:
            raise arm.fault(error.cause, error.next_step) from error

    def runner(self, machine: SharedMachine) -> SharedRunner:
        """A new runner on `machine` for this stack and these kernels."""
        return machine.shared_runner(self.stack_name, self.stack, self.kernels)


def _stack(arm: Arm, campaign: Campaign) -> tuple[str, Stack]:
    """The name and settings of the arm's stack, given by its name or an interpreter's path."""
    given = arm.stack or TUNING_STACK
    if given not in (TUNING_STACK, *campaign.contents.stacks) and (arm.folder / given).exists():
        given = str((arm.folder / given).absolute())
    return list(campaign.stacks([given]).items())[-1]


def _at_revision(kernels: Kernels, revision: str, scratch: Path) -> tuple[Kernels, str]:
    """Copies the kernels at `revision` into `scratch`, and returns them with the commit's id.

    The repository itself is not changed.
    """
    if (sources := kernels.adapter.sources(kernels)) is None:
        raise InputError(
            f"The kernels '{kernels.name}' have no known source, so they have no revisions.",
            "Name them by their path. An adapter must also define `sources`.",
        )
    entry = sources.entry.resolve()
    commit = git.commit_of(entry.parent, revision)
    top = Path(os.fsdecode(git.run(entry.parent, "rev-parse", "--show-toplevel")).rstrip("\n"))
    needed = sources.folder.resolve() if sources.folder else top
    files = git.files(top, commit, needed.relative_to(top).as_posix())
    blobs = {name: blob for name, blob in files.items() if _may_be_read(top / name, blob, entry)}
    if (inside := entry.relative_to(top).as_posix()) not in blobs:
        raise InputError(
            f"{entry}: revision '{revision}' does not have this file.",
            "Name a revision in which the kernels are committed.",
        )
    with writing(scratch):
        root = Path(tempfile.mkdtemp(dir=scratch))
        copy, loader = root / "revision", root / entry.name
        for name, data in zip(blobs, git.contents(top, list(blobs.values())), strict=True):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(data)
        if kernels.checkout:
            checkout = copy / Path(kernels.checkout).resolve().relative_to(top)
            return replace(kernels, checkout=str(checkout)), commit
        loader.write_text(_LOADER.format(str(top), str(copy), inside), encoding="ascii")
    return replace(kernels, path=str(loader)), commit


def _may_be_read(path: Path, blob: git.Blob, entry: Path) -> bool:
    """Whether the kernels may need this file. Large data outside their package is not copied."""
    own = entry.name == "__init__.py" and path.is_relative_to(entry.parent)
    return own or path.suffix in _CODE_AND_TABLES or blob.size <= _SMALL_FILE_BYTES
