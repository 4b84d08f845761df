"""The work that a campaign would do, and roughly how long it would take. Nothing is timed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunecamp.bench.pool import usable_cores
from tunecamp.campaign.board import Board, Target
from tunecamp.campaign.outset import Outset
from tunecamp.campaign.strategies import SIMILAR_TARGETS, spread
from tunecamp.judge.noise import BANDS
from tunecamp.settings import Search

# Rough figures for the hosts of docs/benchmarks.md.
_START_S = 15.0
_TRIAL_S = 0.010
_COMPARISON_S = 0.022
_COMPILE_S_A_TRIAL = 0.23
"""Of one core. Most trials find their binary already built."""


@dataclass(frozen=True)
class FamilyWork:
    entries: int
    unmeasured: int
    configs: int
    cases: int
    trials: int
    """At most, in the search."""
    finals: int


@dataclass(frozen=True)
class Estimate:
    families: dict[str, FamilyWork]
    stacks: int
    comparisons: int
    """At most, when confirming, with controls."""
    sweep_s: float
    confirm_s: float
    notes: list[str]


def estimate(outset: Outset, stacks: int, budget_s: float | None) -> Estimate:
    contents, (entries, notes) = outset.campaign.contents, outset.plan()
    if contents.rule.fallback != "measured":
        entries = [e if e.pinned else replace(e, choose=[], hold=[]) for e in entries]
    families = {}
    for name, family in outset.families.items():
        board = Board(family, [entry for entry in entries if entry.family == name], contents.rule)
        finals = sum(len(t.entry.choose) for t in board.targets) * contents.search.finalists
        families[name] = FamilyWork(
            entries=len(board.entries),
            unmeasured=len(board.entries) - len(board.targets),
            configs=len(family.space.configs),
            cases=len({case.id for e in board.entries for case in e.choose + e.hold}),
            trials=sum(_trials(board, t, contents.search) * len(t.spots) for t in board.targets),
            finals=finals,
        )
    trials = sum(work.trials for work in families.values())
    others = sum(work.cases + work.finals for work in families.values())
    cores = contents.timing.compile_workers or usable_cores()
    sweep_s = _START_S + trials * max(_TRIAL_S, _COMPILE_S_A_TRIAL / cores) + others * _COMPARISON_S
    held = sum(len(entry.hold) for entry in entries)
    each_stack = held * contents.rule.repeats + min(held, len(BANDS)) * contents.rule.controls
    confirm_s = stacks * (_START_S + each_stack * _COMPARISON_S)
    return Estimate(families, stacks, stacks * each_stack, budget_s or sweep_s, confirm_s, notes)


def _trials(board: Board, target: Target, search: Search) -> int:
    coarse: Sequence[Target] = spread(board.targets, search.coarse_shapes)
    everything = range(len(board.family.space.configs))
    if search.strategy == "exhaustive" or (search.strategy == "protocol" and target in coarse):
        return len(board.draw(target, everything, None))
    if search.strategy == "protocol":
        return 0
    climbing = search.refine_steps * search.neighbours
    count = search.finalists + climbing + search.refine_steps * SIMILAR_TARGETS
    count += search.sample + climbing if target in coarse else 0
    return len(board.suggested(target)) + len(board.draw(target, everything, count))
