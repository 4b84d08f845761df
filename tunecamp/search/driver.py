"""Runs the whole search, from checking the donor's configs to the finals."""

from collections.abc import Callable, Mapping, Sequence

from tunecamp.jobs import Job, Key
from tunecamp.search.budget import Budget
from tunecamp.search.finals import finals
from tunecamp.search.state import SearchState, SearchStep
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
) -> dict[str, SweepResult]:
    """Searches every family, and returns each entry's result by the entry's id.

    `measure` turns jobs into rows, and each job of the finals takes `rounds` rounds. The families
    take their steps together, so that the compile queue is always long.
    """
    coroutines = (_search(state, settings, rounds, budget) for state in states)
    pending = {coroutine: next(coroutine) for coroutine in coroutines}
    results: dict[str, SweepResult] = {}
    while pending:
        rows = measure([job for batch in pending.values() for job in batch])
        for coroutine in list(pending):
            try:
                pending[coroutine] = coroutine.send(rows)
            except StopIteration as end:
                results |= end.value
                del pending[coroutine]
    return results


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
