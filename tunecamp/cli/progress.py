"""Shows progress on standard error, as bars on a terminal and as plain lines in a pipe."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console
from rich.text import Text

from tunecamp.notes import NoteKind, kind_of
from tunecamp.progress import Progress
from tunecamp.render.text import duration

_LINE_INTERVAL_S = 10.0


class _WarningsOnce:
    """Lets only the first warning of each kind through. The command's summary counts the rest."""

    def __init__(self) -> None:
        self._seen: set[NoteKind] = set()

    def is_new(self, text: str) -> bool:
        kind = kind_of(text)
        new = kind in (NoteKind.OTHER, NoteKind.INFORMATION) or kind not in self._seen
        self._seen.add(kind)
        return new


class ProgressLines(Progress):
    """Prints a line when a task ends and every few seconds until then, which suits a log."""

    def __init__(self, console: Console) -> None:
        self._console, self._warnings = console, _WarningsOnce()
        self._title, self._total, self._done = "", 0, 0
        self._began = self._printed = 0.0

    def begin(self, title: str, total: int) -> None:
        self._title, self._total, self._done = title, total, 0
        self._began = self._printed = time.monotonic()

    def advance(self) -> None:
        self._done += 1
        now = time.monotonic()
        count = f"{self._title}: {self._done}/{self._total}"
        if self._done == self._total:
            self.note(f"{count} in {now - self._began:.1f} s")
        elif now - self._printed >= _LINE_INTERVAL_S:
            self._printed = now
            left_s = (now - self._began) / self._done * (self._total - self._done)
            self.note(f"{count}, about {duration(left_s)} left")

    def note(self, text: str) -> None:
        if self._warnings.is_new(text):
            self._console.print(Text(text), soft_wrap=True)


class ProgressBars(Progress):
    """Draws a bar for each task, which needs a terminal."""

    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars, self._warnings = bars, _WarningsOnce()

    def begin(self, title: str, total: int) -> None:
        self._task = self._bars.add_task(title, total=total)

    def advance(self) -> None:
        self._bars.advance(self._task)

    def note(self, text: str) -> None:
        if self._warnings.is_new(text):
            self._bars.console.print(Text(text, "yellow"))


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Gives the kind of progress display that suits standard error."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield ProgressLines(console)
        return
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as bars:
        yield ProgressBars(bars)
