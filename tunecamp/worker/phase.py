"""What a worker is doing, kept where the coordinator can read it even after the worker's death.

The phase decides which deadline applies, and whom to blame if no answer comes. It changes between
samples, so it lies in a mapped file: a line on the pipe would wake the coordinator each time.
"""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import NamedTuple

_LAYOUT = struct.Struct("Q8s8s")


class Phase(NamedTuple):
    serial: int
    """Differs from one announcement to the next, even if they say the same."""
    name: str
    culprit: str


def create(path: Path) -> None:
    path.write_bytes(bytes(_LAYOUT.size))


def read(path: Path) -> Phase:
    try:
        serial, *words = _LAYOUT.unpack(path.read_bytes())
    except (OSError, struct.error):  # The scratch folder has been cleaned away.
        return Phase(0, "", "")
    return Phase(serial, *(word.rstrip(b"\0").decode() for word in words))


class Announcer:
    """Without a file, nobody listens."""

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
