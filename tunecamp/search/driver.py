"""Runs the whole search, from checking the donor's configs to the finals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tunecamp.family import own_parameters
from tunecamp.jobs import Job, Key, config_id
from tunecamp.search.budget import Budget
from tunecamp.search.choice import Choice, choose
from tunecamp.search.entry import EntrySearch
from tunecamp.search.finals import finals
from tunecamp.search.state import SearchState, SearchStep
from tunecamp.search.strategies import STRATEGIES, anytime
from tunecamp.settings import Search
from tunecamp.store.row import Row
from tunecamp.store.state import SweepResult


class Searches:
    """The searches of all the families, each of which waits for the rows of its next jobs.

    A family's steps depend only on its own rows, so the families may advance in any order.
    """

    def __init__(
        self,
        states: Sequence[SearchState],
        settings: Search,
        rounds: int,
        budget: Budget | None = None,
        widen: bool = False,
    ) -> None:
        """Each job of the finals takes `rounds` rounds.

        `widen` lets cross-checked families go beyond their listed configs.
        """
        self._steps = {
            state.family.name: _search_listed(state, settings, rounds, budget, widen)
            if any(entry.cross_checked for entry in state.entries)
            else _search(state, settings, rounds, budget)
            for state in states
        }
        self.waiting = {family: next(step) for family, step in self._steps.items()}
        """The next jobs of each family whose search has not ended."""
        self.picks: dict[str, SweepResult] = {}
        """The results of the searches that have ended, by the entry's id."""

    @property
    def jobs(self) -> list[Job]:
        """The next jobs of all the families, which together keep the compile queue long."""
        return [job for jobs in self.waiting.values() for job in jobs]

    def advance(self, family: str, rows: Mapping[Key, Row]) -> None:
        """Gives a family the rows of its jobs. It then waits for further ones, or has ended."""
        try:
            while not (jobs := self._steps[family].send(rows)):
                pass
        except StopIteration as end:
            self.picks |= end.value
            del self.waiting[family]
        else:
            self.waiting[family] = jobs


def search_all(
    states: Sequence[SearchState],
    settings: Search,
    rounds: int,
    measure: Callable[[list[Job]], Mapping[Key, Row]],
) -> dict[str, SweepResult]:
    """Runs the searches to their end, with `measure` turning their jobs into rows."""
    searches = Searches(states, settings, rounds)
    while searches.waiting:
        rows = measure(searches.jobs)
        for family in list(searches.waiting):
            searches.advance(family, rows)
    return searches.picks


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
