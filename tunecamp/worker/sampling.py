"""Turns calls into samples: it calibrates repetitions, sets the cache's state and pairs arms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from tunecamp.devices.common.device import Call, Device, Span
from tunecamp.family import Tensors
from tunecamp.jobs import Cache

_SPAN_OVER_RESOLUTION = 50
_MIN_SPAN_US = 150.0
_MAX_REPS = 1000
_MAX_VARIED_CALLS = 64
_PROBE_REPS = 8
_AS_EXPECTED = (0.85, 1.5)
"""The accepted range of a first sample divided by the expected time.

It reaches further upwards because the first replay of a graph is slow.
"""
_AS_GUESSED = (0.85, 3.0)
"""The same for a brief sample. Three of its spans are a full one, and cheaper than a new graph."""
_LONGEST_TRIAL_US = 2e6
_LONG_FLOPS = 2e11


@dataclass(frozen=True)
class Subject:
    """A call that is to be timed. `more_tensors` creates another set of its buffers."""

    launch: Callable[[Tensors], object]
    tensors: Tensors
    more_tensors: Callable[[], Tensors]
    size_bytes: int
    flops: float = 0.0
    expected_us: float | None = None
    """The time that a call took when it was last timed, or else a guess at it."""
    next_call: Callable[[Tensors, int], Tensors | None] = lambda tensors, call: None
    collect_results: Callable[[Tensors], object] = lambda tensors: None
    """These two call the family's methods of the same names."""


@dataclass(frozen=True)
class Separator:
    """The kernel that runs before each call to keep the calls apart, and the time that it adds."""

    launch: Call
    time_us: float


@dataclass(frozen=True)
class Sampler:
    """Takes samples of one subject. Each sample is the mean time of `reps` calls in one span."""

    span: Span
    reps: int
    buffers: Sequence[Tensors]
    """A graph holds only addresses, so the tensors behind them are kept alive here."""
    overhead_us: float
    """The time that the timer and the separators add to a span. It is subtracted again."""

    def sample_us(self) -> float:
        return _net_us(self.span.measure_us(), self.overhead_us) / self.reps


def _net_us(span_us: float, overhead_us: float) -> float:
    return max(span_us - overhead_us, span_us / 4)


def _reps(target_us: float, call_us: float) -> int:
    return min(_MAX_REPS, math.ceil(target_us / call_us)) if call_us > 0 else _MAX_REPS


class Stopwatch:
    """Builds samplers for one timing mode and one cache policy."""

    def __init__(
        self,
        span: type[Span],
        resolution_us: float,
        cache: Cache,
        l2_bytes: int,
        device: Device,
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
        """Returns a sampler that repeats the call for far longer than the timer's resolution.

        Both arms get spans of the same length rather than the same number of calls. Any error in
        the timer's fixed cost is then the same share of each, and cancels in their ratio. A `brief`
        sampler has short spans that are only roughly calibrated, which is enough to drop clear
        losers.
        """
        target_us = max(_MIN_SPAN_US, _SPAN_OVER_RESOLUTION * self._resolution_us)
        target_us /= 3 if brief else 1
        buffers = [subject.tensors]
        if first_us > self._device.slowest_repeated_us:
            return self._build(subject, buffers, 1, brief)
        # The expected time may have come from a fault of the timer.
        expected_us = subject.expected_us or 0.0
        reps = _reps(target_us, expected_us) if 0 < expected_us < math.inf else 0
        if not reps or reps * first_us > _LONGEST_TRIAL_US:
            probe = self._build(subject, buffers, 1, brief)
            return self._calibrated(subject, buffers, target_us, probe, brief)
        # An expected time that is borne out needs one graph, and calibrating needs up to three.
        sampler = self._build(subject, buffers, reps, brief)
        least, most = _AS_GUESSED if brief else _AS_EXPECTED
        if least < sampler.sample_us() / expected_us < most:
            return sampler
        return self._calibrated(subject, buffers, target_us, sampler, brief)

    def _calibrated(
        self,
        subject: Subject,
        buffers: list[Tensors],
        target_us: float,
        probe: Sampler,
        brief: bool,
    ) -> Sampler:
        """Returns a sampler whose number of calls suits the probe's time. It may be the probe."""
        reps = self._reps_for(target_us, probe)
        if reps > 2 * _PROBE_REPS > 2 * probe.reps and not brief:
            reps = self._reps_for(target_us, self._build(subject, buffers, _PROBE_REPS, brief))
        if reps == probe.reps:
            return probe
        sampler = self._build(subject, buffers, reps, brief)
        sampler.sample_us()  # A graph's first replay includes its upload.
        return sampler

    def _reps_for(self, target_us: float, probe: Sampler) -> int:
        span_us = probe.span.measure_us()
        if span_us < 2 * target_us:
            span_us = min(span_us, probe.span.measure_us())
        return _reps(target_us, _net_us(span_us, self._overhead_us(probe.reps)) / probe.reps)

    def _overhead_us(self, reps: int) -> float:
        """Returns the overhead of a span. The resolution already includes the first separator."""
        each_us = self._separator.time_us if self._separator else 0.0
        return self._resolution_us + (reps - 1) * each_us

    def _warms_up(self, subject: Subject) -> bool:
        """Whether an untimed call runs before each span.

        It is left out for a long call whose data overflows the cache, where it would double the
        cost and warm very little. The choice depends only on the problem, so both arms are treated
        alike. An eager span always has one, or the span would include the time of the first launch.
        """
        streams = subject.flops > _LONG_FLOPS and subject.size_bytes > 2 * self._l2_bytes > 0
        return not streams or self._span is self._device.spans.get("eager")

    def _build(self, subject: Subject, buffers: list[Tensors], reps: int, brief: bool) -> Sampler:
        while len(buffers) < min(reps, _MAX_VARIED_CALLS):
            if (varied := subject.next_call(subject.tensors, len(buffers))) is None:
                break
            buffers.append(varied)
        if self._cold:
            # A set of buffers is used again only after the others have pushed it out of the cache.
            sets = min(reps, math.ceil(2 * self._l2_bytes / max(subject.size_bytes, 1)) + 1)
            buffers += [subject.more_tensors() for _ in range(sets - len(buffers))]
        rotation, warm_up = tuple(buffers), self._warms_up(subject)
        evictor, separator = self._evictor if self._cold else None, self._separator

        def before() -> None:
            # The other arm has just run, so this call's code and data are brought back into the
            # cache.
            if warm_up:
                subject.launch(rotation[0])
            if evictor is not None:
                # The cache is evicted by reading, because writing would leave dirty lines that the
                # timed calls would have to write back.
                evictor.max()

        def body() -> None:
            for rep in range(reps):
                if separator is not None:
                    separator.launch()
                subject.launch(rotation[rep % len(rotation)])

        # Full samples that are taken back to back include the timer's cost, so that they agree with
        # those in older records.
        overhead_us = self._overhead_us(reps) if separator or brief else 0.0
        return Sampler(self._span(before, body), reps, rotation, overhead_us)

    @cached_property
    def _evictor(self) -> torch.Tensor:
        elements = 3 * self._l2_bytes // 4
        return torch.ones(elements, dtype=torch.float32, device=self._device.torch_device)


def paired_samples(
    samplers: Sequence[Sampler], rounds: int, announce: Callable[[int], None] = lambda _: None
) -> list[list[float]]:
    """Returns the samples of each sampler. Their order alternates, so that drift favours neither.

    `announce` is called with the index of a sampler whenever that sampler takes over.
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
