"""One side of a comparison: a config that has passed the check, on buffers of its own."""

from __future__ import annotations

import time
from dataclasses import dataclass

import torch

from tunecamp.worker.check import Expectation
from tunecamp.worker.messages import Failure, Message
from tunecamp.worker.sampling import Sampler, Subject

_MOST_CHECKS = 200
_LEAST_CHECKS = {"device": 8, "interpreter": 4}
_CHECKING_S = {"device": 0.003, "interpreter": 0.2}


@dataclass
class Arm:
    checked: Message
    """What the check of its first call found."""
    subject: Subject
    sampler: Sampler
    expectation: Expectation
    in_place: bool
    first_results: list[torch.Tensor] | None
    """A copy of the first call's results, if the config is to be checked repeatedly."""

    @property
    def facts(self) -> Message:
        timing = {"reps": self.sampler.reps, "host_bound": self.sampler.span.host_bound}
        return {**self.checked, **timing}

    def recheck(self) -> None:
        """Some faults show only under repetition: races, and counters that are not reset.

        This comes after the timing, so that it cannot warm the caches for one arm.
        """
        if not self.in_place:  # The results of an in-place kernel change with each timed call.
            self.expectation.verify(self.subject.tensors)
        if self.first_results is not None:
            self._check_repeatedly(self.first_results)

    def _check_repeatedly(self, first: list[torch.Tensor]) -> None:
        """Results with the bits of the first, which were right, need no other check."""
        tensors, expectation = self.subject.tensors, self.expectation
        where = "interpreter" if first[0].device.type == "cpu" else "device"
        deadline = time.perf_counter() + _CHECKING_S[where]
        checks, repeatable = 1, True
        while checks < (_MOST_CHECKS if time.perf_counter() < deadline else _LEAST_CHECKS[where]):
            checks += 1
            expectation.reset(tensors)
            self.subject.launch(tensors)
            if not all(map(torch.equal, expectation.results(tensors), first)):
                repeatable = False
                try:
                    expectation.verify(tensors)
                except Failure as failure:
                    reason = f"it is right only some of the time: in check {checks}, {failure}"
                    raise Failure("wrong_result", reason) from None
        self.checked |= {"checks": checks, "repeatable": repeatable}
