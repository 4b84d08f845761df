"""Refuses times that the timer could not have seen, or the device could not have achieved."""

import math
import statistics

from tunecamp.jobs import Case, Samples
from tunecamp.store.state import Instrument

_ROOFLINE_MARGIN = 1.5


def floor_us(case: Case, instrument: Instrument, l2_bytes: int) -> float:
    """The least time in which the device could do a case's work, by the roofline model.

    Bytes that fit in the L2 cache are taken to cost nothing.
    """
    compute_s = case.flops / instrument.peak_flops.get(case.dtype, math.inf)
    memory_s = max(0.0, case.bytes - l2_bytes) / (instrument.peak_bytes_per_s or math.inf)
    return max(compute_s, memory_s) * 1e6


def implausible(samples: Samples, case: Case, instrument: Instrument, l2_bytes: int) -> str | None:
    """Says why the samples cannot be believed, or returns None if they can."""
    for sample_us in samples.samples_us:
        if not (math.isfinite(sample_us) and sample_us > 0):
            return f"the timer gave {sample_us} µs"
    time_us = statistics.median(samples.samples_us)
    if time_us * samples.reps < instrument.resolution_us:
        return f"{time_us * samples.reps:.3g} µs is under the timer's resolution"
    least_us = floor_us(case, instrument, l2_bytes)
    if time_us * _ROOFLINE_MARGIN <= least_us:
        return f"{time_us:.3g} µs, where the device needs {least_us:.3g} µs for this work"
    return None
