"""What the stages of one command share: the campaign, its records, the stacks and the bench."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from tunecamp.bench import Bench
from tunecamp.campaign.file import NAME, Campaign, as_name
from tunecamp.errors import InputError, TunecampError
from tunecamp.progress import Progress
from tunecamp.runners.interface import Runner
from tunecamp.runners.machine import Machine
from tunecamp.runners.stacks import Stack
from tunecamp.store.records import Records
from tunecamp.store.state import TUNING_STACK

T = TypeVar("T")


class _RecordedRows:
    """Lets the bench store its rows in a campaign's records."""

    def __init__(self, records: Records) -> None:
        self._records, self.rows, self.append = records, records.rows, records.append

    def void(self, level: str) -> None:
        self._records.state.void_levels.append(level)
        self._records.save()


class CampaignRun:
    """One command's work on a campaign. It starts the stacks and runs the stages."""

    def __init__(
        self, campaign: Campaign, records: Records, machine: Machine, progress: Progress
    ) -> None:
        self.campaign = campaign
        self.records = records
        self.progress = progress
        self.clock = machine.clock
        self._machine = machine
        patience_s = campaign.contents.timing.patience_s
        self.bench = Bench({}, patience_s, progress, _RecordedRows(records), machine.clock)
        self._last_recorded = time.monotonic()

    def open(self, stacks: Mapping[str, Stack]) -> dict[str, Runner]:
        """Starts the stacks, and refuses any that conflicts with another or with the records."""
        runners: dict[str, Runner] = {}
        for given, runner in self._machine.open(stacks).items():
            for name, other in runners.items():
                if clash := mismatch(other, runner):
                    raise self.campaign.fault(f"stacks '{name}' and '{given}' {clash[0]}", clash[1])
            name = given if NAME.fullmatch(given) else self._name_for(runner, {*stacks, *runners})
            runners[name] = runner
        device = runners[TUNING_STACK].identity.device
        if self.records.started and (theirs := self.records.state.tuning.identity.device) != device:
            raise InputError(
                f"{self.records.folder}: these records came from {theirs}, and this is {device}.",
                f"Resume them on {theirs}, or start new ones in another folder with --records.",
            )
        self.bench.runners |= runners
        return runners

    def run_stage(self, name: str, stage: Callable[[], T]) -> T:
        """Runs a stage on the bench. The records note that it has begun, and when it has ended."""
        state = self.records.state
        state.unfinished = sorted({*state.unfinished, name})
        self.records.checkpoint()
        try:
            result = self.bench.run(stage)
        except (KeyboardInterrupt, TunecampError):
            with suppress(TunecampError):  # A full disk must not hide why the stage stopped.
                self._record_duration(name)
            raise
        self.records.measurements.compact()
        state.unfinished.remove(name)
        self._record_duration(name)
        return result

    def _record_duration(self, stage: str) -> None:
        """Adds the time since the last call to the stage's total, and saves the state."""
        seconds, now = self.records.state.seconds, time.monotonic()
        seconds[stage] = round(seconds.get(stage, 0.0) + now - self._last_recorded, 1)
        self._last_recorded = now
        self.records.checkpoint()

    def _name_for(self, runner: Runner, taken: set[str]) -> str:
        """Names a stack that was given by path after its Triton, since records hold no paths."""
        fingerprint = runner.identity.fingerprint
        recorded = self.records.state.stacks if self.records.started else {}
        for name, stack in recorded.items():
            if stack.identity.fingerprint == fingerprint and name not in taken:
                return name
        name = as_name(f"triton-{runner.identity.triton}")
        return f"{name}-{fingerprint[:6]}" if name in taken or name in recorded else name


def mismatch(first: Runner, second: Runner) -> tuple[str, str] | None:
    """Returns why two stacks cannot be in one campaign and what to do about it, or None."""
    ours, theirs = first.identity, second.identity
    if ours.fingerprint == theirs.fingerprint:
        return (
            f"are the same software ({ours}), so one cannot check the other.",
            "Give each its own torch or Triton. Check that its `python`, and the folders on its "
            "PYTHONPATH, exist and hold the other release.",
        )
    if ours.device != theirs.device:
        return (
            f"see different devices: {ours.device} and {theirs.device}.",
            "Remove whatever changes the visible devices from the stack's `env`.",
        )
    if ours.kernels_sha256 != theirs.kernels_sha256:
        return (
            "load different source for the kernels.",
            "Name the kernels by path, so that every stack loads the same files.",
        )
    return None
