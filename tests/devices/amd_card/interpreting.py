"""Gives a compiled kernel's launch its effect on the tensors, through Triton's interpreter."""

import functools
import hashlib
from unittest import mock

import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

_effects = {}
"""The bytes that each launch left behind. A campaign repeats equal launches thousands of times."""


def interpret(function, grid, args):
    with torch._C.DisableTorchFunction():
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        storages = {each.untyped_storage().data_ptr(): each.untyped_storage() for each in tensors}
        memory = [torch.empty(0, dtype=torch.uint8).set_(s).numpy() for s in storages.values()]
        digest = hashlib.md5(repr([function.cache_key, grid, *map(_plain, args)]).encode())
        for data in memory:
            digest.update(data)
        if (key := digest.digest()) not in _effects:
            _run(function, grid, args)
            _effects[key] = [data.copy() for data in memory]
        for data, effect in zip(memory, _effects[key], strict=True):
            data[:] = effect


def _plain(arg):
    return (arg.dtype, arg.storage_offset()) if isinstance(arg, torch.Tensor) else arg


@functools.cache
def _mend_the_interpreter():
    from tunecamp.worker.interpreter_fix import fix_interpreter

    with mock.patch.dict("os.environ", TRITON_INTERPRET="1"):
        fix_interpreter.__wrapped__()


def _run(function, grid, args):
    """The functions that the kernel calls were made for the compiler, so each is converted too."""

    def call(called, *args, **kwargs):
        return interpreter.InterpretedFunction(called.fn).rewrite()(*args, **kwargs)

    _mend_the_interpreter()
    # The functions of Triton's own library reach the language through another module.
    library = interpreter._patch_lang(tl.standard.zeros.fn)
    try:
        with mock.patch.object(JITFunction, "__call__", call):
            interpreter.InterpretedFunction(function.fn).run(*args, grid=grid, warmup=False)
    finally:
        library.restore()
