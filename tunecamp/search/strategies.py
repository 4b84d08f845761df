"""The search strategies, which decide what trials to run. docs/method.md describes them.

Each strategy returns every entry's candidates for the finals, best first. An entry's *leader* is
its best config so far, and to *climb* is to try the leader's neighbours in the space.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tunecamp.family import Config
from tunecamp.jobs import config_id
from tunecamp.search.budget import Budget
from tunecamp.search.early_stopping import run_trials_stopping_early
from tunecamp.search.entry import EntrySearch
from tunecamp.search.promising import most_promising
from tunecamp.search.state import SearchState, SearchStep
from tunecamp.settings import Search

Candidates: TypeAlias = dict[EntrySearch, list[Config]]

SEARCH_VERSION = 3
"""This goes up whenever a strategy would ask for other trials than before, given the same rows."""
SIMILAR_ENTRIES = 3
"""An entry tries the leaders of this many entries with similar shapes."""
_REAL_GAIN = 1.02
"""Scores that differ by less than this factor count as equally good."""
_POOR_SUGGESTIONS = 1.1
"""A family's suggestions are poor if most shapes soon find a config that is this much better."""
_LEAST_CLIMB_GAIN = 1.005
"""In the strategy `climb`, a shape stops at a step that gains less than this."""
_COMBINED_CHANGES = 3


def exhaustive(state: SearchState, settings: Search) -> SearchStep[Candidates]:
    """Tries every allowed config on every shape.

    It also tries the donors' configs and the suggestions, which other strategies start from, so
    that those strategies can be replayed on its records.
    """
    donors = [search.entry.donor for search in state.active]
    yield from state.run_trials(
        {s: [*donors, *state.suggested(s), *_sample(state, s, None)] for s in state.active}
    )
    return {search: state.ranked(search) for search in state.active}


def protocol(state: SearchState, settings: Search) -> SearchStep[Candidates]:
    """Tries every allowed config on a few shapes, and gives all shapes the same few finalists."""
    sampled = spread_over_m(state.active, settings.coarse_shapes)
    yield from state.run_trials({search: _sample(state, search, None) for search in sampled})
    finalists = _covering_configs(state, sampled, settings.finalists)
    return {
        search: state.allowed(search, finalists)
        or state.ranked(search)
        or ([] if search.tried else _sample(state, search, settings.finalists))
        for search in state.active
    }


def race(state: SearchState, settings: Search) -> SearchStep[Candidates]:
    """Refines every shape from its suggestions or, if those are poor, from a sample's winners."""
    sampled = spread_over_m(state.active, settings.coarse_shapes)
    donors = [search.entry.donor for search in state.active]
    suggested = {search: state.suggested(search) for search in state.active}
    first = {s: [*donors, *(suggested[s] or _sample(state, s, settings.sample))] for s in sampled}
    yield from state.run_trials(suggested | first)
    guided = [search for search in state.active if suggested[search]]
    yield from _refine(state, guided, settings)
    # If refining gains little over the suggestions, the family knows its space better than a
    # sample does, and most of a sample would cost a compile. A campaign that asks for a larger
    # sample than usual always gets it.
    leads = [_lead_over(state, search, suggested[search]) for search in guided]
    poor = bool(leads) and statistics.median(leads) > _POOR_SUGGESTIONS
    wide = poor or settings.sample > Search.sample or settings.coarse_shapes > Search.coarse_shapes
    if unguided := [search for search in state.active if wide or not suggested[search]]:
        yield from state.run_trials(
            {s: _sample(state, s, settings.sample) for s in sampled if wide and suggested[s]}
        )
        yield from _refine(state, [s for s in sampled if wide or not suggested[s]], settings)
        covering = _covering_configs(state, sampled, settings.finalists)
        yield from state.run_trials(dict.fromkeys(unguided, covering))
        yield from _refine(state, unguided, settings)
    yield from _refine(state, state.active, settings)
    return (yield from _with_working_configs(state, settings))


def _refine(
    state: SearchState, searches: Sequence[EntrySearch], settings: Search
) -> SearchStep[None]:
    """In each step, tries each entry's most promising configs, or those that its family names."""
    for _ in range(settings.refine_steps if searches else 0):
        compiled = {key for search in state.searches for key in search.tried}
        proposed, count = {}, settings.neighbours
        for search in searches:
            if (named := _named_neighbours(state, search)) is None:
                proposed[search] = most_promising(state, search, count, compiled)
            else:
                proposed[search] = _borrowed(state, search) + state.untried(search, named)[:count]
            compiled.update(map(config_id, proposed[search]))
        yield from run_trials_stopping_early(state, proposed)


