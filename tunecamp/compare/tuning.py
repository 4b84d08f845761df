"""Gives an arm its best config for each shape, with the campaign's own search."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from tunecamp.bench.duel import Entrant
from tunecamp.bench.interface import Job
from tunecamp.campaign.board import Board, Move, score
from tunecamp.campaign.strategies import STRATEGIES
from tunecamp.compare.side import Side
from tunecamp.family import Config
from tunecamp.settings import Rule, Search
from tunecamp.store.row import Key, Row
from tunecamp.store.state import Case, PlannedEntry, config_id


def tune(
    side: Side,
    entrants: Iterable[Entrant],
    search: Search,
    rounds: int,
    measure: Callable[[Sequence[Job]], Mapping[Key, Row]],
) -> None:
    """Fills `side.tuned`. The comparison then times the winners on fresh samples."""
    cases: dict[str, dict[str, Case]] = {}
    for entrant in entrants:
        for family, case in side.tunables(entrant):
            cases.setdefault(family, {})[case.id] = case
    for family, by_id in cases.items():
        entries = [_entry(side, family, case) for case in by_id.values()]
        move = _search(Board(side.view(family), entries, Rule()), search, rounds)
        try:
            jobs = next(move)
            while True:
                jobs = move.send(measure(jobs))
        except StopIteration as end:
            side.tuned |= {(family, case): config for case, config in end.value.items()}


def _entry(side: Side, family: str, case: Case) -> PlannedEntry:
    start = {**side.config(family, case)[1], **side.fixed(family)}
    return PlannedEntry(family, family, "shapes", case.id, start, pinned=True, choose=[case])


def _search(board: Board, search: Search, rounds: int) -> Move[dict[str, Config]]:
    """By case, the finalist that beats the starting config by most, where any does."""
    yield from board.check_donors()
    leaders = yield from STRATEGIES[search.strategy](board, search)
    finalists = {target: configs[: search.finalists] for target, configs in leaders.items()}
    rows = yield from board.measure("final", finalists, lambda target: target.spots, rounds)
    best = {}
    for target, configs in finalists.items():
        paired = not target.donor_failure
        least = 1.0 if paired else 0.0
        for config in (config for config in configs if board.trusts(target, config)):
            if (merit := score(rows[target][config_id(config)], paired=paired) or 0.0) > least:
                best[target.spots[0].id], least = config, merit
    return best
