"""Times a few configs of a fused layer, and the best beside what Inductor would run instead."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes
from triton.errors import TritonError

from tunecamp_kernels import configs, router
from tunecamp_kernels.arguments import DTYPES
from tunecamp_kernels.backend import runtime
from tunecamp_kernels.backend.matching import Match, value
from tunecamp_kernels.configs import named_tables
from tunecamp_kernels.device import current_device

_log = logging.getLogger(__package__)
_cuda: Any = torch.cuda  # Its graph and event classes are not annotated in every release.
_CALLS = 5
_ROUNDS = 5
_LEAST_GAIN = 1.02
"""Another config must be this much faster than the tables', so that noise does not choose it."""


class Case(NamedTuple):
    """All that a layer's time depends on."""

    x_size: tuple[int, ...]
    w_size: tuple[int, ...]
    y_size: tuple[int, ...]
    geometry: runtime.Geometry
    linear: bool
    w_contiguous: bool
    bias: bool
    affine: bool
    residual: bool
    activation: str | None
    dtype: torch.dtype
    device: torch.device
    saves_pass: bool = True
    """Whether cuDNN's result would need a pass of its own for the epilogue."""

    @classmethod
    def of(cls, match: Match) -> Case:
        """A dynamic size is taken as it is in the call that is being compiled."""
        x, w = value(match.x), value(match.w)
        N, _, P, Q = y_size = _hints(match.size)
        return cls(
            (N, w.shape[1], P, Q) if match.linear else _hints(x.shape),
            (*w.shape, 1, 1)[:4],
            *(
                y_size,
                match.geometry,
                match.linear,
                match.w.op == "placeholder" and w.is_contiguous(),
            ),
            *(bool(match.bias), bool(match.affine), bool(match.residual), match.activation),
            *(x.dtype, x.device, match.saves_pass),
        )

    def __str__(self) -> str:
        x, w = ("×".join(map(str, size)) for size in (self.x_size, self.w_size))
        steps = [name for name in ("bias", "affine", "residual") if getattr(self, name)]
        return ", ".join(
            [
                f"{'linear' if self.linear else 'conv'} {x} by {w}",
                f"stride {self.geometry.stride[0]}",
                *steps,
                *filter(None, [self.activation]),
            ]
        )


def _hints(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else int(size.node.hint) for size in sizes)


def fastest(match: Match, candidates: int) -> int | None:
    """Which of its first `candidates` configs should run a layer, or None if torch is faster.

    Under the interpreter nothing is timed, and the first one runs.
    """
    case = Case.of(match)
    if case.device.type != "cuda":
        return 0
    # A config that won at one size would also run all the others.
    static = all(isinstance(size, int) for size in (*value(match.x).shape, *match.size))
    settings = candidates if static else 1, named_tables(), torch.backends.cudnn.benchmark
    best, ours_us, torch_us = _measure(case, *settings)
    _log.info(
        "%s: %.1f µs with candidate %d, against torch's %.1f µs", case, ours_us, best, torch_us
    )
    return best if ours_us <= torch_us else None


@functools.cache
def _measure(
    case: Case, candidates: int, tables: str | None, cudnn_benchmark: bool
) -> tuple[int, float, float]:
    # The compiler's modes would make the tensors fake.
    with _disable_current_modes(), torch.no_grad(), torch.cuda.device(case.device):
        return race(*rivals(case, tables), min(candidates, count_candidates(case, tables)))


def count_candidates(case: Case, tables: str | None) -> int:
    """How many configs are offered for a layer. A route of several kernels offers only one."""
    sizes, device = (case.x_size, case.w_size, case.y_size), current_device()
    layer = runtime.layer_of(
        *sizes, case.w_contiguous, case.geometry, case.activation, case.residual
    )
    loaded = configs.load(tables, device.name)
    return len(list(router.candidates(layer, DTYPES[case.dtype], loaded, device)))


