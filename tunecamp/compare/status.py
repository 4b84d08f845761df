"""Decides whether each shape improved or regressed, and which code a dispatcher would run on it."""

import math
from dataclasses import dataclass, replace

from tunecamp.compare.observed import Dispatch, Observed, ShapeStatus
from tunecamp.compare.predicate import Predicate
from tunecamp.errors import InputError
from tunecamp.judge.stats import without_outliers

# 101 / 100 must not clear a band of 1% by a rounding error.
_ROUNDING = 1e-12


def parse_band(text: str) -> float:
    """Reads the width of the neutral band, written as `5%` or `0.05`, and returns a fraction."""
    number = text.strip().replace(",", ".")
    percent = number.endswith("%")
    try:
        band = float(number.removesuffix("%")) / (100 if percent else 1)
    except ValueError:
        band = math.nan
    # A bare 0.5 or 5 may well be meant as a percentage.
    if not 0 <= band < (math.inf if percent else 0.5):
        raise InputError(f"'{text}' is not a band.", "Give a percentage, such as 5%.")
    return band


def beyond(ratio: float, band: float) -> bool:
    """Whether `ratio` exceeds 1 by more than `band`."""
    return ratio > 1 + band + _ROUNDING


@dataclass(frozen=True)
class Judged:
    """One shape's timings, with its status and the code that a dispatcher would run on it."""

    observed: Observed
    status: ShapeStatus
    dispatch: Dispatch | None

    @property
    def won(self) -> bool:
        return self.status == "improved" and self.dispatch != "fallback"

    @property
    def lost(self) -> bool:
        return self.status in ("regressed", "failed")

    @property
    def excluded(self) -> bool:
        """Whether no region may include the shape, because the candidate lost or was not tried."""
        return self.lost or self.dispatch == "fallback"


def judge(observed: Observed, band: float, predicate: Predicate | None) -> Judged:
    """Judges one shape. One that falls back and has no timing counts as equal to the baseline."""
    dispatch = _dispatch(observed, predicate)
    if dispatch == "fallback" and not observed.speedups:
        observed = replace(observed, candidate=observed.baseline, speedups=[1.0], failure=None)
    return Judged(observed, _status(observed, band), dispatch)


def is_close_call(observed: Observed, band: float) -> bool:
    """Whether the median is outside the band and the noise while part of the interval is inside."""
    if observed.speedup is None or observed.interval is None:
        return False
    margin, (low, high) = max(band, (observed.noise or 1.0) - 1), observed.interval
    if observed.speedup > 1:
        return beyond(observed.speedup, margin) and not beyond(low, margin)
    return beyond(1 / observed.speedup, margin) and not beyond(1 / high, margin)


def _status(observed: Observed, band: float) -> ShapeStatus:
    """Classifies a shape as improved, neutral, regressed or failed.

    A change counts if the median is outside the band, and if either the repeats (without outliers)
    or the whole interval lie outside the noise.

    The median alone is not enough: one control in ten lies outside the noise floor, so a long list
    would often show a change between equal arms. Neither is one of the two tests enough. With few
    repeats the interval is too wide, and with many an outlier is likely and can widen it too.
    """
    if observed.speedup is None:
        return "failed"
    noise = observed.noise or 1.0
    spreads = [without_outliers(observed.speedups), observed.interval or observed.speedups]
    if beyond(observed.speedup, band) and any(min(each) > noise for each in spreads):
        return "improved"
    if beyond(1 / observed.speedup, band) and any(max(each) < 1 / noise for each in spreads):
        return "regressed"
    return "neutral"


def _dispatch(observed: Observed, predicate: Predicate | None) -> Dispatch | None:
    """Which code the shape ran. "forced" is the candidate's code outside the predicate."""
    if predicate is None or observed.dispatch == "fallback":
        return observed.dispatch
    if predicate(observed.fields):
        return "dispatch-hit"
    if observed.dispatch or observed.unsafe:
        return "forced"
    # If a file repeats the baseline's time or gives none, the candidate did not run on this shape.
    return "fallback" if observed.candidate in (None, observed.baseline) else "forced"
