"""What an audit prints."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from tunecamp.render.document import Block, Styled, TextStyle, TextTable
from tunecamp.render.text import counted
from tunecamp.tables.audit import Audit, Finding

if TYPE_CHECKING:
    from tunecamp.campaign.audit import RecordsAudit

_MOST_OF_A_KIND = 20
_MOST_ALIKE = 3


def findings(checked: Audit | RecordsAudit, already_shown: Collection[str] = ()) -> Iterator[Block]:
    """Shows the counts of entries, the notes not `already_shown`, the problems and the verdict."""
    audit = checked if isinstance(checked, Audit) else checked.audit
    total = audit.total
    counts = [*audit.families.items(), ("all", total)]
    rows = [[family, *map(str, each.to_json().values())] for family, each in counts]
    yield TextTable("", ["family", *total.to_json()], rows, totalled=True)
    yield ""
    notes = [note for note in audit.notes if note.message not in already_shown]
    yield from _lines(_merged(notes), "note", "note")
    yield from _lines(audit.problems, "problem", "error")
    if not isinstance(checked, Audit):
        yield (
            f"By the rule {checked.rule.name}, the records support {checked.supported} of "
            f"{total.tuned} changed entries, {checked.confirmed} with a confirmed gain."
        )
    if audit.ok:
        how = "byte for byte" if audit.byte_identical else "apart from the differences noted"
        passed = f"Audit passed: {total.tuned} tuned, {total.inherited} inherited {how}."
        yield Styled(passed, "success")
    else:
        yield Styled(f"Audit failed: {counted(len(audit.problems), 'problem')}.", "error")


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


def _lines(found: list[Finding], label: str, style: TextStyle) -> Iterator[Block]:
    """Lists findings by kind. A message that holds for several families takes one line."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for finding in found:
        kinds.setdefault(finding.kind, {}).setdefault(finding.message, []).append(finding.family)
    for kind, messages in kinds.items():
        for message, families in list(messages.items())[:_MOST_OF_A_KIND]:
            yield Styled(f"{label} {kind} in {', '.join(families)}: {message}", style)
        if (more := len(messages) - _MOST_OF_A_KIND) > 0:
            yield Styled(f"{label} {kind} and {more} more; --json lists all.", style)
