"""Decides what needs the reader's attention, and groups the warnings of one kind."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

from tunecamp.jobs import UNSAFE
from tunecamp.notes import NoteKind, kind_of
from tunecamp.render.text import counted

_MOST_OTHERS = 5
_MOST_CHARACTERS = 600
_UNSAFE_WORDS = {
    "wrong_result": "gave a wrong result",
    "crashed": "crashed",
    "launch_timeout": "hung",
}


@dataclass(frozen=True)
class Concern:
    """All the warnings of one kind."""

    headline: str
    messages: list[str]

    @property
    def brief(self) -> str:
        """The concern in one line."""
        if len(self.messages) == 1:
            return self.headline
        return f"{self.headline.removesuffix('.')} ({len(self.messages):,} warnings)."

    @property
    def paragraphs(self) -> list[str]:
        """The concern without repetition. Of several warnings, the first stands for the rest."""
        clipped = [
            shorten(m, _MOST_CHARACTERS, placeholder=" …") for m in self.messages[:_MOST_OTHERS]
        ]
        if len(self.messages) == 1:
            return clipped
        if self.headline == NoteKind.OTHER.value and len(self.messages) <= _MOST_OTHERS:
            return clipped
        return [f"{self.brief} The first is: {clipped[0]}"]


def only_informs(note: str) -> bool:
    return kind_of(note) is NoteKind.INFORMATION


def grouped(notes: Iterable[str]) -> list[Concern]:
    """Groups the notes that are warnings by kind, with the gravest kind first."""
    by_kind: dict[NoteKind, list[str]] = {kind: [] for kind in NoteKind}
    for note in dict.fromkeys(notes):
        if not only_informs(note):
            by_kind[kind_of(note)].append(note)
    return [Concern(kind.value, found) for kind, found in by_kind.items() if found]


def concerns(summary: Mapping[str, Any], more_notes: Iterable[str] = ()) -> list[Concern]:
    """Everything in a campaign's summary that needs attention."""
    failures = [Concern(line, [f"{line} {more}"]) for line, more in _failures(summary)]
    gaps = [Concern(line, [f"{line} {more}"]) for line, more in _gaps(summary)]
    return [*failures, *grouped([*all_notes(summary), *more_notes]), *gaps]


def all_notes(summary: Mapping[str, Any]) -> list[str]:
    """The campaign's notes, and those on what the library will not find in the new tables."""
    about_files = summary["files"]["notes"] if summary["files"] else []
    return list(dict.fromkeys([*summary["notes"], *about_files]))


def _failures(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields a line and its advice for each sign that a kernel is at fault."""
    if count := summary["unresolved"]:
        yield (
            f"No config works for {counted(count, 'entry', 'entries')}, so no table can ship.",
            "Fix the kernel, or add values under [space] in the campaign file.",
        )
    unsafe = {status: n for status, n in summary["statuses"].items() if status in UNSAFE}
    if unsafe:
        how = " or ".join(words for status, words in _UNSAFE_WORDS.items() if status in unsafe)
        yield (
            f"In {counted(sum(unsafe.values()), 'measurement')}, a config {how}.",
            "The search passes over such configs, but the kernel may have a bug. The explain "
            "command lists the configs that failed for the entry that --entry names.",
        )


def _gaps(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields a line and its advice for each way in which the result is less than it seems."""
    reasons = summary["reasons"]
    if count := reasons.get("replaces_invalid_donor"):
        yield (
            f"The old config of {counted(count, 'entry', 'entries')} does not work here.",
            "It was replaced by one that does.",
        )
    if count := reasons.get("invalid_on_other_stack"):
        yield (
            f"The best config of {counted(count, 'entry', 'entries')} fails on another stack.",
            "The old config is kept.",
        )
    if count := reasons.get("not_measured", 0) + reasons.get("too_few_controls", 0):
        yield (
            f"Measurements are lacking for {counted(count, 'entry', 'entries')}.",
            "The old config is kept, and the explain command gives the cause for each entry.",
        )
