"""Repeats a launch in which only the tensors change, at little cost to the host."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import triton
from triton.runtime.jit import JITFunction

_TRITONS_RUN = JITFunction.run


class Launcher:
    """`kernel[(programs,)](*tensors, *sizes, **constants)`, as a function of the tensors.

    On every call Triton binds and specialises each argument and builds a cache key from them, which
    takes longer than a small layer's kernel. Here that is done once, and later calls go to the
    binary that it found. On NVIDIA's backend, all that a tensor adds to that key is its dtype and
    whether it is on a 16-byte boundary. AMD's also reads the size of its storage, so there every
    call goes through Triton.
    """

    def __init__(self, kernel: Any, programs: int, /, *sizes: object, **constants: object) -> None:
        self._kernel, self._grid = kernel, (programs,)
        self._sizes, self._constants = sizes, constants
        self._binaries: dict[Hashable, tuple[Callable[..., None], tuple[object, ...]]] = {}

    def __call__(self, *tensors: Any) -> None:
        """Each is a tensor, None, or a descriptor whose block is the same in every call."""
        # The interpreter has no binaries, and a tuner that wraps `run` has to see each launch.
        if getattr(type(self._kernel), "run", None) is not _TRITONS_RUN:
            self._kernel[self._grid](*tensors, *self._sizes, **self._constants)
            return
        driver = triton.runtime.driver.active
        device = driver.get_current_device()
        key = (device, *[None if tensor is None else _kind(tensor) for tensor in tensors])
        if found := self._binaries.get(key):
            found[0](*tensors, *found[1], stream=driver.get_current_stream(device))
            return
        binary = self._kernel[self._grid](*tensors, *self._sizes, **self._constants)
        if (
            getattr(binary, "function", None) is not None
            and binary.metadata.target.backend == "cuda"
        ):
            # A binary takes every parameter by position, the constant ones too.
            names = self._kernel.arg_names[len(tensors) + len(self._sizes) :]
            rest = (*self._sizes, *[self._constants[name] for name in names])
            self._binaries[key] = binary[(*self._grid, 1, 1)], rest


def _kind(argument: Any) -> Hashable:
    tensor = getattr(argument, "base", argument)
    return tensor.dtype, tensor.data_ptr() % 16 == 0
