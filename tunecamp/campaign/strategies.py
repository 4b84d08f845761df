"""Search strategies. Each ends by naming every target's contestants for the finals, best first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tunecamp.campaign.board import Board, Move, Target
from tunecamp.campaign.budget import Budget
from tunecamp.family import Config
from tunecamp.judge.stats import geomean
from tunecamp.settings import Search
from tunecamp.store.state import config_id

Contestants: TypeAlias = dict[Target, list[Config]]

SIMILAR_TARGETS = 3
_REAL_GAIN = 1.02
_STEP = 1.01
"""A shape that began from suggestions stops climbing at a step that gains less than this."""


def exhaustive(board: Board, search: Search) -> Move[Contestants]:
    """Every eligible config on every shape, and whatever another strategy would start from."""
    donors = [target.entry.donor for target in board.open]
    yield from board.attempt(
        {t: [*donors, *board.suggested(t), *_sample(board, t, None)] for t in board.open}
    )
    return {target: board.ranked(target) for target in board.open}


def protocol(board: Board, search: Search) -> Move[Contestants]:
    """Every eligible config on a few shapes; then the same few finalists on all the shapes."""
    coarse = spread(board.open, search.coarse_shapes)
    yield from board.attempt({target: _sample(board, target, None) for target in coarse})
    finalists = _cover(board, coarse, search.finalists)
    return {
        target: board.allowed(target, finalists)
        or board.ranked(target)
        or ([] if target.tried else _sample(board, target, search.finalists))
        for target in board.open
    }


def race(board: Board, search: Search) -> Move[Contestants]:
    """Samples on a few shapes, spreads their winners to all, and lets each shape climb from there.

    Every trial is brief. Only the leaders go on to the finals' full rounds.
    """
    coarse = spread(board.open, search.coarse_shapes)
    donors = [target.entry.donor for target in board.open]
    suggested = {target: board.suggested(target) for target in board.open}
    few = {t: math.ceil(search.sample / 4) if suggested[t] else search.sample for t in coarse}
    yield from board.attempt(
        suggested | {t: [*donors, *suggested[t], *_sample(board, t, few[t])] for t in coarse}
    )
    # Where a suggestion holds its own, the family knows its space better than a sample does.
    blind = [target for target in coarse if not _near_the_top(target, suggested[target])]
    if rest := {t: _sample(board, t, search.sample - few[t]) for t in blind if suggested[t]}:
        yield from board.attempt(rest)
    outset = {target: target.best for target in coarse if target.best}
    for step in range(search.refine_steps):
        scouts = blind if step else coarse
        yield from board.attempt({t: _neighbours(board, t, search.neighbours) for t in scouts})
    # Most neighbours cost a compile, so these few shapes show whether the rest should pay for any.
    pays = not outset or geomean(t.best / best for t, best in outset.items()) >= _REAL_GAIN
    yield from board.attempt(dict.fromkeys(board.open, _cover(board, coarse, search.finalists)))
    climbing = {t for t in board.open if pays or not _near_the_top(t, suggested[t])}
    for _ in range(search.refine_steps):
        before = {target: target.best for target in board.open}
        yield from board.attempt(
            {
                t: _borrowed(board, t) + _neighbours(board, t, search.neighbours * (t in climbing))
                for t in board.open
            }
        )
        climbing = {t for t in board.open if not suggested[t] or t.best > _STEP * before[t]}
    # An entry may not be left with nothing that works while its space has more to try.
    while needy := [t for t in board.open if not board.ranked(t) and _worth_more(board, t)]:
        yield from board.attempt({t: _sample(board, t, search.sample) for t in needy})
    return {target: board.ranked(target) for target in board.open}


def anytime(board: Board, search: Search, budget: Budget) -> Move[Contestants]:
    """Small steps for as long as there is time, given mostly to the shapes that still improve.

    A target that gains nothing from a step waits twice as long for its next one.
    """
    yield from board.attempt({target: budget.paid_for(target) for target in board.open})
    due, waits = dict.fromkeys(board.open, 0), dict.fromkeys(board.open, 1)
    while due and not budget.over:
        turn = min(due.values())
        wishes = {t: _next_few(board, t) for t, when in due.items() if when == turn}
        before = {target: target.best for target in wishes}
        yield from board.attempt(wishes)
        for target, configs in wishes.items():
            if not budget.over:  # What has no row took too long to compile.
                target.tried |= {config_id(config): config for config in configs}
            improved = target.best > _REAL_GAIN * before[target]
            waits[target] = 1 if improved else 2 * waits[target]
            due[target] = turn + waits[target]
            if not configs:
                del due[target]
    # A target that time never reached takes the others' winners to the finals.
    winners = _cover(board, board.open, search.finalists)
    return {
        t: board.ranked(t) or board.allowed(t, winners) or _next_few(board, t) for t in board.open
    }


def _next_few(board: Board, target: Target) -> list[Config]:
    informed = board.suggested(target)[:2] + board.untried(target, _borrowed(board, target))[:2]
    return board.untried(
        target, informed + _neighbours(board, target, 3) + _sample(board, target, 1)
    )


STRATEGIES: dict[str, Callable[[Board, Search], Move[Contestants]]] = {
    "race": race,
    "protocol": protocol,
    "exhaustive": exhaustive,
}


def _near_the_top(target: Target, configs: Sequence[Config]) -> bool:
    scores = [target.scores.get(config_id(config), 0.0) for config in configs]
    donors = 0.0 if target.donor_failure else 1.0
    return _REAL_GAIN * max(scores, default=0.0) > max(target.best, donors)


def _worth_more(board: Board, target: Target) -> bool:
    wanted = bool(target.donor_failure) or not target.tried
    return wanted and bool(_sample(board, target, 1))


def _sample(board: Board, target: Target, count: int | None) -> list[Config]:
    return board.draw(target, range(len(board.family.space.configs)), count)


def spread(targets: Sequence[Target], count: int) -> list[Target]:
    """For each set of layouts, targets at even ranks of M. Pins are cheapest, so they are used."""
    groups: dict[frozenset[str | None], list[Target]] = {}
    for target in [t for t in targets if t.entry.pinned] or targets:
        groups.setdefault(_layouts(target), []).append(target)
    chosen: list[Target] = []
    for group in groups.values():
        group.sort(key=lambda target: (target.spots[0].m, target.spots[0].flops))
        steps = max(count - 1, 1)
        chosen += [group[round(i * (len(group) - 1) / steps)] for i in range(count)]
    return list(dict.fromkeys(chosen))


def _cover(board: Board, targets: Sequence[Target], count: int) -> list[Config]:
    """The few configs that together come closest to every target's best.

    A mean rank would choose several near-copies of one all-rounder, and miss the specialists.
    """
    merits: dict[str, dict[Target, float]] = {}
    configs: dict[str, Config] = {}
    for target in targets:
        ranked = {config_id(config): config for config in board.ranked(target)}
        configs |= ranked
        best = max((target.scores[identity] for identity in ranked), default=1.0)
        for identity in ranked:
            merits.setdefault(identity, {})[target] = target.scores[identity] / best
    covered = dict.fromkeys(targets, 0.0)

    def benefit(identity: str) -> tuple[float, float]:
        merit = merits[identity]
        return sum(max(0.0, value - covered[t]) for t, value in merit.items()), sum(merit.values())

    chosen: list[Config] = []
    while merits and len(chosen) < count:
        identity = max(merits, key=benefit)
        chosen.append(configs[identity])
        for target, value in merits.pop(identity).items():
            covered[target] = max(covered[target], value)
    return chosen


def _neighbours(board: Board, target: Target, count: int) -> list[Config]:
    leader = next(iter(board.ranked(target)), None)
    if leader is None or (not target.donor_failure and target.scores[config_id(leader)] < 1):
        leader = target.entry.donor
    return board.draw(target, board.family.space.neighbours(leader), count)


def _borrowed(board: Board, target: Target) -> list[Config]:
    """The leaders of the most similar shapes. Their binaries usually exist already."""
    others = [t for t in board.open if t is not target and _layouts(t) & _layouts(target)]
    others.sort(key=lambda other: _distance(target, other))
    return [config for other in others[:SIMILAR_TARGETS] for config in board.ranked(other)[:1]]


def _layouts(target: Target) -> frozenset[str | None]:
    return frozenset(case.layout for case in target.spots)


def _distance(a: Target, b: Target) -> float:
    ours, theirs = a.spots[0].shape, b.spots[0].shape
    return sum(abs(math.log1p(abs(ours[n])) - math.log1p(abs(theirs.get(n, 0)))) for n in ours)
