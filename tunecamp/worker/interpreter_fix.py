"""Mends a fault of Triton's interpreter, and spares it some work that has no effect."""

import dataclasses
import functools
from typing import Any

import triton

from tunecamp.devices.interpreter import is_interpreting


@functools.cache
def fix_interpreter() -> None:
    """Applies both changes if this process interprets its kernels."""
    if not is_interpreting():
        return
    from triton.runtime import interpreter

    # The interpreter repeats integer arithmetic in 64 bits to look for overflow, which takes up to
    # a third of its time. It then drops the assertion that would report one, unless `debug` is set.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < (3, 7):
        _fix_scalar_indices(interpreter)


def _fix_scalar_indices(interpreter: Any) -> None:
    """Makes a scalar usable as the bound of a loop in Triton 3.4 to 3.6.

    The interpreter holds a scalar as an array of one element and passes that to `int`, which NumPy
    refuses from 2.4. It installs that conversion anew for each launch, so the installer is wrapped.
    """
    install = interpreter._patch_lang_tensor

    def install_and_fix(tensor_class: Any, *scope: Any) -> None:
        install(tensor_class, *scope)
        tensor_class.__index__ = lambda scalar: int(scalar.handle.data.item())

    interpreter._patch_lang_tensor = install_and_fix
