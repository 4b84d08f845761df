"""Runs the whole search, from checking the donor's configs to the finals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tunecamp.family import own_parameters
from tunecamp.jobs import Job, Key, config_id
from tunecamp.search.budget import Budget
from tunecamp.search.choice import Choice, choose
from tunecamp.search.finals import finals
from tunecamp.search.state import EntrySearch, SearchState, SearchStep, together
from tunecamp.search.strategies import STRATEGIES, anytime
from tunecamp.settings import Search
from tunecamp.store.row import Row
from tunecamp.store.state import SweepResult


def search_all(
    states: Sequence[SearchState],
    settings: Search,
    rounds: int,
    measure: Callable[[list[Job]], Mapping[Key, Row]],
    budget: Budget | None = None,
    widen: bool = False,
) -> dict[str, SweepResult]:
    """Searches every family, and returns each entry's result by the entry's id.

    `measure` turns jobs into rows, and each job of the finals takes `rounds` rounds. The families
    take their steps together, so that the compile queue is always long. `widen` lets cross-checked
    families go beyond their listed configs.
    """
    coroutines = (
        _search_listed(state, settings, rounds, budget, widen)
        if any(entry.cross_checked for entry in state.entries)
        else _search(state, settings, rounds, budget)
        for state in states
    )
    search = together(coroutines)
    rows = None
    while True:
        try:
            jobs = next(search) if rows is None else search.send(rows)
        except StopIteration as end:
            return {entry: pick for picks in end.value for entry, pick in picks.items()}
        rows = measure(jobs)


def _search(
    state: SearchState, settings: Search, rounds: int, budget: Budget | None
) -> SearchStep[dict[str, SweepResult]]:
    """One family's search: the check of its donors, the strategy's trials, and the finals."""
    yield from state.check_donors()
    if budget is None:
        candidates = yield from STRATEGIES[settings.strategy](state, settings)
    else:
        candidates = yield from anytime(state, settings, budget)
    finalists = budget.finalists if budget else settings.finalists
    racing = budget is not None or settings.strategy == "race"
    return (yield from finals(state, candidates, finalists, rounds, racing))


def _search_listed(
    state: SearchState, settings: Search, rounds: int, budget: Budget | None, widen: bool
) -> SearchStep[dict[str, SweepResult]]:
    """The search of a cross-checked family. It first settles the config that each entry must beat.

    That is the base's config if the majority agrees with it, and otherwise the chosen one.
    """
    entries = [search.entry for search in state.searches]
    made = yield from choose(entries, settings.finalists, rounds)
    choices = dict(zip(state.searches, made, strict=True))
    state.notes += [note for choice in made for note in choice.notes()]
    kept = yield from _agreeing_bases(state, choices)
    for search, choice in choices.items():
        if choice.config is None:
            search.unmeasured = choice.remark
        elif search not in kept:
            search.entry.donor = dict(choice.config)
        # The search goes on only with other options for the parameters of configs that agree.
        sound = [own_parameters(config) for config in choice.eligible]
        unsound = [c for c in state.family.space.configs if own_parameters(c) not in sound]
        rivals = choice.eligible if search in kept else []
        settled = [config for config in search.entry.listed if config not in rivals]
        search.tried |= {config_id(config): config for config in (*unsound, *settled)}
    yield from state.check_donors()
    yield from state.run_trials({search: choice.eligible for search, choice in kept.items()})
    if widen:
        picks = yield from _search(state, settings, rounds, budget)
    else:
        candidates = {search: state.ranked(search) for search in state.active}
        picks = yield from finals(state, candidates, settings.finalists, rounds, racing=True)
    for search, choice in choices.items():
        pick, donor = picks[search.entry.id], search.entry.donor
        witness = next((dict(config) for config in choice.eligible if config != donor), None)
        picks[search.entry.id] = replace(
            pick, chosen="" if search in kept else choice.remark, witness=witness
        )
        # With no sound donor, nothing could check a candidate.
        if failure := pick.unmeasured or pick.donor_failure or pick.suspicion:
            picks[search.entry.id] = SweepResult(unmeasured=failure)
    return picks


def _agreeing_bases(
    state: SearchState, choices: Mapping[EntrySearch, Choice]
) -> SearchStep[dict[EntrySearch, Choice]]:
    """Returns the entries for which the base has a config that is allowed and agrees."""
    with_base = {s: c for s, c in choices.items() if c.config is not None and not s.entry.new}
    jobs = {
        search: choice.job("coarse", search.entry.donor)
        for search, choice in with_base.items()
        if search.entry.donor not in search.entry.listed
        and state.allowed(search, [search.entry.donor])
    }
    rows = yield list(jobs.values())
    unlisted = {s for s, job in jobs.items() if (row := rows.get(job.key)) and not row.failed}
    return {s: c for s, c in with_base.items() if s.entry.donor in c.eligible or s in unlisted}
