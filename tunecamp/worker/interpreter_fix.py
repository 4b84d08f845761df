"""Lets the interpreter of Triton 3.4 to 3.6 run loops with NumPy 2.4 and later."""

import functools
from typing import Any

import triton

from tunecamp.devices.interpreter import is_interpreting


@functools.cache
def fix_scalar_indices() -> None:
    """Makes a scalar usable as the bound of a loop.

    The interpreter holds a scalar as an array of one element and passes that to `int`, which NumPy
    refuses from 2.4. It installs that conversion anew for each launch, so the installer is wrapped.
    """
    release = tuple(int(part) for part in triton.__version__.split(".")[:2])
    if release >= (3, 7) or not is_interpreting():
        return
    from triton.runtime import interpreter

    install = interpreter._patch_lang_tensor

    def install_and_fix(tensor_class: Any, *scope: Any) -> None:
        install(tensor_class, *scope)
        tensor_class.__index__ = lambda scalar: int(scalar.handle.data.item())

    interpreter._patch_lang_tensor = install_and_fix
