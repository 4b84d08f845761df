"""Keeps the values of captured tensors out of the errors that records and reports quote."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_ABOUT_THE_MACHINE = (OSError, MemoryError, ImportError)
_HELPERS = {"torch", "numpy", *sys.stdlib_module_names}
"""The packages whose errors count as those of the code that called them."""


@contextmanager
def library_messages_withheld() -> Iterator[None]:
    """Replaces the message of an error from a library's own code with the place that raised it.

    Hooks, heuristics and pruning are given the real tensors, and their assertions often print them.
    The error keeps its type if it can, since that decides what becomes of the config.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, _ABOUT_THE_MACHINE) or _lacks_memory(error):
            raise
        places = [
            (module, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if (module := frame.f_globals.get("__name__", "")).partition(".")[0] not in _HELPERS
        ]
        module, line = places[-1]
        if module.partition(".")[0] in ("triton", "tunecamp"):
            raise
        message = f"line {line} of {module} raised it; its message may show data, and is left out"
        error.args, error.__cause__ = (message,), None
        if str(error) != message:
            raise ValueError(f"{type(error).__name__}: {message}") from None
        raise


def _lacks_memory(error: Exception) -> bool:
    """Whether this is one of torch's reports of too little memory, which workers know by words."""
    words = ("out of memory", "can't allocate memory")
    return isinstance(error, RuntimeError) and any(each in str(error) for each in words)
