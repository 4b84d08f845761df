"""The lines of a user's text file, within limits."""

from __future__ import annotations

import re
from pathlib import Path

from tunecamp.errors import InputError
from tunecamp.files import decode, read_bytes, sniff

MAX_BYTES = 64 * 2**20
MAX_LINES = 1_000_000

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MARKDOWN_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


def read_text(path: Path, what: str) -> str:
    """The file's text with `\\n` line ends. `what` names its role in errors."""
    data = read_bytes(path, what, MAX_BYTES)
    if data.startswith(_WORKBOOK_MARKS):
        raise InputError(f"{path}: this is a workbook or an archive.", "Save the sheet as CSV.")
    try:
        text = decode(data, str(path))
    except InputError:
        if sniff(data) != (b"", "utf-8"):
            raise
        # Excel's plain "CSV" is in the Windows code page. A wrong guess can only spoil a label.
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file.", f"Give the {what} as plain text.")
    for line_end in ("\r\r\n", "\r\n", "\r"):
        text = text.replace(line_end, "\n")
    # Marks inside the text come from joining files, and Ctrl-Z from `copy` on Windows.
    text = _COLOUR.sub("", text).replace("\ufeff", "").rstrip("\x1a")
    if text.count("\n") > MAX_LINES:
        raise InputError(
            f"{path}: a {what} may hold at most {MAX_LINES:,} lines.",
            "Remove the lines that are not needed, or split the file.",
        )
    return _MARKDOWN_FENCE.sub("", text) if "```" in text else text


def narrow(text: str) -> str:
    """ASCII for the full-width letters and digits that East Asian keyboards type."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def integer(word: str, name: str) -> int:
    """A command's argument. Unlike C's atoi, which its own program uses, junk is not zero."""
    if not _INTEGER.fullmatch(narrow(word)):
        raise ValueError(f"{name} is {quoted(word)}, which is not a whole number")
    return int(word)


def quoted(text: str) -> str:
    """The user's text for a message: short, and with control characters spelt out."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
