"""Sees which Triton launches a call really makes, so that a config that never arrives shows.

The watch is on the last step before the device or the interpreter, which a wrapper that keeps
compiled kernels and skips Triton's dispatch still has to take.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import triton
from triton.runtime.jit import JITFunction

from tunecamp.values import stored

_USUAL_OPTIONS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}


@dataclass
class Launches:
    kernels: list[Any] = field(default_factory=list)
    """The compiled kernels that went through Triton's dispatch."""
    described: list[object] = field(default_factory=list)
    """Each launch's binary, grid and arguments, without the addresses of its tensors."""

    @property
    def digest(self) -> str | None:
        """Equal for calls that make the same launches, in any process. None if there were none."""
        text = repr(self.described).encode()
        return hashlib.sha256(text).hexdigest()[:12] if self.described else None


class LaunchWatcher:
    def __init__(self, device: torch.device) -> None:
        """It must be made before the kernels are loaded, which is when it learns their hashes."""
        self._interpreting = device.type == "cpu"
        if self._interpreting:
            from triton.runtime.interpreter import GridExecutor

            self._last_step: Any = GridExecutor
        else:
            self._last_step = triton.runtime.driver.active.launcher_cls
            _remember_binaries(self._last_step)

    @contextmanager
    def watching(self) -> Iterator[Launches]:
        launches, real_run, real_call = Launches(), JITFunction.run, self._last_step.__call__
        describe = _interpreted if self._interpreting else _compiled

        def run(*args: Any, **kwargs: Any) -> Any:
            kernel = real_run(*args, **kwargs)
            if hasattr(kernel, "n_regs"):
                launches.kernels.append(kernel)
            return kernel

        def call(step: Any, *args: Any, **kwargs: Any) -> Any:
            result = real_call(step, *args, **kwargs)
            launches.described.append(describe(step, args, kwargs))
            return result

        # mock.patch is slow enough to show in every arm.
        JITFunction.run, self._last_step.__call__ = run, call
        try:
            yield launches
        finally:
            JITFunction.run, self._last_step.__call__ = real_run, real_call


def _remember_binaries(launcher_class: Any) -> None:
    real_init = launcher_class.__init__

    def init(launcher: Any, source: Any, metadata: Any, *args: Any, **kwargs: Any) -> None:
        real_init(launcher, source, metadata, *args, **kwargs)
        launcher.tunecamp_binary = getattr(metadata, "hash", None)

    launcher_class.__init__ = init


def _compiled(launcher: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """The launcher takes the grid's three sizes, the stream, the loaded function and the rest."""
    binary = getattr(launcher, "tunecamp_binary", None) or args[4]
    return binary, args[:3], _argument(args[5:])


def _interpreted(executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """The interpreter has no binaries, so the function, constants and options stand for one."""
    from triton.runtime.interpreter import interpreter_builder

    named = {**_USUAL_OPTIONS, **dict(zip(executor.arg_names, args, strict=False)), **kwargs}
    arguments = [(name, _argument(named[name])) for name in sorted(named)]
    return executor.fn.__qualname__, interpreter_builder.grid_dim, arguments


def _argument(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return str(value.dtype), tuple(value.shape), value.stride(), value.storage_offset()
    if isinstance(value, tuple | list):
        return [_argument(each) for each in value]
    if hasattr(value, "block_shape"):  # A tensor descriptor.
        return _argument([value.base, value.shape, value.strides, value.block_shape])
    try:
        return stored(value)
    except ValueError:
        return type(value).__name__
