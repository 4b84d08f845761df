"""A rig made of processes on this machine: one timing worker, and a pool that compiles for it."""

from __future__ import annotations

import concurrent.futures
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tunecamp.bench.interface import Job, Outcome, Reading, Sensed, Timed
from tunecamp.bench.kernels import Kernels
from tunecamp.bench.launcher import START_TIMEOUT_S, Launcher
from tunecamp.bench.pool import Compiled, CompilePool, usable_cores
from tunecamp.bench.redact import without_paths
from tunecamp.bench.sensors import Sensors, open_sensors
from tunecamp.bench.worker import Worker, WorkerError, WorkerLost
from tunecamp.errors import InputError, InternalError, MachineError, TunecampError
from tunecamp.progress import Progress
from tunecamp.settings import Timing
from tunecamp.store.digest import short_hash
from tunecamp.store.state import Identity, Instrument
from tunecamp.worker.messages import TORCH, Message, Mode, Status, problem_to_json

_MODES: tuple[Mode, ...] = ("graph", "spin", "eager")
_MAX_GROWTH_BYTES = 768 * 2**20
_BATCH_S = 0.2
_LONG_WAIT_S = 10.0


class NoDeviceError(MachineError):
    """The stack started, and its torch sees no GPU."""


@dataclass(frozen=True)
class Assignment:
    """What every rig of one campaign has in common."""

    kernels: Kernels
    device: str
    """A GPU's index, or `cpu` for Triton's interpreter."""
    timing: Timing
    dtypes: Sequence[str]
    cpu_card: str | None = None
    """Among several interpreters, what stands in for this one's serial number."""


