"""Runs one job: checks a config and the donor's on one problem, then times them in pairs."""

import random
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import triton

from tunecamp.devices.common.device import CaptureError, Device
from tunecamp.family import Config, Family, Tensors, Unsupported
from tunecamp.jobs import TORCH, Job, Result
from tunecamp.shapes import Problem
from tunecamp.worker.arm import TimedArm
from tunecamp.worker.check import Expectation
from tunecamp.worker.configs import restored, restorer
from tunecamp.worker.cross_check import CrossCheck
from tunecamp.worker.expectations import Expectations
from tunecamp.worker.guesses import TimeGuesses
from tunecamp.worker.launches import LaunchWatcher
from tunecamp.worker.messages import Failure, Message, PluginError, blamed_on, one_line
from tunecamp.worker.operators import TorchOperator
from tunecamp.worker.sampling import Stopwatch, Subject, paired_samples

_NEVER_RAN = ("pruned", "compile_error", "out_of_resources")
"""A config that ends with one of these statuses cannot have damaged any tensor."""


class Comparer:
    """Runs jobs in the timing worker. It keeps references and the donor's arm between jobs."""

    def __init__(
        self,
        families: Mapping[str, Family],
        device: Device,
        backend: str,
        stopwatch: Stopwatch,
        announce: Callable[[str, str], None],
    ) -> None:
        """`announce` is called with the phase and the arm whenever either of them changes."""
        self._families = families
        self._device = device
        self._backend = backend
        self._stopwatch = stopwatch
        self._announce = announce
        self._expectations = Expectations(device)
        self._guesses = TimeGuesses()
        self._kept_donor: tuple[Config | None, bool, TimedArm] | None = None
        self._culprit = "config"
        self._compiling = False
        self._compiled = 0
        self._watcher = LaunchWatcher(device)
        self._watch_compiles()

    def measure(self, job: Job, expected_us: Mapping[str, float | None]) -> Result:
        """Checks and times the job. `expected_us` gives the last known time of each arm."""
        self._culprit, self._compiled = "config", 0
        try:
            expectation = self._expect(job)
            with self._classified():
                arms = self._arms(job, expectation, expected_us)
                names, samplers = list(arms), [arm.sampler for arm in arms.values()]
                samples = paired_samples(
                    samplers, job.rounds, lambda index: self._phase("launch", names[index])
                )
                for name, arm in arms.items():
                    if job.fresh or arm.first_results is not None:
                        self._phase("launch", name)
                        arm.recheck(self._device)
        except Failure as failure:
            self._kept_donor = None
            if failure.status not in _NEVER_RAN:
                self._expectations.distrust_current()
            return failure.result(self._culprit)
        for name, samples_us in zip(names, samples, strict=True):
            self._guesses.note(job, getattr(job, name), statistics.median_high(samples_us))
        timed = {name: arms[name].samples(each) for name, each in zip(names, samples, strict=True)}
        remark = arms["config"].expectation.remark
        return Result("ok", remark, "config", timed["config"], timed.get("donor"), self._compiled)

    def _run_reference(self, job: Job, check: CrossCheck) -> None:
        """Takes the expected results from the donor's config or, with no donor, the job's own."""
        family, config = self._families[job.family], job.donor or job.config
        self._phase("launch", "donor" if job.donor else "config")
        launchable = restored(family, config, self._backend)
        check.refer_to(config, lambda own: _launch(family, job.case.problem, own, launchable))

    def _expect(self, job: Job) -> Expectation:
        """Returns the expectation for a job's inputs.

        No config is at fault for an error here, so any error but a lack of memory ends the
        campaign.
        """
        if expectation := self._expectations.current(job):
            self._device.release_memory()
            return expectation
        self._kept_donor = None
        self._phase("setup", "config")
        try:
            return self._expectations.switch_to(job, self._families[job.family])
        except (torch.OutOfMemoryError, MemoryError) as error:
            raise Failure("out_of_memory", one_line(error), fatal=True) from error

    def _arms(
        self, job: Job, expectation: Expectation, expected_us: Mapping[str, float | None]
    ) -> dict[str, TimedArm]:
        """Prepares the arms.

        A search reuses the donor's buffers and graph, but a fresh job does not.
        """
        if isinstance(expectation, CrossCheck):
            self._run_reference(job, expectation)
        names = ["config"] if job.donor is None else ["config", "donor"]
        generator = random.Random(str(tuple(job.key)) if job.fresh else 0)
        if job.fresh:
            self._kept_donor = None
            generator.shuffle(names)
        arms, spacers = {}, []
        for name in names:
            kept = self._kept_donor
            if name == "donor" and kept and kept[:2] == (job.donor, job.brief):
                arms[name] = kept[2]
                if kept[2].sampler.reps > 1:  # After a rest, a graph's first replay is slower.
                    self._phase("launch", name)
                    kept[2].sampler.sample_us()
                continue
            if job.fresh:
                # The addresses of buffers change a time slightly. The allocator would give the same
                # addresses every time, so without a spacer of random size the controls would miss
                # that part of the noise.
                size = generator.randrange(1, 2**21)
                spacers.append(
                    torch.empty(size, dtype=torch.uint8, device=self._device.torch_device)
                )
            self._phase("launch", name)
            arms[name] = self._arm(job, name, expectation, expected_us.get(name))
        if "donor" in arms and not job.fresh:
            self._kept_donor = (job.donor, job.brief, arms["donor"])
        return arms

    def _arm(
        self, job: Job, name: str, expectation: Expectation, expected_us: float | None
    ) -> TimedArm:
        """Launches the arm `name` once, checks its results, and builds its sampler."""
        family, problem = self._families[job.family], job.case.problem
        config, backend = getattr(job, name), self._backend
        expectation = expectation.of(config)
        if name == "config" and job.candidate:  # What `skip` says may depend on the stack.
            with blamed_on("skip"):
                objection = family.skip(problem, restored(family, config))
            if objection:
                raise Failure("pruned", str(objection))
        with blamed_on("work"):
            flops = work.flops if (work := family.work(problem)) else 0
        runner = TorchOperator(family) if config == TORCH else family
        own_config = restorer(family, config, backend)
        subject = Subject(
            launch=lambda own: _launch(runner, problem, own, own_config()),
            tensors=expectation.tensors(),
            more_tensors=expectation.tensors,
            size_bytes=expectation.size_bytes,
            flops=flops,
            expected_us=expected_us or self._guesses.guess_us(job, config),
            next_call=partial(runner.next_call, problem),
            collect_results=partial(runner.collect_results, problem),
        )
        began = time.perf_counter()
        with self._watcher.watching() as launches:
            subject.launch(subject.tensors)
        self._device.synchronize()
        first_us = (time.perf_counter() - began) * 1e6
        subject.collect_results(subject.tensors)
        rel_l2, row_error = expectation.verify(subject.tensors)
        facts: Message = {"rel_l2": rel_l2, "row_error": row_error, "launches": launches.digest}
        first_results = None
        if name == "config" and job.checked_repeatedly:
            first_results = [result.clone() for result in expectation.results(subject.tensors)]
        if kernels := launches.kernels:
            facts["registers"] = max(kernel.n_regs for kernel in kernels)
            facts["spills"] = max(kernel.n_spills for kernel in kernels)
            facts["shared_bytes"] = max(kernel.metadata.shared for kernel in kernels)
        sampler = self._stopwatch.sampler(subject, first_us, brief=job.brief)
        return TimedArm(facts, subject, sampler, expectation, first_results)

    @contextmanager
    def _classified(self) -> Iterator[None]:
        """Turns an exception that a config caused into a Failure that has the right status."""
        self._compiling = False
        try:
            yield
        except (Failure, PluginError):
            raise
        except CaptureError as error:
            raise Failure(
                "capture_failed", one_line(error.__cause__ or error), fatal=True
            ) from error
        except Unsupported as error:
            raise Failure("pruned", str(error)) from error
        except Exception as error:
            kinds, reason = [kind.__name__ for kind in type(error).__mro__], one_line(error)
            if isinstance(error, OSError) and self._compiling:
                raise  # A full disk is not the config's fault.
            if "OutOfResources" in kinds:
                raise Failure("out_of_resources", reason) from error
            if _is_out_of_memory(error):
                raise Failure("out_of_memory", reason, fatal=True) from error
            if self._compiling or {"CompilationError", *self._device.compile_errors} & set(kinds):
                raise Failure("compile_error", reason) from error
            if not self._healthy():
                raise Failure("crashed", reason, fatal=True) from error
            if not _is_the_configs_fault(error, self._device):
                raise
            # Errors of the driver arrive as RuntimeError, and may have damaged the context unseen.
            raise Failure("launch_error", reason, fatal=isinstance(error, RuntimeError)) from error

    def _phase(self, phase: str, culprit: str) -> None:
        self._culprit, self._compiling = culprit, phase == "compile"
        self._announce(phase, culprit)

    def _watch_compiles(self) -> None:
        """Counts and announces compiles, so that they get the deadline for compiling."""

        def count(*, cache_hit: bool, **_: Any) -> None:
            self._compiled += not cache_hit

        def announced(*args: Any, **kwargs: Any) -> Any:
            self._phase("compile", self._culprit)
            kernel = real_compile(*args, **kwargs)
            self._phase("launch", self._culprit)
            return kernel

        # Triton's JIT hooks are not used, because setting one makes Triton serialise every
        # constexpr, which fails for some of them.
        real_compile, triton.compiler.compile = triton.compiler.compile, announced
        triton.knobs.compilation.listener = count

    def _healthy(self) -> bool:
        try:
            self._device.synchronize()
        except RuntimeError:
            return False
        return True


def _is_out_of_memory(error: Exception) -> bool:
    words = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in words)


def _launch(family: Family, problem: Problem, tensors: Tensors, config: Config) -> None:
    """Calls the family. `_is_the_configs_fault` looks for this function in tracebacks."""
    family.launch(problem, tensors, config)


def _is_the_configs_fault(error: Exception, device: Device) -> bool:
    """Whether the error came from the family's launch or the device, rather than from tunecamp."""
    frames = traceback.walk_tb(error.__traceback__)
    in_launch = any(frame.f_code is _launch.__code__ for frame, _ in frames)
    return in_launch or any(words in str(error) for words in device.error_phrases)
