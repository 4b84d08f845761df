"""Turns jobs into rows on all the devices of a fleet at once.

Each device has a thread and a guard of its own. The threads only report what happened. The caller's
thread stores the rows, voids baselines and drops lost devices, so that the records have one writer.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tunecamp.bench.guarded_runner import GuardedRunner
from tunecamp.bench.work_queues import WorkQueues
from tunecamp.jobs import Job
from tunecamp.progress import Progress
from tunecamp.runners.fleet import FleetDevice, FleetRunner
from tunecamp.runners.host import Labelled
from tunecamp.runners.interface import Clock
from tunecamp.store.row import Row


@dataclass(frozen=True)
class _LevelVoided:
    """A thread's report that the rows of one of its guard's levels no longer count."""

    level: str


@dataclass(frozen=True)
class _ThreadEnded:
    """A thread's last report, with the error that stopped it, if any."""

    member: FleetDevice
    error: BaseException | None


_Report: TypeAlias = Row | _LevelVoided | _ThreadEnded


class GuardedFleet:
    """Does the work of a `GuardedRunner` on every device of a fleet."""

    def __init__(
        self,
        name: str,
        runner: FleetRunner,
        patience_s: float,
        on_void: Callable[[str], None],
        progress: Progress,
        clock: Clock,
    ) -> None:
        """`on_void` must not raise, because the other devices are in the middle of their jobs."""
        self._runner = runner
        self._on_void = on_void
        self._eager = runner.instrument.mode == "eager"
        self._reports: queue.SimpleQueue[_Report] = queue.SimpleQueue()
        self._guarded = {
            m.label: GuardedRunner(
                name, m.runner, patience_s, self._report_void, Labelled(m.label, progress), clock
            )
            for m in runner.members
        }

    def measure(self, jobs: Sequence[Job]) -> Iterator[Row]:
        """Yields rows as `GuardedRunner.measure` does. A lost device's jobs go to the others."""
        waiting = {job.key: job for job in jobs}
        while waiting:
            members = len(self._runner.members)
            for row in self._measure_on_all(list(waiting.values())):
                if row.status != "disturbed":
                    del waiting[row.key]
                yield row
            if len(self._runner.members) == members:
                waiting = {key: job for key, job in waiting.items() if job.wait_s is None}

    def _measure_on_all(self, jobs: Sequence[Job]) -> Iterator[Row]:
        """Divides the jobs among the devices, and yields rows until every device has stopped."""
        queues = WorkQueues(jobs, [member.card for member in self._runner.members])
        # Compile everything first, or one device's compilers would compete for the CPU with the
        # launches that another is timing.
        if self._eager:
            self._runner.on_each(lambda each: list(each.runner.compiled(queues.of(each.card))))
        members, stop = self._runner.members, threading.Event()
        for member in members:
            threading.Thread(target=self._work, args=(member, queues, stop), daemon=True).start()
        try:
            yield from self._collect(len(members), stop)
        finally:
            stop.set()

    def _collect(self, working: int, stop: threading.Event) -> Iterator[Row]:
        """Acts on the threads' reports until all of them have ended.

        A fatal error is raised last, so that the jobs in flight on other devices still get their
        rows.
        """
        fatal: Exception | None = None
        while working:
            report = self._reports.get()
            if isinstance(report, Row):
                yield report
            elif isinstance(report, _LevelVoided):
                self._on_void(report.level)
            else:
                working -= 1
                try:
                    if report.error is not None:
                        self._runner.lose_or_raise(report.member, report.error)
                except Exception as error:
                    fatal = fatal or error
                    stop.set()
        if fatal is not None:
            raise fatal

    def _work(self, member: FleetDevice, queues: WorkQueues, stop: threading.Event) -> None:
        """The body of one device's thread."""
        try:
            for job in _jobs_for(member, queues):
                if stop.is_set():
                    break
                for row in self._guarded[member.label].rows(job):
                    if row.failed and row.status != "pruned":
                        # This raises if the device failed, so that the config is not blamed.
                        member.runner.read()
                    self._reports.put(row)
        except BaseException as error:
            self._reports.put(_ThreadEnded(member, error))
        else:
            self._reports.put(_ThreadEnded(member, None))

    def _report_void(self, level: str) -> None:
        self._reports.put(_LevelVoided(level))


def _jobs_for(member: FleetDevice, queues: WorkQueues) -> Iterator[Job]:
    """Yields a device's own jobs as they compile, and then any that it can take from the others."""
    for job in member.runner.compiled(queues.of(member.card)):
        if queues.claim(job, member.card):
            yield job
    while more := queues.take_over(member.card):
        yield from member.runner.compiled(more)
