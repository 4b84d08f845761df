"""Chooses an entry's next trials: the configs that promise the most for what they cost."""

import itertools
from collections.abc import Collection, Iterable

import numpy as np

from tunecamp.family import Config
from tunecamp.jobs import config_id
from tunecamp.search.entry import EntrySearch
from tunecamp.search.model import ScoreModel
from tunecamp.search.state import SearchState
from tunecamp.settings import Rule

_LEAST_IMPROVEMENT = 0.002
"""A trial must be expected to gain this much for each unit of its cost."""
_NEW_CONFIG_COST = 2.0
"""The cost of a config that no entry has tried, and that must be compiled. Others cost 1."""
_BUSY_ENTRIES = 16
"""Fewer entries leave cores idle while a step compiles, so their trials cost that much less."""
_OWN_LEADERS = 3
_LEADERS_OF_OTHERS = 2
_MOST_MODELLED = 128
_SKIP_QUERY_SIZE = 12


def least_gain_sought(rule: Rule) -> float:
    """A gain under the rule's least would not ship, so the search does not look for one.

    A rule that is stricter than the default does not count, so that raising the bar of a finished
    campaign measures nothing again.
    """
    return min(rule.min_gain, Rule.min_gain)


def most_promising(
    state: SearchState, search: EntrySearch, count: int, compiled: Collection[str]
) -> list[Config]:
    """Up to `count` untried configs that are worth a trial. `compiled` has the cheap ones' keys."""
    tried = _best_first(state, search)
    configs = {key: search.tried.get(key, search.entry.donor) for key in tried}
    leaders = itertools.islice(configs.values(), _OWN_LEADERS)
    untried = state.not_ruled_out(search, _within_reach(state, search, leaders))
    if len(untried) <= count:  # So few are left that one step settles them without a guess.
        return state.allowed(search, untried.values())
    keys, space = list(untried), state.family.space
    positions = space.positions(configs), space.positions(untried)
    model = ScoreModel(space, list(tried.values()), *positions)
    costs = np.array([1.0 if key in compiled else _NEW_CONFIG_COST for key in keys])
    costs *= len({case.problem.shape for case in search.trial_cases})  # A bucket has several.
    costs *= min(1.0, len(state.searches) / _BUSY_ENTRIES)
    least_score = 0.0 if search.donor_failure else least_gain_sought(state.rule)
    chosen: list[Config] = []
    while len(chosen) < count:
        # Rounding keeps the last bits of the arithmetic, which differ between machines, from
        # deciding a tie. A search that is resumed elsewhere then takes the same steps.
        worth = (model.expected_improvements(least_score) / costs).round(9)
        order = np.argsort(-worth, kind="stable")[: np.count_nonzero(worth >= _LEAST_IMPROVEMENT)]
        if (key := _first_allowed(state, search, [keys[i] for i in order], untried)) is None:
            break
        chosen.append(untried[key])
        costs[index := keys.index(key)] = np.inf
        model.expect_trial(index)
    return chosen


def _best_first(state: SearchState, search: EntrySearch) -> dict[str, float]:
    """The scores of the donor's config and of the entry's trials, with 0 for those that failed."""
    scores = {key: search.scores[key] for key in state.ranked_keys(search)}
    scores |= search.estimates | dict.fromkeys(search.unscored, 0.0)
    scores[config_id(search.entry.donor)] = 0.0 if search.donor_failure else 1.0
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:_MOST_MODELLED])


def _within_reach(
    state: SearchState, search: EntrySearch, leaders: Iterable[Config]
) -> dict[str, Config]:
    """The neighbours of the entry's leaders, and the leaders of similar shapes, by key."""
    space = state.family.space
    nearby = {space.ids[i]: space.configs[i] for each in leaders for i in space.neighbours(each)}
    for other in state.similar(search):
        nearby |= {key: other.tried[key] for key in state.ranked_keys(other)[:_LEADERS_OF_OTHERS]}
    return nearby


def _first_allowed(
    state: SearchState, search: EntrySearch, keys: list[str], configs: dict[str, Config]
) -> str | None:
    """The first of the keys whose config the family's `skip` allows.

    Asking the family takes time, so it is asked about only a few configs at once.
    """
    for start, key in enumerate(keys):
        if key not in search.skip_reasons:
            state.allowed(search, [configs[k] for k in keys[start : start + _SKIP_QUERY_SIZE]])
        if not search.skip_reasons[key]:
            return key
    return None
