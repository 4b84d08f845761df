"""Runs one job: checks a config and the donor's on one problem, then times them in pairs."""

from __future__ import annotations

import random
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import triton

from tunecamp.family import Config, Family, Tensors, Unsupported
from tunecamp.shapes import Problem
from tunecamp.worker.arm import Arm
from tunecamp.worker.check import Expectation
from tunecamp.worker.configs import restored
from tunecamp.worker.launches import LaunchWatcher
from tunecamp.worker.messages import (
    TORCH,
    Failure,
    Message,
    PluginError,
    blamed_on,
    one_line,
    problem_from_json,
)
from tunecamp.worker.operators import TorchOperator
from tunecamp.worker.sampling import Stopwatch, Subject, paired_samples

_COMPILE_ERRORS = ("CompilationError", "PTXASError")
_DEVICE_ERRORS = ("CUDA error", "HIP error")


class Comparer:
    def __init__(
        self,
        families: Mapping[str, Family],
        device: torch.device,
        backend: str,
        stopwatch: Stopwatch,
        announce: Callable[[str, str], None],
    ) -> None:
        self._families = families
        self._device = device
        self._backend = backend
        self._stopwatch = stopwatch
        self._announce = announce
        self._subject: tuple[str, Problem, int] | None = None
        self._expectation: Expectation | None = None
        self._kept_donor: tuple[Message, bool, Arm] | None = None
        self._culprit = "config"
        self._compiling = False
        self._compiled = 0
        self._watcher = LaunchWatcher(device)
        self._watch_compiles()

    def measure(self, job: Message) -> Message:
        """Each arm's facts and samples, or the failure and the arm that caused it."""
        family, problem = self._families[job["family"]], problem_from_json(job["problem"])
        self._culprit, self._compiled = "config", 0
        try:
            expectation = self._expect(family, problem, job["seed"])
            with self._classified():
                arms = self._arms(job, family, problem, expectation)
                names, samplers = list(arms), [arm.sampler for arm in arms.values()]
                samples = paired_samples(
                    samplers, job["rounds"], lambda index: self._phase("launch", names[index])
                )
                for name, arm in arms.items():
                    if job["fresh"] or arm.first_results is not None:
                        self._phase("launch", name)
                        arm.recheck()
        except Failure as failure:
            self._kept_donor = None
            return {
                "status": failure.status,
                "reason": failure.reason,
                "culprit": self._culprit,
                "fatal": failure.fatal,
            }
        answer: Message = {"status": "ok", "compiled": self._compiled}
        for (name, arm), samples_us in zip(arms.items(), samples, strict=True):
            answer[name] = {**arm.facts, "samples_us": samples_us}
        return answer

    def _expect(self, family: Family, problem: Problem, seed: int) -> Expectation:
        """Any error here but lack of memory is no config's, and ends the campaign."""
        if self._expectation is None or self._subject != (family.name, problem, seed):
            self._expectation = self._kept_donor = None
            self._phase("setup", "config")
            self._release_memory()
            try:
                self._expectation = Expectation(family, problem, self._device, seed)
            except (torch.OutOfMemoryError, MemoryError) as error:
                raise Failure("out_of_memory", one_line(error), fatal=True) from error
            self._subject = (family.name, problem, seed)
        else:
            self._release_memory()
        return self._expectation

    def _arms(
        self, job: Message, family: Family, problem: Problem, expectation: Expectation
    ) -> dict[str, Arm]:
        """A search reuses the donor's buffers and graph; a `fresh` job reuses nothing."""
        names = ["config"] if job["donor"] is None else ["config", "donor"]
        chance = random.Random(job["placement"])
        if job["fresh"]:
            self._kept_donor = None
            chance.shuffle(names)
        arms, spacers = {}, []
        for name in names:
            kept = self._kept_donor
            if name == "donor" and kept and kept[:2] == (job["donor"], job["brief"]):
                arms[name] = kept[2]
                if kept[2].sampler.reps > 1:  # After a rest, a graph's first replay is slower.
                    self._phase("launch", name)
                    kept[2].sampler.sample_us()
                continue
            if job["fresh"]:
                # Where buffers lie moves a time slightly. The allocator would repeat one placement
                # for ever, and controls would miss that part of the noise.
                size = chance.randrange(1, 2**21)
                spacers.append(torch.empty(size, dtype=torch.uint8, device=self._device))
            self._phase("launch", name)
            arms[name] = self._arm(family, problem, job, name, expectation)
        if "donor" in arms and not job["fresh"]:
            self._kept_donor = (job["donor"], job["brief"], arms["donor"])
        return arms

    def _arm(
        self, family: Family, problem: Problem, job: Message, name: str, expectation: Expectation
    ) -> Arm:
        config, backend = job[name], self._backend
        if name == "config" and job["candidate"]:  # What `skip` says may depend on the stack.
            with blamed_on("skip"):
                objection = family.skip(problem, restored(family, config))
            if objection:
                raise Failure("pruned", str(objection))
        with blamed_on("work"):
            flops = work.flops if (work := family.work(problem)) else 0
        runner = TorchOperator(family) if config == TORCH else family
        subject = Subject(
            launch=lambda own: _launch(runner, problem, own, restored(family, config, backend)),
            tensors=expectation.tensors(),
            more_tensors=expectation.tensors,
            size_bytes=expectation.size_bytes,
            flops=flops,
            expected_us=job["expected_us"].get(name),
        )
        began = time.perf_counter()
        with self._watcher.watching() as launches:
            subject.launch(subject.tensors)
        self._synchronize()
        first_us = (time.perf_counter() - began) * 1e6
        rel_l2, row_error = expectation.verify(subject.tensors)
        facts: Message = {"rel_l2": rel_l2, "row_error": row_error, "launches": launches.digest}
        first_results = None
        if name == "config" and job["checked_repeatedly"]:
            first_results = [result.clone() for result in expectation.results(subject.tensors)]
        if kernels := launches.kernels:
            facts["registers"] = max(kernel.n_regs for kernel in kernels)
            facts["spills"] = max(kernel.n_spills for kernel in kernels)
            facts["shared_bytes"] = max(kernel.metadata.shared for kernel in kernels)
        sampler = self._stopwatch.sampler(subject, first_us, brief=job["brief"])
        return Arm(facts, subject, sampler, expectation, bool(family.updated), first_results)

    @contextmanager
    def _classified(self) -> Iterator[None]:
        """Gives whatever a config raises a status."""
        self._compiling = False
        try:
            yield
        except (Failure, PluginError):
            raise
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
            if self._compiling or any(kind in _COMPILE_ERRORS for kind in kinds):
                raise Failure("compile_error", reason) from error
            if not self._healthy():
                raise Failure("crashed", reason, fatal=True) from error
            if not _is_the_configs(error):
                raise
            # Drivers' errors arrive as RuntimeError, and may have left harm that does not show.
            raise Failure("launch_error", reason, fatal=isinstance(error, RuntimeError)) from error

    def _phase(self, phase: str, culprit: str) -> None:
        self._culprit, self._compiling = culprit, phase == "compile"
        self._announce(phase, culprit)

    def _watch_compiles(self) -> None:
        """A launch that was not precompiled gets the compile deadline while it compiles."""

        def count(*, cache_hit: bool, **_: Any) -> None:
            self._compiled += not cache_hit

        def announced(*args: Any, **kwargs: Any) -> Any:
            self._phase("compile", self._culprit)
            kernel = real_compile(*args, **kwargs)
            self._phase("launch", self._culprit)
            return kernel

        # Not Triton's JIT hooks: with one set, it serialises every constexpr, and fails on some.
        real_compile, triton.compiler.compile = triton.compiler.compile, announced
        triton.knobs.compilation.listener = count

    def _synchronize(self) -> None:
        if self._device.type != "cpu":
            torch.cuda.synchronize()

    def _healthy(self) -> bool:
        try:
            self._synchronize()
        except RuntimeError:
            return False
        return True

    def _release_memory(self) -> None:
        """Blocks of earlier problems are of other sizes, and would only pile up.

        So would whatever a launch allocates while it is captured. That lies in its graph's own
        pool, which torch never reuses, and will not free in the middle of a later capture.
        """
        if self._device.type != "cpu":
            total = torch.cuda.get_device_properties(self._device).total_memory
            stats = torch.cuda.memory_stats_as_nested_dict()  # Flattening them is slow.
            reserved, used = stats["reserved_bytes"]["all"], stats["allocated_bytes"]["all"]
            if reserved["current"] - used["current"] > total // 4:
                torch.cuda.empty_cache()


def _is_out_of_memory(error: Exception) -> bool:
    words = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in words)


def _launch(family: Family, problem: Problem, tensors: Tensors, config: Config) -> None:
    family.launch(problem, tensors, config)


def _is_the_configs(error: Exception) -> bool:
    """Whether it came from the family's launch or from the device, and not from tunecamp's code."""
    frames = traceback.walk_tb(error.__traceback__)
    in_launch = any(frame.f_code is _launch.__code__ for frame, _ in frames)
    return in_launch or any(words in str(error) for words in _DEVICE_ERRORS)
