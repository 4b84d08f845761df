"""Linux, and the other systems that follow POSIX."""

import math
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""The files that hold the allowed CPU time and its period, in each version of control groups."""
_MEMORY_FILES = ("memory.max", "memory/memory.limit_in_bytes")


class Posix:
    """The `System` for POSIX. Only Linux can safely fork a process that has imported torch."""

    is_linux = can_fork = has_affinity = sys.platform == "linux"
    keeps_empty_variables = True
    detached: Mapping[str, Any] = {"start_new_session": True}
    cache_variable = "XDG_CACHE_HOME"
    venv_python = "bin/python"
    cgroup = Path("/sys/fs/cgroup")

    def start_group(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(command, start_new_session=True, **options)

    def kill_tree(self, pid: int) -> None:
        # A signal to the group also reaches orphans, which a walk down the tree would miss.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    def working_pids(self, pid: int) -> list[int]:
        return [pid]

    def cause_of_death(self, exit_code: int) -> str | None:
        with suppress(ValueError):
            return signal.Signals(-exit_code).name
        return None

    def lowered(self, priority: int) -> int:
        return min(priority + 10, 19)

    def cpu_quota(self) -> int | None:
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # Without a quota, the file says "max" or -1.
                text = " ".join((self.cgroup / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    return math.ceil(quota / period)
        return None

    def memory_quota(self) -> int | None:
        for name in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # Without a quota, the file may say "max".
                return int((self.cgroup / name).read_text())
        return None

    def loaded_libraries(self) -> list[Path]:
        if not self.is_linux:
            return []
        # The sixth field of a mapping is its file, whose path may hold spaces.
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        files = (line.split(maxsplit=5)[-1] for line in lines)
        return [Path(file) for file in dict.fromkeys(files) if file.startswith("/")]
