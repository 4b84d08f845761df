"""Runs a search against a stored exhaustive sweep, with no GPU, to see what it would miss."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tunecamp.errors import InputError
from tunecamp.family import Config
from tunecamp.jobs import Case, Job, Key, config_id
from tunecamp.judge.stats import geomean
from tunecamp.search.driver import search_all
from tunecamp.search.entry import EntrySearch
from tunecamp.search.scores import quickest, score
from tunecamp.search.space import Space
from tunecamp.search.state import TRIAL_ROUNDS, SearchState
from tunecamp.settings import Rule, Search
from tunecamp.store.records import Records
from tunecamp.store.row import Row
from tunecamp.store.state import State

_Trials = Mapping[tuple[str, str], Mapping[str, Row]]
"""Stored trials by family and case, and then by config."""


@dataclass(frozen=True)
class Replayed:
    """How many of the stored trials a search used, and how near it came to the best configs."""

    trials: int
    stored_trials: int
    regrets: dict[str, float]
    """For each entry, the time of the config that the search would ship over that of the best."""
    configs: int = 0
    """How many distinct configs the trials had. Each costs at least one compile."""
    regrets_under_rule: dict[str, float] = field(default_factory=dict)
    """The same as `regrets` if a gain under the default rule's least leaves the donor's config."""

    @property
    def geomean(self) -> float:
        return geomean(self.regrets.values())


@dataclass(frozen=True)
class _StoredFamily:
    """Stands in for a family in a search, and answers from the records alone."""

    name: str
    space: Space
    state: State
    trials: _Trials
    confined: bool = False

    def skip_reasons(self, case: Case, configs: Iterable[Config]) -> list[str | None]:
        stored = self.trials.get((self.name, case.id), {})
        return [None if config_id(config) in stored else "not stored" for config in configs]

    def suggestions(self, case: Case) -> list[Config]:
        return list(self.state.suggested[self.name].get(case.id, ()))

    def neighbours(self, case: Case, config: Config) -> None:
        return None  # Only the space's configs have stored trials.


def replay(records: Records, settings: Search) -> Replayed:
    """Runs the search with these settings, taking every measurement from the records."""
    return next(replays(records, [settings]))


def replays(records: Records, searches: Iterable[Search], noise: float = 0.0) -> Iterator[Replayed]:
    """Replays several searches. `noise` is the deviation of a simulated error in each log time.

    The searches see those errors, and their picks are judged without them.
    """
    state = records.state
    if state.picks is None or not state.suggested:
        raise InputError(
            f"{records.folder}: these records do not hold a finished exhaustive sweep.",
            'Sweep with `strategy = "exhaustive"` under [search], and no budget.',
        )
    rows = [r for r in records.rows(["donor", "coarse"]) if r.setup == state.tuning.setup]
    trials: dict[tuple[str, str], dict[str, Row]] = {}
    for row in rows:
        if row.stage == "coarse":
            # Only the quicker sample is kept: the spread of two would turn clear wins into ties.
            trials.setdefault((row.family, row.problem), {})[row.config] = quickest(row)
    donors = {row.key: row for row in rows if row.stage == "donor"}
    for settings in searches:
        if not (replayed := _replayed(state, trials, donors, settings, noise)).regrets:
            cause = f"{records.folder}: no entry has a trial that worked."
            raise InputError(cause, "Sweep again with more configs under [space], and replay that.")
        yield replayed


def _replayed(
    state: State, trials: _Trials, donors: Mapping[Key, Row], settings: Search, noise: float
) -> Replayed:
    answered, chance = dict(donors), random.Random(settings.seed)

    def look_up(jobs: list[Job]) -> dict[Key, Row]:
        """Returns the jobs' stored rows.

        A job of the finals gets the trial's row again, since only the configs that the stored sweep
        chose as its finalists were measured further.
        """
        for job in (job for job in jobs if job.key not in answered):
            if row := trials.get((job.family, job.case.id), {}).get(job.key.config):
                error = math.exp(chance.gauss(0, noise * math.sqrt(TRIAL_ROUNDS / job.rounds)))
                samples_us = [sample * error for sample in row.samples_us or ()]
                time_us = row.time_us and row.time_us * error
                answered[job.key] = replace(row, samples_us=samples_us, time_us=time_us)
        return answered

    families = [_search_state(name, state, trials, settings.seed) for name in state.spaces]
    picks = search_all(families, settings, state.timing.rounds, look_up)
    regrets, under_rule = {}, {}
    for search in (search for family in families for search in family.active):
        scores, name = _scores(search, trials), search.entry.id
        shipped = [scores[config_id(config)] for config in picks[name].candidates[:1]]
        if not search.donor_failure:
            best, gain = max([1.0, *scores.values()]), max([1.0, *shipped])
            regrets[name] = best / gain
            under_rule[name] = best / gain if gain >= Rule().min_gain else best
        elif shipped:
            regrets[name] = under_rule[name] = max(scores.values()) / shipped[0]
    used = [key for key in answered if key.stage == "coarse"]
    configs = len({(key.family, key.config) for key in used})
    return Replayed(len(used), sum(map(len, trials.values())), regrets, configs, under_rule)


def _search_state(name: str, state: State, trials: _Trials, seed: int) -> SearchState:
    """Starts a family's search, limited to the cases that have stored trials."""
    space = Space(state.spaces[name], state.tuning.identity.backend, seed)
    entries = [
        replace(e, limit=None, hold=[], choose=[c for c in e.choose if (name, c.id) in trials])
        for e in state.entries
        if e.family == name
    ]
    return SearchState(_StoredFamily(name, space, state, trials), entries, state.rule)


def _scores(search: EntrySearch, trials: _Trials) -> dict[str, float]:
    """Returns the score of each config that worked on all of the entry's trial cases."""
    stored = [trials[search.entry.family, case.id] for case in search.trial_cases]
    everywhere = [config for config in stored[0] if all(config in each for each in stored)]
    paired = not search.donor_failure
    scores = {c: score([each[c] for each in stored], paired=paired) for c in everywhere}
    return {config: value for config, value in scores.items() if value}
