"""Times calls apart in device graphs, with none of the product's timing code.

An ordinary one-element kernel runs before each call, so that a kernel which uses programmatic
dependent launch cannot overlap its own previous call. A second graph holds only those kernels, and
its time is taken off. Graphs must be made on a stream other than the default one.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

Call = Callable[[], object]


class Graph:
    """Calls that are replayed in order.

    With `keep`, no two of them share an output. Otherwise one more call runs before the clock
    starts, which brings back into the cache whatever a rival has pushed out.
    """

    def __init__(self, calls: Sequence[Call], keep: bool = False) -> None:
        self._cell, self._count = torch.zeros(1, device="cuda").add_(1), len(calls)
        self._whole = self._capture(calls, keep)
        self._separators = self._capture([lambda: None] * len(calls), keep)

    def time_us(self) -> float:
        """The time of one call, from one replay."""
        return (_replay_us(*self._whole) - _replay_us(*self._separators)) / self._count

    def _capture(self, calls: Sequence[Call], keep: bool) -> tuple[Any, Any, Any]:
        cuda: Any = torch.cuda
        start, end = (cuda.Event(enable_timing=True, external=True) for _ in range(2))
        graph, outputs = cuda.CUDAGraph(), []
        graph.capture_begin()
        if not keep:
            calls[0]()
        start.record()
        for call in calls:
            self._cell.add_(1)
            outputs.append(call())
            if not keep:
                outputs.clear()
        end.record()
        graph.capture_end()
        return graph, start, end


def _replay_us(graph: Any, start: Any, end: Any) -> float:
    graph.replay()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def paired_samples(graphs: Sequence[Graph], rounds: int = 6) -> list[list[float]]:
    """Each graph's times. The order alternates, so that the card's power cap slows all alike."""
    samples: dict[Graph, list[float]] = {graph: [] for graph in graphs}
    for round_ in range(-1, rounds):
        for graph in graphs if round_ % 2 else reversed(graphs):
            samples[graph].append(graph.time_us())
    return [times[1:] for times in samples.values()]  # A first replay includes the upload.


def paired_us(graphs: Sequence[Graph], rounds: int = 6) -> list[float]:
    """Each graph's median time."""
    return [statistics.median(times) for times in paired_samples(graphs, rounds)]
