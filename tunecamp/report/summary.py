"""Sums up a campaign as the JSON document that most commands print."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tunecamp.campaign import current
from tunecamp.campaign.changes import causes, changed_entries, removed_entries
from tunecamp.campaign.results import MEASURING_STAGES, Results
from tunecamp.judge.routing import RoutedKey
from tunecamp.judge.rule import bar
from tunecamp.judge.verdict import Verdict
from tunecamp.notes import Note, NoteKind, about
from tunecamp.store.state import TUNING_STACK, StackState
from tunecamp.tables import Table
from tunecamp.tables.coverage import coverage_notes

_STATUSES = ("tuned", "inherited", "pending", "unresolved", "dropped")
_STACKS_DIFFER = 1.1
"""An entry is listed if its gain on one stack is at least this multiple of that on another."""


def summarise(results: Results) -> dict[str, Any]:
    """The campaign's sources, verdicts, gains, noise and counts of measurements, as plain data."""
    state, verdicts = results.state, results.shipping
    by_table: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        by_table.setdefault(verdict.entry.table, []).append(verdict)
    return {
        "name": state.name,
        "device": state.tuning.identity.device,
        "arch": state.arch,
        "kernels": asdict(state.kernels),
        "donor": asdict(state.donor),
        "base": state.base and asdict(state.base),
        "rule": asdict(results.rule),
        "next_stage": results.next_stage,
        **_tally(verdicts),
        "compared_with": _compared_with(results),
        "files": _files(results),
        "families": {table: _tally(own) for table, own in by_table.items()},
        "reasons": dict(Counter(verdict.reason for verdict in verdicts).most_common()),
        "one_stack_only": len(state.confirming) == 1,
        "stacks": {name: _stack(results, name, stack) for name, stack in state.confirming.items()},
        "stack_differences": _stack_differences(verdicts),
        "routing": [_route(key) for key in results.routed_keys],
        **_measurements(results),
        "skipped": state.skipped,
        "seconds": state.seconds,
        "notes": [*(each.message for each in results.damage), *results.notes],
    }


def _compared_with(results: Results) -> str:
    """Where the configs to beat come from.

    That is the base, the library's own loader, the lists of autotuned kernels, or the donor.
    """
    state = results.state
    if state.base:
        return "base"
    if state.library_tables or state.donor.name == current.NAME:
        return "library"
    return "listed" if any(entry.cross_checked for entry in state.entries) else "donor"


def _files(results: Results) -> dict[str, Any] | None:
    """Counts the entries of the new tables as the audit does, or gives None while measuring."""
    if results.next_stage in MEASURING_STAGES:
        return None
    tables, old = results.so_far.tables, results.base or results.donor
    by_cause = causes(changed_entries(results, tables, old))
    return {
        "entries": sum(len(table.entries) for table in tables.tables.values()),
        "changed": sum(by_cause.values()),
        "changed_by_cause": by_cause,
        "removed": len(removed_entries(tables, old)),
        "notes": [note for table in tables.tables.values() for note in _table_notes(table)],
    }


def _table_notes(table: Table) -> Iterator[str]:
    """Warns of what the library will never use in a new table, or will not find there."""
    yield from (about(table.family, note.message) for note in coverage_notes(table))
    if table.routes and table.exact_only and not any(entry.key for entry in table.entries):
        yield Note(
            NoteKind.UNUSED_KERNEL,
            f"No shape will run the kernel of {table.family}, because it was not shown to be "
            "faster than the other kernels for any.",
        )


def _route(key: RoutedKey) -> dict[str, Any]:
    """Says whether a key of a routing table is pinned, with the times of both routes."""
    place = {"table": key.planned.table, "key": key.planned.key}
    return {**place, "pinned": key.pinned, "reason": key.reason, **key.evidence()}


def _gains(verdicts: Sequence[Verdict], stack: str) -> dict[str, float | None]:
    """The median, least and greatest of the confirmed gains on one stack."""
    confirmed = (verdict for verdict in verdicts if verdict.reason == "confirmed")
    gains = [verdict.stacks[stack].gain for verdict in confirmed if stack in verdict.stacks]
    return {
        "median_gain": statistics.median(gains) if gains else None,
        "min_gain": min(gains, default=None),
        "max_gain": max(gains, default=None),
    }


def _tally(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Counts the verdicts by status, and adds their gains on the tuning stack."""
    counts = Counter(verdict.status for verdict in verdicts)
    statuses = {status: counts[status] for status in _STATUSES}  # type: ignore[index]
    return {"entries": len(verdicts), **statuses, **_gains(verdicts, TUNING_STACK)}


def _stack(results: Results, name: str, stack: StackState) -> dict[str, Any]:
    floor, rule = results.evidence.noise, results.rule
    overall = floor.of(stack.setup)
    return {
        "software": str(stack.identity),
        "identity": asdict(stack.identity),
        "mode": stack.instrument.mode,
        "cache": stack.instrument.cache,
        "spacing": stack.instrument.spacing,
        "rounds": stack.rounds,
        **_gains(results.shipping, name),
        "noise": overall and asdict(overall),
        "bands": {
            band: {**asdict(n), "bar": bar(n, rule), "enough": n.controls >= rule.controls}
            for band, n in floor.by_band(stack.setup).items()
        },
    }


def _stack_differences(verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """Lists the entries whose gain differs between stacks, with the largest difference first.

    Each comes with its registers and spills on every stack, which often explain the difference.
    """

    def spread(verdict: Verdict) -> float:
        gains = [stack.gain for stack in verdict.stacks.values()]
        return max(gains) / min(gains) if gains else 1.0

    differences = []
    for verdict in sorted(verdicts, key=spread, reverse=True):
        if spread(verdict) >= _STACKS_DIFFER or verdict.reason == "regresses_on_other_stack":
            stacks = {name: asdict(gain) for name, gain in verdict.stacks.items()}
            entry = {"entry": verdict.entry.id, "status": verdict.status}
            differences.append({**entry, "stacks": stacks})
    return differences


def _measurements(results: Results) -> dict[str, Any]:
    """Counts the stored rows that still apply, by stage and by status."""
    state = results.state
    columns = ["stage", "status", "setup", "level", "quiet", "compiled", "host_bound"]
    frame = results.records.measurements.frame(columns)
    setups = [stack.setup for stack in state.stacks.values()]
    counting = frame.setup.isin(setups) & ~frame.level.isin(state.void_levels)
    # The timings of torch are left out, since it is no failure if torch lacks a family's operator.
    current = frame[counting & (frame.stage != "torch")]
    quiet = current.quiet[current.status != "disturbed"].dropna()

    def counts(column: str) -> dict[str, int]:
        return {str(name): int(n) for name, n in current[column].value_counts().items() if n}

    return {
        "measurements": len(current),
        "superseded": int((~counting).sum()),
        "stages": counts("stage"),
        "statuses": counts("status"),
        "quiet": [float(quiet.min()), float(quiet.max())] if len(quiet) else None,
        "host_bound": int(current.host_bound.sum()),
        "compiled_while_timing": int(current.compiled.sum()),
    }
