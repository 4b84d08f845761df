"""Shares a worker's current phase through a file, which can be read even after the worker dies.

The phase (setup, compile or launch) decides which deadline applies, and which arm is blamed if no
answer comes. It changes between samples, so it is kept in a memory-mapped file. A line on the pipe
would wake the coordinator each time.
"""

import mmap
import struct
from pathlib import Path
from typing import NamedTuple

_LAYOUT = struct.Struct("Q8s8s")


class Phase(NamedTuple):
    """What a worker last announced: the name of its phase, and the arm that it was working on."""

    serial: int
    """A counter that distinguishes two announcements even if they say the same."""
    name: str
    culprit: str


def create(path: Path) -> None:
    path.write_bytes(bytes(_LAYOUT.size))


def read(path: Path) -> Phase:
    try:
        serial, *words = _LAYOUT.unpack(path.read_bytes())
    except (OSError, struct.error):  # The scratch folder has already been removed.
        return Phase(0, "", "")
    return Phase(serial, *(word.rstrip(b"\0").decode() for word in words))


class Announcer:
    """Writes a worker's phases to the file at `path`. Without a path, they are discarded."""

    def __init__(self, path: str | None = None) -> None:
        self._serial = 0
        if path is None:
            self._memory = mmap.mmap(-1, _LAYOUT.size)
        else:
            with Path(path).open("r+b") as file:
                self._memory = mmap.mmap(file.fileno(), _LAYOUT.size)

    def __call__(self, name: str, culprit: str) -> None:
        self._serial += 1
        self._memory[:] = _LAYOUT.pack(self._serial, name.encode(), culprit.encode())
