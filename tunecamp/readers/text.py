"""Turns a user's file into text, however it was saved."""

import math
import re
from pathlib import Path

import charset_normalizer

from tunecamp.errors import InputError
from tunecamp.files import check_limit, read_bytes

MAX_BYTES = 64 * 2**20
MAX_LINES = 1_000_000

# UTF-16 without a byte-order mark, by the position of the zero byte in its first character.
_UNMARKED_UTF_16 = {0: "utf_16_be", 1: "utf_16_le"}
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MARKDOWN_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def read_text(path: Path, what: str, limit: int = MAX_BYTES) -> str:
    """The file's text with `\\n` line ends, and without terminal colours or Markdown code fences.

    `what` names the file's role in errors, as in "campaign file", and `limit` is the most bytes
    that it may hold.
    """
    data = read_bytes(path, what, limit)
    if data.startswith(_WORKBOOK_MARKS):
        raise InputError(f"{path}: this is a workbook or an archive.", "Save the sheet as CSV.")
    text = data.decode(_encoding(data), errors="replace")
    # Damaged Unicode comes out as Windows-1252, which shows its zero bytes or its byte-order mark.
    if "\0" in text or text.startswith("ï»¿"):
        cause = f"{path}: this is not a text file, or it is damaged."
        raise InputError(cause, f"Save the {what} as UTF-8 text.")
    for line_end in ("\r\r\n", "\r\n", "\r"):
        text = text.replace(line_end, "\n")
    # Joining files leaves byte-order marks inside the text, and Windows's `copy` adds a Ctrl-Z.
    text = _COLOUR.sub("", text).replace("\ufeff", "").rstrip("\x1a")
    advice = "Remove the lines that are not needed, or split the file."
    check_limit(path, what, text.count("\n"), MAX_LINES, "lines", advice)
    return _MARKDOWN_FENCE.sub("", text) if "```" in text else text


def _encoding(data: bytes) -> str:
    """The first of the usual encodings in which the bytes are valid.

    The library's own ranking is made for prose: it takes some short lists in UTF-8 for UTF-16 or
    Windows-1252. Any other code page is read as Windows-1252 too. That spoils only letters
    outside ASCII, so at worst a label looks wrong or a path is not found.
    """
    usual = ["utf_32", "utf_16", _UNMARKED_UTF_16.get(data.find(0), "utf_8"), "cp1252"]
    valid = charset_normalizer.from_bytes(
        data, cp_isolation=usual, threshold=math.inf, preemptive_behaviour=False
    )
    return min((match.encoding for match in valid), key=usual.index, default="cp1252")


def half_width(text: str) -> str:
    """The text with ASCII in place of the full-width characters that East Asian keyboards type."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def fold(name: str) -> str:
    """A name without case, spaces or punctuation, so that its spellings compare equal."""
    return re.sub(r"[\W_]+", "", half_width(name).casefold())


def by_spelling(**spellings: str) -> dict[str, str]:
    """A look-up from each spelling to its name. Each argument lists one name's spellings."""
    return {word: name for name, words in spellings.items() for word in words.split()}
