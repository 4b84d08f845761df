"""Three ways to time a span of repeated calls, best first.

A kernel of a few microseconds is shorter than its own launch from Python, so events around eager
calls measure the host and can rank configs backwards. `graph` keeps the host out altogether: the
calls and both events are nodes of one device graph. `spin` is for runtimes that cannot capture
events: a spin kernel holds the stream while the host queues event, graph and event. `eager` is the
last resort, and says when the host was the bottleneck.
"""

from __future__ import annotations

import functools
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeAlias

import torch

from tunecamp.worker.messages import Failure, Mode, one_line

Call: TypeAlias = Callable[[], object]

_cuda: Any = torch.cuda  # Its graph and event classes are not annotated in every release.
_FIRST_SPIN_CYCLES = 200_000
_MAX_SPIN_CYCLES = 200_000_000


class Span(Protocol):
    """`before` runs ahead of every measurement, outside it; `body` is what is measured."""

    host_bound: bool

    def __init__(self, before: Call, body: Call) -> None: ...

    def measure_us(self) -> float: ...


def separator(device: torch.device) -> Call:
    """Launches an ordinary kernel of one element, to stand between two calls that are timed.

    A kernel that uses programmatic dependent launch starts while the kernel before it is still
    running. In a run of repeated calls that would be its own previous call, which makes it look
    faster than it is in any real program. An ordinary kernel waits for the end of one call, and
    does not let the next start early.

    It only stores. One that loads too takes 0.1 µs more or less with the place of its element in
    the cache, so a time that was calibrated in one process would not hold in the next.
    """
    launch = functools.partial(torch.zeros(1, device=device).fill_, 1)
    launch()  # This loads its code, which must not happen in the middle of a capture.
    return launch


def spin(cycles: int) -> None:
    """Keeps the stream busy, so that the host can queue work behind it."""
    _cuda._sleep(cycles)


@functools.cache
def _streams() -> tuple[Any, Any]:
    """The one that work runs on, and the one that it is captured on. Asking torch is slow."""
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
        raise Failure("capture_failed", one_line(error), fatal=True) from error
    finally:
        gc.enable()
        _cuda.set_stream(usual)


class GraphSpan:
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
    def __init__(self, before: Call, body: Call) -> None:
        self.host_bound = False
        self._before = before
        self._cycles = _FIRST_SPIN_CYCLES
        self._start, self._end = (_cuda.Event(enable_timing=True) for _ in range(2))
        with capturing() as self._graph:
            body()

    def measure_us(self) -> float:
        while True:
            self._before()
            spin(self._cycles)
            self._start.record()
            self._graph.replay()
            self._end.record()
            # If the start has already passed, the device may have waited for the host.
            self.host_bound = bool(self._start.query())
            self._end.synchronize()
            if not self.host_bound or self._cycles >= _MAX_SPIN_CYCLES:
                return float(self._start.elapsed_time(self._end)) * 1e3
            self._cycles *= 2


class EagerSpan:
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


class HostSpan:
    """Eager timing on the CPU, where a call has finished when it returns."""

    host_bound = False

    def __init__(self, before: Call, body: Call) -> None:
        self._body = body

    def measure_us(self) -> float:
        began = time.perf_counter()
        self._body()
        return (time.perf_counter() - began) * 1e6


SPANS: dict[Mode, type[Span]] = {"graph": GraphSpan, "spin": SpinSpan, "eager": EagerSpan}
