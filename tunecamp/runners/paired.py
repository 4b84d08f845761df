"""Presents the two arms of a comparison as one runner, whether they run in one process or in two.

A comparison can then use the same guard, plausibility check and rows as a campaign.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunecamp.family import Config
from tunecamp.jobs import Case, Job, Reading, Result, Sensed, Stage
from tunecamp.runners.shared import ArmFailed, SharedRunner
from tunecamp.store.digest import short_hash
from tunecamp.store.state import Identity, Instrument


@dataclass(frozen=True)
class ArmCall:
    """The family, case and config that one arm runs for one shape."""

    family: str
    case: Case
    config: Config

    @property
    def id(self) -> tuple[str, str]:
        return self.family, self.case.id


class PairedRunner:
    """A `Runner` that times a challenger against a baseline, which takes the place of the donor.

    Its jobs must come from the method `job`, and they carry the family and case of the baseline.
    """

    def __init__(
        self, challenger: SharedRunner, baseline: SharedRunner, renew: Callable[[], None]
    ) -> None:
        """`renew` must replace every process on the device, including those of other pairs."""
        self._renew = renew
        self._runners = {"config": challenger, "donor": baseline}
        self._calls: dict[tuple[str, str], Mapping[str, ArmCall]] = {}

    @property
    def identity(self) -> Identity:
        return self._runners["config"].identity

    @property
    def instrument(self) -> Instrument:
        return self._runners["config"].instrument

    def job(self, stage: Stage, challenger: ArmCall, baseline: ArmCall, rounds: int) -> Job:
        self._calls[baseline.id] = {"config": challenger, "donor": baseline}
        case = self._lesser_work(baseline.case, challenger.case)
        return Job(stage, baseline.family, case, challenger.config, baseline.config, rounds)

    def ask(self, question: str, **arguments: Any) -> Any:
        return self._runners["config"].ask(question, **arguments)

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Yields the jobs only when all are compiled, as compilers would disturb the timing."""
        parts = [self._parts(job) for job in jobs]
        for slot, runner in self._runners.items():
            list(runner.compiled([each[slot] for each in parts if slot in each]))
        yield from jobs

    def vet(self, job: Job) -> Result | None:
        for slot, part in self._parts(job).items():
            if failure := self._runners[slot].vet(part):
                return ArmFailed(slot, failure).result
        return None

    def run(self, job: Job) -> Result:
        result = self._run_once(job)
        if result.status != "out_of_memory":
            return result
        self.renew()  # Earlier shapes may have used up the memory, in any of the processes.
        return self._run_once(job)

    def read(self) -> Reading:
        return self._runners["donor"].read()

    def sense(self) -> Sensed:
        return self._runners["donor"].sense()

    def renew(self) -> None:
        self._renew()

    def _run_once(self, job: Job) -> Result:
        try:
            return self._interleaved(job)
        except ArmFailed as failed:
            return failed.result
        finally:
            for runner in self._runners.values():
                runner.renew_if_grown()

    def _interleaved(self, job: Job) -> Result:
        parts = self._parts(job)
        order = list(parts)
        random.Random(short_hash(tuple(job.key))).shuffle(order)
        compiled = sum(self._runners[slot].hold(slot, parts[slot]) for slot in order)
        samples_us: dict[str, list[float]] = {slot: [] for slot in order}
        for _ in range(job.rounds):
            for slot in order:
                samples_us[slot].append(self._runners[slot].sample_us(slot, parts[slot]))
            order.reverse()
        timed = {s: self._runners[s].release(s, parts[s], samples_us[s]) for s in order}
        return Result("ok", config=timed["config"], donor=timed.get("donor"), compiled=compiled)

    def _parts(self, job: Job) -> dict[str, Job]:
        """Splits a job into one for each arm.

        Their serials differ, so their buffers are placed apart.
        """
        calls = self._calls[job.family, job.case.id]
        return {
            slot: Job(job.stage, e.family, e.case, e.config, repeat=job.repeat, serial=serial)
            for serial, (slot, e) in enumerate(calls.items(), 2 * job.serial)
            if slot == "config" or job.donor is not None
        }

    def _lesser_work(self, own: Case, other: Case) -> Case:
        """Returns `own` with the lesser work of the two cases, since it bounds both times."""
        peaks = self.instrument.peak_flops
        rate = peaks.get(own.dtype, 0.0) / peaks.get(other.dtype, math.inf)
        flops = min(own.flops, other.flops * (1 if own.dtype == other.dtype else rate))
        return replace(own, flops=flops, bytes=min(own.bytes, other.bytes))
