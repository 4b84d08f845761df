"""The three ways to time a span of repeated calls on a GPU, best first.

A kernel of a few microseconds is shorter than its own launch from Python. Events around eager calls
therefore measure the host, and can rank configs backwards.

`graph` keeps the host out altogether, because the calls and both events are nodes of one device
graph. `spin` is for runtimes that cannot capture events: a spin kernel keeps the stream busy while
the host queues an event, the graph and another event. `eager` is the last resort, and it reports
when the host was the bottleneck.
"""

import functools
import gc
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from tunecamp.devices.common.device import Call, CaptureError, Span

_cuda: Any = torch.cuda  # Its graph and event classes are not annotated in every release.
_FIRST_SPIN_US = 100.0
_LONGEST_SPIN_US = 100_000.0
"""This stays far under the two seconds after which Windows resets a GPU that does not answer."""
_MEASURED_SPIN_US = 200.0
_SPIN_READINGS = 5


def separator(device: torch.device) -> Call:
    """Returns a call that launches an ordinary one-element kernel, to run between two timed calls.

    A kernel that uses programmatic dependent launch starts while the kernel before it is still
    running. In a run of repeated calls it would overlap its own previous call, and so look faster
    than it is in any real program. An ordinary kernel waits for the end of one call, and does not
    let the next one start early.

    The kernel stores its element without loading it. The time of a load varies by 0.1 µs with the
    place of the element in the cache, so a time that was calibrated in one process would not hold
    in the next.
    """
    launch = functools.partial(torch.zeros(1, device=device).fill_, 1)
    launch()  # This loads its code, which must not happen in the middle of a capture.
    return launch


def spin(time_us: float) -> None:
    """Keeps the stream busy for about this long, so that the host can queue work behind it."""
    _cuda._sleep(round(time_us * _cycles_per_us()))


@functools.cache
def _cycles_per_us() -> float:
    """Measures the clock that the spin kernel counts.

    On most cards that is the clock of the cores, but on RDNA 3 it ticks at 100 MHz. The span of a
    spin of no length is taken off, since some drivers delay every launch by far more than that.
    """

    def span_us(cycles: int) -> float:
        span = EagerSpan(lambda: None, functools.partial(_cuda._sleep, cycles))
        return statistics.median(span.measure_us() for _ in range(_SPIN_READINGS))

    launch_us = span_us(0)
    for cycles in (4**power for power in range(5, 14)):
        if (spun_us := span_us(cycles) - launch_us) >= max(_MEASURED_SPIN_US, launch_us):
            return float(cycles / spun_us)
    raise RuntimeError("the spin kernel does not keep the device busy")


@functools.cache
def _streams() -> tuple[Any, Any]:
    """Returns the streams for running and for capturing, which are slow to get from torch."""
    return _cuda.current_stream(), _cuda.Stream()


@contextmanager
def capturing() -> Iterator[Any]:
    """Captures the block into the graph that it yields.

    `torch.cuda.graph` would also wait for the device and empty the allocator's cache each time,
    which costs many times more than a whole comparison.
    """
    graph, (usual, aside) = _cuda.CUDAGraph(), _streams()
    aside.wait_stream(usual)
    _cuda.set_stream(aside)
    gc.disable()  # Destroying an older graph during a capture would spoil it.
    try:
        graph.capture_begin()
        try:
            yield graph
        except BaseException:
            with suppress(Exception):
                graph.capture_end()
            raise
        graph.capture_end()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise CaptureError(f"{type(error).__name__}: {error}") from error
    finally:
        gc.enable()
        _cuda.set_stream(usual)


class GraphSpan:
    """Times one replay of a graph that contains the calls and both events."""

    host_bound = False

    def __init__(self, before: Call, body: Call) -> None:
        self._start = _cuda.Event(enable_timing=True, external=True)
        self._end = _cuda.Event(enable_timing=True, external=True)
        self._stream, aside = _streams()
        with capturing() as self._graph:
            before()
            self._start.record(aside)
            body()
            self._end.record(aside)

    def measure_us(self) -> float:
        self._graph.replay()
        self._stream.synchronize()
        return float(self._start.elapsed_time(self._end)) * 1e3


class SpinSpan:
    """Times one replay of a graph of the calls, between events that wait behind a spin kernel."""

    def __init__(self, before: Call, body: Call) -> None:
        self.host_bound = False
        self._before = before
        self._spin_us = _FIRST_SPIN_US
        self._start, self._end = (_cuda.Event(enable_timing=True) for _ in range(2))
        with capturing() as self._graph:
            body()

    def measure_us(self) -> float:
        while True:
            self._before()
            spin(self._spin_us)
            self._start.record()
            self._graph.replay()
            self._end.record()
            # If the start event has already passed, the device may have had to wait for the host.
            self.host_bound = bool(self._start.query())
            self._end.synchronize()
            if not self.host_bound or self._spin_us >= _LONGEST_SPIN_US:
                return float(self._start.elapsed_time(self._end)) * 1e3
            self._spin_us *= 2


class EagerSpan:
    """Times calls that the host launches one by one between two events."""

    def __init__(self, before: Call, body: Call) -> None:
        self.host_bound = False
        self._before, self._body = before, body
        self._start, self._end = (_cuda.Event(enable_timing=True) for _ in range(2))

    def measure_us(self) -> float:
        self._before()
        self._start.record()
        began = time.perf_counter()
        self._body()
        host_us = (time.perf_counter() - began) * 1e6
        self._end.record()
        self._end.synchronize()
        span_us = float(self._start.elapsed_time(self._end)) * 1e3
        self.host_bound = host_us > 0.8 * span_us
        return span_us


SPANS: dict[str, type[Span]] = {"graph": GraphSpan, "spin": SpinSpan, "eager": EagerSpan}
