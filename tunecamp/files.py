"""Reads users' files within limits, and writes files so that none is ever seen half-written.

Windows, and any system that mounts its disks, refuses to replace or delete a file while a program
has it open. Virus scanners and indexers open every new file for a moment, so such a refusal is
tried again before it is reported.
"""

import errno
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from tunecamp.errors import InputError, MachineError

T = TypeVar("T")

_IN_USE = (errno.EACCES, errno.EBUSY)
_WRITE_PATIENCE_S = 5.0
_READ_PATIENCE_S = 0.2
"""A file cannot be opened during the instant in which it is replaced."""

# Every Git LFS pointer begins with this line, and holds the hash of the file that it stands for.
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:[0-9a-f]{64}\s"
)


def user_path(text: str) -> Path:
    """The path with `~` expanded. Unlike `Path.expanduser`, this accepts an unknown `~user`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def check_limit(
    source: Path | str, what: str, count: int, most: int, things: str, next_step: str
) -> None:
    """Refuses a file, whose role is `what`, if it has more than `most` of these `things`."""
    if count > most:
        raise InputError(f"{source}: a {what} may hold at most {most:,} {things}.", next_step)


def read_bytes(path: Path, what: str, limit_bytes: int) -> bytes:
    """The contents of a user's file. `what` names its role in errors, as in "campaign file"."""
    try:
        with _retried(lambda: path.open("rb"), _READ_PATIENCE_S) as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the {what}: {error.strerror}.", "Check the path."
        ) from error
    check_limit(path, what, len(data), limit_bytes, "bytes", "Check that this is the right file.")
    refuse_lfs_pointer(path, data)
    return data


def is_lfs_pointer(data: bytes) -> bool:
    """Whether `data` is the small text file that Git LFS stores in place of a large one."""
    return _LFS_POINTER.match(data) is not None


def refuse_lfs_pointer(path: Path | str, data: bytes) -> None:
    """Refuses the small text file that git leaves in place of a file that LFS has not fetched.

    `data` is the file's contents, or at least its first 1,024 bytes.
    """
    if is_lfs_pointer(data):
        raise InputError(
            f"{path}: this is a Git LFS pointer, not the file itself.",
            "Run `git lfs pull` in its repository to download the file.",
        )


def quoted(text: str) -> str:
    """Text from a user's file for a message: shortened, and with control characters spelt out."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the operating system's refusal to write `path` into an expected error."""
    try:
        yield
    except OSError as error:
        cause = f"{path}: cannot write: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise MachineError(
                cause, "Free some space and run the same command again; finished work is kept."
            ) from error
        if held := _held_file(error):
            raise MachineError(
                f"{held}: cannot write: another program has the file open, or it is protected.",
                "Close it there and run the same command again; finished work is kept.",
            ) from error
        raise InputError(cause, "Choose a folder that you can write to.") from error


def write_atomically(path: Path, data: bytes) -> None:
    """Replaces `path` with `data` in one step, creating its folder if need be."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            replace_file(partial, path)
        finally:
            with suppress(OSError):
                partial.unlink()


def replace_file(source: Path, target: Path) -> None:
    """Renames `source` to `target`, and waits a little for any program that has either open."""
    _retried(lambda: source.replace(target), _WRITE_PATIENCE_S)


def remove_file(path: Path) -> None:
    """Deletes a file if it exists, and waits a little for any program that has it open."""
    _retried(lambda: path.unlink(missing_ok=True), _WRITE_PATIENCE_S)


def remove_folder(path: Path) -> None:
    """Deletes a folder if it exists, and waits a little for any program that has a file open."""

    def remove() -> None:
        # With a handler, this goes on past a file that it cannot delete. It also gives that file's
        # whole path, which its own exception does not in every release of Python.
        failures: list[tuple[str, Any]] = []
        shutil.rmtree(path, onerror=lambda _, name, caught: failures.append((name, caught[1])))
        if failures and path.exists():
            name, error = failures[0]
            error.filename = name
            raise error

    # A folder is not empty until the last program has closed a file that was deleted from it.
    _retried(remove, _WRITE_PATIENCE_S, (*_IN_USE, errno.ENOTEMPTY))


def _retried(action: Callable[[], T], patience_s: float, passing: tuple[int, ...] = _IN_USE) -> T:
    deadline, pause_s = time.monotonic() + patience_s, 0.005
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in passing or time.monotonic() > deadline:
                raise
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.1)


def _held_file(error: OSError) -> str | None:
    """The file that was refused although its permissions allow writing, if there is one."""
    names = (error.filename2, error.filename) if error.errno in _IN_USE else ()
    for name in map(os.fsdecode, filter(None, names)):
        if os.path.isfile(name):  # noqa: PTH113
            writable = os.access(name, os.W_OK) and os.access(Path(name).parent, os.W_OK)
            return name if writable else None
    return None
