"""Turns calls into samples: calibrates repetitions, sets the cache's state, pairs rivals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from tunecamp.family import Tensors
from tunecamp.worker.messages import Cache
from tunecamp.worker.timers import Call, EagerSpan, Span

_SPAN_OVER_RESOLUTION = 50
_MIN_SPAN_US = 150.0
_MAX_REPS = 1000
_PROBE_REPS = 8
_AS_EXPECTED = (0.85, 1.5)
"""The bounds of a first sample over the expected time. A first replay errs on the slow side."""
_MOST_AT_STAKE_US = 2e6
_LONG_FLOPS = 2e11
_INTERPRETED_US = 10_000


@dataclass(frozen=True)
class Subject:
    """Something to time. `more_tensors` makes another set of its buffers."""

    launch: Callable[[Tensors], object]
    tensors: Tensors
    more_tensors: Callable[[], Tensors]
    size_bytes: int
    flops: float = 0.0
    expected_us: float | None = None
    """What a call took when it was last timed."""


@dataclass(frozen=True)
class Separator:
    """The kernel that runs before each call to keep the calls apart, and the time that it adds."""

    launch: Call
    time_us: float


@dataclass(frozen=True)
class Sampler:
    span: Span
    reps: int
    buffers: Sequence[Tensors]
    """A graph holds only addresses, so the tensors behind them are kept alive here."""
    overhead_us: float
    """What the timer and the separators add to a span. It is taken off each."""

    def sample_us(self) -> float:
        return _net_us(self.span.measure_us(), self.overhead_us) / self.reps


def _net_us(span_us: float, overhead_us: float) -> float:
    return max(span_us - overhead_us, span_us / 4)


def _reps(target_us: float, call_us: float) -> int:
    return min(_MAX_REPS, math.ceil(target_us / call_us)) if call_us > 0 else _MAX_REPS


class Stopwatch:
    def __init__(
        self,
        span: type[Span],
        resolution_us: float,
        cache: Cache,
        l2_bytes: int,
        device: torch.device,
        separator: Separator | None = None,
    ) -> None:
        """Without a separator, the calls of a span run back to back."""
        self._span = span
        self._separator = separator
        self._resolution_us = resolution_us
        self._cold = cache == "cold" and l2_bytes > 0
        self._l2_bytes = l2_bytes
        self._device = device

    def sampler(self, subject: Subject, first_us: float, *, brief: bool) -> Sampler:
        """Repeats the call until its span is far above the timer's resolution.

        Rivals get spans of one length, not one count of calls, so that any error in the timer's
        fixed cost is the same share of each and cancels in their ratio. A `brief` sampler has
        short spans that are only roughly calibrated, which is enough to drop clear losers.
        """
        target_us = max(_MIN_SPAN_US, _SPAN_OVER_RESOLUTION * self._resolution_us)
        target_us /= 3 if brief else 1
        buffers = [subject.tensors]
        if self._device.type == "cpu" and first_us > _INTERPRETED_US:
            # The interpreter is too slow to calibrate.
            return self._build(subject, buffers, 1, brief)
        sampler = self._as_expected(subject, buffers, target_us, first_us, brief)
        return sampler or self._calibrated(subject, buffers, target_us, brief)

    def _as_expected(
        self,
        subject: Subject,
        buffers: list[Tensors],
        target_us: float,
        first_us: float,
        brief: bool,
    ) -> Sampler | None:
        """One graph in place of up to three, if its first replay bears the expected time out."""
        if not (expected_us := subject.expected_us) or not 0 < expected_us < math.inf:
            return None
        reps = _reps(target_us, expected_us)
        if reps * first_us > _MOST_AT_STAKE_US:  # The time may have come from a timer's fault.
            return None
        sampler = self._build(subject, buffers, reps, brief)
        least, most = _AS_EXPECTED
        return sampler if least < sampler.sample_us() / expected_us < most else None

    def _calibrated(
        self, subject: Subject, buffers: list[Tensors], target_us: float, brief: bool
    ) -> Sampler:
        sampler = self._build(subject, buffers, 1, brief)
        reps = self._reps_for(target_us, sampler)
        if reps > 2 * _PROBE_REPS and not brief:
            reps = self._reps_for(target_us, self._build(subject, buffers, _PROBE_REPS, brief))
        if reps > 1:
            sampler = self._build(subject, buffers, reps, brief)
            sampler.sample_us()  # A graph's first replay includes its upload.
        return sampler

    def _reps_for(self, target_us: float, probe: Sampler) -> int:
        span_us = probe.span.measure_us()
        if span_us < 2 * target_us:
            span_us = min(span_us, probe.span.measure_us())
        return _reps(target_us, _net_us(span_us, self._overhead_us(probe.reps)) / probe.reps)

    def _overhead_us(self, reps: int) -> float:
        """The resolution is the span of one trivial kernel, so it covers the first separator."""
        each_us = self._separator.time_us if self._separator else 0.0
        return self._resolution_us + (reps - 1) * each_us

    def _warms_up(self, subject: Subject) -> bool:
        """Not where that would double a long call's cost, and keep little of it in the cache.

        The problem decides, so rivals are treated alike. An eager span would take in the launch.
        """
        streams = subject.flops > _LONG_FLOPS and subject.size_bytes > 2 * self._l2_bytes > 0
        return not streams or self._span is EagerSpan

    def _build(self, subject: Subject, buffers: list[Tensors], reps: int, brief: bool) -> Sampler:
        if self._cold:
            # A set is used again only after the others have pushed it out of the cache.
            sets = min(reps, math.ceil(2 * self._l2_bytes / max(subject.size_bytes, 1)) + 1)
            buffers += [subject.more_tensors() for _ in range(sets - len(buffers))]
        rotation, warm_up = tuple(buffers), self._warms_up(subject)
        evictor, separator = self._evictor if self._cold else None, self._separator

        def before() -> None:
            if warm_up:  # The rival has just run, so bring this call's code and data back first.
                subject.launch(rotation[0])
            if evictor is not None:
                evictor.max()  # Reading leaves clean lines; writing would leave write-backs to pay.

        def body() -> None:
            for rep in range(reps):
                if separator is not None:
                    separator.launch()
                subject.launch(rotation[rep % len(rotation)])

        # Full samples that are taken back to back keep the timer's cost, as stored ones have it.
        overhead_us = self._overhead_us(reps) if separator or brief else 0.0
        return Sampler(self._span(before, body), reps, rotation, overhead_us)

    @cached_property
    def _evictor(self) -> torch.Tensor:
        return torch.ones(3 * self._l2_bytes // 4, dtype=torch.float32, device=self._device)


def paired_samples(
    samplers: Sequence[Sampler], rounds: int, announce: Callable[[int], None] = lambda _: None
) -> list[list[float]]:
    """Each sampler's samples. The order alternates, so that drift favours neither.

    `announce` is given a sampler's index whenever it takes over.
    """
    samples: list[list[float]] = [[] for _ in samplers]
    order, running = list(range(len(samplers))), None
    for _ in range(rounds):
        for index in order:
            if index != running:
                announce(running := index)
            samples[index].append(samplers[index].sample_us())
        order.reverse()
    return samples
