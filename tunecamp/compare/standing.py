"""Each shape's standing, and which code a dispatcher would run on it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tunecamp.compare.observed import Dispatch, Observed, Standing
from tunecamp.compare.predicate import Predicate
from tunecamp.errors import InputError
from tunecamp.judge.stats import without_strays

# 101 / 100 must not clear a band of 1% by a rounding error.
_ROUNDING = 1e-12


def parse_band(text: str) -> float:
    """`5%` or `0.05`, as a fraction."""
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
    return ratio > 1 + band + _ROUNDING


@dataclass(frozen=True)
class Judged:
    observed: Observed
    standing: Standing
    dispatch: Dispatch | None

    @property
    def won(self) -> bool:
        return self.standing == "improved" and self.dispatch != "fallback"

    @property
    def lost(self) -> bool:
        return self.standing in ("regressed", "failed")

    @property
    def barred(self) -> bool:
        """No region may hold it: the candidate lost there, or was never tried."""
        return self.lost or self.dispatch == "fallback"


def judge(observed: Observed, band: float, predicate: Predicate | None) -> Judged:
    dispatch = _dispatch(observed, predicate)
    if dispatch == "fallback" and not observed.speedups:
        observed = replace(observed, candidate=observed.baseline, speedups=[1.0], failure=None)
    return Judged(observed, _standing(observed, band), dispatch)


def is_close_call(observed: Observed, band: float) -> bool:
    """Whether the median leaves both the band and the noise, and the interval does not."""
    if observed.speedup is None or observed.interval is None:
        return False
    margin, (low, high) = max(band, (observed.noise or 1.0) - 1), observed.interval
    if observed.speedup > 1:
        return beyond(observed.speedup, margin) and not beyond(low, margin)
    return beyond(1 / observed.speedup, margin) and not beyond(1 / high, margin)


def _standing(observed: Observed, band: float) -> Standing:
    """The median must leave the band, and the repeats or the whole interval must leave the noise.

    One control in ten lies outside the noise floor, so in a long list a median alone would often
    find a change between equal arms. A few repeats give too wide an interval to go by, and among
    many there is always one that strays, by so much that it can widen the interval too.
    """
    if observed.speedup is None:
        return "failed"
    noise = observed.noise or 1.0
    spreads = [without_strays(observed.speedups), observed.interval or observed.speedups]
    if beyond(observed.speedup, band) and any(min(each) > noise for each in spreads):
        return "improved"
    if beyond(1 / observed.speedup, band) and any(max(each) < 1 / noise for each in spreads):
        return "regressed"
    return "neutral"


def _dispatch(observed: Observed, predicate: Predicate | None) -> Dispatch | None:
    if predicate is None or observed.dispatch == "fallback":
        return observed.dispatch
    if predicate(observed.fields):
        return "dispatch-hit"
    if observed.dispatch or observed.unsafe:
        return "forced"
    # A table that repeats the baseline's figure, or has none, did not run the candidate there.
    return "fallback" if observed.candidate in (None, observed.baseline) else "forced"
