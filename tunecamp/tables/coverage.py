"""Warnings about one table on its own: what its loader never uses, and what it does not serve."""

from __future__ import annotations

from collections.abc import Iterator

from tunecamp.tables import formats
from tunecamp.tables.entry import ANY, EntryId, holds_pins
from tunecamp.tables.findings import Finding
from tunecamp.tables.naming import unsortable_folder, why_unread
from tunecamp.tables.table import Table

# vLLM's and SGLang's tuners cover M from 1 to 4096, in steps of at most 2×.
_USUAL_MAX_M = 4096
_GAP_RATIO = 4


def coverage_notes(table: Table) -> list[Finding]:
    """Dead buckets, gaps in M, and reasons for which the library would not load the file."""
    return [*_dead_buckets(table), *_gaps(table), *_unread(table), *_misspelt(table)]


def _dead_buckets(table: Table) -> Iterator[Finding]:
    reached = {step.entry for step in table.steps}
    for entry in table.entries:
        if entry not in reached and not holds_pins(entry.section):
            message = f"{entry} is never used: {_why_dead(table, entry)}."
            yield Finding("unreachable_bucket", table.family, message, entry)


def _why_dead(table: Table, entry: EntryId) -> str:
    if entry != ANY and table.format not in formats.NEAREST_M:
        if table.format == formats.AITER_CONV and entry.section.startswith("M_GEQ"):
            return "this format has no M_GEQ buckets"
        if entry.section.rpartition("_")[2] not in map(str, table.bounds):
            return f"the loader tries only the bounds {', '.join(map(str, table.bounds))}"
    return "other entries serve every M that it would"


def _gaps(table: Table) -> Iterator[Finding]:
    for low, high, entry in table.steps:
        span = f"M from {low} to {high}" if high else f"M from {low} up"
        if entry is None and not table.exact_only:
            message = f"Nothing serves {span}, because there is no 'any'."
            yield Finding("m_gap", table.family, message)
        elif entry and entry.key and not table.is_null(entry):
            m, top = int(entry.key), high or max(low, _USUAL_MAX_M)
            if m > _GAP_RATIO * low or top > _GAP_RATIO * m:
                message = f"The config for M={m} serves all {span}; keys may have been lost."
                yield Finding("m_gap", table.family, message, entry)


def _unread(table: Table) -> Iterator[Finding]:
    if why := why_unread(table.name):
        yield Finding("unread", table.family, f"The library never opens {table.path}: {why}.")
    if folder := unsortable_folder(table.name):
        message = (
            f"The sglang loader fails on the folder {folder} whenever it searches other Triton "
            "versions. Name the folder by the release's numbers alone."
        )
        yield Finding("unread", table.family, message)
    if table.name.format in formats.NEAREST_M:
        for key in table.metadata:
            if key != formats.TRITON_VERSION or not allows_triton_version(table):
                message = f"The {table.format} loader fails on '{key}', which is not a number."
                yield Finding("unread", table.family, message, EntryId(key))


def _misspelt(table: Table) -> Iterator[Finding]:
    """Loaders match keys as exact text, so other letter case or a space hides an entry."""
    for key in table.metadata if table.format not in formats.NEAREST_M else ():
        bare = key.strip()
        if (
            holds_pins(bare.lower())
            or bare.lower() == "any"
            or (bare.lower() == formats.ROUTE_FLAG and key != formats.ROUTE_FLAG)
            or formats.entry_at(table.format, bare.upper())
        ):
            message = f"The loader passes over '{key}', because of its letter case or spaces."
            yield Finding("unread", table.family, message, EntryId(key))
    for entry in table.entries:
        if entry.key and " " in entry.key:
            message = f"No look-up matches {entry}, because its key holds a space."
            yield Finding("unread", table.family, message, entry)


def allows_triton_version(table: Table) -> bool:
    """SGLang's loaders, and vLLM's for block GEMM, do not remove that key before reading M."""
    removed = table.format == formats.VLLM and table.kernel != "w8a8_block"
    return removed or table.format not in formats.NEAREST_M
