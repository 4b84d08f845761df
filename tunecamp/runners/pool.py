"""Compiles on all cores, from one queue, in workers that have no GPU context.

A trial is one config on one problem. It is first replayed without compiling, to find which binaries
it needs. Only the first trial that needs a set of binaries compiles them, and later ones share its
result, whatever their shape or stage. A trial that shares only some of its binaries waits until
those are in Triton's cache.
"""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeAlias

import psutil

from tunecamp.errors import MachineError
from tunecamp.family import Config
from tunecamp.jobs import Result, config_id
from tunecamp.runners.launcher import START_TIMEOUT_S, Closed
from tunecamp.runners.process import Worker, WorkerError, WorkerLost
from tunecamp.shapes import Problem
from tunecamp.system import SYSTEM
from tunecamp.worker.messages import Message, problem_to_json

Compiled: TypeAlias = "Future[Result | None]"
"""A future that gives the failure of a trial, or None if the trial may run on the device."""

_MAX_GROWTH_BYTES = 2**29


def usable_cores() -> int:
    """Counts the cores that this process may keep busy.

    A container sees all the cores of its host, even if its CPU quota allows far fewer.
    """
    cores = len(psutil.Process().cpu_affinity()) if SYSTEM.has_affinity else psutil.cpu_count() or 1
    return min(cores, SYSTEM.cpu_quota() or cores)


class CompilePool:
    """A pool of `size` threads, each of which starts and drives one compile worker."""

    def __init__(self, start_worker: Callable[[], Worker], size: int, timeout_s: float) -> None:
        self._start_worker = start_worker
        self._timeout_s = timeout_s
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="compile")
        self._per_thread = threading.local()
        self._lock = threading.Lock()
        self._trials: dict[tuple[str, Problem, str, bool], Compiled] = {}
        self._binaries: dict[tuple[str, ...], Compiled] = {}
        self._first_to_need: dict[str, Compiled] = {}
        self._busy: dict[Compiled, Worker] = {}
        self.unavailable: str | None = None
        """The reason why workers cannot start, if so. The timing worker then compiles instead."""

    def submit(self, family: str, problem: Problem, config: Config, *, compile: bool) -> Compiled:
        """Queues a trial.

        If `compile` is false, it only finds out whether the launch would be legal.
        """
        key = (family, problem, config_id(config), compile)
        with self._lock:  # Each device that shares the pool submits from its own thread.
            if key in self._trials:
                return self._trials[key]
            result = self._trials[key] = Future()
        trial = {"family": family, "problem": problem_to_json(problem), "config": dict(config)}
        self._threads.submit(self._work, trial, compile, result)
        return result

    def abandon(self, compiles: Collection[Compiled]) -> None:
        """Stops these compiles to free their cores. One that is submitted again starts afresh."""
        with self._lock:
            unfinished = {compiled for compiled in compiles if not compiled.done()}
            self._trials = {k: v for k, v in self._trials.items() if v not in unfinished}
            self._binaries = {k: v for k, v in self._binaries.items() if v not in unfinished}
            self._first_to_need = {
                k: v for k, v in self._first_to_need.items() if v not in unfinished
            }
            for compiled in unfinished:
                _resolve(compiled, None)
                if worker := self._busy.get(compiled):
                    worker.kill()

    def close(self) -> None:
        """Ends the threads. Kill the workers first, or this waits for their compiles to finish."""
        self._threads.shutdown(cancel_futures=True)

    def _work(self, trial: Message, compile: bool, result: Compiled) -> None:
        try:
            plan = self._ask("plan", trial, result)
            with self._lock:
                if result.done() or not compile or not plan.get("binaries"):
                    _resolve(result, _failure(plan))
                    return
                first = self._binaries.setdefault(tuple(plan["binaries"]), result)
                owners = {self._first_to_need.setdefault(b, first) for b in plan["binaries"]}
            if first is result:
                self._compile(trial, result, after=owners - {result})
            else:
                first.add_done_callback(
                    lambda done: _resolve(result, done.exception() or done.result())
                )
        except BaseException as error:
            _resolve(result, error)

    def _compile(self, trial: Message, result: Compiled, after: Collection[Compiled]) -> None:
        """Compiles a trial once those in `after`, which share some of its binaries, are done."""

        def queue_again(_: Compiled) -> None:
            with suppress(RuntimeError):  # The pool has been closed.
                self._threads.submit(self._compile, trial, result, after)

        if unfinished := [earlier for earlier in after if not earlier.done()]:
            unfinished[0].add_done_callback(queue_again)
            return
        try:
            _resolve(result, _failure(self._ask("compile", trial, result)))
        except BaseException as error:
            _resolve(result, error)

    def _ask(
        self, method: str, trial: Message, result: Compiled, *, retried: bool = False
    ) -> Message:
        """Calls this thread's worker.

        The deadline starts here, so time in the queue does not count.
        """
        worker = self._worker()
        with self._lock:
            if worker is None or result.done():
                return {"status": "ok"}
            self._busy[result] = worker
        try:
            if trial["family"] not in self._per_thread.families:
                self._per_thread.families.add(trial["family"])
                worker.call(
                    "warm_up", START_TIMEOUT_S, family=trial["family"], problem=trial["problem"]
                )
                self._per_thread.first_bytes = worker.memory_bytes
            answer: Message = worker.call(method, self._timeout_s, **trial)
        except WorkerError as error:
            raise MachineError(
                f"Compiling failed for a reason that is no config's fault: {error}.",
                "Check the free space and permissions of Triton's cache (TRITON_CACHE_DIR).",
            ) from error
        except WorkerLost as lost:
            self._per_thread.worker = None
            status = "compile_timeout" if lost.timed_out else "compile_error"
            answer = {"status": "out_of_memory" if lost.killed else status, "reason": str(lost)}
        finally:
            with self._lock:
                del self._busy[result]
        short_of_memory = answer["status"] == "out_of_memory"
        if (
            short_of_memory
            or worker.memory_bytes > self._per_thread.first_bytes + _MAX_GROWTH_BYTES
        ):
            worker.kill()
            self._per_thread.worker = None
        if short_of_memory and not retried:
            return self._ask(method, trial, result, retried=True)
        return answer

    def _worker(self) -> Worker | None:
        """Returns this thread's worker, starting one if need be.

        It is None if workers cannot start.
        """
        worker: Worker | None = getattr(self._per_thread, "worker", None)
        if worker is None and self.unavailable is None:
            try:
                worker = self._per_thread.worker = self._start_worker()
                self._per_thread.families, self._per_thread.first_bytes = set(), worker.memory_bytes
            except (WorkerError, WorkerLost, Closed) as error:
                self.unavailable = str(error)
        return worker


def _failure(answer: Message) -> Result | None:
    return None if answer["status"] == "ok" else Result(answer["status"], answer["reason"])


def _resolve(result: Compiled, outcome: Result | BaseException | None) -> None:
    with suppress(InvalidStateError):  # The future is already resolved if it has been abandoned.
        if isinstance(outcome, BaseException):
            result.set_exception(outcome)
        else:
            result.set_result(outcome)