def climb(state: SearchState, settings: Search) -> SearchStep[Candidates]:
    """Starts every shape from its suggestions, and climbs for as long as that gains anything.

    Each step tries the leader's neighbours, and then the changes that helped, all together.
    """
    yield from state.run_trials(
        {s: state.suggested(s) or _sample(state, s, settings.sample) for s in state.active}
    )
    yield from state.run_trials({search: _borrowed(state, search) for search in state.active})
    climbing = state.active
    for _ in range(settings.refine_steps):
        before = {search: _leader(state, search) for search in state.active}
        yield from state.run_trials(
            {s: _neighbours(state, s, settings.neighbours) for s in climbing}
        )
        yield from state.run_trials(
            {s: _combined(state, s, *before[s]) + _borrowed(state, s) for s in state.active}
        )
        climbing = [s for s in state.active if s.best > _LEAST_CLIMB_GAIN * before[s][1]]
    return (yield from _with_working_configs(state, settings))


def anytime(state: SearchState, settings: Search, budget: Budget) -> SearchStep[Candidates]:
    """Takes small steps for as long as the budget lasts, mostly on shapes that still improve.

    An entry that gains nothing from a step waits twice as long for its next one.
    """
    yield from state.run_trials({search: budget.tried_earlier(search) for search in state.active})
    due, waits = dict.fromkeys(state.active, 0), dict.fromkeys(state.active, 1)
    while due and not budget.over:
        turn = min(due.values())
        proposed = {s: _next_few(state, s) for s, when in due.items() if when == turn}
        before = {search: search.best for search in proposed}
        yield from state.run_trials(proposed)
        for search, configs in proposed.items():
            # A config with no row took too long to compile, and is not proposed again.
            if not budget.over:
                search.tried |= {config_id(config): config for config in configs}
            improved = search.best > _REAL_GAIN * before[search]
            waits[search] = 1 if improved else 2 * waits[search]
            due[search] = turn + waits[search]
            if not configs:
                del due[search]
    # An entry that got no trials in time takes the other entries' winners to the finals.
    winners = _covering_configs(state, state.active, settings.finalists)
    return {
        s: state.ranked(s) or state.allowed(s, winners) or _next_few(state, s) for s in state.active
    }


def _next_few(state: SearchState, search: EntrySearch) -> list[Config]:
    """The configs for one small step: suggested, borrowed, neighbouring and sampled ones."""
    promising = state.suggested(search)[:2] + state.untried(search, _borrowed(state, search))[:2]
    return state.untried(
        search, promising + _neighbours(state, search, 3) + _sample(state, search, 1)
    )


STRATEGIES: dict[str, Callable[[SearchState, Search], SearchStep[Candidates]]] = {
    "race": race,
    "climb": climb,
    "protocol": protocol,
    "exhaustive": exhaustive,
}


def _with_working_configs(state: SearchState, settings: Search) -> SearchStep[Candidates]:
    """Keeps sampling for each entry that needs a working config, until the space runs out."""
    while without_config := [
        s for s in state.active if not state.ranked(s) and _should_keep_sampling(state, s)
    ]:
        yield from state.run_trials({s: _sample(state, s, settings.sample) for s in without_config})
    return {search: state.ranked(search) for search in state.active}


def _lead_over(state: SearchState, search: EntrySearch, configs: Sequence[Config]) -> float:
    """The leader's score over the best of these configs'. It is infinite if none of them works."""
    best = max(search.scores.get(config_id(config), 0.0) for config in configs)
    return _leader(state, search)[1] / best if best else math.inf


def _should_keep_sampling(state: SearchState, search: EntrySearch) -> bool:
    """Whether the entry has no working donor or no trials yet, and has configs left to try."""
    wanted = bool(search.donor_failure) or not search.tried
    return wanted and bool(_sample(state, search, 1))


def _sample(state: SearchState, search: EntrySearch, count: int | None) -> list[Config]:
    """The entry's next `count` untried configs in the space's random order, or all of them."""
    return state.draw(search, range(len(state.family.space.configs)), count)


