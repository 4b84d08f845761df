"""Reading text as people save it, and writing files that are never seen half-written."""

from __future__ import annotations

import codecs
import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunecamp.errors import InputError, MachineError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Every Git LFS pointer begins with this line, and holds the hash of the file that it stands for.
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:[0-9a-f]{64}\s"
)


def user_path(text: str) -> Path:
    """Expands `~`. One that names no user is left, and so is a path that does not exist."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def read_bytes(path: Path, what: str, limit_bytes: int) -> bytes:
    """The contents of a user's file. `what` names its role in errors, as in "campaign file"."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the {what}: {error.strerror}.", "Check the path."
        ) from error
    if len(data) > limit_bytes:
        raise InputError(
            f"{path}: a {what} may hold at most {limit_bytes:,} bytes.",
            "Check that this is the right file.",
        )
    refuse_lfs_pointer(path, data)
    return data


def is_lfs_pointer(data: bytes) -> bool:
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


def sniff(data: bytes) -> tuple[bytes, str]:
    """The byte-order mark that `data` begins with (empty if none), and the codec of the rest."""
    for mark, codec in _MARKS:
        if data.startswith(mark):
            return mark, codec
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return b"", "utf-16-be" if data[0] == 0 else "utf-16-le"
    return b"", "utf-8"


def decode(data: bytes, source: str) -> str:
    """The text in `data` without its byte-order mark. Line ends are left as they are."""
    mark, codec = sniff(data)
    try:
        return data[len(mark) :].decode(codec)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source}: byte {error.start + len(mark)} is not {codec.upper()} text.",
            "Save the file as UTF-8.",
        ) from error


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
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