class LocalRig:
    def __init__(
        self,
        name: str,
        launcher: Launcher,
        assignment: Assignment,
        claim_device: Callable[[LocalRig], None],
        progress: Progress,
    ) -> None:
        """`claim_device` returns once nothing else of tunecamp's is on the device."""
        self._name = name
        self._launcher = launcher
        self._assignment = assignment
        self._timing = assignment.timing
        self._claim_device = claim_device
        self._progress = progress
        self._worker: Worker | None = None
        self._prepared = False
        self._settled_bytes: int | None = None
        self._sha256_by_role: dict[str, str] = {}
        self._times_us: dict[tuple[str, str, str | None], float] = {}
        """By family, case and config: the last time, which spares the next job its calibration."""
        self._pool: CompilePool | None = None
        self._warned_of_pool = False
        self.sensors = Sensors()

    @cached_property
    def identity(self) -> Identity:
        facts = self.ask("identify")
        if target := facts.pop("target", None):
            uuid = facts.pop("uuid")
            self.sensors = open_sensors(target["backend"], uuid)
            facts |= {
                "backend": target["backend"],
                "card": short_hash(uuid),
                "driver": self.sensors.driver,
            }
            self._pool = CompilePool(
                lambda: self._start("compile", target=target),
                self._timing.compile_workers or usable_cores(),
                self._timing.compile_timeout_s,
            )
        elif self._assignment.cpu_card:
            facts["card"] = self._assignment.cpu_card
        return Identity(**facts, kernels_sha256=next(iter(self._sha256_by_role.values()), ""))

    @cached_property
    def instrument(self) -> Instrument:
        self._claim_device(self)
        refused: dict[str, str] = {}
        wanted = "eager" if self._assignment.device == "cpu" else self._timing.mode
        spacing, separator_us = self._timing.spacing or "apart", None
        for mode in _MODES if wanted == "auto" else (wanted,):
            try:
                resolution_us = self._timer().call("resolution", START_TIMEOUT_S, mode=mode)
                if spacing == "apart":
                    separator_us = self._timer().call("separator_time", START_TIMEOUT_S, mode=mode)
            except (WorkerError, WorkerLost) as error:
                refused[mode] = without_paths(str(error))
                self.renew()  # A capture that fails can leave the context unusable.
                continue
            peaks = self.ask("ceilings", dtypes=list(self._assignment.dtypes))
            return Instrument(
                mode,
                self._timing.cache,
                resolution_us,
                peaks["flops"],
                peaks["bytes_per_s"],
                refused,
                spacing,
                separator_us,
            )
        reasons = "; ".join(f"{mode}: {reason}" for mode, reason in refused.items())
        raise MachineError(
            f"Stack '{self._name}' cannot time on this device ({reasons}).",
            'Set `mode = "auto"` under [timing], or run `tunecamp doctor`.',
        )

    def ask(self, question: str, **arguments: Any) -> Any:
        try:
            return self._timer().call(question, START_TIMEOUT_S, **arguments)
        except (WorkerError, WorkerLost) as error:
            self.renew()
            if question in ("identify", "ceilings", "reading", "prepare"):
                raise MachineError(
                    f"Stack '{self._name}' could not use the device: {error}.",
                    "Check it with `tunecamp doctor`, then run the same command again.",
                ) from error
            raise self._plugin_fault(str(error)) from error

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        return self._as_compiled([(job, list(self._compiles(job).values())) for job in jobs])

    def compile_with(self, twin: LocalRig) -> None:
        """Takes the twin's compile pool for its own, if they differ in nothing but the card."""
        if self.identity == replace(twin.identity, card=self.identity.card):
            self._pool = twin._pool  # Ours has started no workers: it does so on first use.

    def vet(self, job: Job) -> Outcome | None:
        for arm, compile in self._compiles(job).items():
            if failure := compile.result():
                return replace(failure, culprit="donor" if arm == "donor" else "config")
        return Outcome("ok") if job.stage == "limit" else None

    def run(self, job: Job) -> Outcome:
        outcome = self._run_once(job)
        # Memory may have gone to earlier candidates, so only a new process can assign the blame.
        return self._run_once(job) if outcome.status == "out_of_memory" else outcome

    def read(self) -> Reading:
        self._claim_device(self)
        try:
            time_us = self._timer().call("reading", self._timing.launch_timeout_s)
        except (WorkerError, WorkerLost):
            self.renew()
            time_us = self.ask("reading")
        return Reading(time_us, self.sense())

    def sense(self) -> Sensed:
        return self.sensors.sense(own_processes=int(self._worker is not None))

    def renew(self) -> None:
        if self._worker is not None:
            self._worker.kill()
        self._worker, self._prepared, self._settled_bytes = None, False, None

    def close(self) -> None:
        self._launcher.close()
        if self._pool is not None:
            self._pool.close()

    def _compiles(self, job: Job) -> dict[str, Compiled]:
        if self._pool is None:
            return {}
        return {
            arm: self._pool.submit(
                job.family, job.case.problem, config, compile=job.stage != "limit"
            )
            for arm, config in (("config", job.config), ("donor", job.donor))
            if config is not None and config != TORCH
        }

    def _as_compiled(self, pending: list[tuple[Job, list[Compiled]]]) -> Iterator[Job]:
        idle_since, dropped, told = math.inf, list[Compiled](), False
        while pending:
            waiting = []
            idle_s = time.monotonic() - idle_since
            for job, compiles in pending:
                if all(compile.done() for compile in compiles):
                    yield job
                    idle_since = time.monotonic()
                elif job.wait_s is None or idle_s <= job.wait_s:
                    waiting.append((job, compiles))
                else:
                    dropped += compiles
            if pending := waiting:
                if not told and time.monotonic() - idle_since > _LONG_WAIT_S:
                    told = True
                    self._tell_of_wait([job for job, _ in pending])
                # Jobs are taken in batches, because those of one problem share its reference.
                concurrent.futures.wait(pending[-1][1] + pending[0][1], _BATCH_S)
        if self._pool and dropped:
            self._pool.abandon(dropped)  # Only now, since the other jobs may have shared them.
        if self._pool and self._pool.unavailable and not self._warned_of_pool:
            self._warned_of_pool = True
            self._progress.note(
                f"Stack '{self._name}' compiles on one core, because the kernels do not load "
                f"without a GPU: {self._pool.unavailable}"
            )

    def _tell_of_wait(self, jobs: Sequence[Job]) -> None:
        first = jobs[0]
        self._progress.note(
            f"Waiting for the compiles of {len(jobs)} job(s), such as {first.family} with "
            f"{first.key.config} on {first.case.id}. Each may take "
            f"{self._timing.compile_timeout_s:g} s."
        )

    def _run_once(self, job: Job) -> Outcome:
        configs = {"config": job.key.config, "donor": job.key.donor_config}
        subjects = {arm: (job.family, job.case.id, config) for arm, config in configs.items()}
        expected_us = {arm: self._times_us.get(subject) for arm, subject in subjects.items()}
        request = {"call": "measure", "job": job_request(job, expected_us)}
        answer = self._call(job, request, {"call": "reading"})
        if isinstance(answer, Outcome):
            return answer
        arms: Message = {a: Timed(**answer[a]) for a in ("config", "donor") if a in answer}
        for arm, timed in arms.items():
            self._times_us[subjects[arm]] = statistics.median_high(timed.samples_us)
        after = self._posted_reading()
        self._renew_if_grown()
        return Outcome(**answer | arms, after=after)

    def _posted_reading(self) -> Reading | None:
        """The worker goes straight from a job to its reading, and the card is sensed meanwhile."""
        if self._worker is None:
            return None
        sensed = self.sense()
        try:
            return Reading(self._worker.answer(self._timing.launch_timeout_s), sensed)
        except (WorkerError, WorkerLost):
            self.renew()
            return None

    def _call(self, job: Job, *requests: Message) -> Message | Outcome:
        """The timing worker's first answer or, if it died or hung on the job, the failure."""
        worker, timing = self._prepared_timer(), self._timing
        deadlines_s = {
            "setup": max(START_TIMEOUT_S, timing.launch_timeout_s),
            "compile": timing.compile_timeout_s,
            "launch": timing.launch_timeout_s,
        }
        worker.post(*requests)
        try:
            answer: Message = worker.answer(START_TIMEOUT_S, deadlines_s)
        except WorkerError as error:
            self.renew()
            if error.kind in ("OSError", "PermissionError"):  # Not a missing file of the plug-in.
                raise MachineError(
                    f"Stack '{self._name}' failed for a reason that is no config's fault: {error}.",
                    "Check the free space and permissions of Triton's cache, then run it again.",
                ) from error
            where = f"{job.family} on {job.case.id}"
            if error.kind == "PluginError":
                cause = str(error).removeprefix("PluginError: ")
                raise self._plugin_fault(f"{where}: {cause}") from error
            raise InternalError(
                f"tunecamp's own code failed on stack '{self._name}', for {where}: {error}."
            ) from error
        except WorkerLost as lost:
            self.renew()
            if lost.phase == "" and not lost.killed:
                raise MachineError(
                    f"Stack '{self._name}' lost its worker between two measurements: {lost}.",
                    "Run the same command again. If it recurs, check with `tunecamp doctor`.",
                ) from lost
            if lost.phase == "setup" and not lost.killed:
                raise self._plugin_fault(f"{job.family} on {job.case.id}: {lost}") from lost
            return Outcome(
                _status(lost), str(lost), "donor" if lost.culprit == "donor" else "config"
            )
        if answer.pop("fatal", False):
            self.renew()
        return answer

    def _renew_if_grown(self) -> None:
        if self._worker is not None:
            self._settled_bytes = self._settled_bytes or self._worker.memory_bytes
            if self._worker.memory_bytes > self._settled_bytes + _MAX_GROWTH_BYTES:
                self.renew()

    def _prepared_timer(self) -> Worker:
        instrument = self.instrument
        self._claim_device(self)
        if not self._prepared:
            self.ask(
                "prepare",
                mode=instrument.mode,
                resolution_us=instrument.resolution_us,
                separator_us=instrument.separator_us,
                cache=instrument.cache,
                backend=self.identity.backend,
            )
            self._prepared = True
        return self._timer()

    def _timer(self) -> Worker:
        while self._worker is None:
            try:
                self._worker = self._start_own()
            except (WorkerError, WorkerLost) as error:
                if not (self._launcher.forks and "forked subprocess" in str(error)):
                    raise self._start_fault(error) from error
                self._launcher.forks = False
        return self._worker

    def _start_own(self) -> Worker:
        return self._start("time", device=self._assignment.device)

    def _start(self, role: str, **settings: Any) -> Worker:
        where = self._assignment.kernels.request
        worker = self._launcher.start()
        settings["phases"] = str(worker.phases)
        try:
            sha256 = worker.call("start", START_TIMEOUT_S, role=role, kernels=where, **settings)
            # By role, since a library may import other kernels in a process that sees no GPU.
            if sha256 != self._sha256_by_role.setdefault(role, sha256):
                raise self._plugin_fault("the source was edited while it was being measured")
        except BaseException:
            worker.kill()
            raise
        return worker

    def _start_fault(self, error: WorkerError | WorkerLost) -> TunecampError:
        kind, _, cause = str(error).partition(": ")
        if kind == "NoDevice":
            return NoDeviceError(
                f"Stack '{self._name}': {cause}.",
                "Install a GPU build of torch, or use the interpreter with --device cpu.",
            )
        if kind == "PluginError":
            return self._plugin_fault(cause)
        if "out of memory" in cause or "busy or unavailable" in cause:
            return MachineError(
                f"Stack '{self._name}' could not open the device: {error}.",
                "Stop whatever else uses it, then run the same command again.",
            )
        return InputError(
            f"Stack '{self._name}' failed to start: {error}.",
            "It needs Python 3.10 or later, torch and Triton. Check its interpreter and variables.",
        )

    def _plugin_fault(self, cause: str) -> InputError:
        kernels = self._assignment.kernels
        return InputError(
            f"{kernels.path or kernels.name}: on stack '{self._name}', {cause}.",
            "Correct the kernels, then run the same command again.",
        )


def job_request(job: Job, expected_us: Message) -> Message:
    return {
        "family": job.family,
        "problem": problem_to_json(job.case.problem),
        "config": dict(job.config),
        "donor": None if job.donor is None else dict(job.donor),
        "rounds": job.rounds,
        "brief": job.stage == "coarse",
        "fresh": job.fresh,
        "candidate": job.candidate,
        "checked_repeatedly": job.stage in ("donor", "final", "confirm") and job.config != TORCH,
        "seed": job.repeat + 1 if job.fresh else 0,
        "placement": short_hash(tuple(job.key)),
        "expected_us": expected_us,
    }


def _status(lost: WorkerLost) -> Status:
    if lost.killed:
        return "out_of_memory"
    if lost.phase == "compile":
        return "compile_timeout" if lost.timed_out else "compile_error"
    return "launch_timeout" if lost.timed_out else "crashed"
