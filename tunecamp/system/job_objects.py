"""Windows' job objects, which hold a process together with everything that it starts.

Unlike a walk down the process tree, a job also reaches processes whose parent has died, and it can
never hit another program that was given the id of a dead one.
"""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

_PROCESS_ID_LIST = 3
_EXTENDED_LIMIT_INFORMATION = 9
_BREAKAWAY_OK, _SILENT_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x800, 0x1000, 0x2000
_THIS_PROCESS = c_void_p(-1)
_TERMINATE, _SET_QUOTA, _SUSPEND_RESUME = 0x1, 0x100, 0x800
_MAX_LISTED = 1024


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("user_times", c_int64 * 2),
        ("flags", c_uint32),
        ("working_set_sizes", c_size_t * 2),
        ("active_processes", c_uint32),
        ("affinity", c_size_t),
        ("priority_and_scheduling_classes", c_uint32 * 2),
        ("io_counters", c_uint64 * 6),
        ("memory_limits_and_peaks", c_size_t * 4),
    )


class _ProcessIds(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (("assigned", c_uint32), ("listed", c_uint32), ("ids", c_size_t * _MAX_LISTED))


class JobObject:
    """A job whose processes Windows kills when it is closed, or when its creator ends."""

    def __init__(self, suspended_pid: int) -> None:
        """Puts a process that was created suspended into a new job, and then lets it run."""
        kernel32 = _library("kernel32")
        self._handle = c_void_p(_checked(kernel32.CreateJobObjectW(None, None)))
        with ExitStack() as on_failure, ExitStack() as always:
            on_failure.callback(self.close)
            _set_limits(self._handle, _KILL_ON_JOB_CLOSE)
            access = _TERMINATE | _SET_QUOTA | _SUSPEND_RESUME
            process = c_void_p(_checked(kernel32.OpenProcess(access, False, suspended_pid)))
            always.callback(kernel32.CloseHandle, process)
            _checked(kernel32.AssignProcessToJobObject(self._handle, process))
            # The documented call needs the handle of the first thread, which `Popen` has closed.
            if status := _library("ntdll").NtResumeProcess(process):
                raise OSError(0, f"it could not be resumed (status {status & 0xFFFFFFFF:#x})")
            on_failure.pop_all()

    def pids(self) -> list[int]:
        """The ids of the job's processes that are still running."""
        found = _ProcessIds()
        # If this fails, because there are too many, the list holds as many as fit.
        _library("kernel32").QueryInformationJobObject(
            self._handle, _PROCESS_ID_LIST, *_buffer(found), None
        )
        return list(found.ids[: found.listed])

    def kill(self) -> None:
        """Kills the job's processes with exit code 1. Closing alone would give them code 0."""
        _library("kernel32").TerminateJobObject(self._handle, 1)

    def close(self) -> None:
        _library("kernel32").CloseHandle(self._handle)


@contextmanager
def children_end_with_this_process() -> Iterator[None]:
    """Windows kills a process that is started in this block when this process ends.

    Such a child is in this process's own job from the moment it exists. Otherwise it would stay
    suspended for ever if this process were killed before it could give the child a `JobObject`.
    Only one thread at a time may be in the block.
    """
    _set_limits(_own_job(), _KILL_ON_JOB_CLOSE | _BREAKAWAY_OK)
    try:
        yield
    finally:
        # Other children, such as the reaper and those of the user's program, start outside the job.
        _set_limits(_own_job(), _KILL_ON_JOB_CLOSE | _BREAKAWAY_OK | _SILENT_BREAKAWAY_OK)


@cache
def _own_job() -> c_void_p:
    """A job that holds this process. Its handle stays open until the process ends."""
    kernel32 = _library("kernel32")
    handle = c_void_p(_checked(kernel32.CreateJobObjectW(None, None)))
    _checked(kernel32.AssignProcessToJobObject(handle, _THIS_PROCESS))
    return handle


def _set_limits(job: c_void_p, flags: int) -> None:
    limits = _buffer(_Limits(flags=flags))
    _checked(
        _library("kernel32").SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, *limits)
    )


@cache
def _library(name: str) -> Any:
    library = ctypes.WinDLL(name, use_last_error=True)  # type: ignore[attr-defined]
    if name == "kernel32":
        library.CreateJobObjectW.restype = library.OpenProcess.restype = c_void_p
    return library


def _buffer(structure: ctypes.Structure) -> tuple[Any, int]:
    return ctypes.byref(structure), ctypes.sizeof(structure)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())  # type: ignore[attr-defined]
    return result
