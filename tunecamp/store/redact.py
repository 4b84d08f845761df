"""Removes paths, user names and host names from messages, because records are published."""

import getpass
import platform
import re
from contextlib import suppress
from pathlib import Path

_NAME = r"""[^\\/:'"\s,()]+"""
_ROOT = r"(?:(?<![\w.)\]\\/])(?<!https:)|(?<=-[IL]))(?:[A-Za-z]:)?"
# This matches an absolute path up to its last separator. A folder's name may hold one space.
_FOLDERS = re.compile(rf"{_ROOT}(?:[\\/]+{_NAME}(?: (?!-){_NAME})?)+[\\/]+")


def without_paths(text: str) -> str:
    """Shortens each absolute path to its file name, and hides the names of the user and host."""
    text = text.replace("\0", "")
    with suppress(RuntimeError):
        if len(home := str(Path.home())) > 1:
            text = text.replace(home, "/home/~")
    text = _FOLDERS.sub("", text)
    for name, placeholder in ((_user(), "USER"), (platform.node(), "HOST")):
        if len(name) > 2 and name != "root":
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", placeholder, text)
    return text


def _user() -> str:
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return ""
