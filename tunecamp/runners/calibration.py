"""Finds out how a stack can time calls, and how fast its device is, with one probe at a time.

A probe may crash inside a vendor's library. Each is therefore a request of its own, and its failure
costs only the timing mode or the peak rate that it was to measure.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tunecamp.errors import MachineError
from tunecamp.jobs import Mode
from tunecamp.settings import Timing
from tunecamp.store.state import Instrument

COMMON_DTYPES = ("fp16", "bf16", "fp32", "int8")
"""The dtypes whose peak rates are worth probing when nothing names any."""


class ProbeFailed(Exception):
    """A probe raised an error, crashed or hung. The next one runs in a new process."""


def calibrate(
    stack: str,
    probe: Callable[..., Any],
    timing: Timing,
    modes: Sequence[Mode],
    dtypes: Sequence[str],
) -> Instrument:
    """`probe` makes a request of the timing worker. `modes` are those of the device, best first."""
    timer, failed = _first_working_timer(stack, probe, timing, modes), {}

    def rate(what: str, question: str, **arguments: str) -> float | None:
        try:
            return float(probe(question, **arguments) or 0) or None
        except ProbeFailed as error:
            failed[what] = str(error)
            return None

    flops = {dtype: peak for dtype in dtypes if (peak := rate(dtype, "peak_flops", dtype=dtype))}
    bytes_per_s = rate("memory", "peak_bytes_per_s")
    return replace(timer, peak_flops=flops, peak_bytes_per_s=bytes_per_s, failed_probes=failed)


def _first_working_timer(
    stack: str, probe: Callable[..., Any], timing: Timing, modes: Sequence[Mode]
) -> Instrument:
    refused: dict[str, str] = {}
    spacing = timing.spacing or "apart"
    for mode in modes if timing.mode == "auto" or len(modes) == 1 else (timing.mode,):
        try:
            resolution_us = probe("resolution", mode=mode)
            separator_us = probe("separator_time", mode=mode) if spacing == "apart" else None
        except ProbeFailed as error:
            refused[mode] = str(error)
            continue
        return Instrument(
            mode,
            timing.cache,
            resolution_us,
            refused_modes=refused,
            spacing=spacing,
            separator_us=separator_us,
        )
    reasons = "; ".join(f"{mode}: {reason}" for mode, reason in refused.items())
    raise MachineError(
        f"Stack '{stack}' cannot time on this device ({reasons}).",
        'Set `mode = "auto"` under [timing], or run `tunecamp doctor`.',
    )
