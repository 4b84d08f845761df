"""A campaign in figures. This is the JSON that most commands print."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tunecamp.campaign.results import Results
from tunecamp.judge.rule import bar
from tunecamp.judge.verdict import Verdict
from tunecamp.store.state import TUNING_STACK, StackState

STANDINGS = ("tuned", "inherited", "pending", "unresolved")
_STACKS_DIFFER = 1.1


def summarise(results: Results) -> dict[str, Any]:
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
        "families": {table: _tally(own) for table, own in by_table.items()},
        "reasons": dict(Counter(verdict.reason for verdict in verdicts).most_common()),
        "one_stack_only": len(state.confirming) == 1,
        "stacks": {name: _stack(results, name, stack) for name, stack in state.confirming.items()},
        "stack_differences": _stack_differences(verdicts),
        "routing": [
            {
                "table": k.planned.table,
                "key": k.planned.key,
                "pinned": k.pinned,
                "reason": k.reason,
                **k.evidence(),
            }
            for k in results.routed_keys
        ],
        **_measurements(results),
        "skipped": state.skipped,
        "seconds": state.seconds,
        "notes": [*(each.message for each in results.damage), *results.notes],
    }


def _gains(verdicts: Sequence[Verdict], stack: str) -> dict[str, float | None]:
    gains = [
        v.stacks[stack].gain for v in verdicts if v.reason == "confirmed" and stack in v.stacks
    ]
    return {
        "median_gain": statistics.median(gains) if gains else None,
        "min_gain": min(gains, default=None),
        "max_gain": max(gains, default=None),
    }


def _tally(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    counts = Counter(verdict.status for verdict in verdicts)
    standings = {status: counts[status] for status in STANDINGS}  # type: ignore[index]
    return {"entries": len(verdicts), **standings, **_gains(verdicts, TUNING_STACK)}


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
            band: {
                **asdict(noise),
                "bar": bar(noise, rule),
                "enough": noise.controls >= rule.controls,
            }
            for band, noise in floor.by_band(stack.setup).items()
        },
    }


def _stack_differences(verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """Entries whose gain moves between stacks, most first. Registers and spills often say why."""

    def spread(verdict: Verdict) -> float:
        gains = [stack.gain for stack in verdict.stacks.values()]
        return max(gains) / min(gains) if gains else 1.0

    differing = [
        verdict
        for verdict in verdicts
        if spread(verdict) >= _STACKS_DIFFER or verdict.reason == "regresses_on_other_stack"
    ]
    return [
        {
            "entry": v.entry.id,
            "status": v.status,
            "stacks": {n: asdict(s) for n, s in v.stacks.items()},
        }
        for v in sorted(differing, key=spread, reverse=True)
    ]


def _measurements(results: Results) -> dict[str, Any]:
    state = results.state
    frame = results.records.measurements.frame(
        ["stage", "status", "setup", "level", "quiet", "compiled", "host_bound"]
    )
    setups = [stack.setup for stack in state.stacks.values()]
    counting = frame.setup.isin(setups) & ~frame.level.isin(state.void_levels)
    # That torch has no operator for a family is no failure of the campaign's.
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
