"""One of the two configs that a job compares, once it has passed its first check."""

import time
from dataclasses import dataclass

import torch

from tunecamp.devices.common.device import Device
from tunecamp.jobs import Samples
from tunecamp.worker.check import Expectation
from tunecamp.worker.messages import Failure, Message
from tunecamp.worker.sampling import Sampler, Subject

_MOST_CHECKS = 200


@dataclass
class TimedArm:
    """A config that is ready to be sampled, on buffers of its own."""

    checked: Message
    """The fields of `Samples` that the checks have found so far."""
    subject: Subject
    sampler: Sampler
    expectation: Expectation
    first_results: list[torch.Tensor] | None
    """A copy of the first call's results, if the config is to be checked repeatedly."""

    def samples(self, samples_us: list[float]) -> Samples:
        """Returns these samples together with what the checks of this arm found."""
        reps, host_bound = self.sampler.reps, self.sampler.span.host_bound
        return Samples(samples_us, reps, host_bound, **self.checked)

    def recheck(self, device: Device) -> None:
        """Checks the results again after the timing, and raises Failure if they are wrong.

        Some faults, such as races and counters that are not reset, show only under repetition. The
        check comes after the timing so that it cannot warm the caches for one of the arms.
        """
        if not self.expectation.in_place:  # Otherwise the results change with each timed call.
            self.subject.collect_results(self.subject.tensors)
            self.expectation.verify(self.subject.tensors)
        if self.first_results is not None:
            self._check_repeatedly(self.first_results, device)

    def _check_repeatedly(self, first: list[torch.Tensor], device: Device) -> None:
        """Launches many times. Results that have the same bits as the first need no other check."""
        tensors, expectation = self.subject.tensors, self.expectation
        deadline = time.perf_counter() + device.checking_s
        checks, repeatable = 1, True
        while checks < (_MOST_CHECKS if time.perf_counter() < deadline else device.least_checks):
            checks += 1
            expectation.reset(tensors)
            self.subject.launch(tensors)
            self.subject.collect_results(tensors)
            if not all(map(torch.equal, expectation.results(tensors), first)):
                repeatable = False
                try:
                    expectation.verify(tensors)
                except Failure as failure:
                    reason = f"it is right only some of the time: in check {checks}, {failure}"
                    raise Failure("wrong_result", reason) from None
        self.checked |= {"checks": checks, "repeatable": repeatable}
