"""Runners whose workers stay on the device together, so that their samples can be interleaved."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from tunecamp.adapters import Kernels
from tunecamp.jobs import Job, Result, Samples, Sensed
from tunecamp.progress import Progress
from tunecamp.runners.local import LocalRunner, RunnerSettings
from tunecamp.runners.machine import LocalMachine
from tunecamp.runners.process import Worker
from tunecamp.runners.stacks import Stack
from tunecamp.worker.messages import job_to_json

R = TypeVar("R", bound=LocalRunner)


class ArmFailed(Exception):
    """A step of one arm failed. `result` holds the failure, blamed on that arm."""

    def __init__(self, slot: str, result: Result) -> None:
        super().__init__(result.reason)
        self.result = replace(result, culprit="donor" if slot == "donor" else "config")


class SharedRunner(LocalRunner):
    """Times an arm in three steps: `hold` it, sample it any number of times, and `release` it."""

    own_processes: Callable[[], int]

    @property
    def running(self) -> bool:
        return self._worker is not None

    def restart(self) -> None:
        self.renew()
        self._timing_worker()

    def hold(self, slot: str, job: Job) -> int:
        """Checks the config of the job. Returns how many binaries the worker had to compile."""
        return self._step("hold", slot, job, job=job_to_json(job)).compiled

    def sample_us(self, slot: str, job: Job) -> float:
        return cast(Samples, self._step("sample", slot, job).config).samples_us[0]

    def release(self, slot: str, job: Job, samples_us: list[float]) -> Samples:
        """Checks the arm again and frees it. Returns `samples_us` with what the checks found."""
        return replace(
            cast(Samples, self._step("release", slot, job).config), samples_us=samples_us
        )

    def sense(self) -> Sensed:
        return self.sensors.sense(own_processes=self.own_processes())

    def _step(self, method: str, slot: str, job: Job, /, **arguments: object) -> Result:
        result = self._call(job, {"call": method, "slot": slot, **arguments})
        if result.status != "ok":
            raise ArmFailed(slot, result)
        return result


class InspectRunner(LocalRunner):
    """Describes and compiles kernels with no GPU. Its settings give a target as the device."""

    def _start_timing_worker(self) -> Worker:
        return self._start("inspect", target=self._settings.device)


class SharedMachine(LocalMachine):
    """A machine whose runners may each load different kernels.

    Those of a stack share a fork server.
    """

    def __init__(self, settings: RunnerSettings, progress: Progress) -> None:
        super().__init__(settings, progress)
        self._claimed = False

    @property
    def scratch(self) -> Path:
        """A folder that is removed however the command ends."""
        return self._launchers.reaper.scratch

    def shared_runner(self, name: str, stack: Stack, kernels: Kernels) -> SharedRunner:
        runner = self._added(SharedRunner, name, stack, kernels)
        runner.own_processes = self._own_processes
        return runner

    def inspect_runner(self, name: str, stack: Stack, kernels: Kernels) -> LocalRunner:
        return self._added(InspectRunner, name, stack, kernels)

    def renew(self) -> None:
        """Gives every runner a new process. Opening a GPU takes seconds, so all start at once."""
        runners = [runner for runner in self._runners.values() if isinstance(runner, SharedRunner)]
        threads = ThreadPoolExecutor(len(runners))
        try:
            list(threads.map(SharedRunner.restart, runners))
        finally:
            # After Ctrl-C, the threads end when the machine is closed.
            threads.shutdown(wait=False)

    def _added(self, kind: type[R], name: str, stack: Stack, kernels: Kernels) -> R:
        launcher = self._launchers.of(name, stack, self._progress)
        settings = replace(self._settings, kernels=kernels)
        runner = kind(name, launcher, settings, self._claim_device, self._progress)
        self._runners[str(len(self._runners))] = runner
        return runner

    def _own_processes(self) -> int:
        return sum(
            isinstance(runner, SharedRunner) and runner.running for runner in self._runners.values()
        )

    def _claim_device(self, claimant: LocalRunner) -> None:
        """Claims the device only once, because all the workers must stay on it together."""
        if not self._claimed:
            super()._claim_device(claimant)
            self._claimed = True
