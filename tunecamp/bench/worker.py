"""The coordinator's end of one worker process: requests, deadlines and its death."""

from __future__ import annotations

import json
import queue
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from tunecamp.worker import phase
from tunecamp.worker.messages import Message

_LOG_TAIL_BYTES = 2000
_GLANCE_S = 0.1


class WorkerError(Exception):
    """The request raised in the worker, which is still there."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class WorkerLost(Exception):
    """The worker died, or was killed at its deadline. `phase` and `culprit` are its last words."""

    def __init__(self, text: str, *, timed_out: bool, killed: bool, last: phase.Phase) -> None:
        super().__init__(text)
        self.timed_out = timed_out
        self.killed = killed
        """By SIGKILL from outside, as the system does when memory runs out."""
        self.phase, self.culprit = last.name, last.culprit


class Worker:
    def __init__(
        self, pid: int, requests: IO[bytes], answers: IO[bytes], log: Path, end: Callable[[], int]
    ) -> None:
        """`end` kills the process with all its children, and gives its exit code."""
        self.pid = pid
        self.memory_bytes = 0
        self._requests = requests
        self._log = log
        self.phases = log.with_suffix(".phase")
        phase.create(self.phases)
        self._end = end
        self._exit_code: int | None = None
        self._ending = threading.Lock()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(answers,), daemon=True).start()

    def call(self, method: str, timeout_s: float, /, **arguments: Any) -> Any:
        self.post({"call": method, **arguments})
        return self.answer(timeout_s)

    def post(self, *requests: Message) -> None:
        """The worker takes them in turn, without waiting for its answers to be read."""
        lines = (json.dumps(request) + "\n" for request in requests)
        with suppress(OSError, ValueError):  # If it is dead, the end of its answers says so.
            self._requests.write("".join(lines).encode())
            self._requests.flush()

    def answer(self, timeout_s: float, phase_timeouts_s: Mapping[str, float] | None = None) -> Any:
        """To the oldest request that has none. Each announced phase starts its own deadline."""
        message = self._receive(timeout_s, phase_timeouts_s or {})
        if "error" in message:
            raise WorkerError(message["type"], message["error"])
        self.memory_bytes = message["memory_bytes"]
        return message["result"]

    def kill(self) -> int:
        """No polite signal comes first: a worker holds nothing, and a hung one would ignore it."""
        with self._ending:
            if self._exit_code is None:
                self._exit_code = self._end()
                with suppress(OSError):
                    self._requests.close()
            return self._exit_code

    def _listen(self, answers: IO[bytes]) -> None:
        with answers:
            for line in answers:
                self._lines.put(line)
        self._lines.put(b"")

    def _receive(self, timeout_s: float, phase_timeouts_s: Mapping[str, float]) -> Message:
        glance_s = min(_GLANCE_S, timeout_s) if phase_timeouts_s else timeout_s
        seen, since = None, time.monotonic()
        while True:
            try:
                line = self._lines.get(timeout=glance_s)
            except queue.Empty:
                last = phase.read(self.phases)
                if phase_timeouts_s and last != seen:
                    seen, since = last, time.monotonic()
                allowed_s = phase_timeouts_s.get(last.name, timeout_s)
                if phase_timeouts_s and time.monotonic() - since < allowed_s:
                    continue
                self.kill()
                text = f"no answer in {allowed_s:g} s"
                raise WorkerLost(text, timed_out=True, killed=False, last=last) from None
            if not line:
                self._lines.put(b"")
                code, last = self.kill(), phase.read(self.phases)
                raise WorkerLost(self._epitaph(code), timed_out=False, killed=code == -9, last=last)
            # An interpreter's start-up files may print before the worker takes the stream over.
            with suppress(ValueError):
                message = json.loads(line)
                if isinstance(message, dict) and message.keys() & {"result", "error"}:
                    return message

    def _epitaph(self, code: int) -> str:
        text = f"the worker exited with code {code}"
        with suppress(ValueError):
            text = f"the worker died of {signal.Signals(-code).name}"
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, 2) - _LOG_TAIL_BYTES))
            if lines := log.read().decode(errors="replace").strip().splitlines():
                text += f": {lines[-1][:300]}"
        return text
