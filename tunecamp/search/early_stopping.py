"""Stops a config's trials after half of its entry's cases, if it is unlikely to become the leader.

A bucket is tried on several shapes, and an entry may serve several layouts. Most configs that lose
show it on the first of them, and each further case would cost a timing and often a compile.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from tunecamp.family import Config
from tunecamp.jobs import Job, config_id
from tunecamp.judge.stats import geomean
from tunecamp.search.entry import EntrySearch
from tunecamp.search.scores import trial_gains
from tunecamp.search.state import TRIAL_ROUNDS, SearchState, SearchStep
from tunecamp.store.row import Row

_LEAST_KNOWN = 3
"""With fewer complete trials than this, too little is known of what is possible on a case."""
_HOPED_FOR = 1.05
"""A config is assumed to beat the best gain so far by this factor on each case that it lacks."""


def run_trials_stopping_early(
    state: SearchState, proposed: Mapping[EntrySearch, Iterable[Config]]
) -> SearchStep[None]:
    """Does the work of `SearchState.run_trials`. A stopped config gets an estimate, not a score."""
    fresh = {search: state.worth_trying(search, configs) for search, configs in proposed.items()}
    early = {
        (search, config_id(config)): _first_jobs(search, config)
        for search, configs in fresh.items()
        for config in configs
    }
    stopped: dict[EntrySearch, dict[str, list[Row]]] = {}
    if any(len(jobs) < len(search.trial_cases) for (search, _), jobs in early.items()):
        # The jobs of one case are adjacent, so that they share its reference result.
        rows_by_key = yield sorted(chain(*early.values()), key=lambda job: job.case.id)
        for (search, key), jobs in early.items():
            rows = [rows_by_key[job.key] for job in jobs]
            if estimate := _losing_score(state, search, trial_gains(rows)):
                search.tried[key], search.estimates[key] = jobs[0].config, estimate
                stopped.setdefault(search, {})[key] = rows
                for job, row in zip(jobs, rows, strict=True):
                    state.same_launches.add(search.entry.id, job.config, job.donor, row)
    # The rows of the first jobs are stored, so they are not measured again.
    yield from state.run_trials(fresh)
    state.note_spills(stopped)


def _first_jobs(search: EntrySearch, config: Config) -> list[Job]:
    """The trials on the first half of the entry's cases, or on all if none can be left out."""
    cases = search.trial_cases
    if len(search.gains) >= _LEAST_KNOWN and not search.donor_failure:
        cases = cases[: len(cases) // 2]
    return [search.job("coarse", case, config, TRIAL_ROUNDS) for case in cases]


def _losing_score(state: SearchState, search: EntrySearch, gains: Sequence[float]) -> float | None:
    """Estimates the score of a config with these first gains, or returns None if it may lead.

    The estimate assumes that the config trails the leader as much on the other cases.
    """
    cases = len(search.trial_cases)
    if len(gains) == cases or not all(gains):
        return None
    trusted = (search.gains[key] for key in state.ranked_keys(search) if key in search.gains)
    known = [[1.0] * cases, *trusted]  # The donor's config has a gain of 1 everywhere.
    leader = max(known, key=geomean)
    hoped_for = [_HOPED_FOR * max(each) for each in zip(*known, strict=True)][len(gains) :]
    if geomean([*gains, *hoped_for]) >= geomean(leader):
        return None
    return geomean(leader) * geomean(gains) / geomean(leader[: len(gains)])
