"""Gains and their intervals. All work is on log ratios, where 2× and ½× are mirror images."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence

from tunecamp.store.row import Row

CONFIDENCE = 0.95


def log_ratios(donor_us: Sequence[float], config_us: Sequence[float]) -> list[float]:
    return [math.log(donor / config) for donor, config in zip(donor_us, config_us, strict=True)]


def paired_gain(donor_us: Sequence[float], config_us: Sequence[float]) -> float:
    """One repeat's gain: the mean of the middle half of its rounds' log ratios.

    An interrupted round falls in the outer half and has no weight. Unlike the median, this keeps
    rounds of both orders, so an advantage of going first cancels.
    """
    ratios = sorted(log_ratios(donor_us, config_us))
    outer = len(ratios) // 4
    return math.exp(statistics.fmean(ratios[outer : len(ratios) - outer]))


def row_gain(row: Row) -> float | None:
    """From the raw samples; None unless both arms were timed and believed."""
    if row.status != "ok" or not row.samples_us or not row.donor_samples_us:
        return None
    return paired_gain(row.donor_samples_us, row.samples_us)


def standard_error(row: Row) -> float:
    """Of the log of a row's gain, or of its time if it has no donor, from its own rounds."""
    samples_us = row.samples_us or []
    ratios = log_ratios(row.donor_samples_us or [1.0] * len(samples_us), samples_us)
    if len(ratios) < 2:
        return 0.0
    centre = statistics.median(ratios)
    # 1.4826 scales a median absolute deviation to a normal distribution's sigma.
    sigma = 1.4826 * statistics.median(abs(ratio - centre) for ratio in ratios)
    return sigma / math.sqrt(len(ratios))


def geomean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)


def interval(gains: Sequence[float], noise_p95: float | None) -> tuple[float, float] | None:
    """Student's interval for the gain behind independent repeats; None for fewer than two.

    Rounds of one repeat share a process and a placement of buffers, so only whole repeats count as
    independent. A few of them can agree by luck, so the interval is never narrower than the
    controls imply.
    """
    from scipy.special import ndtri, stdtrit

    if len(gains) < 2:
        return None
    logs, level = [math.log(gain) for gain in gains], (1 + CONFIDENCE) / 2
    centre, freedom = statistics.fmean(logs), len(logs) - 1
    # statistics.stdev works in exact fractions, and a campaign has thousands of intervals.
    deviation = math.dist(logs, [centre] * len(logs)) / math.sqrt(freedom)
    observed = float(stdtrit(freedom, level)) * deviation
    implied = float(ndtri(level) / ndtri(0.95)) * math.log(noise_p95 or 1.0)
    half = max(observed, implied) / math.sqrt(len(logs))
    return math.exp(centre - half), math.exp(centre + half)


def without_strays(gains: Sequence[float]) -> list[float]:
    """In order, less as many at each end as a sign test of their median can spare.

    That is none of up to eight, one of nine, and two of twelve. It assumes no distribution.
    """
    count = len(gains)
    if count < 2:  # Single timings are common, and need not wait for scipy.
        return list(gains)
    from scipy.special import bdtr

    spared = max(0, int((bdtr(range(count), count, 0.5) <= (1 - CONFIDENCE) / 2).sum()) - 1)
    return sorted(gains)[spared : count - spared]
