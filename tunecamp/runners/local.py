"""The runner for this machine, which has one timing worker and a pool of workers that compile."""

from __future__ import annotations

import concurrent.futures
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import psutil

from tunecamp.adapters import Kernels
from tunecamp.devices import open_sensors, target_for, traits_of
from tunecamp.devices.sensors import Sensors
from tunecamp.errors import InputError, InternalError, MachineError, TunecampError
from tunecamp.jobs import TORCH, Job, Reading, Result, Sensed, Status
from tunecamp.progress import Progress
from tunecamp.runners.calibration import COMMON_DTYPES, ProbeFailed, calibrate
from tunecamp.runners.launcher import START_TIMEOUT_S, Launcher
from tunecamp.runners.pool import Compiled, CompilePool, usable_cores
from tunecamp.runners.process import Worker, WorkerError, WorkerLost
from tunecamp.settings import Timing
from tunecamp.store.digest import short_hash
from tunecamp.store.redact import without_paths
from tunecamp.store.state import Identity, Instrument
from tunecamp.system import SYSTEM
from tunecamp.worker.messages import Failure, Message, job_to_json, result_from_json

_MEMORY_SHARE = 32
_LEAST_GROWTH_BYTES, _MOST_GROWTH_BYTES = 768 * 2**20, 4 * 2**30
_BATCH_S = 0.2
_LONG_WAIT_S = 10.0


class NoDeviceError(MachineError):
    """The stack started, but its torch does not see the device."""


@dataclass(frozen=True)
class RunnerSettings:
    """The settings that all the runners of one campaign share."""

    kernels: Kernels
    device: str
    """The index of a GPU, or the name of a backend, such as `cpu` for Triton's interpreter."""
    timing: Timing
    dtypes: Sequence[str] | None
    """The dtypes whose peak rates are measured. None stands for those that the kernels take."""
    card_name: str | None = None
    """The name of the card in records, if there are several devices and they have no UUIDs."""
    absent_card: str | None = None
    """The name of a GPU that this machine lacks. The runner can then plan for it, but not time."""


