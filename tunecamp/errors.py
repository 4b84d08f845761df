"""The errors that tunecamp expects. The command line prints these without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class TunecampError(Exception):
    """An expected failure, with its cause and the next step that the user should take.

    The cause names the file at fault, if there is one.
    """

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
    """The command was used wrongly, or its input is not valid."""

    exit_code = 2


class MachineError(TunecampError):
    """The machine cannot do the work now, because it is busy or lacks a device or disk space."""

    exit_code = 3


class InternalError(TunecampError):
    """A fault in tunecamp's own code, which says nothing about the user's kernels or files."""

    exit_code = 1

    def __init__(self, cause: str, next_step: str = "") -> None:
        usual = "This is a bug in tunecamp. Please report it; finished measurements are kept."
        super().__init__(cause, next_step or usual)


class InterruptError(TunecampError):
    """The user interrupted the command with Ctrl-C."""

    exit_code = 130


def suggestion(word: str, known: Iterable[str]) -> str:
    """The next step to advise for a name that is not among `known`: a close match, or a list."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean '{by_folded[close[0]]}'?"
    return (
        f"Use one of: {', '.join(by_folded.values())}."
        if by_folded
        else "Remove it, since there is nothing to choose from."
    )


def first_few(names: Sequence[str], shown: int = 1) -> str:
    """Lists the first names and counts the rest, as in "a, b and 3 more"."""
    more = len(names) - shown
    return ", ".join(names[:shown]) + (f" and {more} more" if more > 0 else "")
