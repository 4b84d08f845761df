"""Repeats a launch in which only the tensors change, at little cost to the host."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

import torch
import triton
from triton.runtime.jit import JITFunction

from tunecamp_kernels.tiling import NEWEST_KNOWN, OLDEST_KNOWN, TRITON_RELEASE

_TRITONS_RUN = JITFunction.run
_KNOBS = triton.knobs.runtime
_KEPT_CALLS = 256
"""For each launcher. torch's allocator keeps handing out the same few addresses."""


class _Binary(NamedTuple):
    kernel: Any
    rest: tuple[object, ...]
    """The arguments after the tensors. A binary takes them by position, the constant ones too."""
    recorder: Callable[..., Any] | None


class Launcher:
    """`kernel[(programs,)](*tensors, *sizes, **constants)`, as a function of the tensors.

    On every call Triton binds and specialises each argument, builds a cache key from them, and
    encodes each tensor descriptor, which takes longer than a small layer's kernel. Here the binary
    is found once. The call that finally goes to Triton's C launcher is kept too, and is repeated
    whenever the stream and the tensors' addresses and dtypes are the same.

    On NVIDIA's backend, all that a tensor adds to Triton's key is its dtype and whether it is on a
    16-byte boundary. AMD's also reads the size of its storage, so there every call goes through
    Triton.
    """

    def __init__(
        self,
        kernel: Any,
        programs: int,
        /,
        *sizes: object,
        describe: Any = None,
        **constants: object,
    ) -> None:
        """`describe` turns the tensors into the kernel's leading arguments, such as descriptors.

        It may depend only on their addresses and dtypes.
        """
        self._kernel, self._grid = kernel, (programs,)
        self._describe: Callable[..., Sequence[object]] | None = describe
        # The kernels count on fused multiply-adds. Triton 3.9 warns unless a launch asks for them,
        # because they are to be off by default from 3.10.
        self._sizes, self._constants = sizes, {"enable_fp_fusion": True, **constants}
        self._binaries: dict[Hashable, _Binary] = {}
        self._calls: dict[Hashable, tuple[Callable[..., None], tuple[object, ...]]] = {}

    def __call__(self, *tensors: torch.Tensor | None) -> None:
        # The interpreter has no binaries, and a tuner that wraps `run`, or a profiler that has set
        # a hook, has to see each launch. From Triton 3.5 a hook is a chain, which may be empty.
        enter, exit_ = _KNOBS.launch_enter_hook, _KNOBS.launch_exit_hook
        hooked = getattr(enter, "calls", enter) or getattr(exit_, "calls", exit_)
        if hooked or getattr(type(self._kernel), "run", None) is not _TRITONS_RUN:
            self._through_triton(tensors)
            return
        driver = triton.runtime.driver.active
        device = driver.get_current_device()
        stream = driver.get_current_stream(device)
        key = (device, stream, *[t if t is None else (t.data_ptr(), t.dtype) for t in tensors])
        if call := self._calls.get(key):
            call[0](*call[1])
            return

        kind = (device, *[t if t is None else (t.data_ptr() % 16 == 0, t.dtype) for t in tensors])
        binary = self._binaries.get(kind)
        if binary is None:
            self._first_call(kind, tensors)
        elif binary.recorder is None:
            binary.kernel[(*self._grid, 1, 1)](*self._leading(tensors), *binary.rest, stream=stream)
        else:
            # As an integer, a pointer keeps no memory alive.
            leading = [
                each.data_ptr() if isinstance(each, torch.Tensor) else each
                for each in self._leading(tensors)
            ]
            header = (stream, binary.kernel.function, binary.kernel.packed_metadata)
            call = binary.recorder(*self._grid, 1, 1, *header, *[None] * 3, *leading, *binary.rest)
            if len(self._calls) >= _KEPT_CALLS:
                self._calls.clear()
            self._calls[key] = call
            call[0](*call[1])

    def _leading(self, tensors: Sequence[torch.Tensor | None]) -> Sequence[object]:
        return self._describe(*tensors) if self._describe else tensors

    def _through_triton(self, tensors: Sequence[torch.Tensor | None]) -> Any:
        return self._kernel[self._grid](*self._leading(tensors), *self._sizes, **self._constants)

    def _first_call(self, kind: Hashable, tensors: Sequence[torch.Tensor | None]) -> None:
        kernel = self._through_triton(tensors)
        if getattr(kernel, "function", None) is None or kernel.metadata.target.backend != "cuda":
            return
        names = self._kernel.arg_names[len(self._leading(tensors)) + len(self._sizes) :]
        rest = (*self._sizes, *[self._constants[name] for name in names])
        self._binaries[kind] = _Binary(kernel, rest, _recorder(kernel))


def _recorder(kernel: Any) -> Callable[..., Any] | None:
    """A function that takes the arguments of `kernel.run`, and launches nothing.

    It returns the C function that `kernel.run` would call, with the arguments for it. Those differ
    between Triton's releases, so they are recorded from a copy of Triton's own launcher. The result
    is None on an unknown release, and if each launch needs fresh scratch memory or is instrumented.
    """
    fresh = ("global_scratch_size", "profile_scratch_size", "instrumentation_mode")
    launch = getattr(kernel.run, "launch", None)
    known = OLDEST_KNOWN <= TRITON_RELEASE <= NEWEST_KNOWN
    if not (known and launch) or any(getattr(kernel.metadata, n, None) for n in fresh):
        return None
    # A kernel with descriptors has a closure that encodes them, and then calls the C function.
    cells = getattr(launch, "__closure__", None) or (CellType(launch),)
    native = [cell for cell in cells if _is_native(cell.cell_contents)]
    if len(native) != 1:
        return None

    def record(*arguments: object) -> tuple[object, ...]:
        made: list[tuple[object, ...]] = []
        run = copy.copy(kernel.run)
        run.launch = stand_in = lambda *final: made.append(final)
        if isinstance(launch, FunctionType):
            closure = [CellType(stand_in) if cell is native[0] else cell for cell in cells]
            run.launch = FunctionType(launch.__code__, launch.__globals__, closure=tuple(closure))
        run(*arguments)
        return native[0].cell_contents, made[0]

    return record


def _is_native(value: object) -> bool:
    return callable(value) and not isinstance(value, FunctionType)