class LocalRunner:
    """A `Runner` that replaces its timing worker when that crashes, hangs or grows too large."""

    def __init__(
        self,
        name: str,
        launcher: Launcher,
        settings: RunnerSettings,
        claim_device: Callable[[LocalRunner], None],
        progress: Progress,
    ) -> None:
        """`claim_device` must return only when no other process of tunecamp is using the device."""
        self._name = name
        self._launcher = launcher
        self._settings = settings
        self._timing = settings.timing
        self._claim_device = claim_device
        self._progress = progress
        self._worker: Worker | None = None
        self._prepared = False
        self._first_bytes: int | None = None
        self._allowed_growth_bytes = allowed_growth_bytes()
        self._sha256_by_role: dict[str, str] = {}
        self._times_us: dict[tuple[str, str, str | None], float] = {}
        """The last time of each family, case and config, with which a job can skip calibrating."""
        self._allowed: set[tuple[str, str, str | None]] = set()
        """Those of them that `skip` has allowed. It may be slow, so no repeat asks it again."""
        self._pool: CompilePool | None = None
        self._warned_of_pool = False
        self.sensors = Sensors()

    @cached_property
    def identity(self) -> Identity:
        facts = self.ask("identify")
        facts["card"] = self._settings.card_name or facts["backend"]
        if uuid := facts.pop("uuid", None):
            self.sensors = open_sensors(facts["backend"], uuid)
            facts |= {"card": short_hash(uuid), "driver": self.sensors.driver}
        if target := facts.pop("target", None):
            self._pool = CompilePool(
                lambda: self._start("compile", target=target),
                self._timing.compile_workers or usable_cores(),
                self._timing.compile_timeout_s,
            )
        return Identity(**facts, kernels_sha256=next(iter(self._sha256_by_role.values()), ""))

    @cached_property
    def instrument(self) -> Instrument:
        self._claim_device(self)
        settings = self._settings
        dtypes = self._common_dtypes() if settings.dtypes is None else settings.dtypes
        modes = traits_of(settings.device).modes
        instrument = calibrate(self._name, self._probe, self._timing, modes, dtypes)
        for what, cause in instrument.failed_probes.items():
            self._progress.note(
                f"Stack '{self._name}' could not measure the peak rate for {what} ({cause}). "
                "Measuring goes on, but times cannot be checked against that rate."
            )
        return instrument

    def _common_dtypes(self) -> list[str]:
        named = {dtype for family in self.ask("families") for dtype in family["dtypes"]}
        return [dtype for dtype in COMMON_DTYPES if dtype in named]

    def _probe(self, question: str, **arguments: Any) -> Any:
        worker = self._timing_worker()
        try:
            return worker.call(question, START_TIMEOUT_S, **arguments)
        except (WorkerError, WorkerLost) as error:
            self.renew()  # A probe that fails can leave the context unusable.
            raise ProbeFailed(without_paths(str(error))) from error

    def ask(self, question: str, **arguments: Any) -> Any:
        try:
            return self._timing_worker().call(question, START_TIMEOUT_S, **arguments)
        except (WorkerError, WorkerLost) as error:
            self.renew()
            if question in ("identify", "reading", "prepare"):
                raise MachineError(
                    f"Stack '{self._name}' could not use the device: {error}.",
                    "Check it with `tunecamp doctor`, then run the same command again.",
                ) from error
            raise self._plugin_error(str(error)) from error

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        return self._as_compiled([(job, list(self._compiles(job).values())) for job in jobs])

    def compile_with(self, other: LocalRunner) -> None:
        """Shares the compile pool of another runner, if the two differ only in their card."""
        if self.identity == replace(other.identity, card=self.identity.card):
            # Our own pool has no workers to end, because it starts them on first use.
            self._pool = other._pool

    def vet(self, job: Job) -> Result | None:
        for arm, compile in self._compiles(job).items():
            if failure := compile.result():
                return replace(failure, culprit="donor" if arm == "donor" else "config")
        return Result("ok") if job.stage == "limit" else None

    def run(self, job: Job) -> Result:
        result = self._run_once(job)
        # Earlier candidates may have used up the memory, so the job is blamed only if it also fails
        # in a new process.
        return self._run_once(job) if result.status == "out_of_memory" else result

    def read(self) -> Reading:
        self._claim_device(self)
        try:
            time_us = self._timing_worker().call("reading", self._timing.launch_timeout_s)
        except (WorkerError, WorkerLost):
            self.renew()
            time_us = self.ask("reading")
        return Reading(time_us, self.sense())

    def sense(self) -> Sensed:
        return self.sensors.sense(own_processes=int(self._worker is not None))

    def renew(self) -> None:
        if self._worker is not None:
            self._worker.kill()
        self._worker, self._prepared, self._first_bytes = None, False, None

    def close(self) -> None:
        self._launcher.close()
        if self._pool is not None:
            self._pool.close()

    def _compiles(self, job: Job) -> dict[str, Compiled]:
        """Submits each arm of the job to the compile pool, and returns the futures by arm."""
        if self._pool is None:
            return {}
        needs_binary = job.stage != "limit"
        return {
            arm: self._pool.submit(job.family, job.case.problem, config, compile=needs_binary)
            for arm, config in (("config", job.config), ("donor", job.donor))
            if config is not None and config != TORCH
        }

    def _as_compiled(self, pending: list[tuple[Job, list[Compiled]]]) -> Iterator[Job]:
        """Yields each job when its compiles are done, and drops those whose `wait_s` runs out."""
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
                    self._note_long_wait([job for job, _ in pending])
                # Jobs are taken in batches, because those of one problem share its reference.
                concurrent.futures.wait(pending[-1][1] + pending[0][1], _BATCH_S)
        if self._pool and dropped:
            # This waits until the end, because other jobs may have shared these compiles.
            self._pool.abandon(dropped)
        if self._pool and self._pool.unavailable and not self._warned_of_pool:
            self._warned_of_pool = True
            self._progress.note(
                f"Stack '{self._name}' compiles on one core, because the kernels do not load "
                f"without a GPU: {self._pool.unavailable}"
            )

    def _note_long_wait(self, jobs: Sequence[Job]) -> None:
        first = jobs[0]
        self._progress.note(
            f"Waiting for the compiles of {len(jobs)} job(s), such as {first.family} with "
            f"{first.key.config} on {first.case.id}. Each may take "
            f"{self._timing.compile_timeout_s:g} s."
        )

    def _run_once(self, job: Job) -> Result:
        configs = {"config": job.key.config, "donor": job.key.donor_config}
        subjects = {arm: (job.family, job.case.id, config) for arm, config in configs.items()}
        expected_us = {arm: self._times_us.get(subject) for arm, subject in subjects.items()}
        if subjects["config"] in self._allowed:
            job = replace(job, candidate=False)
        request = {"call": "measure", "job": job_to_json(job), "expected_us": expected_us}
        result = self._call(job, request, {"call": "reading"})
        if job.candidate and result.status == "ok":
            self._allowed.add(subjects["config"])
        for arm, timed in (("config", result.config), ("donor", result.donor)):
            if timed is not None:
                self._times_us[subjects[arm]] = statistics.median_high(timed.samples_us)
        after = self._posted_reading()
        self.renew_if_grown()
        return replace(result, after=after)

    def _posted_reading(self) -> Reading | None:
        """Collects the reading that was requested with a job.

        The sensors are read while it is taken.
        """
        if self._worker is None:
            return None
        sensed = self.sense()
        try:
            return Reading(self._worker.answer(self._timing.launch_timeout_s), sensed)
        except (WorkerError, WorkerLost):
            self.renew()
            return None

    def _call(self, job: Job, *requests: Message) -> Result:
        """Sends the requests and returns the first result, even if the worker dies or hangs."""
        worker, timing = self._prepared_worker(), self._timing
        deadlines_s = {
            "setup": max(START_TIMEOUT_S, timing.launch_timeout_s),
            "compile": timing.compile_timeout_s,
            "launch": timing.launch_timeout_s,
        }
        worker.post(*requests)
        try:
            result = result_from_json(worker.answer(START_TIMEOUT_S, deadlines_s))
        except WorkerError as error:
            self.renew()
            # A file that the plug-in lacks raises FileNotFoundError, which is not among these.
            if error.kind in ("OSError", "PermissionError"):
                raise MachineError(
                    f"Stack '{self._name}' failed for a reason that is no config's fault: {error}.",
                    "Check the free space and permissions of Triton's cache, then run it again.",
                ) from error
            where = f"{job.family} on {job.case.id}"
            if error.kind == "PluginError":
                cause = str(error).removeprefix("PluginError: ")
                raise self._plugin_error(f"{where}: {cause}") from error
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
                raise self._plugin_error(f"{job.family} on {job.case.id}: {lost}") from lost
            return Failure(_status(lost), str(lost)).result(lost.culprit)
        if result.fatal:
            self.renew()
        return result

    def renew_if_grown(self) -> None:
        """Replaces the timing worker if its memory has grown too much since its first job."""
        if self._worker is not None:
            memory_bytes = self._worker.memory_bytes
            self._first_bytes = self._first_bytes or memory_bytes
            if memory_bytes > self._first_bytes + self._allowed_growth_bytes:
                self.renew()

    def _prepared_worker(self) -> Worker:
        instrument = self.instrument
        self._claim_device(self)
        if not self._prepared:
            names = ("mode", "resolution_us", "separator_us", "cache")
            self.ask("prepare", **{name: getattr(instrument, name) for name in names})
            self._prepared = True
        return self._timing_worker()

    def _timing_worker(self) -> Worker:
        while self._worker is None:
            try:
                self._worker = self._start_timing_worker()
            except (WorkerError, WorkerLost) as error:
                if not (self._launcher.forks and "forked subprocess" in str(error)):
                    raise self._start_error(error) from error
                self._launcher.forks = False
        return self._worker

    def _start_timing_worker(self) -> Worker:
        if card := self._settings.absent_card:
            return self._start("inspect", target=target_for(card), device=card)
        return self._start("time", device=self._settings.device)

    def _start(self, role: str, **settings: Any) -> Worker:
        where = self._settings.kernels.request
        worker = self._launcher.start()
        if role == "compile":
            worker.lower_priority()  # The timing worker runs beside a full pool of these.
        settings["phases"] = str(worker.phases)
        try:
            sha256 = worker.call("start", START_TIMEOUT_S, role=role, kernels=where, **settings)
            # Each role has its own hash, because a library may import other kernels in a process
            # that sees no GPU.
            if sha256 != self._sha256_by_role.setdefault(role, sha256):
                raise self._plugin_error("the source was edited while it was being measured")
        except BaseException:
            worker.kill()
            raise
        return worker

    def _start_error(self, error: WorkerError | WorkerLost) -> TunecampError:
        if isinstance(error, WorkerError) and error.kind == "InputError":
            cause, _, next_step = str(error).partition("\n")
            return InputError(f"Stack '{self._name}': {cause}", next_step)
        kind, _, cause = str(error).partition(": ")
        if kind == "NoDevice":
            return NoDeviceError(
                f"Stack '{self._name}': {cause}.",
                "Install a GPU build of torch, or use the interpreter with --device cpu. "
                "For --dry-run, --card can name a GPU that is not here.",
            )
        if kind == "PluginError":
            return self._plugin_error(cause)
        if "out of memory" in cause or "busy or unavailable" in cause:
            return MachineError(
                f"Stack '{self._name}' could not open the device: {error}.",
                "Stop whatever else uses it, then run the same command again.",
            )
        return InputError(
            f"Stack '{self._name}' failed to start: {error}.",
            "It needs Python 3.10 or later, torch and Triton. Check its interpreter and variables.",
        )

    def _plugin_error(self, cause: str) -> InputError:
        kernels = self._settings.kernels
        return InputError(
            f"{kernels.path or kernels.name}: on stack '{self._name}', {cause}.",
            "Correct the kernels, then run the same command again.",
        )


def allowed_growth_bytes() -> int:
    """By how much a timing worker may grow, as it does with every binary that it loads.

    Its successor must load the binaries and compute the references again, so a machine that has
    memory to spare replaces it less often.
    """
    memory_bytes = int(min(psutil.virtual_memory().total, SYSTEM.memory_quota() or math.inf))
    return min(max(memory_bytes // _MEMORY_SHARE, _LEAST_GROWTH_BYTES), _MOST_GROWTH_BYTES)


def _status(lost: WorkerLost) -> Status:
    """Returns the status of a job whose worker died or missed its deadline."""
    if lost.killed:
        return "out_of_memory"
    if lost.phase == "compile":
        return "compile_timeout" if lost.timed_out else "compile_error"
    return "launch_timeout" if lost.timed_out else "crashed"
