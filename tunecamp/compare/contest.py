"""In each repeat, new processes pair the baseline with every rival, and with itself."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tunecamp.bench.duel import Duel
from tunecamp.bench.interface import Job
from tunecamp.bench.meter import Meter
from tunecamp.compare.ledger import Ledger
from tunecamp.compare.plan import Trial
from tunecamp.compare.standing import is_close_call
from tunecamp.compare.tally import Tally, observe
from tunecamp.judge.noise import BANDS
from tunecamp.progress import Progress
from tunecamp.settings import Rule

# Nearly every repeat must clear the floor, so it need not be as exact as a campaign's bar.
_ENOUGH_CONTROLS = 30
_CLOSE_CALL_SETS = 4


@dataclass(frozen=True)
class Pairing:
    """One rival beside the baseline."""

    duel: Duel
    meter: Meter
    setup: str


@dataclass(frozen=True)
class Contest:
    pairings: Mapping[str, Pairing]
    """By rival, `control` first."""
    rounds: int
    rule: Rule
    band: float
    ledger: Ledger
    progress: Progress

    def run(self, trials: Sequence[Trial], renew: Callable[[], None]) -> list[Tally]:
        tallies = [Tally(trial) for trial in trials]
        self.progress.begin("Compile", len(self.pairings))
        for rival, pairing in self.pairings.items():
            jobs = (self._job(rival, trial) for trial in trials)
            list(pairing.duel.compiled(list(filter(None, jobs))))
            self.progress.advance()
        for repeat in range(self.rule.repeats):
            renew()
            self.progress.begin(f"Repeat {repeat + 1} of {self.rule.repeats}", len(tallies))
            for tally in tallies:
                for rival in self.pairings:
                    self._measure(rival, tally, repeat, 0)
                self.progress.advance()
            for serial, tally in self._more_controls(tallies):
                self._measure("control", tally, repeat, serial)
        self._settle_close_calls(tallies, renew)
        return tallies

    def _settle_close_calls(self, tallies: Sequence[Tally], renew: Callable[[], None]) -> None:
        """A shape can be much noisier than its latency band: few repeats can agree by luck, or an
        odd slow one can hide a change. Close calls are judged once more, at the end, since stopping
        at the first verdict would favour false ones.
        """
        usable, shapes, _ = observe(tallies)
        close = [
            t for t, each in zip(usable, shapes, strict=True) if is_close_call(each, self.band)
        ]
        total = _CLOSE_CALL_SETS * self.rule.repeats
        for repeat in range(self.rule.repeats, total) if close else ():
            renew()
            self.progress.begin(f"Close calls, repeat {repeat + 1} of {total}", len(close))
            for tally in close:
                self._measure("candidate", tally, repeat, 0)
                self.progress.advance()

    def _job(self, rival: str, trial: Trial) -> Job | None:
        baseline, duel = trial.entrants["baseline"], self.pairings[rival].duel
        if rival == "control":
            return duel.job("control", baseline, baseline, self.rounds)
        entrant = trial.entrants.get(rival)
        return None if entrant is None else duel.job("confirm", entrant, baseline, self.rounds)

    def _measure(self, rival: str, tally: Tally, repeat: int, serial: int) -> None:
        job, pairing = self._job(rival, tally.trial), self.pairings[rival]
        if job is not None and not tally.baseline_failure and not tally.failure(rival):
            job = replace(job, repeat=repeat, serial=serial, band=tally.band)
            tally.rows[rival] += self.ledger.answers(pairing.meter, pairing.setup, [job])

    def _more_controls(self, tallies: Sequence[Tally]) -> Iterator[tuple[int, Tally]]:
        """One for each shape is too few in a band that has few shapes."""
        wanted = math.ceil(min(self.rule.controls, _ENOUGH_CONTROLS) / self.rule.repeats)
        for band in BANDS:
            members = [tally for tally in tallies if tally.band == band]
            more = itertools.islice(itertools.cycle(members), max(0, wanted - len(members)))
            yield from enumerate(more, 1)
