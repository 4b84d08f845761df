"""Replays a real launch for any GPU, with no GPU.

A hand-written `triton.compile` signature loses the launch's specialisation (alignment, arguments
equal to 1) and so builds another binary than the one that runs. Here the launch itself runs, on
meta tensors, under a driver that only answers questions. What it compiles lands in Triton's disk
cache under the key that the real launch will look for.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tunecamp.devices import CompileTarget


@dataclass(frozen=True)
class Launch:
    """One launch of a kernel. `binary` is equal for launches that share their compiled code."""

    binary: str
    grid: tuple[int, ...]
    kernel: Any
    """Triton's CompiledKernel, or None if the launch was replayed without compiling."""


class _Driver:
    """A Triton driver that answers questions about the target, and cannot launch anything."""

    def __init__(self, target: CompileTarget) -> None:
        self._target = target
        self.utils = self

    def get_current_target(self) -> Any:
        return GPUTarget(self._target.backend, self._target.arch, self._target.warp_size)

    def get_current_device(self) -> CompileTarget:
        # Triton keys its in-memory caches by this, so each target gets its own.
        return self._target

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("meta")

    def get_device_properties(self, device: object) -> dict[str, int]:
        return {
            "max_shared_mem": self._target.shared_bytes,
            "multiprocessor_count": self._target.processors,
            "warpSize": self._target.warp_size,
        }


@contextmanager
def standing_in(target: CompileTarget) -> Iterator[None]:
    """Makes Triton's target and device queries answer for `target`."""
    drivers = triton.runtime.driver
    # From Triton 3.5, `active` is a property, and reading it would open the real driver.
    name = "_active" if hasattr(drivers, "_active") else "active"
    with mock.patch.object(drivers, name, _Driver(target)):
        yield


def replay(call: Callable[[], object], target: CompileTarget, *, compile: bool) -> list[Launch]:
    """Returns the launches that `call` would make on `target`, without running any of them."""
    launches: list[Launch] = []
    real_run = JITFunction.run

    def run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        binder = function.device_caches[target][-1]
        bound, specialisation, options = binder(*args, **kwargs)
        identity = f"{function.cache_key}{specialisation}{sorted(options.items())}"
        kernel = real_run(function, *args, grid=grid, warmup=True, **kwargs) if compile else None
        launches.append(
            Launch(
                binary=hashlib.sha256(identity.encode()).hexdigest()[:20],
                grid=tuple(grid(bound) if callable(grid) else grid or ()),
                kernel=kernel,
            )
        )
        return kernel

    with standing_in(target), mock.patch.object(JITFunction, "run", run):
        call()
    return launches
