"""A sweep's time limit: how much of it the search may use, and leave enough for the finals."""

from __future__ import annotations

import itertools
import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tunecamp.bench.guard import Clock
from tunecamp.bench.interface import Job
from tunecamp.campaign.board import Board, Target
from tunecamp.errors import InputError
from tunecamp.family import Config
from tunecamp.store.row import Key, Row

_UNITS_S = {"h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(h|min|m|s)\s*")
_FINALS_SHARE = 0.3
_FINAL_OVER_TRIAL = 1.5
"""A final has more rounds than a trial of the search, but little is left to compile by then."""
_FIRST_BATCH = 32
_WAIT_SHARE = 0.05
_LEAST_WAIT_S = 5.0
_PAUSE_S = 30.0
"""Rows further apart than this belong to different runs."""


def parse_duration(text: str) -> float:
    """Seconds, from a form such as `90s`, `8m` or `1h30m`."""
    folded = text.strip().lower()
    seconds = sum(float(count) * _UNITS_S[unit[0]] for count, unit in _PART.findall(folded))
    if _PART.sub("", folded) or seconds <= 0:
        raise InputError(f"'{text}' is not a length of time.", "Write it like 90s, 8m or 1h30m.")
    return seconds


class Budget:
    """It is for the sweep as a whole, so what an interrupted run spent is already gone."""

    def __init__(
        self,
        seconds: float,
        began: float,
        clock: Clock,
        boards: Sequence[Board],
        known: Mapping[Key, Row],
        finalists: int,
    ) -> None:
        times = sorted(row.at for row in known.values())
        earlier_s = sum(b - a for a, b in itertools.pairwise(times) if b - a < _PAUSE_S)
        self._seconds = seconds
        self._deadline = began + seconds - earlier_s
        self._clock = clock
        self._known = known
        self._cases = sum(len(target.entry.choose) for b in boards for target in b.targets)
        self._most_finalists = finalists
        self._trials, self._trials_s = len(times), earlier_s
        self._earlier: dict[tuple[str, str], list[str]] = {}
        for key in known:
            if key.stage == "coarse":
                self._earlier.setdefault((key.family, key.problem), []).append(key.config)
        self.over = False

    @property
    def finalists(self) -> int:
        affordable = _FINALS_SHARE * self._seconds / max(self._heat_s, 1e-9)
        return max(1, min(self._most_finalists, int(affordable)))

    @property
    def overrun_s(self) -> float:
        """By how much the budget is passed, if by more than a tenth."""
        late_s = self._clock.now() - self._deadline
        return late_s if late_s > self._seconds / 10 else 0.0

    def paid_for(self, target: Target) -> list[Config]:
        """The configs that earlier runs have tried on it, which now cost nothing."""
        return list(
            map(json.loads, self._earlier.get((target.entry.family, target.spots[0].id), ()))
        )

    def ration(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        """Batches to measure in turn. Only trials of the search are ever left out of them.

        A batch takes half of the time that is left, since it is not cut short while its compiles
        keep finishing. The cases come in random order, so that a cut favours no family.
        """
        yield [self._impatient(job) for job in jobs if job.stage != "coarse"]
        by_case: dict[str, list[Job]] = {}
        for job in jobs:
            if job.stage == "coarse" and job.key not in self._known:
                by_case.setdefault(job.case.id, []).append(job)
        groups = random.Random(0).sample(list(by_case.values()), len(by_case))
        waiting = [job for group in groups for job in group]
        while waiting and not self.over:
            left_s = self._deadline - self._clock.now() - self.finalists * self._heat_s
            count = int(left_s / self._trial_s / 2) if self._trials_s else _FIRST_BATCH
            self.over = left_s <= 0 or count < 1
            if not self.over:
                batch, waiting, began = waiting[:count], waiting[count:], self._clock.now()
                yield list(map(self._impatient, batch))
                self._trials += len(batch)
                self._trials_s += self._clock.now() - began

    def _impatient(self, job: Job) -> Job:
        """One compile can take a minute. Only an entry that has no working donor must wait."""
        if job.donor is None:
            return job
        wait_s = max(_LEAST_WAIT_S, _WAIT_SHARE * self._seconds)
        if job.stage == "final":
            wait_s = max(wait_s, self._deadline - self._clock.now())
        return replace(job, wait_s=wait_s)

    @property
    def _trial_s(self) -> float:
        return self._trials_s / max(self._trials, 1)

    @property
    def _heat_s(self) -> float:
        """The finals' cost for each finalist."""
        return self._cases * _FINAL_OVER_TRIAL * self._trial_s
