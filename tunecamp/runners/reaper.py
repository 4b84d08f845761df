"""Ends every worker when the coordinator ends, even by SIGKILL.

Workers have process groups of their own, so that one can be killed together with its compilers,
and a hung one never notices that its parent has gone. The reaper is a tiny process that reads
`+PID` and `-PID` lines from the coordinator. When that pipe closes, it kills the groups that are
still listed and removes the scratch folder. It uses only the standard library.
"""

import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import tunecamp
from tunecamp.files import remove_folder
from tunecamp.system import SYSTEM

END_TIMEOUT_S = 30.0
"""How long a killed process may take to end. One that is stuck in a GPU's driver never does."""
_RUN_AS_CHILD = "import subprocess, sys; subprocess.run(sys.argv[1:])"
_START = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as it; it.run(sys.argv[2])"
_PACKAGE_PARENT = str(Path(tunecamp.__file__).parent.parent)


class Reaper:
    """The coordinator's end of the reaper process. It also owns the workers' scratch folder."""

    def __init__(self, *, grandchild: bool = False) -> None:
        """A reaper that is a `grandchild` survives a parent that kills its children on exit."""
        self.scratch = Path(tempfile.mkdtemp(prefix="tunecamp-"))
        self._lock = threading.Lock()
        python = [sys.executable, "-I", "-S"]
        between = [*python, "-c", _RUN_AS_CHILD] if grandchild else []
        command = [*between, *python, "-c", _START, _PACKAGE_PARENT, str(self.scratch)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, bufsize=0, **SYSTEM.detached
        )

    def watch(self, pid: int) -> None:
        self._tell(f"+{pid}\n")

    def forget(self, pid: int) -> None:
        self._tell(f"-{pid}\n")

    def end(self, process: "subprocess.Popen[bytes]") -> int | None:
        """Kills a watched process and its group. Returns its exit code, or None if it survives."""
        SYSTEM.kill_tree(process.pid)
        self.forget(process.pid)
        with suppress(subprocess.TimeoutExpired):
            return process.wait(END_TIMEOUT_S)
        return None

    def close(self) -> None:
        assert self._process.stdin is not None
        with self._lock:
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # A slow one finishes on its own.
            self._process.wait(END_TIMEOUT_S)

    def _tell(self, line: str) -> None:
        assert self._process.stdin is not None
        with self._lock, suppress(OSError, ValueError):
            self._process.stdin.write(line.encode())


def run(scratch: str) -> None:
    """The main function of the reaper process."""
    pids: set[int] = set()
    for line in sys.stdin:
        (pids.add if line.startswith("+") else pids.discard)(int(line[1:]))
    for pid in pids:
        SYSTEM.kill_tree(pid)
    with suppress(OSError):
        remove_folder(Path(scratch))
