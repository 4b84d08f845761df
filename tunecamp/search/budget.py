"""A sweep's time limit, and how it is divided between the trials and the finals."""

import itertools
import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tunecamp.errors import InputError
from tunecamp.family import Config
from tunecamp.jobs import Job, Key
from tunecamp.runners.interface import Clock
from tunecamp.search.entry import EntrySearch
from tunecamp.search.state import SearchState
from tunecamp.store.row import Row

_UNITS_S = {"h": 3600, "m": 60, "s": 1}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(h|min|m|s)\s*")
_FINALS_SHARE = 0.3
"""At most this share of the budget is kept for the finals."""
_FINAL_COST_IN_TRIALS = 1.5
"""A job of the finals has more rounds than a trial, but little is left to compile by then."""
_FIRST_BATCH = 32
_WAIT_SHARE = 0.05
_LEAST_WAIT_S = 5.0
_RUN_GAP_S = 30.0
"""Rows that were measured further apart than this belong to different runs of the command."""


def parse_duration(text: str) -> float:
    """The number of seconds in a text such as `90s`, `8m` or `1h30m`."""
    folded = text.strip().lower()
    seconds = sum(
        float(count) * _UNITS_S[unit[0]] for count, unit in _DURATION_PART.findall(folded)
    )
    if _DURATION_PART.sub("", folded) or seconds <= 0:
        raise InputError(f"'{text}' is not a length of time.", "Write it like 90s, 8m or 1h30m.")
    return seconds


class Budget:
    """Decides which of the search's jobs there is still time for.

    The limit covers the sweep as a whole, so the time that an interrupted run spent on the `known`
    rows is taken off it.
    """

    def __init__(
        self,
        seconds: float,
        began: float,
        clock: Clock,
        states: Sequence[SearchState],
        known: Mapping[Key, Row],
        finalists: int,
    ) -> None:
        times = sorted(row.at for row in known.values())
        earlier_s = sum(b - a for a, b in itertools.pairwise(times) if b - a < _RUN_GAP_S)
        self._seconds = seconds
        self._deadline = began + seconds - earlier_s
        self._clock = clock
        self._known = known
        self._cases = sum(len(search.entry.choose) for state in states for search in state.searches)
        self._most_finalists = finalists
        self._trials, self._trials_s = len(times), earlier_s
        self._earlier_configs: dict[tuple[str, str], list[str]] = {}
        for key in known:
            if key.stage == "coarse":
                self._earlier_configs.setdefault((key.family, key.problem), []).append(key.config)
        self.over = False
        """Whether the time for trials has run out. The finals still run afterwards."""

    @property
    def finalists(self) -> int:
        """How many finalists each entry can afford, which is at least one."""
        affordable = _FINALS_SHARE * self._seconds / max(self._finalist_s, 1e-9)
        return max(1, min(self._most_finalists, int(affordable)))

    @property
    def overrun_s(self) -> float:
        """The seconds by which the limit has been exceeded, or 0 if by a tenth of it or less."""
        late_s = self._clock.now() - self._deadline
        return late_s if late_s > self._seconds / 10 else 0.0

    def tried_earlier(self, search: EntrySearch) -> list[Config]:
        """The configs that earlier runs tried for the entry. Their stored rows cost no time."""
        return list(
            map(
                json.loads,
                self._earlier_configs.get((search.entry.family, search.trial_cases[0].id), ()),
            )
        )

    def batches(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        """Splits the jobs into batches to measure in turn, and drops trials when time runs out.

        Jobs of other stages are never dropped. A batch is sized to take half of the time that is
        left, since it is not cut short while its compiles keep finishing. The cases come in random
        order, so that running out of time favours no family.
        """
        yield [self._with_compile_limit(job) for job in jobs if job.stage != "coarse"]
        by_case: dict[str, list[Job]] = {}
        for job in jobs:
            if job.stage == "coarse" and job.key not in self._known:
                by_case.setdefault(job.case.id, []).append(job)
        groups = random.Random(0).sample(list(by_case.values()), len(by_case))
        waiting = [job for group in groups for job in group]
        while waiting and not self.over:
            left_s = self._deadline - self._clock.now() - self.finalists * self._finalist_s
            count = int(left_s / self._trial_s / 2) if self._trials_s else _FIRST_BATCH
            self.over = left_s <= 0 or count < 1
            if not self.over:
                batch, waiting, began = waiting[:count], waiting[count:], self._clock.now()
                yield list(map(self._with_compile_limit, batch))
                self._trials += len(batch)
                self._trials_s += self._clock.now() - began

    def _with_compile_limit(self, job: Job) -> Job:
        """The job with a limit on how long the device waits for its compile.

        One compile can take a minute. A job with no working donor gets no limit, since its entry
        needs some config that works.
        """
        if job.donor is None:
            return job
        wait_s = max(_LEAST_WAIT_S, _WAIT_SHARE * self._seconds)
        if job.stage == "final":
            wait_s = max(wait_s, self._deadline - self._clock.now())
        return replace(job, wait_s=wait_s)

    @property
    def _trial_s(self) -> float:
        """The mean time that a trial has taken so far."""
        return self._trials_s / max(self._trials, 1)

    @property
    def _finalist_s(self) -> float:
        """The estimated time that the finals take if every entry has one finalist."""
        return self._cases * _FINAL_COST_IN_TRIALS * self._trial_s
