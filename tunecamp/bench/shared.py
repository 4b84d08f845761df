"""Rigs that stay on the device side by side, so that their samples can take turns."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tunecamp.bench.interface import Job, Outcome, Sensed
from tunecamp.bench.kernels import Kernels
from tunecamp.bench.local import Assignment, LocalRig, job_request
from tunecamp.bench.machine import LocalMachine
from tunecamp.bench.stacks import Stack
from tunecamp.bench.worker import Worker
from tunecamp.progress import Progress
from tunecamp.worker.messages import Message


class Failed(Exception):
    """A step of an arm failed."""

    def __init__(self, slot: str, outcome: Outcome) -> None:
        super().__init__(outcome.reason)
        self.outcome = replace(outcome, culprit="donor" if slot == "donor" else "config")


class SharedRig(LocalRig):
    """Times an arm in steps: hold it, sample it any number of times, release it."""

    own_processes: Callable[[], int]

    @property
    def running(self) -> bool:
        return self._worker is not None

    def restart(self) -> None:
        self.renew()
        self._timer()

    def hold(self, slot: str, job: Job) -> int:
        """Checks the job's config. Returns how many binaries the worker had to compile."""
        return int(self._step("hold", slot, job, job=job_request(job, expected_us={}))["compiled"])

    def sample_us(self, slot: str, job: Job) -> float:
        return float(self._step("sample", slot, job)["sample_us"])

    def release(self, slot: str, job: Job) -> Message:
        """The fields of the arm's `Timed`, but for its samples."""
        return dict(self._step("release", slot, job)["facts"])

    def tidy(self) -> None:
        """Call when nothing is held."""
        self._renew_if_grown()

    def sense(self) -> Sensed:
        return self.sensors.sense(own_processes=self.own_processes())

    def _step(self, method: str, slot: str, job: Job, /, **arguments: object) -> Message:
        answer = self._call(job, {"call": method, "slot": slot, **arguments})
        if isinstance(answer, Outcome):
            raise Failed(slot, answer)
        if answer["status"] != "ok":
            raise Failed(slot, Outcome(answer["status"], answer["reason"]))
        return answer


class AbsentRig(LocalRig):
    """Describes and compiles for the target that its assignment names as the device."""

    def _start_own(self) -> Worker:
        return self._start("inspect", target=self._assignment.device)


class SharedMachine(LocalMachine):
    """Each rig may have kernels of its own. Those of one stack fork from one server."""

    def __init__(self, assignment: Assignment, progress: Progress) -> None:
        super().__init__(assignment, progress)
        self._claimed = False

    @property
    def scratch(self) -> Path:
        """A folder that is removed however the command ends."""
        return self._launchers.warden.scratch

    def shared_rig(self, name: str, stack: Stack, kernels: Kernels) -> SharedRig:
        rig = self._added(SharedRig, name, stack, kernels)
        assert isinstance(rig, SharedRig)
        rig.own_processes = self._own_processes
        return rig

    def absent_rig(self, name: str, stack: Stack, kernels: Kernels) -> LocalRig:
        return self._added(AbsentRig, name, stack, kernels)

    def renew(self) -> None:
        """Gives every rig a new process. Each takes seconds to open a GPU, so all start at once."""
        rigs = [rig for rig in self._rigs.values() if isinstance(rig, SharedRig)]
        threads = ThreadPoolExecutor(len(rigs))
        try:
            list(threads.map(SharedRig.restart, rigs))
        finally:
            threads.shutdown(wait=False)  # After Ctrl-C, closing the machine frees them.

    def _added(self, kind: type[LocalRig], name: str, stack: Stack, kernels: Kernels) -> LocalRig:
        launcher = self._launchers.of(name, stack, self._progress)
        assignment = replace(self._assignment, kernels=kernels)
        rig = kind(name, launcher, assignment, self._claim_device, self._progress)
        self._rigs[str(len(self._rigs))] = rig
        return rig

    def _own_processes(self) -> int:
        return sum(isinstance(rig, SharedRig) and rig.running for rig in self._rigs.values())

    def _claim_device(self, claimant: LocalRig) -> None:
        if not self._claimed:
            super()._claim_device(claimant)
            self._claimed = True
