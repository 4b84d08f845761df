"""Windows. Python defines its constants only there, so their values are written out here."""

import ctypes
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tunecamp.system.job_objects import JobObject, children_end_with_this_process

_CREATE_SUSPENDED = 0x4
_CREATE_NEW_PROCESS_GROUP = 0x200
_IDLE_PRIORITY_CLASS = 0x40
_BELOW_NORMAL_PRIORITY_CLASS = 0x4000
_MOST_LIBRARIES = 4096
_LONGEST_PATH = 32_768
_FIRST_FAULT = 0x80000000
_FAULTS = {
    0xC0000005: "an access violation",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000139: "a DLL that lacks a function",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort",
}
"""The status codes with which Windows most often ends a process."""


class Windows:
    """The `System` for Windows, where a group of processes is a job object."""

    is_linux = keeps_empty_variables = can_fork = False
    has_affinity = True
    detached: Mapping[str, Any] = {"creationflags": _CREATE_NEW_PROCESS_GROUP}
    cache_variable = "LOCALAPPDATA"
    venv_python = "Scripts/python.exe"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starting = threading.Lock()
        self._jobs: dict[int, JobObject] = {}

    def start_group(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        # The process waits until it is in the job, so that none of its children starts outside.
        flags = _CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED
        with self._starting, children_end_with_this_process():
            process = subprocess.Popen(command, creationflags=flags, **options)
        try:
            job = JobObject(process.pid)
        except BaseException:
            process.kill()
            raise
        with self._lock:
            self._jobs[process.pid] = job
        return process

    def kill_tree(self, pid: int) -> None:
        # The reaper has no jobs, and needs none: Windows kills them when the coordinator ends.
        with self._lock:
            if job := self._jobs.pop(pid, None):
                job.kill()
                job.close()

    def working_pids(self, pid: int) -> list[int]:
        # A virtual environment's python.exe is only a launcher, whose child is the interpreter.
        with self._lock:
            return job.pids() if (job := self._jobs.get(pid)) else []

    def cause_of_death(self, exit_code: int) -> str | None:
        if exit_code < _FIRST_FAULT:
            return None
        return f"{_FAULTS.get(exit_code, 'an exception')} (0x{exit_code:08X})"

    def lowered(self, priority: int) -> int:
        return priority if priority == _IDLE_PRIORITY_CLASS else _BELOW_NORMAL_PRIORITY_CLASS

    def cpu_quota(self) -> int | None:
        return None

    def memory_quota(self) -> int | None:
        return None

    def loaded_libraries(self) -> list[Path]:
        kernel32 = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]
        this_process, size = ctypes.c_void_p(-1), ctypes.c_uint32()
        modules = (ctypes.c_void_p * _MOST_LIBRARIES)()
        kernel32.K32EnumProcessModules(
            this_process, modules, ctypes.sizeof(modules), ctypes.byref(size)
        )
        path = ctypes.create_unicode_buffer(_LONGEST_PATH)
        return [
            Path(path.value)
            for module in filter(None, modules)
            if kernel32.GetModuleFileNameW(ctypes.c_void_p(module), path, len(path))
        ]
