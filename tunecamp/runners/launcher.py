"""Starts the workers of one stack, by forking if the system allows it, or else by spawning."""

import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import tunecamp.worker
from tunecamp.devices import backends, worker_environment
from tunecamp.errors import InputError
from tunecamp.progress import Progress
from tunecamp.runners.process import Worker
from tunecamp.runners.reaper import END_TIMEOUT_S, Reaper
from tunecamp.runners.stacks import Stack
from tunecamp.system import SYSTEM
from tunecamp.worker.messages import PRELOAD_VARIABLE, STILL_RUNNING

START_TIMEOUT_S = 300.0
BOOT = str(Path(tunecamp.worker.__file__).with_name("boot.py"))


class Closed(Exception):
    """A worker was requested from a launcher that has been closed."""


class Launcher:
    """Starts and ends a stack's workers. Creating it raises OSError if Python cannot be run."""

    def __init__(self, python: str, environment: Mapping[str, str], reaper: Reaper) -> None:
        self._command = [python, BOOT]
        self._environment = dict(environment)
        self._reaper = reaper
        self._lock = threading.RLock()
        self._workers: dict[int, Worker] = {}
        self._closed = False
        self.forks = SYSTEM.can_fork and not os.environ.get("TUNECAMP_NO_FORK")
        self._server = _ForkServer(self._command, self._environment, reaper) if self.forks else None

    def start(self) -> Worker:
        with self._lock:
            if self._closed:
                raise Closed
            descriptor, log = tempfile.mkstemp(".log", dir=self._reaper.scratch)
            try:
                worker = self._fork(descriptor, Path(log)) or self._spawn(descriptor, Path(log))
            finally:
                os.close(descriptor)
            self._reaper.watch(worker.pid)
            self._workers[worker.pid] = worker
            return worker

    def close(self) -> None:
        self._closed = True
        # This comes first, while the server can still collect their exit codes.
        self._kill_workers()
        if self._server is not None:
            self._server.close()  # This frees any thread that is waiting for it in `start`.
        with self._lock:
            self._kill_workers()

    def _kill_workers(self) -> None:
        workers = list(self._workers.values())
        for worker in workers:
            # All are killed before any is waited for, so that they end in parallel.
            SYSTEM.kill_tree(worker.pid)
        for worker in workers:
            worker.kill()

    def _fork(self, log_descriptor: int, log: Path) -> Worker | None:
        """Asks the fork server for a worker. Returns None if workers must be spawned instead."""
        server = self._server
        if server is None or not self.forks:
            return None
        their_requests, requests = os.pipe()
        answers, their_answers = os.pipe()
        pid = server.ask(b"fork", [their_requests, their_answers, log_descriptor])
        os.close(their_requests)
        os.close(their_answers)
        if pid is None:
            os.close(requests)
            os.close(answers)
            self.forks = False
            if self._closed:
                raise Closed
            return None

        def end() -> int | None:
            SYSTEM.kill_tree(pid)
            self._reaper.forget(pid)
            self._workers.pop(pid, None)
            code = server.ask(b"wait %d %f" % (pid, END_TIMEOUT_S), [])
            if code == STILL_RUNNING:
                return None
            return -9 if code is None else code

        return Worker(pid, os.fdopen(requests, "wb"), os.fdopen(answers, "rb"), log, end)

    def _spawn(self, log_descriptor: int, log: Path) -> Worker:
        process = SYSTEM.start_group(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_descriptor,
            env=self._environment,
        )
        assert process.stdin is not None and process.stdout is not None

        def end() -> int | None:
            self._workers.pop(process.pid, None)
            return self._reaper.end(process)

        return Worker(process.pid, process.stdin, process.stdout, log, end)


class Launchers:
    """Holds one launcher for each stack on this host. They all share one reaper."""

    def __init__(
        self, device: str, preload: Sequence[str] = (), reaper: Reaper | None = None
    ) -> None:
        """`preload` names the modules that the fork servers import besides torch and Triton."""
        self.reaper = reaper or Reaper()
        self._preload = preload
        self._device = device
        self._by_stack: dict[str, Launcher] = {}

    def of(self, name: str, stack: Stack, progress: Progress) -> Launcher:
        if name not in self._by_stack:
            python = stack.interpreter(name, progress)
            environment = worker_environment(stack.environment(), self._device)
            environment[PRELOAD_VARIABLE] = " ".join(self._preload)
            try:
                self._by_stack[name] = Launcher(python, environment, self.reaper)
            except OSError as error:
                raise InputError(
                    f"Stack '{name}' failed to start: {python}: {error.strerror}.",
                    "Give the path of a Python interpreter that has torch and Triton.",
                ) from error
        return self._by_stack[name]


class _ForkServer:
    """The coordinator's end of `tunecamp.worker.forkserver`."""

    def __init__(self, command: list[str], environment: dict[str, str], reaper: Reaper) -> None:
        self._reaper = reaper
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair()
        self._control.settimeout(START_TIMEOUT_S)
        for backend in backends().values():
            environment = {**backend.traits.fork_environment, **environment}
        with theirs:
            try:
                self._process = SYSTEM.start_group(
                    [*command, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                )
            except OSError:
                self._control.close()
                raise
        reaper.watch(self._process.pid)

    def ask(self, request: bytes, descriptors: list[int]) -> int | None:
        """Sends a request and returns the answering number, or None if the server has ended."""
        with self._lock:
            try:
                socket.send_fds(self._control, [request], descriptors)
                return int(self._control.recv(64))
            except (OSError, ValueError):
                self._control.close()
                return None

    def close(self) -> None:
        if self._process.returncode is None:
            self._reaper.end(self._process)
        with self._lock:
            self._control.close()
