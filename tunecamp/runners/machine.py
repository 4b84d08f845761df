"""The device of this machine. A campaign's stacks take turns on it, and other campaigns wait."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import filelock

from tunecamp.devices import traits_of
from tunecamp.errors import InputError, MachineError
from tunecamp.files import writing
from tunecamp.progress import Progress
from tunecamp.runners.interface import Clock, Runner
from tunecamp.runners.launcher import Launchers
from tunecamp.runners.local import LocalRunner, RunnerSettings
from tunecamp.runners.stacks import Stack


class Machine(Protocol):
    """Where a campaign measures: one device, or several that act as one."""

    @property
    def clock(self) -> Clock: ...

    def open(self, stacks: Mapping[str, Stack]) -> Mapping[str, Runner]:
        """Returns a runner for each stack.

        Each has started and identified itself, but not yet timed.
        """


class LocalMachine:
    """The `Machine` for one device of this computer. Leaving its context ends all its workers."""

    clock = Clock()

    def __init__(
        self, settings: RunnerSettings, progress: Progress, launchers: Launchers | None = None
    ) -> None:
        """The devices of one host share `launchers`, which end when any of them closes."""
        self._settings = settings
        self._progress = progress
        self._launchers = launchers or Launchers(settings.device, settings.kernels.adapter.preload)
        self._runners: dict[str, LocalRunner] = {}
        self._lock: DeviceLock | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            for runner in self._runners.values():
                runner.close()
        finally:
            self._launchers.reaper.close()
            if self._lock is not None:
                self._lock.release()

    def start(self, stacks: Mapping[str, Stack]) -> None:
        """Lets all the stacks begin their imports in parallel.

        Failures are reported later, by `open`.
        """
        for name, stack in stacks.items():
            with suppress(InputError):
                self._runner(name, stack)

    def open(self, stacks: Mapping[str, Stack]) -> dict[str, LocalRunner]:
        runners = {name: self._runner(name, stack) for name, stack in stacks.items()}
        # No stack is waited for until all have been started, so that their imports overlap.
        for runner in runners.values():
            _ = runner.identity
        return runners

    def logs(self) -> dict[Path, str]:
        """What each worker has printed so far. The files are removed when the machine closes."""
        files = sorted(self._launchers.reaper.scratch.glob("*.log"), key=os.path.getmtime)
        return {file: file.read_text("utf-8", "replace") for file in files}

    def _runner(self, name: str, stack: Stack) -> LocalRunner:
        if name not in self._runners:
            launcher = self._launchers.of(name, stack, self._progress)
            runner = LocalRunner(name, launcher, self._settings, self._claim_device, self._progress)
            self._runners[name] = runner
        return self._runners[name]

    def _claim_device(self, claimant: LocalRunner) -> None:
        """Ends the timing workers of the other stacks, and takes the device's lock if need be."""
        for runner in self._runners.values():
            if runner is not claimant:
                runner.renew()  # Its idle GPU context would be counted as another program's.
        if self._lock is None and traits_of(self._settings.device).real_times:
            lock = DeviceLock(claimant.identity.card)
            if not lock.acquire(0):
                claimant.renew()
                self._progress.note("Another campaign is timing on this device. Waiting for it.")
                lock.acquire_or_raise(self._settings.timing.patience_s)
            self._lock = lock


class DeviceLock:
    """A lock on a card that one campaign holds at a time, among all the users of the machine.

    The operating system releases the lock if its holder dies.
    """

    def __init__(self, card: str) -> None:
        # The usual temporary folder is avoided, because schedulers give each job its own.
        shared = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
        self._path = Path(shared) / f"tunecamp-device-{card}.lock"
        # With several devices, each one's thread takes its lock and the main thread releases it.
        self._lock = filelock.FileLock(self._path, mode=0o666, thread_local=False)

    def acquire(self, wait_s: float) -> bool:
        with writing(self._path):
            try:
                self._lock.acquire(timeout=wait_s)
            except filelock.Timeout:
                return False
        return True

    def acquire_or_raise(self, wait_s: float) -> None:
        if not self.acquire(wait_s):
            raise MachineError(
                f"Another campaign has been timing on this device for the last {wait_s:g} s.",
                "Run the same command when it has finished, or choose another GPU with --device.",
            )

    def release(self) -> None:
        self._lock.release()
