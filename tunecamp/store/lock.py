"""One writer for each folder of records."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import filelock

from tunecamp.errors import MachineError
from tunecamp.files import writing

LOCK = ".lock"


def lock_folder(folder: Path, wait_s: float = 2.0) -> filelock.BaseFileLock:
    """The folder's lock, held. A dead holder's is free at once."""
    lock = filelock.FileLock(folder / LOCK)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(filelock.Timeout):  # Inside `writing`, since it is an OSError too.
            lock.acquire(timeout=wait_s)
    if not lock.is_locked:
        raise MachineError(
            f"{folder}: another tunecamp command is writing these records.",
            "Wait for it to finish, or give this one its own folder with --records.",
        )
    return lock
