"""Runs a search against a stored exhaustive sweep, with no GPU, and says what it would miss."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tunecamp.bench.interface import Job
from tunecamp.campaign.board import Board, Target, quickest, score
from tunecamp.campaign.space import Space
from tunecamp.campaign.sweep import drive, search_family
from tunecamp.errors import InputError
from tunecamp.family import Config
from tunecamp.judge.stats import geomean
from tunecamp.settings import Search
from tunecamp.store.records import Records
from tunecamp.store.row import Key, Row
from tunecamp.store.state import Case, State, config_id

_Trials = Mapping[tuple[str, str], Mapping[str, Row]]
"""By family and case, then by config."""


@dataclass(frozen=True)
class Replayed:
    trials: int
    stored_trials: int
    regrets: dict[str, float]
    """For each entry, the time of what the search would ship over that of the best config."""

    @property
    def geomean(self) -> float:
        return geomean(self.regrets.values())


@dataclass(frozen=True)
class _StoredFamily:
    """A family that knows only what the records hold."""

    name: str
    space: Space
    state: State
    trials: _Trials
    confined: bool = False

    def objections(self, case: Case, configs: Iterable[Config]) -> list[str | None]:
        stored = self.trials.get((self.name, case.id), {})
        return [None if config_id(config) in stored else "not stored" for config in configs]

    def suggestions(self, case: Case) -> list[Config]:
        return list(self.state.suggested[self.name].get(case.id, ()))


def replay(records: Records, search: Search) -> Replayed:
    state = records.state
    if state.picks is None or not state.suggested:
        raise InputError(
            f"{records.folder}: these records do not hold a finished exhaustive sweep.",
            'Sweep with `strategy = "exhaustive"` under [search], and no budget.',
        )
    rows = [r for r in records.rows(["donor", "coarse"]) if r.setup == state.tuning.setup]
    trials: dict[tuple[str, str], dict[str, Row]] = {}
    for row in rows:
        if row.stage == "coarse":  # The spread of two rounds would make ties of clear wins.
            trials.setdefault((row.family, row.problem), {})[row.config] = quickest(row)
    donors, used = {row.key: row for row in rows if row.stage == "donor"}, set[Key]()

    def answer(jobs: list[Job]) -> dict[Key, Row]:
        """Finals get the stored trial again, since only the sweep's own finalists have more."""
        found = {j.key: trials.get((j.family, j.case.id), {}).get(j.key.config) for j in jobs}
        used.update(key for key, row in found.items() if row and key.stage == "coarse")
        return {key: row for key, row in found.items() if row} | donors

    boards = [_board(name, state, trials, search.seed) for name in state.spaces]
    picks = drive([search_family(board, replace(state, search=search)) for board in boards], answer)
    regrets = {}
    for target in (target for board in boards for target in board.open):
        scores = _scores(target, trials)
        shipped = [scores[config_id(config)] for config in picks[target.entry.id].candidates[:1]]
        if not target.donor_failure:
            regrets[target.entry.id] = max([1.0, *scores.values()]) / max([1.0, *shipped])
        elif shipped:
            regrets[target.entry.id] = max(scores.values()) / shipped[0]
    if not regrets:
        raise InputError(f"{records.folder}: no entry has a trial that worked.", "Widen [space].")
    return Replayed(len(used), sum(map(len, trials.values())), regrets)


def _board(name: str, state: State, trials: _Trials, seed: int) -> Board:
    space = Space(state.spaces[name], state.tuning.identity.backend, seed)
    entries = [
        replace(e, limit=None, hold=[], choose=[c for c in e.choose if (name, c.id) in trials])
        for e in state.entries
        if e.family == name
    ]
    return Board(_StoredFamily(name, space, state, trials), entries, state.rule)


def _scores(target: Target, trials: _Trials) -> dict[str, float]:
    stored = [trials[target.entry.family, case.id] for case in target.spots]
    everywhere = [config for config in stored[0] if all(config in each for each in stored)]
    paired = not target.donor_failure
    scores = {c: score([each[c] for each in stored], paired=paired) for c in everywhere}
    return {config: value for config, value in scores.items() if value}
