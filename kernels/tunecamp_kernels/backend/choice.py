"""Times a fused layer beside what Inductor would run in its place."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from tunecamp_kernels.backend import runtime
from tunecamp_kernels.backend.matching import Match, value
from tunecamp_kernels.forward import named_tables

_log = logging.getLogger(__package__)
_cuda: Any = torch.cuda  # Its graph and event classes are not annotated in every release.
_CALLS = 5
_ROUNDS = 5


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
            *(x.dtype, x.device),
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


def is_faster(match: Match) -> bool:
    """Whether the bundled kernels should run a layer. Under the interpreter they always do."""
    case = Case.of(match)
    if case.device.type != "cuda":
        return True
    ours_us, torch_us = _measure(case, named_tables(), torch.backends.cudnn.benchmark)
    _log.info("%s: %.1f µs, against torch's %.1f µs", case, ours_us, torch_us)
    return ours_us <= torch_us


@functools.cache
def _measure(case: Case, tables: str | None, cudnn_benchmark: bool) -> list[float]:
    # The compiler's modes would make the tensors fake.
    with _disable_current_modes(), torch.no_grad(), torch.cuda.device(case.device):
        ours, theirs = rivals(case, tables)
        ours()  # This compiles the kernels.
        return time_us([ours, theirs])


def rivals(case: Case, tables: str | None) -> tuple[Callable[[], object], Callable[[], object]]:
    """The layer on random operands: in the bundled kernels, and as Inductor would run it."""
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

    def ours() -> torch.Tensor:
        vectors = (scale, scale) if case.affine else (None, bias)
        runtime.convolve(x, w, *vectors, residual, case.geometry, case.activation, tables, out=y)
        return y

    def theirs() -> torch.Tensor:
        if case.linear:
            result = functional.linear(x.permute(0, 2, 3, 1), w.flatten(1), bias).permute(
                0, 3, 1, 2
            )
        else:
            result = functional.conv2d(x, w, None, *case.geometry)
        # Inductor's epilogue is one pass over the result, whose time is that of its traffic. A
        # bias alone costs nothing, since it joins the kernel that reads the result.
        if residual is not None:
            return result.add_(residual)
        return result.relu_() if case.affine or case.activation else result

    return ours, theirs


def time_us(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Each call's time on the GPU, with that of a one-element kernel before it.

    That kernel keeps a call from overlapping its own repetition. Graphs keep the host's time out,
    and they take turns, so that a change of clock speed reaches all alike.
    """
    stream = _side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        cell = torch.zeros(1, device="cuda").add_(1)
        graphs = [_capture(call, cell) for call in calls]
        rounds = [[_replay_us(graph) for graph in graphs] for _ in range(_ROUNDS)]
    return [min(times) / _CALLS for times in zip(*rounds, strict=True)]


@functools.cache
def _side_stream(gpu: int) -> Any:
    """A graph cannot be captured on the default stream, and cuBLAS keeps memory for each other."""
    return _cuda.Stream(gpu)


def _capture(call: Callable[[], object], cell: torch.Tensor) -> Any:
    call()  # cuDNN chooses its algorithm in a first call, which it cannot do during a capture.
    graph = _cuda.CUDAGraph()
    # Other threads, such as a data loader's, may go on using the GPU.
    with torch.cuda.graph(
        graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
    ):
        for _ in range(_CALLS):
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
