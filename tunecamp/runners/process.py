"""The coordinator's end of one worker process, which sends requests and enforces deadlines."""

import functools
import json
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from tunecamp.system import SYSTEM
from tunecamp.worker import phase
from tunecamp.worker.messages import Message

_LOG_TAIL_BYTES = 2000
_POLL_S = 0.1
_SURVIVED = "the worker could not be killed, as when the GPU's driver has hung"


class WorkerError(Exception):
    """A request raised an exception in the worker, which is still running."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class WorkerLost(Exception):
    """The worker died, or was killed at its deadline.

    `phase` and `culprit` are the phase and the arm that it had last announced.
    """

    def __init__(self, text: str, *, timed_out: bool, killed: bool, last: phase.Phase) -> None:
        super().__init__(text)
        self.timed_out = timed_out
        self.killed = killed
        """Whether something else sent it SIGKILL, as the system does when memory runs out."""
        self.phase, self.culprit = last.name, last.culprit


class Worker:
    """A running worker process. `tunecamp.worker.serve` is the other end."""

    def __init__(
        self,
        pid: int,
        requests: IO[bytes],
        answers: IO[bytes],
        log: Path,
        end: Callable[[], int | None],
    ) -> None:
        """`end` must kill the process with all its children, and return its exit code.

        It returns None if the process has not ended after a while.
        """
        self.pid = pid
        self._log = log
        self.phases = log.with_suffix(".phase")
        phase.create(self.phases)
        self._end: Callable[[], int | None] | None = end
        self._exit_code: int | None = None
        self._lower_again = False
        self._process = functools.cache(psutil.Process)  # Its memory is read after every job.
        self._ending = threading.Lock()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Threads do the reading and writing, because a pipe has no deadline. On Windows, one that
        # a hung worker does not read is full after 4 KiB.
        threading.Thread(target=self._listen, args=(answers,), daemon=True).start()
        threading.Thread(target=self._send, args=(requests,), daemon=True).start()

    @property
    def memory_bytes(self) -> int:
        """The resident memory of the process, or 0 if it has ended."""
        total = 0
        for pid in self._pids():
            with suppress(psutil.Error):
                total += self._process(pid).memory_info().rss
        return total

    def lower_priority(self) -> None:
        """Lets the worker, and the compilers that it starts, give way to other processes."""
        self._lower_priority()
        self._lower_again = True

    def call(self, method: str, timeout_s: float, /, **arguments: Any) -> Any:
        self.post({"call": method, **arguments})
        return self.answer(timeout_s)

    def post(self, *requests: Message) -> None:
        """Sends requests without waiting. The worker handles them in order."""
        self._unsent.put("".join(json.dumps(request) + "\n" for request in requests).encode())

    def answer(self, timeout_s: float, phase_timeouts_s: Mapping[str, float] | None = None) -> Any:
        """Waits for the answer to the oldest unanswered request.

        With `phase_timeouts_s`, the deadline starts again whenever the worker announces a phase.
        """
        message = self._receive(timeout_s, phase_timeouts_s or {})
        if self._lower_again:  # A launcher may not have started the interpreter the first time.
            self._lower_again = False
            self._lower_priority()
        if "error" in message:
            raise WorkerError(message["type"], message["error"])
        return message["result"]

    def kill(self) -> int | None:
        """Kills the worker and returns its exit code, or None if the system could not end it.

        It is not sent SIGTERM first, because it has nothing to save and would ignore the signal if
        it were hung.
        """
        with self._ending:
            if self._end is not None:
                self._exit_code, self._end = self._end(), None
                self._unsent.put(None)
            return self._exit_code

    def _pids(self) -> list[int]:
        return SYSTEM.working_pids(self.pid) if self._end is not None else []

    def _lower_priority(self) -> None:
        for pid in self._pids():
            with suppress(psutil.Error):
                psutil.Process(pid).nice(SYSTEM.lowered(psutil.Process().nice()))

    def _send(self, requests: IO[bytes]) -> None:
        # If the worker is dead, `answer` finds the end of its output and reports that.
        with suppress(OSError), requests:
            while (data := self._unsent.get()) is not None:
                requests.write(data)
                requests.flush()

    def _listen(self, answers: IO[bytes]) -> None:
        with answers:
            for line in answers:
                self._lines.put(line)
        self._lines.put(b"")

    def _receive(self, timeout_s: float, phase_timeouts_s: Mapping[str, float]) -> Message:
        seen, since = None, time.monotonic()
        while True:
            try:
                # The wait is cut into short ones, because Ctrl-C does not interrupt it on Windows.
                line = self._lines.get(timeout=min(_POLL_S, timeout_s))
            except queue.Empty:
                last = phase.read(self.phases)
                if phase_timeouts_s and last != seen:
                    seen, since = last, time.monotonic()
                allowed_s = phase_timeouts_s.get(last.name, timeout_s)
                if time.monotonic() - since < allowed_s:
                    continue
                text = f"no answer in {allowed_s:g} s"
                if self.kill() is None:
                    text += f", and {_SURVIVED}"
                raise WorkerLost(text, timed_out=True, killed=False, last=last) from None
            if not line:
                self._lines.put(b"")
                code, last = self.kill(), phase.read(self.phases)
                raise WorkerLost(
                    self._describe_exit(code), timed_out=False, killed=code == -9, last=last
                )
            # An interpreter's start-up files may print before the worker takes the stream over.
            with suppress(ValueError):
                message = json.loads(line)
                if isinstance(message, dict) and message.keys() & {"result", "error"}:
                    return message

    def _describe_exit(self, code: int | None) -> str:
        if code is None:
            text = _SURVIVED
        elif cause := SYSTEM.cause_of_death(code):
            text = f"the worker died of {cause}"
        else:
            text = f"the worker exited with code {code}"
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, 2) - _LOG_TAIL_BYTES))
            if lines := log.read().decode(errors="replace").strip().splitlines():
                text += f": {lines[-1][:300]}"
        return text
