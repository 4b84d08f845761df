"""Keeps the inputs and reference results of the problems that a search returns to."""

from typing import TypeAlias

from tunecamp.devices.common.device import Device
from tunecamp.family import CrossChecked, Family
from tunecamp.jobs import Job
from tunecamp.shapes import Problem
from tunecamp.worker.check import Expectation
from tunecamp.worker.cross_check import CrossCheck

_Inputs: TypeAlias = tuple[str, Problem, int]
"""A family's name, a problem and a seed."""

_MEMORY_SHARE = 8
"""What is kept takes at most the device's memory divided by this, with the problem in use."""
_FEWEST_KEPT = 4
"""A problem is kept only if this many like it would fit."""
_UNKNOWN_MEMORY_BYTES = 2**30
_COPIES_IN_USE = 8
"""Checking and timing a problem takes up to this many times the size of its tensors."""


class Expectations:
    """Gives each job its expectation, and builds one only if no undamaged one has been kept.

    A config that writes out of bounds could damage the tensors of any problem. Their checksums are
    therefore taken before any config has run, and compared whenever the search returns to them.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._most_bytes = (device.memory_bytes() or _UNKNOWN_MEMORY_BYTES) // _MEMORY_SHARE
        self._kept: dict[_Inputs, tuple[Expectation, list[int], int]] = {}
        """Each expectation with its checksums and its size in bytes."""
        self._current: tuple[_Inputs, Expectation] | None = None

    def current(self, job: Job) -> Expectation | None:
        """Returns the expectation of the job before, if this one has the same inputs."""
        return self._current[1] if self._current and self._current[0] == _inputs(job) else None

    def distrust_current(self) -> None:
        """Has the next job check or rebuild its inputs, which a failed config may have damaged.

        A cross-check stays, because all the configs of a vote must meet the same reference results.
        """
        if self._current and not isinstance(self._current[1], CrossCheck):
            self._current = None

    def switch_to(self, job: Job, family: Family) -> Expectation:
        """Returns a kept expectation for the job or a new one, and makes it the current one."""
        self._current, inputs = None, _inputs(job)
        kept = self._kept.pop(inputs, None)
        if kept and kept[0].checksums() != kept[1]:
            kept = None
        # A confirming repeat has inputs of its own, and never returns to a problem.
        self._make_room(
            self._most_bytes if job.fresh else _COPIES_IN_USE * job.case.footprint_bytes
        )
        self._device.release_memory()
        expectation = kept[0] if kept else self._build(job, family)
        if kept is None and not job.fresh and expectation.can_be_kept:
            size_bytes = expectation.held_bytes
            if size_bytes <= self._most_bytes // _FEWEST_KEPT:
                kept = expectation, expectation.checksums(), size_bytes
        if kept:
            self._kept[inputs] = kept
        self._current = inputs, expectation
        return expectation

    def _build(self, job: Job, family: Family) -> Expectation:
        problem, device = job.case.problem, self._device.torch_device
        self._device.seed(job.seed)
        if isinstance(family, CrossChecked):
            return CrossCheck(family, problem, device)
        with self._device.for_references():
            return Expectation(family, problem, device, job.seed)

    def _make_room(self, needed_bytes: int) -> None:
        """Drops the largest expectations first.

        The search visits its problems in turn, so dropping the oldest would drop each one just
        before it is needed again.
        """
        excess = needed_bytes + sum(size for *_, size in self._kept.values()) - self._most_bytes
        while excess > 0 and self._kept:
            excess -= self._kept.pop(max(self._kept, key=lambda key: self._kept[key][2]))[2]


def _inputs(job: Job) -> _Inputs:
    return job.family, job.case.problem, job.seed
