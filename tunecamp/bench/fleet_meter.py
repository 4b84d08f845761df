"""Turns jobs into rows on all the devices of a fleet at once.

Each device has a thread and a `Meter`, and so a guard, of its own. The threads only report: rows,
void baselines and losses are all acted on by the caller's thread, the records' one writer.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tunecamp.bench.fleet import FleetRig, Member
from tunecamp.bench.guard import Clock
from tunecamp.bench.host import Labelled
from tunecamp.bench.interface import Job
from tunecamp.bench.meter import Meter
from tunecamp.bench.shares import Shares
from tunecamp.progress import Progress
from tunecamp.store.row import Row


@dataclass(frozen=True)
class _Void:
    level: str


@dataclass(frozen=True)
class _Ended:
    member: Member
    error: BaseException | None


_Report: TypeAlias = Row | _Void | _Ended


class FleetMeter:
    def __init__(
        self,
        name: str,
        rig: FleetRig,
        patience_s: float,
        on_void: Callable[[str], None],
        progress: Progress,
        clock: Clock,
    ) -> None:
        """`on_void` must return: the other devices are in the middle of their jobs."""
        self._rig = rig
        self._on_void = on_void
        self._eager = rig.instrument.mode == "eager"
        self._reports: queue.SimpleQueue[_Report] = queue.SimpleQueue()
        self._meters = {
            m.label: Meter(name, m.rig, patience_s, self._void, Labelled(m.label, progress), clock)
            for m in rig.members
        }

    def measure(self, jobs: Sequence[Job]) -> Iterator[Row]:
        """As `Meter.measure`. What a lost device leaves undone is dealt out again."""
        waiting = {job.key: job for job in jobs}
        while waiting:
            members = len(self._rig.members)
            for row in self._round(list(waiting.values())):
                if row.status != "disturbed":
                    del waiting[row.key]
                yield row
            if len(self._rig.members) == members:
                waiting = {key: job for key, job in waiting.items() if job.wait_s is None}

    def _round(self, jobs: Sequence[Job]) -> Iterator[Row]:
        shares = Shares(jobs, [member.card for member in self._rig.members])
        if self._eager:  # One device's compilers would compete with another's launches.
            self._rig.on_each(lambda member: list(member.rig.compiled(shares.of(member.card))))
        members, stop = self._rig.members, threading.Event()
        for member in members:
            threading.Thread(target=self._work, args=(member, shares, stop), daemon=True).start()
        try:
            yield from self._collect(len(members), stop)
        finally:
            stop.set()

    def _collect(self, working: int, stop: threading.Event) -> Iterator[Row]:
        """After a fatal error, the jobs in flight on the other devices still get their rows."""
        fatal: Exception | None = None
        while working:
            report = self._reports.get()
            if isinstance(report, Row):
                yield report
            elif isinstance(report, _Void):
                self._on_void(report.level)
            else:
                working -= 1
                try:
                    if report.error is not None:
                        self._rig.lose_or_raise(report.member, report.error)
                except Exception as error:
                    fatal = fatal or error
                    stop.set()
        if fatal is not None:
            raise fatal

    def _work(self, member: Member, shares: Shares, stop: threading.Event) -> None:
        try:
            for job in _jobs_for(member, shares):
                if stop.is_set():
                    break
                for row in self._meters[member.label].rows(job):
                    if row.failed and row.status != "pruned":
                        member.rig.read()  # Raises if it was the device that failed.
                    self._reports.put(row)
        except BaseException as error:
            self._reports.put(_Ended(member, error))
        else:
            self._reports.put(_Ended(member, None))

    def _void(self, level: str) -> None:
        self._reports.put(_Void(level))


def _jobs_for(member: Member, shares: Shares) -> Iterator[Job]:
    for job in member.rig.compiled(shares.of(member.card)):
        if shares.claim(job, member.card):
            yield job
    while more := shares.take_over(member.card):
        yield from member.rig.compiled(more)
