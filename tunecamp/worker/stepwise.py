"""Keeps checked arms ready, so that the coordinator can interleave them with another process's."""

from collections.abc import Callable
from functools import cached_property

from tunecamp.jobs import Job, Result
from tunecamp.worker.arm import TimedArm
from tunecamp.worker.comparison import Comparer
from tunecamp.worker.messages import Failure


class StepwiseComparer(Comparer):
    """Measures an arm in three steps: `hold` it, `sample` it any number of times, `release` it."""

    @cached_property
    def _held(self) -> dict[str, TimedArm]:
        return {}

    def hold(self, slot: str, job: Job) -> Result:
        """Checks the config of the job, and keeps it ready in `slot`."""
        self._held.pop(slot, None)
        self._compiled = 0
        try:
            expectation = self._expect(job)
        except Failure as failure:
            return failure.result()

        def prepare() -> Result:
            self._held[slot] = self._arms(job, expectation, {})["config"]
            return Result("ok", compiled=self._compiled)

        return self._attempt(prepare)

    def sample(self, slot: str) -> Result:
        """Takes one sample of the arm in `slot`."""
        arm = self._held[slot]
        return self._attempt(lambda: Result("ok", config=arm.samples([arm.sampler.sample_us()])))

    def release(self, slot: str) -> Result:
        """Checks the arm again and frees it. The result holds only what the checks found."""
        arm = self._held.pop(slot)

        def verify() -> Result:
            arm.recheck(self._device)
            return Result("ok", config=arm.samples([]))

        return self._attempt(verify)

    def _attempt(self, step: Callable[[], Result]) -> Result:
        self._phase("launch", "config")
        try:
            with self._classified():
                return step()
        except Failure as failure:
            return failure.result()
