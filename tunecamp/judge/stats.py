"""Computes gains and their confidence intervals.

Everything works on the logarithms of ratios, so that twice as fast and half as fast weigh the same.
"""

import math
import statistics
from collections.abc import Sequence

from tunecamp.store.row import Row

CONFIDENCE = 0.95
_TIE_SIGMAS = 2.5

geomean = statistics.geometric_mean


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
    """The row's gain from its raw samples, or None unless both configs have valid times."""
    if row.status != "ok" or not row.samples_us or not row.donor_samples_us:
        return None
    return paired_gain(row.donor_samples_us, row.samples_us)


def standard_error(row: Row) -> float:
    """The standard error, over a row's rounds, of its log gain, or log time if it has no donor."""
    samples_us = row.samples_us or []
    ratios = log_ratios(row.donor_samples_us or [1.0] * len(samples_us), samples_us)
    if len(ratios) < 2:
        return 0.0
    centre = statistics.median(ratios)
    # 1.4826 scales a median absolute deviation to a normal distribution's sigma.
    sigma = 1.4826 * statistics.median(abs(ratio - centre) for ratio in ratios)
    return sigma / math.sqrt(len(ratios))


def tie_margin(error: float, other_error: float) -> float:
    """How far apart noise alone may put two log gains that have these standard errors."""
    return _TIE_SIGMAS * math.hypot(error, other_error)


def interval(gains: Sequence[float], noise_p95: float | None) -> tuple[float, float] | None:
    """Student's interval for the true gain, or None if there are fewer than two repeats.

    Rounds of one repeat share a process and a placement of buffers, so only whole repeats count as
    independent. A few of them can agree by luck, so the interval is never narrower than the
    controls imply.
    """
    if len(gains) < 2:
        return None
    from scipy.special import ndtri, stdtrit  # SciPy is slow to import.

    logs, level = [math.log(gain) for gain in gains], (1 + CONFIDENCE) / 2
    centre, freedom = statistics.fmean(logs), len(logs) - 1
    # statistics.stdev works in exact fractions, which is too slow for thousands of intervals.
    deviation = math.dist(logs, [centre] * len(logs)) / math.sqrt(freedom)
    observed = float(stdtrit(freedom, level)) * deviation
    implied = float(ndtri(level) / ndtri(0.95)) * math.log(noise_p95 or 1.0)
    half = max(observed, implied) / math.sqrt(len(logs))
    return math.exp(centre - half), math.exp(centre + half)


def without_outliers(gains: Sequence[float]) -> list[float]:
    """The sorted gains that lie within the sign test's confidence interval for their median.

    This drops none of up to eight gains, one at each end of nine, and two at each end of twelve. It
    assumes no distribution.
    """
    count = len(gains)
    if count < 2:  # Single timings are common, and need not wait for scipy.
        return list(gains)
    from scipy.special import bdtr

    dropped = max(0, int((bdtr(range(count), count, 0.5) <= (1 - CONFIDENCE) / 2).sum()) - 1)
    return sorted(gains)[dropped : count - dropped]
