"""What an audit prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from textwrap import shorten
from typing import TYPE_CHECKING

from tunecamp.errors import first_few
from tunecamp.render.document import Block, Styled, TextStyle, TextTable
from tunecamp.render.text import counted
from tunecamp.report.attention import Concern, grouped
from tunecamp.report.counts import files_sentence, rule_name
from tunecamp.tables.audit import Audit, Finding

if TYPE_CHECKING:
    from tunecamp.campaign.audit import RecordsAudit

_MOST_PROBLEMS_OF_A_KIND = 20
_MOST_NOTES_OF_A_KIND = 2
_MOST_ALIKE = 3
_MOST_FAMILIES = 3
_LONGEST = 500
"""The most characters of a finding that are shown without --verbose."""


def findings(
    checked: Audit | RecordsAudit, *, verbose: bool = False, advice: str = ""
) -> Iterator[Block]:
    """Shows the counts of entries, the notes, the problems, any advice and the verdict."""
    audit = checked if isinstance(checked, Audit) else checked.audit
    # The audit's own name for a changed entry is `tuned`, which a campaign uses for a verdict.
    counts = [*audit.families.items(), ("all", audit.total)]
    rows = [[name, *(f"{n:,}" for n in (c.entries, c.tuned, c.inherited))] for name, c in counts]
    yield TextTable("", ["family", "entries", "changed", "unchanged"], rows, totalled=True)
    yield ""
    notes = [note for note in audit.notes if verbose or note.kind != "caveat"]
    most_notes = None if verbose else _MOST_NOTES_OF_A_KIND
    yield from _lines(notes if verbose else _merged(notes), "note", "note", most_notes)
    for concern in [] if verbose else grouped(n.message for n in audit.notes if n.kind == "caveat"):
        yield from (Styled(f"note: {text}", "note") for text in concern.paragraphs)
    most_problems = None if verbose else _MOST_PROBLEMS_OF_A_KIND
    yield from _lines(audit.problems, "problem", "error", most_problems)
    if not isinstance(checked, Audit):
        if checked.changed_by_cause != ({"tuned": checked.tuned} if checked.tuned else {}):
            yield files_sentence(audit.total.entries, checked.changed_by_cause, checked.tuned)
        changed = counted(audit.total.tuned, "changed entry", "changed entries")
        yield (
            f"By {rule_name(checked.rule)}, the records support {checked.supported:,} of the "
            f"{changed}."
        )
    yield from filter(None, [advice])
    yield audit_verdict(audit)


def audit_verdict(audit: Audit) -> Styled:
    """Says in one sentence whether the audit passed."""
    if not audit.ok:
        return Styled(f"Audit failed: {counted(len(audit.problems), 'problem')}.", "error")
    how = ", byte for byte" if audit.byte_identical else ", apart from the differences noted"
    changed, same = counted(audit.total.tuned, "entry", "entries"), audit.total.inherited
    removed = sum(note.kind == "dropped_key" for note in audit.notes)
    gone = f"{removed:,} removed, " if removed else ""
    text = f"Audit passed: {changed} changed, {gone}and {same:,} unchanged{how}."
    return Styled(text, "success")


def problems_in_brief(audit: Audit) -> list[Concern]:
    """The audit's problems, for the screen on which `run` ends."""
    messages = [f"The audit failed in {each.family}: {each.message}" for each in audit.problems]
    return [Concern("The audit found problems in the tables.", messages)] if messages else []


def _merged(notes: list[Finding]) -> list[Finding]:
    """Makes one note of many that report the same change of parameters in one family.

    Kernels that have more parameters than the donor's would otherwise get a note for every entry.
    """
    alike: dict[tuple[str, str], list[Finding]] = {}
    for note in notes:
        if note.change:
            alike.setdefault((note.family, note.change), []).append(note)
    for first, *rest in (each for each in alike.values() if len(each) > _MOST_ALIKE):
        message = f"Against the donor's parameters, each of {1 + len(rest)} entries {first.change}."
        notes = [replace(n, message=message) if n is first else n for n in notes if n not in rest]
    return notes


def _lines(found: list[Finding], label: str, style: TextStyle, most: int | None) -> Iterator[Block]:
    """Lists up to `most` findings of each kind, and a message that families share only once."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for finding in found:
        kinds.setdefault(finding.kind, {}).setdefault(finding.message, []).append(finding.family)
    for kind, messages in kinds.items():
        shown = list(messages.items())[:most]
        for message, families in shown:
            where = first_few(families, len(families) if most is None else _MOST_FAMILIES)
            text = message if most is None else shorten(message, _LONGEST, placeholder=" …")
            yield Styled(f"{label} {kind} in {where}: {text}", style)
        if more := len(messages) - len(shown):
            yield Styled(f"{label} {kind}: --verbose lists {more:,} more of this kind.", style)
