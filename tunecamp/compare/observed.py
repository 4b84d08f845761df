"""What is known of each shape, whether it was measured here or read from a file."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from tunecamp.judge import stats

Fields: TypeAlias = Mapping[str, int | str]
Dispatch: TypeAlias = Literal["dispatch-hit", "fallback", "forced"]
Standing: TypeAlias = Literal["improved", "neutral", "regressed", "failed"]

STANDINGS: tuple[Standing, ...] = ("improved", "neutral", "regressed", "failed")


@dataclass(frozen=True)
class Observed:
    """One shape. Times are in the comparison's unit."""

    shape: str
    fields: Fields
    baseline: float
    candidate: float | None
    speedups: Sequence[float]
    """The baseline's time over the candidate's, for each repeat. Empty if it gave no time."""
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
    """The candidate was wrong, crashed or hung, so it is trusted on no shape."""
    configs: Mapping[str, Mapping[str, Any]] | None = None

    @property
    def speedup(self) -> float | None:
        return statistics.median(self.speedups) if self.speedups else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        # SciPy takes a while to load, and single timings have no use for it.
        return stats.interval(self.speedups, self.noise) if self.speedups[1:] else None


@dataclass(frozen=True)
class Comparison:
    arms: Mapping[str, Mapping[str, Any]]
    """By role. Each has a `name`; a measured one also says what it ran on."""
    shapes: Sequence[Observed]
    unit: str | None = None
    skipped: Sequence[str] = ()
    """Shapes on which there is nothing to compare with, each with its reason."""
    noise: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The controls, by latency band."""
    notes: Sequence[str] = ()
    higher_is_better: bool = False
    """The arms' values are rates from a file, and not times. Ratios are still those of times."""
