"""Locks a record folder, so that only one command writes to it at a time."""

from contextlib import suppress
from pathlib import Path

import filelock

from tunecamp.errors import MachineError
from tunecamp.files import writing

LOCK = ".lock"


def lock_folder(folder: Path, wait_s: float = 2.0) -> filelock.BaseFileLock:
    """Takes the folder's lock and returns it. The lock is freed if the process dies."""
    lock = filelock.FileLock(folder / LOCK)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # A Timeout is an OSError, which `writing` would report as a failure to write.
        with suppress(filelock.Timeout):
            lock.acquire(timeout=wait_s)
    if not lock.is_locked:
        raise MachineError(
            f"{folder}: another tunecamp command is writing these records.",
            "Wait for it to finish, or give this one its own folder with --records.",
        )
    return lock
