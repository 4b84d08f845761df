"""What the measuring stages share: open stacks, and a way to get jobs answered and recorded."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from tunecamp.bench.fleet import FleetRig
from tunecamp.bench.fleet_meter import FleetMeter
from tunecamp.bench.interface import Job, Rig
from tunecamp.bench.machine import Machine
from tunecamp.bench.meter import Meter
from tunecamp.bench.stacks import Stack
from tunecamp.campaign.file import NAME, Campaign, as_name
from tunecamp.errors import InputError, TunecampError
from tunecamp.progress import Progress
from tunecamp.store.records import Records
from tunecamp.store.row import Key, Row
from tunecamp.store.state import TUNING_STACK

T = TypeVar("T")


class _BaselineReset(Exception):
    """Rows that a stage has already used no longer count."""


class Workbench:
    def __init__(
        self, campaign: Campaign, records: Records, machine: Machine, progress: Progress
    ) -> None:
        self.campaign = campaign
        self.records = records
        self.progress = progress
        self.clock = machine.clock
        self._machine = machine
        self._meters: dict[str, Meter | FleetMeter] = {}
        self._voided = 0
        self._lap = time.monotonic()

    def open(self, stacks: Mapping[str, Stack]) -> dict[str, Rig]:
        """Starts the stacks, and refuses any that cannot stand beside the others or the records."""
        rigs: dict[str, Rig] = {}
        for given, rig in self._machine.open(stacks).items():
            for name, other in rigs.items():
                if clash := mismatch(other, rig):
                    raise self.campaign.fault(f"stacks '{name}' and '{given}' {clash[0]}", clash[1])
            rigs[given if NAME.fullmatch(given) else self._name_for(rig, {*stacks, *rigs})] = rig
        device = rigs[TUNING_STACK].identity.device
        if self.records.started and (theirs := self.records.state.tuning.identity.device) != device:
            raise InputError(
                f"{self.records.folder}: these records came from {theirs}, and this is {device}.",
                f"Resume them on {theirs}, or start new ones in another folder with --records.",
            )
        return rigs

    def measure(
        self, stack: str, rig: Rig, jobs: Iterable[Job], title: str, known: dict[Key, Row]
    ) -> None:
        """Adds to `known` a row for each job that it lacks. Each is in the journal first."""
        missing = list({job.key: job for job in jobs if job.key not in known}.values())
        if not missing:
            return
        self.progress.begin(title, len(missing))
        voided = self._voided
        for row in self._meter(stack, rig).measure(missing):
            self.records.append(row)
            if row.status != "disturbed":
                known[row.key] = row
                self.progress.advance()
        if self._voided != voided:
            raise _BaselineReset

    def run_stage(self, name: str, stage: Callable[[], T]) -> T:
        """Runs it again from the records whenever the guard finds that some of them are void."""
        state = self.records.state
        state.unfinished = sorted({*state.unfinished, name})
        self.records.checkpoint()
        try:
            while True:
                try:
                    result = stage()
                    break
                except _BaselineReset:
                    continue
        except (KeyboardInterrupt, TunecampError):
            with suppress(TunecampError):  # A full disk must not hide why the stage stopped.
                self._charge(name)
            raise
        self.records.measurements.compact()
        state.unfinished.remove(name)
        self._charge(name)
        return result

    def _charge(self, stage: str) -> None:
        seconds, now = self.records.state.seconds, time.monotonic()
        seconds[stage] = round(seconds.get(stage, 0.0) + now - self._lap, 1)
        self._lap = now
        self.records.checkpoint()

    def _meter(self, name: str, rig: Rig) -> Meter | FleetMeter:
        if name not in self._meters:
            patience_s = self.campaign.contents.timing.patience_s
            self._meters[name] = (
                FleetMeter(name, rig, patience_s, self._record_void, self.progress, self.clock)
                if isinstance(rig, FleetRig)
                else Meter(name, rig, patience_s, self._void, self.progress, self.clock)
            )
        return self._meters[name]

    def _record_void(self, level: str) -> None:
        self._voided += 1
        self.records.state.void_levels.append(level)
        self.records.save()

    def _void(self, level: str) -> None:
        self._record_void(level)
        raise _BaselineReset

    def _name_for(self, rig: Rig, taken: set[str]) -> str:
        """A stack given by path is named for its Triton, since records hold no paths."""
        fingerprint = rig.identity.fingerprint
        recorded = self.records.state.stacks if self.records.started else {}
        for name, stack in recorded.items():
            if stack.identity.fingerprint == fingerprint and name not in taken:
                return name
        name = as_name(f"triton-{rig.identity.triton}")
        return f"{name}-{fingerprint[:6]}" if name in taken or name in recorded else name


def mismatch(first: Rig, second: Rig) -> tuple[str, str] | None:
    """Why two stacks cannot be in one campaign, and the next step."""
    ours, theirs = first.identity, second.identity
    if ours.fingerprint == theirs.fingerprint:
        return (
            f"are the same software ({ours}), so one cannot check the other.",
            "Give each its own torch or Triton; check `python` and PYTHONPATH.",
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
