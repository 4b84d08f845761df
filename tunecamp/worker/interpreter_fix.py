"""Mends a fault of Triton's interpreter, and spares it some work that has no effect."""

import dataclasses
import functools
import inspect
from typing import Any

import triton

from tunecamp.devices.interpreter import is_interpreting


@functools.cache
def fix_interpreter() -> None:
    """Applies the changes if this process interprets its kernels."""
    if not is_interpreting():
        return
    from triton.runtime import interpreter

    release = tuple(int(part) for part in triton.__version__.split(".")[:2])
    if release < (3, 7):
        _fix_scalar_indices(interpreter)
    if release <= (3, 9):  # These rely on internals, which a later release may change.
        _skip_overflow_checks(interpreter)
        _replace_builtins_once(interpreter)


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


def _skip_overflow_checks(interpreter: Any) -> None:
    """Stops the interpreter from repeating integer arithmetic in 64 bits to look for overflow.

    It drops the assertion that would report one, unless its `debug` option is set.
    """
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)


def _replace_builtins_once(interpreter: Any) -> None:
    """Stops the interpreter from searching a module whose built-in functions it has all replaced.

    It would otherwise search the whole language again whenever a kernel calls another function.
    """
    replace, is_builtin = interpreter._patch_builtin, triton.language.core.is_builtin

    @functools.cache
    def builtin_names(owner: Any) -> list[str]:
        return [name for name, _ in inspect.getmembers(owner, is_builtin)]

    def replace_if_any_is_left(owner: Any, *others: Any) -> None:
        names = builtin_names(owner)
        if not names or any(is_builtin(getattr(owner, name)) for name in names):
            replace(owner, *others)

    interpreter._patch_builtin = replace_if_any_is_left
