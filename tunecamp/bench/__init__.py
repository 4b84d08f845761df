"""The bench, through which every command has its jobs measured.

A stage hands the bench jobs and gets rows back. It cannot tell whether a row was measured just now
or found in the records, so a stage that was interrupted resumes by simply running again.
"""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from tunecamp.bench.guarded_fleet import GuardedFleet
from tunecamp.bench.guarded_runner import GuardedRunner
from tunecamp.jobs import Job, Key, Stage
from tunecamp.progress import Progress
from tunecamp.runners.fleet import FleetRunner
from tunecamp.runners.interface import Clock, Runner
from tunecamp.store.row import Row
from tunecamp.store.state import StackState

T = TypeVar("T")


class RowStore(Protocol):
    """Where rows are kept: in a campaign's records, in a comparison's, or only in memory."""

    def rows(self, stages: Collection[Stage]) -> list[Row]:
        """The stored rows of these stages that still count."""

    def append(self, row: Row) -> None:
        """Stores a row that has just been measured."""

    def void(self, level: str) -> None:
        """Notes that a guard baseline came from a slow machine, so its rows no longer count."""


class RowsInMemory:
    """A store for commands that keep no records."""

    def __init__(self, rows: Iterable[Row] = (), void_levels: Iterable[str] = ()) -> None:
        self._rows, self.void_levels = list(rows), list(void_levels)

    def rows(self, stages: Collection[Stage]) -> list[Row]:
        undisturbed = (r for r in self._rows if r.status != "disturbed")
        return [r for r in undisturbed if r.stage in stages and r.level not in self.void_levels]

    def append(self, row: Row) -> None:
        self._rows.append(row)

    def void(self, level: str) -> None:
        self.void_levels.append(level)


class Batch(NamedTuple):
    """Jobs, and the name of the runner to measure them on. Progress shows only with a title."""

    runner: str
    jobs: Sequence[Job]
    title: str | None = None


class _RowsVoided(Exception):
    """Raised to restart a stage, because rows that it may already have used no longer count."""


class Bench:
    """Measures jobs on named runners under the quiet-machine guard, and stores the rows.

    A runner's *setup* is the hash of everything that its times depend on. A stored row is reused
    only for a job with the same key on the same setup.
    """

    def __init__(
        self,
        runners: Mapping[str, Runner],
        patience_s: float,
        progress: Progress,
        store: RowStore | None = None,
        clock: Clock = Clock(),  # noqa: B008
    ) -> None:
        """Each row stores its runner's name as its `stack`. More runners may be added later."""
        self.runners = dict(runners)
        self.setups: dict[str, str] = {}
        """Each runner's setup, by the runner's name. A comparison supplies its own."""
        self._patience_s, self._progress, self._clock = patience_s, progress, clock
        self._store = store or RowsInMemory()
        self._guarded: dict[str, GuardedRunner | GuardedFleet] = {}
        self._loaded: dict[Stage, dict[str, dict[Key, Row]]] = {}
        self._in_stage = self._voided = False

    def run(self, stage: Callable[[], T]) -> T:
        """Runs a stage, and starts it again whenever the guard finds that stored rows are void."""
        if self._in_stage:
            return stage()
        self._in_stage = True
        try:
            while True:
                self._loaded, self._voided = {}, False
                try:
                    return stage()
                except _RowsVoided:
                    continue
        finally:
            self._in_stage = False

    def known(self, setup: str, stages: Collection[Stage]) -> ChainMap[Key, Row]:
        """The rows of these stages that count for a setup. Rows measured later appear in it too."""
        if unread := [stage for stage in stages if stage not in self._loaded]:
            self._loaded |= {stage: {} for stage in unread}
            for row in self._store.rows(unread):
                self._loaded[row.stage].setdefault(row.setup, {})[row.key] = row
        return ChainMap(*(self._loaded[stage].setdefault(setup, {}) for stage in stages))

    def measure(
        self,
        runner: str,
        jobs: Sequence[Job],
        title: str | None = None,
        family_done: Callable[[str], object] | None = None,
    ) -> Mapping[Key, Row]:
        """Returns a row for each job, and measures only the jobs that have no stored row.

        A job is left without a row only if its compile outlasts its `wait_s`.

        `family_done` is called with a family's name when the last of its jobs has been measured,
        and may put questions to the runner. It is never called for a fleet, whose devices are then
        in the middle of other jobs.
        """
        return self.run(lambda: self._measure(Batch(runner, jobs, title), family_done))

    def repeat(self, repeats: range, batches: Callable[[int], Iterable[Batch]]) -> None:
        """Measures each repeat's batches in a new process, which makes the repeats independent.

        `batches` is called with the repeat's number. Each batch is taken from it only when the one
        before is done, so a batch may depend on earlier rows.
        """
        for repeat in repeats:
            renewed = False
            for batch in batches(repeat):
                if not renewed and self._missing(batch):
                    self.runners[batch.runner].renew()
                    renewed = True
                self.measure(*batch)

    def setup(self, runner: str) -> str:
        """The named runner's setup, which is worked out on first use."""
        if runner not in self.setups:
            own = self.runners[runner]
            self.setups[runner] = StackState(own.identity, own.instrument).setup
        return self.setups[runner]

    def _missing(self, batch: Batch) -> list[Job]:
        """The batch's distinct jobs that have no row yet."""
        known = self.known(self.setup(batch.runner), {job.stage for job in batch.jobs})
        return list({job.key: job for job in batch.jobs if job.key not in known}.values())

    def _measure(self, batch: Batch, family_done: Callable[[str], object] | None) -> dict[Key, Row]:
        setup, progress = self.setup(batch.runner), self._progress if batch.title else Progress()
        if missing := self._missing(batch):
            progress.begin(batch.title or "", len(missing))
            guarded = self._guarded_runner(batch.runner)
            left = Counter(job.family for job in missing)
            for row in guarded.measure(missing):
                row.setup = setup
                self._store.append(row)
                if row.status != "disturbed":
                    self._loaded[row.stage][setup][row.key] = row
                    progress.advance()
                    left[row.family] -= 1
                    if family_done and not left[row.family] and isinstance(guarded, GuardedRunner):
                        family_done(row.family)
            if self._voided:
                raise _RowsVoided
        rows = ((job.key, self._loaded[job.stage][setup].get(job.key)) for job in batch.jobs)
        return {key: row for key, row in rows if row}

    def _guarded_runner(self, name: str) -> GuardedRunner | GuardedFleet:
        if name not in self._guarded:
            runner = self.runners[name]
            common = (self._patience_s, self._void, self._progress, self._clock)
            if isinstance(runner, FleetRunner):
                self._guarded[name] = GuardedFleet(name, runner, *common)
            else:
                self._guarded[name] = GuardedRunner(name, runner, *common)
        return self._guarded[name]

    def _void(self, level: str) -> None:
        self._store.void(level)
        self._voided = True
