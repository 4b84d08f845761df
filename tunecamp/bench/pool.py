"""Compiles on all cores, from one queue, in workers that have no GPU context.

A trial is first replayed without compiling, which names its binaries. Only the first trial to name
them compiles; the others share its result, whatever their shape or stage. One that shares only some
of its binaries waits until those are in Triton's cache.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from tunecamp.bench.interface import Outcome
from tunecamp.bench.launcher import START_TIMEOUT_S, Closed
from tunecamp.bench.worker import Worker, WorkerError, WorkerLost
from tunecamp.errors import MachineError
from tunecamp.family import Config
from tunecamp.shapes import Problem
from tunecamp.store.state import config_id
from tunecamp.worker.messages import Message, problem_to_json

Compiled: TypeAlias = "Future[Outcome | None]"
"""Resolves to the failure, or to None if the trial may go to the device."""

_MAX_GROWTH_BYTES = 2**29
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""In each version of Linux's control groups: the CPU time allowed, and its period."""


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """A container sees all the host's cores, however few its quota lets it keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No quota reads "max", or -1.
            quota, period = (int(word) for n in names for word in (cgroup / n).read_text().split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


class CompilePool:
    def __init__(self, start_worker: Callable[[], Worker], size: int, timeout_s: float) -> None:
        self._start_worker = start_worker
        self._timeout_s = timeout_s
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="compile")
        self._own = threading.local()
        self._lock = threading.Lock()
        self._trials: dict[tuple[str, Problem, str, bool], Compiled] = {}
        self._binaries: dict[tuple[str, ...], Compiled] = {}
        self._first_to_name: dict[str, Compiled] = {}
        self._busy: dict[Compiled, Worker] = {}
        self.unavailable: str | None = None
        """Why workers cannot start. The timing worker then compiles for itself."""

    def submit(self, family: str, problem: Problem, config: Config, *, compile: bool) -> Compiled:
        """With `compile` false, only finds out whether the launch would be legal."""
        key = (family, problem, config_id(config), compile)
        with self._lock:  # Each device that shares the pool submits from its own thread.
            if key in self._trials:
                return self._trials[key]
            result = self._trials[key] = Future()
        trial = {"family": family, "problem": problem_to_json(problem), "config": dict(config)}
        self._threads.submit(self._work, trial, compile, result)
        return result

    def abandon(self, compiles: Collection[Compiled]) -> None:
        """Frees the cores from these. Whoever submits one of them again starts it anew."""
        with self._lock:
            unfinished = {compiled for compiled in compiles if not compiled.done()}
            self._trials = {k: v for k, v in self._trials.items() if v not in unfinished}
            self._binaries = {k: v for k, v in self._binaries.items() if v not in unfinished}
            self._first_to_name = {
                k: v for k, v in self._first_to_name.items() if v not in unfinished
            }
            for compiled in unfinished:
                _settle(compiled, None)
                if worker := self._busy.get(compiled):
                    worker.kill()

    def close(self) -> None:
        """Call after the workers have been killed, or this waits for their compiles."""
        self._threads.shutdown(cancel_futures=True)

    def _work(self, trial: Message, compile: bool, result: Compiled) -> None:
        try:
            plan = self._ask("plan", trial, result)
            with self._lock:
                if result.done() or not compile or not plan.get("binaries"):
                    _settle(result, _failure(plan))
                    return
                first = self._binaries.setdefault(tuple(plan["binaries"]), result)
                owners = {self._first_to_name.setdefault(b, first) for b in plan["binaries"]}
            if first is result:
                self._compile(trial, result, after=owners - {result})
            else:
                first.add_done_callback(
                    lambda done: _settle(result, done.exception() or done.result())
                )
        except BaseException as error:
            _settle(result, error)

    def _compile(self, trial: Message, result: Compiled, after: Collection[Compiled]) -> None:
        def queue_again(_: Compiled) -> None:
            with suppress(RuntimeError):  # The pool has been closed.
                self._threads.submit(self._compile, trial, result, after)

        if unfinished := [earlier for earlier in after if not earlier.done()]:
            unfinished[0].add_done_callback(queue_again)
            return
        try:
            _settle(result, _failure(self._ask("compile", trial, result)))
        except BaseException as error:
            _settle(result, error)

    def _ask(
        self, method: str, trial: Message, result: Compiled, *, retried: bool = False
    ) -> Message:
        """The deadline starts here, so time spent in the queue does not count against it."""
        worker = self._worker()
        with self._lock:
            if worker is None or result.done():
                return {"status": "ok"}
            self._busy[result] = worker
        try:
            if trial["family"] not in self._own.families:
                self._own.families.add(trial["family"])
                worker.call(
                    "meet", START_TIMEOUT_S, family=trial["family"], problem=trial["problem"]
                )
                self._own.first_bytes = worker.memory_bytes
            answer: Message = worker.call(method, self._timeout_s, **trial)
        except WorkerError as error:
            raise MachineError(
                f"Compiling failed for a reason that is no config's fault: {error}.",
                "Check the free space and permissions of Triton's cache (TRITON_CACHE_DIR).",
            ) from error
        except WorkerLost as lost:
            self._own.worker = None
            status = "compile_timeout" if lost.timed_out else "compile_error"
            answer = {"status": "out_of_memory" if lost.killed else status, "reason": str(lost)}
        finally:
            with self._lock:
                del self._busy[result]
        short_of_memory = answer["status"] == "out_of_memory"
        if short_of_memory or worker.memory_bytes > self._own.first_bytes + _MAX_GROWTH_BYTES:
            worker.kill()
            self._own.worker = None
        if short_of_memory and not retried:
            return self._ask(method, trial, result, retried=True)
        return answer

    def _worker(self) -> Worker | None:
        worker: Worker | None = getattr(self._own, "worker", None)
        if worker is None and self.unavailable is None:
            try:
                worker = self._own.worker = self._start_worker()
                self._own.families, self._own.first_bytes = set(), worker.memory_bytes
            except (WorkerError, WorkerLost, Closed) as error:
                self.unavailable = str(error)
        return worker


def _failure(answer: Message) -> Outcome | None:
    return None if answer["status"] == "ok" else Outcome(answer["status"], answer["reason"])


def _settle(result: Compiled, ending: Outcome | BaseException | None) -> None:
    with suppress(InvalidStateError):  # It has been abandoned.
        if isinstance(ending, BaseException):
            result.set_exception(ending)
        else:
            result.set_result(ending)