def spread_over_m(searches: Sequence[EntrySearch], count: int) -> list[EntrySearch]:
    """Chooses up to `count` entries for each set of layouts, at evenly spaced ranks of M.

    Only pins are chosen if there are any, since they are the cheapest to measure.
    """
    groups: dict[frozenset[str | None], list[EntrySearch]] = {}
    for search in [s for s in searches if s.entry.pinned] or searches:
        groups.setdefault(_layouts(search), []).append(search)
    chosen: list[EntrySearch] = []
    for group in groups.values():
        group.sort(key=lambda search: (search.trial_cases[0].m, search.trial_cases[0].flops))
        steps = max(count - 1, 1)
        chosen += [group[round(i * (len(group) - 1) / steps)] for i in range(count)]
    return list(dict.fromkeys(chosen))


def _covering_configs(
    state: SearchState, searches: Sequence[EntrySearch], count: int
) -> list[Config]:
    """Greedily chooses the `count` configs that together come closest to every entry's best.

    Choosing by mean rank would give several near-copies of one config that is fair everywhere, and
    miss those that are best on only some shapes.
    """
    relative_scores: dict[str, dict[EntrySearch, float]] = {}
    configs: dict[str, Config] = {}
    for search in searches:
        ranked = {config_id(config): config for config in state.ranked(search)}
        configs |= ranked
        best = max((search.scores[key] for key in ranked), default=1.0)
        for key in ranked:
            relative_scores.setdefault(key, {})[search] = search.scores[key] / best
    covered = dict.fromkeys(searches, 0.0)

    def benefit(key: str) -> tuple[float, float]:
        own = relative_scores[key]
        return sum(max(0.0, value - covered[s]) for s, value in own.items()), sum(own.values())

    chosen: list[Config] = []
    while relative_scores and len(chosen) < count:
        key = max(relative_scores, key=benefit)
        chosen.append(configs[key])
        for search, value in relative_scores.pop(key).items():
            covered[search] = max(covered[search], value)
    return chosen


def _leader(state: SearchState, search: EntrySearch) -> tuple[Config, float]:
    """The best config so far and its score. It is the donor's config if none is better."""
    donor_score = 0.0 if search.donor_failure else 1.0
    for config in state.ranked(search)[:1]:
        if (score := search.scores[config_id(config)]) >= donor_score:
            return config, score
    return search.entry.donor, donor_score


def _combined(state: SearchState, search: EntrySearch, start: Config, score: float) -> list[Config]:
    """The best config with the changes to `start` of the next best ones, added one by one.

    Only changes that beat `score` count, and only if no better config changed the same parameters.
    """
    changed: dict[str, object] = {}
    combined: list[Config] = []
    for config in state.ranked(search):
        if search.scores[config_id(config)] <= score or len(combined) > _COMBINED_CHANGES:
            break
        own = {name: value for name, value in config.items() if start.get(name) != value}
        agrees = all(changed.get(name, value) == value for name, value in own.items())
        if agrees and start.keys() <= config.keys():
            changed |= own
            combined.append({**start, **changed})
    return combined[1:]


def _neighbours(state: SearchState, search: EntrySearch, count: int) -> list[Config]:
    """The untried configs nearest to the leader, or to the donor's config if that is better."""
    if (named := _named_neighbours(state, search)) is not None:
        return state.untried(search, named)[:count]
    return state.draw(search, state.family.space.neighbours(_leader(state, search)[0]), count)


def _named_neighbours(state: SearchState, search: EntrySearch) -> list[Config] | None:
    """The neighbours that the family names for the leader and then for the runner-up, if any."""
    leader, case = _leader(state, search)[0], search.trial_cases[0]
    if (named := state.family.neighbours(case, leader)) is not None:
        for runner_up in [config for config in state.ranked(search) if config != leader][:1]:
            named += state.family.neighbours(case, runner_up) or ()
    return named


def _borrowed(state: SearchState, search: EntrySearch) -> list[Config]:
    """The leaders of the most similar shapes, which have usually been compiled already."""
    others = state.similar(search)[:SIMILAR_ENTRIES]
    return [config for other in others for config in state.ranked(other)[:1]]


def _layouts(search: EntrySearch) -> frozenset[str | None]:
    return frozenset(case.layout for case in search.trial_cases)
