"""Warnings about one table on its own: what its loader never uses, and what it does not serve."""

from collections.abc import Iterator

from tunecamp.notes import Note, NoteKind
from tunecamp.tables.findings import Finding
from tunecamp.tables.table import Table


def coverage_notes(table: Table) -> list[Finding]:
    """Lists unreachable buckets, gaps in M, and whatever the library's loader would not read."""
    return [*_unreachable(table), *_gaps(table), *_unread(table)]


def _unreachable(table: Table) -> Iterator[Finding]:
    reached = {step.entry for step in table.steps}
    for entry in table.entries:
        if entry not in reached and entry.section not in table.sections:
            why = table.format_rules.why_unreachable(entry, table.bounds)
            message = Note(NoteKind.UNREACHABLE_ENTRY, f"{entry} is never used: {why}.")
            yield Finding("unreachable_bucket", table.family, message, entry)


def _gaps(table: Table) -> Iterator[Finding]:
    may_miss = table.exact_only or table.pins_only or table.format_rules.may_miss
    for step in table.steps:
        if step.entry is None and not may_miss:
            message = Note(
                NoteKind.UNSERVED_SIZES, f"Nothing serves {step}, because there is no 'any'."
            )
            yield Finding("m_gap", table.family, message)
        elif not table.is_null(step.entry) and (warning := table.format_rules.gap_warning(step)):
            yield Finding("m_gap", table.family, warning, step.entry)


def _unread(table: Table) -> Iterator[Finding]:
    if why := table.name.format_rules.why_unread(table.name):
        yield Finding(
            "unread",
            table.family,
            Note(NoteKind.UNREAD_TABLE, f"The library never opens {table.path}: {why}."),
        )
    for message, place in table.format_rules.loader_warnings(table.name, table.metadata):
        yield Finding("unread", table.family, message, place)
    for entry in table.entries:
        if entry.key and " " in entry.key:
            message = f"No look-up matches {entry}, because its key holds a space."
            yield Finding("unread", table.family, message, entry)
