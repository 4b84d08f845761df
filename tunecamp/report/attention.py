"""Decides what needs the reader's attention, and groups the warnings of one kind.

Records hold their warnings as sentences, so a kind is recognised by a phrase. A warning of no known
kind is still shown.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

from tunecamp.jobs import UNSAFE
from tunecamp.render.text import counted

KINDS = {
    "so rows have been added": "The records hold some measurements twice.",
    "Rows are missing": "The records have lost measurements.",
    "that campaign.json was saved with": "The measurements are not the ones that were saved.",
    "do not belong with campaign.json": "Some measurements are from another campaign.",
    "This campaign ran on": "Some measurements are from another model of GPU.",
    "source has changed since it was measured": "The kernels have changed since they were timed.",
    "once gave a wrong result": "A config that ships once gave a wrong result.",
    "keeps a config that failed on another": "An inherited config failed on another shape.",
    "Nothing ran on stack": "Nothing ran on one of the stacks.",
    "gets no entry": "Some keys get no entry, since no config can be trusted.",
    "no layout of the results has a majority": "Some configs agree only apart from their layout.",
    "and do not ship": "Some listed configs failed their check, and do not ship.",
    "only because a stack was withdrawn": "Some entries are tuned only as a stack was withdrawn.",
    "slower than before in some case": "Some tuned entries are slower than before in some case.",
    "did not repeat bit for bit": "Some tuned configs do not repeat bit for bit.",
    "from Triton's interpreter": "These times are the interpreter's, and not a GPU's.",
    "These kernels have no reference": "Configs were checked only against each other.",
    "ran the same binary with the same grid": "Some parameters have no effect on the kernel.",
    "timed the host's launch cost": "Some times are the host's launch cost, not the kernel's.",
    "Calls were timed back to back": "Calls were timed back to back, which can flatter them.",
    "could not be seen": "Other processes on the card could not be seen.",
    "slower in some runs than in others": "The machine's speed varied between runs.",
    "No measurement is from the card": "The measurements are from another card of this model.",
    "asks for less than the default": "The rule asks for less than the default.",
    "on only one stack": "No gain was checked on a second stack.",
    "These stacks were withdrawn": "Some stacks were withdrawn, and do not count.",
    "confirming measurements no longer count": "Some confirming measurements no longer count.",
    "tried again on request": "Earlier failures were tried again on request.",
    "Run `route` again": "The routes are outdated. Run `tunecamp route` again.",
    "until `route` has measured it": "A routing table is not written until `route` has run.",
    "do not decide the route today": "Some shapes may change kernel without being measured.",
    "though look-ups there may reach": "Some families were not measured in every dtype and layout.",
    "The library never opens": "The library never opens some of the tables.",
    "No shape will run the kernel of": "No shape will run the kernels of some families.",
    "is never used": "No look-up reaches some entries.",
    "Nothing serves": "Some sizes of M have no entry.",
    "keys may have been lost": "Some tables seem to have lost keys.",
    "which its key cannot tell apart": "Some entries serve several shapes with the same key.",
    "is not added, because": "Some shapes get no entry, since another backend serves them.",
    "has only buckets": "Some tables cannot hold an entry for a single shape.",
    "Options of another backend": "Options of another backend were left out of launches.",
}
"""A phrase that marks each kind of warning, with the kind's one line. The gravest come first."""

ONLY_INFORM = (" is judged against ", " will be written as ")
"""Phrases that mark the notes which ask nothing of the reader."""

_OTHER = "There are other warnings."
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
        if self.headline == _OTHER and len(self.messages) <= _MOST_OTHERS:
            return clipped
        return [f"{self.brief} The first is: {clipped[0]}"]


def kind_of(note: str) -> str | None:
    """The phrase that marks the note's kind of warning, or None if it is of no known kind."""
    return next((phrase for phrase in KINDS if phrase in note), None)


def only_informs(note: str) -> bool:
    return any(phrase in note for phrase in ONLY_INFORM)


def grouped(notes: Iterable[str]) -> list[Concern]:
    """Groups the notes that are warnings by kind, with the gravest kind first."""
    by_kind: dict[str | None, list[str]] = {kind: [] for kind in (*KINDS, None)}
    for note in dict.fromkeys(notes):
        if not only_informs(note):
            by_kind[kind_of(note)].append(note)
    return [Concern(KINDS[k] if k else _OTHER, found) for k, found in by_kind.items() if found]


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
