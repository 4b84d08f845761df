"""Two arms as one rig, whether they live in one process or in two.

Behind this interface a comparison gets the campaign's guard, plausibility gate and rows unchanged.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunecamp.bench.interface import Job, Outcome, Reading, Sensed, Timed
from tunecamp.bench.shared import Failed, SharedRig
from tunecamp.family import Config
from tunecamp.store.digest import short_hash
from tunecamp.store.row import Stage
from tunecamp.store.state import Case, Identity, Instrument


@dataclass(frozen=True)
class Entrant:
    """What one arm runs for one shape."""

    family: str
    case: Case
    config: Config

    @property
    def id(self) -> tuple[str, str]:
        return self.family, self.case.id


class Duel:
    """Jobs are known by the baseline's family and case. The baseline takes the donor's place."""

    def __init__(
        self, challenger: SharedRig, baseline: SharedRig, renew: Callable[[], None]
    ) -> None:
        """`renew` replaces every process on the device, also those of other duels."""
        self._renew = renew
        self._rigs = {"config": challenger, "donor": baseline}
        self._entrants: dict[tuple[str, str], Mapping[str, Entrant]] = {}

    @property
    def identity(self) -> Identity:
        return self._rigs["config"].identity

    @property
    def instrument(self) -> Instrument:
        return self._rigs["config"].instrument

    def job(self, stage: Stage, challenger: Entrant, baseline: Entrant, rounds: int) -> Job:
        self._entrants[baseline.id] = {"config": challenger, "donor": baseline}
        case = self._lighter(baseline.case, challenger.case)
        return Job(stage, baseline.family, case, challenger.config, baseline.config, rounds)

    def ask(self, question: str, **arguments: Any) -> Any:
        return self._rigs["config"].ask(question, **arguments)

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Yields nothing until all is compiled: compilers would disturb the timing."""
        parts = [self._parts(job) for job in jobs]
        for slot, rig in self._rigs.items():
            list(rig.compiled([each[slot] for each in parts if slot in each]))
        yield from jobs

    def vet(self, job: Job) -> Outcome | None:
        for slot, part in self._parts(job).items():
            if failure := self._rigs[slot].vet(part):
                return Failed(slot, failure).outcome
        return None

    def run(self, job: Job) -> Outcome:
        outcome = self._run_once(job)
        if outcome.status != "out_of_memory":
            return outcome
        self.renew()  # The memory may have gone to earlier shapes, in any process.
        return self._run_once(job)

    def read(self) -> Reading:
        return self._rigs["donor"].read()

    def sense(self) -> Sensed:
        return self._rigs["donor"].sense()

    def renew(self) -> None:
        self._renew()

    def _run_once(self, job: Job) -> Outcome:
        try:
            return self._interleaved(job)
        except Failed as failed:
            return failed.outcome
        finally:
            for rig in self._rigs.values():
                rig.tidy()

    def _interleaved(self, job: Job) -> Outcome:
        parts = self._parts(job)
        order = list(parts)
        random.Random(short_hash(tuple(job.key))).shuffle(order)
        compiled = sum(self._rigs[slot].hold(slot, parts[slot]) for slot in order)
        samples_us: dict[str, list[float]] = {slot: [] for slot in order}
        for _ in range(job.rounds):
            for slot in order:
                samples_us[slot].append(self._rigs[slot].sample_us(slot, parts[slot]))
            order.reverse()
        timed = {s: Timed(samples_us[s], **self._rigs[s].release(s, parts[s])) for s in order}
        return Outcome("ok", config=timed["config"], donor=timed.get("donor"), compiled=compiled)

    def _parts(self, job: Job) -> dict[str, Job]:
        """Each arm's half of the job. Their serials differ, and so do their buffers' places."""
        entrants = self._entrants[job.family, job.case.id]
        return {
            slot: Job(
                job.stage, e.family, e.case, e.config, repeat=job.repeat, serial=2 * job.serial + i
            )
            for i, (slot, e) in enumerate(entrants.items())
            if slot == "config" or job.donor is not None
        }

    def _lighter(self, own: Case, other: Case) -> Case:
        """One case gates both times, so it asks no more work than either arm must do."""
        peaks = self.instrument.peak_flops
        rate = peaks.get(own.dtype, 0.0) / peaks.get(other.dtype, math.inf)
        flops = min(own.flops, other.flops * (1 if own.dtype == other.dtype else rate))
        return replace(own, flops=flops, bytes=min(own.bytes, other.bytes))
