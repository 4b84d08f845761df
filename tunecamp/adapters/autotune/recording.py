"""Keeps the log of a user's process in a capture folder. It needs neither torch nor Triton."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from tunecamp.adapters.autotune.folder import CaptureFolder, ProcessLog
from tunecamp.shapes.capture import operator_recorder
from tunecamp.shapes.listed import Listed

_SAVE_EVERY_S = 2.0
_SHAPES_SAVED_AT_ONCE = 1_000


class Recorder:
    """Counts what one process launches, and keeps its log in the folder up to date.

    A process may be killed, as a pool's workers and an idle server are. So anything new is saved at
    once, and the counts every few seconds.
    """

    def __init__(self, folder: CaptureFolder, session: str, limit_bytes: int) -> None:
        self.folder, self.session, self.limit_bytes = folder, session, limit_bytes
        self._shapes = _TickingCounter(self.tick)
        self._start_log()
        folder.create()
        atexit.register(self.save)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_log)
        real_exit = os._exit

        # The children that multiprocessing forks end this way, which skips `atexit`.
        def save_and_exit(status: int) -> NoReturn:
            self.save()
            real_exit(status)

        os._exit = save_and_exit

    def watch_operators(self) -> None:
        """Records the convolutions and matrix products of this thread and its backward passes."""
        operator_recorder(self._shapes, Counter(), compiles=True).__enter__()

    def tick(self) -> None:
        # Each save writes the whole log, which would be slow for a program with endless shapes.
        has_new_shape = self._saved_shapes < len(self._shapes) <= _SHAPES_SAVED_AT_ONCE
        if has_new_shape or time.monotonic() > self._next_save:
            self.save()

    def save(self) -> None:
        self._next_save = time.monotonic() + _SAVE_EVERY_S
        shapes = [
            {**vars(listed), "shape": dict(listed.shape), "count": count}
            for listed, count in list(self._shapes.items())
        ]
        self._saved_shapes = len(shapes)
        log = replace(self.log, counts=dict(self.log.counts), shapes=shapes)
        if log != ProcessLog():
            with self.reporting("its counts"):
                self.folder.save_log(self._name, log)

    @contextmanager
    def reporting(self, what: str) -> Iterator[None]:
        """Prints an error in recording `what`, which must never stop the user's program."""
        try:
            yield
        except Exception as error:
            print(f"tunecamp could not capture {what}: {error}", file=sys.stderr)

    def _start_log(self) -> None:
        self._name = f"{time.time_ns()}-{os.urandom(4).hex()}"
        self._next_save, self._saved_shapes = 0.0, 0
        self.log = ProcessLog()
        self._shapes.clear()


class _TickingCounter(Counter[Listed]):
    """A counter that calls `tick` whenever it is updated."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick

    def update(self, *counted: Any) -> None:  # type: ignore[override]
        super().update(*counted)
        self._tick()
