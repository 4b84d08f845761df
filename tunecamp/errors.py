"""Expected failures. The command line prints these without a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class TunecampError(Exception):
    """A cause, which names the file where there is one, and the step that resolves it."""

    exit_code = 1

    def __init__(self, cause: str, next_step: str) -> None:
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.cause}\n{self.next_step}"


class CheckError(TunecampError):
    """The input was understood, and a check on it failed."""

    exit_code = 1


class InputError(TunecampError):
    """Bad usage or bad input."""

    exit_code = 2


class MachineError(TunecampError):
    """The machine cannot do it now: it is busy, has no device, or has no disk space."""

    exit_code = 3


class InternalError(TunecampError):
    """A fault in tunecamp's own code, which says nothing about the user's kernels or files."""

    exit_code = 1

    def __init__(self, cause: str, next_step: str = "") -> None:
        usual = "This is a bug in tunecamp. Please report it; finished measurements are kept."
        super().__init__(cause, next_step or usual)


class InterruptError(TunecampError):
    """Ctrl-C."""

    exit_code = 130


def suggestion(word: str, known: Iterable[str]) -> str:
    """The next step after a name that is not among `known`."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean '{by_folded[close[0]]}'?"
    return f"Use one of: {', '.join(by_folded.values())}." if by_folded else "Remove it."
