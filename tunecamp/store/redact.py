"""Removes paths, user names and host names from messages, because those are published."""

import getpass
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_NAME = r"""[^\\/:'"\s,()]+"""
_ROOT = r"(?:(?<![\w.)\]\\/])(?<!https:)|(?<=-[IL]))(?:[A-Za-z]:)?"
# This matches an absolute path up to its last separator. A folder's name may hold one space.
_FOLDERS = re.compile(rf"{_ROOT}(?:[\\/]+{_NAME}(?: (?!-){_NAME})?)+[\\/]+")
# This matches a whole path, which may begin with `~` or a dot. A folder's name may hold spaces.
_PATH = re.compile(
    rf"{_ROOT}(?:~\w*|\.\.?)?(?:[\\/]+{_NAME}(?: (?![-~.]){_NAME}){{0,3}}(?=[\\/]))*"
    rf"[\\/]+(?P<file>{_NAME}?)(?=\.?(?:[:'\"\s,()]|$))"
)
_CODE = re.compile(r"[\w.+-]+\.(py|pyd|so(\.\d+)*|dll|exe|c|cc|cpp|h|hpp|hip|cu|bc|hsaco)")
_ODD_IN_FOLDER = re.compile(r""" ?\(\w+\)(?=[\\/])|(?<=\w)'(?=\w[^\s'"]*[\\/])""")
"""Brackets and apostrophes within a folder's name, which would otherwise seem to end the path."""
_RELATIVE_PATH = re.compile(rf"(?:{_NAME}[\\/])+(?P<file>[\w.+-]+\.[A-Za-z]\w*(\.\d+)*)")
_SECRETS = [
    (re.compile(r"\b[a-z][a-z0-9+]*://[^\s'\"]+"), "URL"),
    (re.compile(r"[\w.+-]+@[A-Za-z][\w-]*(\.[\w-]+)*"), "ADDRESS"),
    (re.compile(r"(?i)\b[a-z][\w-]*(\.[a-z][\w-]*){2,}:\d{2,5}\b"), "ADDRESS"),
    (
        re.compile(
            r"(?i)((?:serial|uuid|unique.?id|token|secret|password|key)(?:[ _]?(?:number|id))?"
            r"""['"]?\s*[:=]\s*|bearer\s+)\S+"""
        ),
        r"\1HIDDEN",
    ),
]
_IDENTIFIERS = [
    (re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"), "UUID"),
    (re.compile(r"(?i)(0x)?[0-9a-f]{12,}"), "NUMBER"),
    # These are addresses of IPv4, and of IPv6 or Ethernet.
    (re.compile(r"(?<![\w.])\d{1,3}(\.\d{1,3}){3}(?!\.?\w)"), "ADDRESS"),
    (re.compile(r"(?i)\b[0-9a-f]{1,4}(::?[0-9a-f]{1,4}){4,}\b"), "ADDRESS"),
    # A long run of letters and digits is more likely a token than a name in code.
    (re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{20,}"), "HIDDEN"),
]


def without_paths(text: str) -> str:
    """Shortens each absolute path to its file name, and hides the names of the user and host."""
    text = text.replace("\0", "")
    with suppress(RuntimeError):
        if len(home := str(Path.home())) > 1:
            text = text.replace(home, "/home/~")
    return without_names(_FOLDERS.sub("", text))


def without_names(text: str) -> str:
    """Hides the names of the user and the host, in any letter case, with or without a domain."""
    host = platform.node()
    for name, placeholder in ((host, "HOST"), (host.partition(".")[0], "HOST"), (_user(), "USER")):
        if len(name) > 2 and name != "root":
            text = re.sub(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", placeholder, text)
    return text


def anonymous(text: str, private: Iterable[str]) -> str:
    """Hides all that could identify a person or a machine in a log, and each text in `private`.

    Unlike `without_paths`, it keeps the last part of a path only if that names a file of code.
    """
    # A Windows path that has been through `repr` has its backslashes doubled.
    text = text.replace("\0", "").replace("\\\\", "\\")
    for pattern, placeholder in _SECRETS:
        text = pattern.sub(placeholder, text)
    # A path is replaced by another, so that the rest of it is still seen as a path.
    for value in sorted(private, key=len, reverse=True):
        text = text.replace(value, "/PATH" if _PATH.match(value) else "HIDDEN")
    text = _ODD_IN_FOLDER.sub("", text)
    for pattern in (_PATH, _RELATIVE_PATH):
        text = pattern.sub(lambda it: it["file"] if _CODE.fullmatch(it["file"]) else "PATH", text)
    for pattern, placeholder in _IDENTIFIERS:
        text = pattern.sub(placeholder, text)
    return without_names(text)


def _user() -> str:
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return ""
