"""The timings of a comparison, whether they were measured here or read from a file."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from tunecamp.judge import stats

ShapeFields: TypeAlias = Mapping[str, int | str]
Dispatch: TypeAlias = Literal["dispatch-hit", "fallback", "forced"]
ShapeStatus: TypeAlias = Literal["improved", "neutral", "regressed", "failed"]

SHAPE_STATUSES: tuple[ShapeStatus, ...] = ("improved", "neutral", "regressed", "failed")


@dataclass(frozen=True)
class Observed:
    """The timings of both arms on one shape, in the comparison's unit."""

    shape: str
    fields: ShapeFields
    baseline: float
    candidate: float | None
    speedups: Sequence[float]
    """The baseline's time over the candidate's, for each repeat in which both were timed."""
    reference: float | None = None
    reference_over_baseline: float | None = None
    noise: float | None = None
    """The controls' p95 in this shape's latency band."""
    label: str | None = None
    count: int = 1
    dispatch: Dispatch | None = None
    """Which code the candidate ran, if the source of the timings says so."""
    failure: str | None = None
    unsafe: bool = False
    """Whether the candidate was wrong, crashed or hung. If so, it is trusted on no shape."""
    configs: Mapping[str, Mapping[str, Any]] | None = None

    @property
    def speedup(self) -> float | None:
        return statistics.median(self.speedups) if self.speedups else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The confidence interval of the speedup, or None for a single timing."""
        return stats.interval(self.speedups, self.noise)


@dataclass(frozen=True)
class Comparison:
    """The timings of a candidate against a baseline on a list of shapes."""

    arms: Mapping[str, Mapping[str, Any]]
    """A description of each arm, by role. It has a `name` and, if measured, what it ran on."""
    shapes: Sequence[Observed]
    unit: str | None = None
    skipped: Sequence[str] = ()
    """The shapes that could not be compared, each with the reason."""
    noise: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The statistics of the controls in each latency band."""
    notes: Sequence[str] = ()
    higher_is_better: bool = False
    """Whether the arms' values are rates instead of times. A speedup above 1 is a gain in both."""
