"""Parses an arm, which is one side of a comparison, such as `family=conv_1x1 revision=HEAD~1`."""

from __future__ import annotations

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunecamp.errors import InputError, suggestion
from tunecamp.family import Value

SETTINGS = ("name", "family", "route", "tables", "kernels", "revision", "stack", "dtype", "layout")
_SWITCHES = ("torch", "tune", "default")
_SEPARATORS = ",\xa0\u3000"  # Text that is pasted from a page may have other kinds of space.


@dataclass(frozen=True)
class Arm:
    """An arm as the user wrote it. docs/compare.md describes its words.

    Whatever it does not set comes from the campaign. Its paths are relative to `folder`.
    """

    name: str
    folder: Path
    family: str | None = None
    route: str | None = None
    tables: str | None = None
    kernels: str | None = None
    revision: str | None = None
    stack: str | None = None
    dtype: str | None = None
    layout: str | None = None
    torch: bool = False
    tune: bool = False
    fixed: dict[str, Value] = field(default_factory=dict)
    """Parameters that replace those of the table's config, and that tuning leaves alone."""

    @classmethod
    def parse(cls, text: str, folder: Path) -> Arm:
        """Reads an arm's text. A `KEY=VALUE` whose key is no setting fixes a kernel parameter."""
        named: dict[str, Any] = {}
        fixed: dict[str, Value] = {}
        if not (words := _words(text)):
            # An unset variable in a script must not compare the baseline with itself.
            raise InputError("An arm is empty.", "Write `default` for the campaign's own config.")
        for word in words:
            key, equals, value = word.partition("=")
            if key in named or key in fixed:
                raise _fault(text, f"{key} is given twice", "Remove one of the two.")
            if not equals and key in _SWITCHES:
                named[key] = True
            elif not (key and value):
                known = (*_SWITCHES, *(f"{setting}=..." for setting in SETTINGS), "PARAMETER=...")
                raise _fault(text, f"'{word}' is not understood", suggestion(word, known))
            elif key in SETTINGS:
                named[key] = value.lower() if key in ("dtype", "layout") else value
            else:
                fixed[key] = _value(value)
        named.pop("default", None)
        if "torch" in named and (fixed or named.keys() & {"tune", "tables", "route"}):
            raise _fault(text, "torch has no config", "Remove all that chooses one.")
        return cls(named.pop("name", " ".join(text.split())), folder, **named, fixed=fixed)

    def fault(self, cause: str, next_step: str) -> InputError:
        """An error that names this arm, for the caller to raise."""
        return _fault(self.name, cause, next_step)


def _words(text: str) -> list[str]:
    """Splits the text at spaces and commas, except within quotation marks."""
    lexer = shlex.shlex(text, posix=True)
    # Backslashes are not escapes, since Windows paths contain them.
    lexer.whitespace, lexer.whitespace_split = lexer.whitespace + _SEPARATORS, True
    lexer.escape = lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError as error:
        raise _fault(text, "a quotation mark is never closed", "Close it.") from error


def _value(text: str) -> Any:
    """Reads a parameter's value as JSON or as True, False or None, or else keeps it as text."""
    spelt = {"True": "true", "False": "false", "None": "null"}.get(text, text)
    with suppress(ValueError, RecursionError):
        if not isinstance(value := json.loads(spelt, parse_constant=str), str):
            return value
    return text


def _fault(arm: str, cause: str, next_step: str) -> InputError:
    return InputError(f"In the arm '{arm}', {cause.removesuffix('.')}.", next_step)
