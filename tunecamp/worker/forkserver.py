"""Imports torch and Triton once, then forks workers on request.

Imports take seconds and a fork takes milliseconds, so a new process for every repeat, and after
every crash, costs little. This process never touches the GPU and never loads a plug-in: a child
could not use a GPU context that it inherited.

Requests arrive on a Unix socket. `fork` comes with the child's three standard streams and is
answered with its pid; `wait PID SECONDS` is answered with the exit code. A child stays a zombie
until then, so its pid cannot pass to another process while the coordinator may still signal it.
"""

import gc
import importlib
import os
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import NoReturn

from tunecamp.devices import backends
from tunecamp.devices.interpreter import is_interpreting
from tunecamp.worker import serve
from tunecamp.worker.messages import PRELOAD_VARIABLE, STILL_RUNNING

_BUILD_TIMEOUT_S = 120.0


def run(control_fd: int) -> None:
    """Answers requests on the socket until the coordinator closes it."""
    _preload()
    with socket.socket(fileno=control_fd) as control:
        while True:
            request, streams, _, _ = socket.recv_fds(control, 64, 3)
            if not request:
                os._exit(0)
            if request.startswith(b"wait"):
                _, pid, timeout_s = request.split()
                answer = _exit_code(int(pid), float(timeout_s))
            elif (answer := os.fork()) == 0:
                control.close()
                _become_worker(streams)
            else:
                # Parent and child both set the group, so that it exists whichever runs first.
                with suppress(OSError):
                    os.setpgid(answer, answer)
            for stream in streams:
                os.close(stream)
            control.sendall(b"%d\n" % answer)


def _exit_code(pid: int, timeout_s: float) -> int:
    """Waits for a child, and returns its exit code or `STILL_RUNNING`."""
    deadline = time.monotonic() + timeout_s
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if time.monotonic() > deadline:
            return STILL_RUNNING
        time.sleep(0.001)


def _preload() -> None:
    gc.disable()  # Imports leave little garbage, and looking for it takes a seventh of their time.
    compiling = not is_interpreting()
    builder = _start_building_driver_module() if compiling else None
    # A stack that cannot import these fails again in its first worker, which reports why.
    with suppress(Exception):
        # torch comes first, because some vendors' builds of it do not load after Triton.
        import torch  # noqa: F401
        import triton.language  # noqa: F401

        if compiling:
            from triton.runtime.cache import triton_key

            triton_key()  # This hashes all of Triton's source, and caches the result.
    for module in os.environ.get(PRELOAD_VARIABLE, "").split():
        with suppress(Exception):
            importlib.import_module(module)
    if builder is not None and _exit_code(builder, _BUILD_TIMEOUT_S) == STILL_RUNNING:
        os.kill(builder, signal.SIGKILL)  # The first timing worker then builds the module.
    gc.freeze()
    gc.enable()


def _start_building_driver_module() -> int:
    """Forks a child that builds the C module of Triton's driver, and returns its pid.

    Otherwise the first timing worker would build the module while everything else waits.
    """
    if (pid := os.fork()) == 0:
        try:
            for backend in backends().values():
                with suppress(Exception):
                    backend.build_driver()
        finally:
            os._exit(0)
    return pid


def _become_worker(streams: list[int]) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        serve.run()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)
