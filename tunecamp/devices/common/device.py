"""The interface of an open device, through which the timing worker does all its measuring."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import torch

Call: TypeAlias = Callable[[], object]
ToData: TypeAlias = Callable[[Any], object]
"""Turns the argument of a launch into plain data that holds no addresses."""


class CaptureError(Exception):
    """Calls could not be captured in a device graph. The original error is its `__cause__`."""


class Span(Protocol):
    """A timer for `body`. It runs `before` ahead of every measurement, and does not time that."""

    host_bound: bool
    """Whether the last measurement was limited by how fast the host could launch."""

    def __init__(self, before: Call, body: Call) -> None: ...

    def measure_us(self) -> float: ...


class Device(ABC):
    """An open device. The defaults suit one on which a call has finished when it returns."""

    spans: Mapping[str, type[Span]]
    """The timer for each mode in the traits of the backend."""
    least_checks = 8
    checking_s = 0.003
    """A config that is checked repeatedly gets at least this many checks, and this much time."""
    slowest_repeated_us = math.inf
    """A call that is slower than this is timed singly, because calibrating would take too long."""
    workload_elements = 2**25
    """The size of the tensor that the reference workload works on."""
    compile_errors: Sequence[str] = ()
    """The names of the exceptions that the vendor's compiler raises."""
    error_phrases: Sequence[str] = ()
    """Words that show that an exception came from the vendor's runtime."""

    def __init__(self, torch_device: torch.device) -> None:
        self.torch_device = torch_device

    @abstractmethod
    def identify(self) -> dict[str, Any]:
        """Returns the fields of `Identity` that describe the device, at least `device` and `arch`.

        A card that has sensors also gives its `uuid`, and one that kernels can be compiled for in
        advance gives the fields of its `CompileTarget` as `target`.
        """

    @abstractmethod
    def launcher_class(self) -> Any:
        """Returns the class of Triton's whose `__call__` is the last step of every launch.

        It is called once in a process, before any kernel has been launched.
        """

    @abstractmethod
    def describe_launch(self, launcher: Any, args: Any, kwargs: Any, plain: ToData) -> object:
        """Returns the binary, grid and arguments of one call of an instance of `launcher_class`.

        The result must be equal in every process, so each argument is passed through `plain`.
        """

    def memory_bytes(self) -> int:
        """Returns the size of the device's memory, or 0 if that is unknown."""
        return 0

    def l2_bytes(self) -> int:
        """Returns the size of the last-level cache, or 0 if there is none to evict."""
        return 0

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seeds the random generator of the device, if it has one of its own."""

    def synchronize(self) -> None:  # noqa: B027
        """Waits until the device has finished all the work that it was given."""

    def release_memory(self) -> None:  # noqa: B027
        """Frees cached device memory if much of it is unused. It is called before each job."""

    def profiled(self) -> AbstractContextManager[object]:
        """Returns a context that marks its launches for an attached profiler to count."""
        return nullcontext()

    def for_references(self) -> AbstractContextManager[object]:
        """Returns the context in which a problem's inputs and reference result are computed."""
        return nullcontext()

    def separator(self) -> Call:
        """Returns the call that runs between timed calls, so that they cannot overlap."""
        return lambda: None

    def separator_us(self, mode: str) -> float | None:
        """Measures the time that the separator adds. None means that calls cannot overlap."""
        return None

    def peak_flops(self, dtype: str) -> float | None:
        """Measures the highest rate of arithmetic in a dtype. None means that it is unknown."""
        return None

    def peak_bytes_per_s(self) -> float | None:
        """Measures the highest rate of memory traffic. None means that it is unknown."""
        return None

    def resolution_us(self, mode: str) -> float:
        """Measures the span of one trivial kernel, which is the shortest time that can be seen."""
        cell = torch.zeros(1, device=self.torch_device)
        probe = self.spans[mode](cell.zero_, cell.zero_)
        spans = [probe.measure_us() for _ in range(32)]
        if not (steps := [span_us for span_us in spans if span_us > 0]):
            raise RuntimeError("the timer never advanced")
        return max(statistics.median(spans), min(steps))

    def reference_us(self) -> float:
        """Times the reference workload, a fixed piece of work that shows if the device is quiet.

        It is timed on the host, from submission to completion. A GPU serves processes in slices of
        a few milliseconds, so device events around a short workload would fall inside one slice
        and would miss the wait for that slice.
        """
        self._workload_us(self._workload)
        return statistics.median(self._workload_us(self._workload) for _ in range(3))

    @cached_property
    def _workload(self) -> torch.Tensor:
        return torch.rand(self.workload_elements, device=self.torch_device)

    def _workload_us(self, data: torch.Tensor) -> float:
        began = time.perf_counter()
        data.cos_()
        data.cos_()
        self.synchronize()
        return (time.perf_counter() - began) * 1e6
