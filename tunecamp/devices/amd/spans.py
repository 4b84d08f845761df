"""Guards the timers against HIP's false readings.

On Windows, the time between two events is now and then reported as nearly zero, or as negative.
Such a reading would make a config look best, or make a calibration put a thousand long calls in one
graph. A span repeats the same work each time, so a false reading stands out from the others.
"""

import statistics
import time
from collections import deque
from collections.abc import Mapping

from tunecamp.devices.common.device import Call, Span

_LEAST_SHARE = 1 / 4
"""A reading under this share of the others is false. A card's idle modes differ by about two."""
_LEAST_READINGS = 5
_KEPT_READINGS = 9
_MOST_ATTEMPTS = 8


class CheckedSpan:
    """Takes a reading again if neither the host's clock nor the other readings bear it out."""

    unchecked: type[Span]

    def __init__(self, before: Call, body: Call) -> None:
        self._span = self.unchecked(before, body)
        self._readings_us: deque[float] = deque(maxlen=_KEPT_READINGS)
        self.host_bound = False

    def measure_us(self) -> float:
        attempts_us = []
        for _ in range(_MOST_ATTEMPTS):
            began = time.perf_counter()
            attempts_us.append(span_us := self._span.measure_us())
            host_us = (time.perf_counter() - began) * 1e6
            self.host_bound = self._span.host_bound
            self._readings_us.append(span_us)
            if span_us > _LEAST_SHARE * host_us or self._is_near_the_longest(span_us):
                return span_us
        # Either one reading was far too long, or the timer is broken, which the bench will notice.
        return statistics.median(attempts_us)

    def _is_near_the_longest(self, span_us: float) -> bool:
        """False readings are always too short, so even a run of them leaves the longest true."""
        readings_us = self._readings_us
        return len(readings_us) >= _LEAST_READINGS and span_us > _LEAST_SHARE * max(0, *readings_us)


def checked(spans: Mapping[str, type[Span]]) -> dict[str, type[Span]]:
    """Returns the same timers, each of them behind a `CheckedSpan`."""
    return {
        mode: type(f"Checked{span.__name__}", (CheckedSpan,), {"unchecked": span})
        for mode, span in spans.items()
    }