def race(
    ours: Callable[[int], object], theirs: Callable[[], object], candidates: int
) -> tuple[int, float, float]:
    """Returns the best candidate, its time and torch's.

    In a network, one of our layers starts while the one before it ends, so the candidates are timed
    back to back. torch's kernels get no such help, so the winner is timed apart against them.
    """
    ours(0)  # A first call compiles the kernels.
    usable, best = [0], 0
    for candidate in range(1, candidates):
        # The cost model only estimates the shared memory, and the compiler may fail on a config.
        with suppress(TritonError, RuntimeError):
            ours(candidate)
            usable.append(candidate)
    if len(usable) > 1:
        times_us = time_us([functools.partial(ours, each) for each in usable], apart=False)
        times_us[0] /= _LEAST_GAIN
        best = usable[times_us.index(min(times_us))]
    ours_us, torch_us = time_us([functools.partial(ours, best), theirs])
    return best, ours_us, torch_us


def rivals(case: Case, tables: str | None) -> tuple[Callable[[int], object], Callable[[], object]]:
    """The layer on random operands: with a candidate of ours, and as Inductor would run it."""
    generator = torch.Generator(case.device)  # The user's random numbers stay as they are.

    def random(size: Sequence[int], contiguous: bool = False) -> torch.Tensor:
        order = torch.contiguous_format if contiguous else torch.channels_last
        empty = torch.empty(size, dtype=case.dtype, device=case.device, memory_format=order)
        return empty.normal_(std=0.1, generator=generator)

    x, w, y = random(case.x_size), random(case.w_size, case.w_contiguous), random(case.y_size)
    vector = random(case.w_size[:1], contiguous=True)
    scale = vector.float() if case.affine else None
    bias = vector if case.bias else None
    residual = random(case.y_size) if case.residual else None

    def ours(candidate: int) -> torch.Tensor:
        vectors = (scale, scale) if case.affine else (None, bias)
        runtime.convolve(
            x, w, *vectors, residual, case.geometry, case.activation, tables, candidate, out=y
        )
        return y

    def theirs() -> torch.Tensor:
        if case.linear:
            result = functional.linear(x.permute(0, 2, 3, 1), w.flatten(1), bias).permute(
                0, 3, 1, 2
            )
        else:
            result = functional.conv2d(x, w, None, *case.geometry)
        if not case.saves_pass:
            return result
        # Inductor's epilogue is one pass over the result, whose time is that of its traffic.
        return result.relu_() if residual is None else result.add_(residual)

    return ours, theirs


def time_us(calls: Sequence[Callable[[], object]], *, apart: bool = True) -> list[float]:
    """Each call's time on the GPU, with that of a one-element kernel before it if they are `apart`.

    That kernel keeps a call from overlapping its own repetition. Graphs keep the host's time out,
    and they take turns, so that a change of clock speed reaches all alike.
    """
    stream = _side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        cell = torch.zeros(1, device="cuda").add_(1)
        graphs = [_capture(call, cell if apart else None) for call in calls]
        rounds = [[_replay_us(graph) for graph in graphs] for _ in range(_ROUNDS)]
    return [min(times) / _CALLS for times in zip(*rounds, strict=True)]


@functools.cache
def _side_stream(gpu: int) -> Any:
    """A graph cannot be captured on the default stream, and cuBLAS keeps memory for each other."""
    return _cuda.Stream(gpu)


def _capture(call: Callable[[], object], cell: torch.Tensor | None) -> Any:
    call()  # cuDNN chooses its algorithm in a first call, which it cannot do during a capture.
    graph = _cuda.CUDAGraph()
    # Other threads, such as a data loader's, may go on using the GPU.
    with torch.cuda.graph(
        graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
    ):
        for _ in range(_CALLS):
            if cell is not None:
                cell.add_(1)
            call()
    return graph


def _replay_us(graph: Any) -> float:
    start, end = (_cuda.Event(enable_timing=True) for _ in range(2))
    _cuda._sleep(200_000)  # The GPU spins for these cycles while the host queues the rest.
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3
