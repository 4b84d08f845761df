"""Records which Triton launches a call really makes, to detect a config that is ignored.

It watches the last step before the device or the interpreter. Even a wrapper that caches compiled
kernels, and so skips Triton's dispatch, has to take that step.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from triton.runtime.jit import JITFunction

from tunecamp.devices.common.device import Device
from tunecamp.values import stored


@dataclass
class Launches:
    """The Triton launches of one call."""

    kernels: list[Any] = field(default_factory=list)
    """The compiled kernels that went through Triton's dispatch."""
    described: list[object] = field(default_factory=list)
    """The binary, grid and arguments of each launch, without the addresses of its tensors."""

    @property
    def digest(self) -> str | None:
        """A hash that is equal for the same launches in any process, or None if there were none."""
        text = repr(self.described).encode()
        return hashlib.sha256(text).hexdigest()[:12] if self.described else None


class LaunchWatcher:
    """Records launches within the context `watching`."""

    def __init__(self, device: Device) -> None:
        """Create it before any kernel is loaded, because it learns their hashes as they load."""
        self._last_step, self._describe = device.launcher_class(), device.describe_launch

    @contextmanager
    def watching(self) -> Iterator[Launches]:
        launches, real_run, real_call = Launches(), JITFunction.run, self._last_step.__call__

        def run(*args: Any, **kwargs: Any) -> Any:
            kernel = real_run(*args, **kwargs)
            if hasattr(kernel, "n_regs"):
                launches.kernels.append(kernel)
            return kernel

        def call(step: Any, *args: Any, **kwargs: Any) -> Any:
            result = real_call(step, *args, **kwargs)
            launches.described.append(self._describe(step, args, kwargs, _argument))
            return result

        # These are replaced by hand, because mock.patch would add noticeable time to every arm.
        JITFunction.run, self._last_step.__call__ = run, call
        try:
            yield launches
        finally:
            JITFunction.run, self._last_step.__call__ = real_run, real_call


def _argument(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return str(value.dtype), tuple(value.shape), value.stride(), value.storage_offset()
    if isinstance(value, tuple | list):
        return [_argument(each) for each in value]
    if hasattr(value, "block_shape"):  # It is a tensor descriptor.
        return _argument([value.base, value.shape, value.strides, value.block_shape])
    try:
        return stored(value)
    except ValueError:
        return type(value).__name__
