"""Keeps checked arms ready, so that the coordinator can interleave them with another process's."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from tunecamp.worker.arm import Arm
from tunecamp.worker.comparison import Comparer
from tunecamp.worker.messages import Failure, Message, problem_from_json


class Holder(Comparer):
    """Every answer has a `status`. A failure's also has a `reason`, and says if it is `fatal`."""

    @cached_property
    def _held(self) -> dict[str, Arm]:
        return {}

    def hold(self, slot: str, job: Message) -> Message:
        """Checks the job's config, and keeps it in `slot`."""
        family, problem = self._families[job["family"]], problem_from_json(job["problem"])
        self._held.pop(slot, None)
        self._compiled = 0
        try:
            expectation = self._expect(family, problem, job["seed"])
        except Failure as failure:
            return _failed(failure)

        def prepare() -> Message:
            self._held[slot] = self._arms(job, family, problem, expectation)["config"]
            return {"compiled": self._compiled}

        return self._answer(prepare)

    def sample(self, slot: str) -> Message:
        return self._answer(lambda: {"sample_us": self._held[slot].sampler.sample_us()})

    def release(self, slot: str) -> Message:
        arm = self._held.pop(slot)

        def verify() -> Message:
            arm.recheck()
            return {"facts": arm.facts}

        return self._answer(verify)

    def _answer(self, step: Callable[[], Message]) -> Message:
        self._phase("launch", "config")
        try:
            with self._classified():
                return {"status": "ok", **step()}
        except Failure as failure:
            return _failed(failure)


def _failed(failure: Failure) -> Message:
    return {"status": failure.status, "reason": failure.reason, "fatal": failure.fatal}
