"""The sweep stage, which searches each entry's configs and picks what `confirm` will test."""

import itertools
import statistics
from collections.abc import Mapping
from dataclasses import replace

from tunecamp.campaign.inputs import CampaignInputs
from tunecamp.campaign.run import CampaignRun
from tunecamp.errors import CheckError
from tunecamp.jobs import SWEEP_STAGES, Job, config_id
from tunecamp.judge.evidence import unsafe_arms
from tunecamp.search.budget import Budget
from tunecamp.search.driver import Searches
from tunecamp.search.promising import least_gain_sought
from tunecamp.search.same_launches import ADVICE, SAME_AS_DONOR
from tunecamp.search.state import SearchState
from tunecamp.search.strategies import SEARCH_VERSION, STRATEGIES
from tunecamp.store.state import TUNING_STACK, PlannedEntry, State, SweepResult

_TITLES = {
    "donor": "Check the old configs",
    "coarse": "Search",
    "limit": "Check launch limits",
    "final": "Finals",
}


def sweep(run: CampaignRun, budget_s: float | None = None) -> None:
    """Plans the campaign and runs the search, or resumes it.

    If the result cannot become a table, CheckError is raised after everything has been recorded.
    """
    began = run.clock.now()
    if run.records.start_over_if_emptied():
        run.progress.note("The folder's measurements are gone, so everything is measured again.")
    inputs = CampaignInputs.of(run)
    entries, notes = inputs.plan()
    earlier_gain = least_gain_sought(run.records.state.rule) if run.records.started else None
    inputs.record(run, inputs.state(entries, notes))
    state = run.records.state
    for note in notes:
        run.progress.note(note)
    finished = state.picks is not None and "sweep" not in state.unfinished
    # A finished search usually runs again, and finds every row stored. One that had a budget would
    # spend it again, and one of an earlier version would now take other steps, so their picks stay.
    older = state.search_version != SEARCH_VERSION and least_gain_sought(state.rule) == earlier_gain
    if not (finished and state.budget_s == budget_s and (budget_s is not None or older)):
        state.budget_s = budget_s
        run.run_stage("sweep", lambda: _search(run, inputs, entries, began))
    _refuse_unusable(state)


def _search(
    run: CampaignRun, inputs: CampaignInputs, planned: list[PlannedEntry], began: float
) -> None:
    """Runs the search on the bench, and puts its picks and notes in the state."""
    state, steps = run.records.state, itertools.count(1)
    # The search may choose an entry's `donor`, and must not find that choice if it starts again.
    state.entries = [replace(entry) for entry in planned]
    votes = {(e.family, e.claim[0].id, config_id(c)) for e in planned for c in e.listed}
    known = run.bench.known(state.tuning.setup, SWEEP_STAGES)
    wrong = {
        k._replace(donor_config=None): r for k, r in known.items() if r.status == "wrong_result"
    }
    families = [
        SearchState(view, [entry for entry in state.entries if entry.family == name], state.rule)
        for name, view in inputs.families.items()
    ]
    unsafe = [row for row in known.values() if any(unsafe_arms(row))]
    for each in families:
        each.remember(unsafe)
    budget = None
    if state.budget_s is not None:
        budget = Budget(state.budget_s, began, run.clock, families, known, state.search.finalists)

    widen = inputs.campaign.contents.widen
    searches = Searches(families, state.search, state.timing.rounds, budget, widen)
    # A budget may drop jobs, and in eager mode the compilers would slow the launches being timed.
    compiles_ahead = budget is None and state.tuning.instrument.mode != "eager"
    if compiles_ahead and not known:
        # Checking the donor needs few compiles and would leave most cores idle, so the search's
        # first trials are queued for compiling too.
        inputs.runner.compiled(searches.jobs)
        inputs.runner.compiled([job for each in families for job in _first_trials(each, state)])

    unanswered: list[str] = []

    def advance(*names: str) -> None:
        """Lets these families choose their next jobs, which compile while others are timed."""
        for name in names:
            unanswered.remove(name)
            searches.advance(name, known)
        if compiles_ahead:
            further = (
                searches.waiting.get(n) or _confirming(n, state, searches.picks) for n in names
            )
            inputs.runner.compiled([j for jobs in further for j in jobs if j.key not in known])

    def measure(jobs: list[Job]) -> None:
        # A config that gave a wrong result is not tried again beside another donor config.
        for job in jobs:
            if row := wrong.get(job.key._replace(donor_config=None)):
                run.bench.known(state.tuning.setup, [job.stage])[job.key] = row
        # A budget never cuts a vote short, or a config could ship unchecked.
        voting = [job for job in jobs if (job.family, job.case.id, job.key.config) in votes]
        rest = [job for job in jobs if (job.family, job.case.id, job.key.config) not in votes]
        batches = itertools.chain([voting], budget.batches(rest)) if budget else [jobs]
        for batch in filter(None, batches):
            # Only a step that has something to measure is shown, so only that takes a number.
            step = next(steps) if any(job.key not in known for job in batch) else 0
            title = f"Sweep {step}: {_TITLES[statistics.mode(job.stage for job in batch)]}"
            run.bench.measure(TUNING_STACK, batch, title, advance if compiles_ahead else None)

    while searches.waiting:
        unanswered.extend(searches.waiting)
        measure(searches.jobs)
        # A fleet shares out each list of jobs among its hosts, so the rest go in one, as they will
        # when they are measured.
        advance(*unanswered)
    state.picks = searches.picks
    state.search_version = SEARCH_VERSION
    state.skipped = {s.family.name: dict(s.skipped) for s in families if s.skipped}
    state.sweep_notes = [
        note for each in families for note in (*each.notes, *each.same_launches.notes())
    ]
    for note in state.sweep_notes:
        run.progress.note(note)
    cross_checked = any(entry.cross_checked for entry in state.entries)
    complete = state.search.strategy == "exhaustive" and budget is None and not cross_checked
    state.suggested = {s.family.name: s.suggestions for s in families} if complete else {}
    if budget and (over_s := budget.overrun_s):
        run.progress.note(f"A result that can be confirmed took {over_s:.0f} s over the budget.")


def _first_trials(family: SearchState, state: State) -> list[Job]:
    """Returns the jobs that a family's search will ask for first if every donor config works."""
    if any(entry.cross_checked for entry in family.entries):
        listed = ((entry, config) for entry in family.entries for config in entry.listed)
        return [Job("coarse", e.family, e.claim[0], config) for e, config in listed]
    copy = SearchState(family.family, family.entries, state.rule)
    copy.searches = [s for s in copy.searches if s.entry.pinned or copy.measures_buckets]
    return next(STRATEGIES[state.search.strategy](copy, state.search))


def _confirming(family: str, state: State, picks: Mapping[str, SweepResult]) -> list[Job]:
    """Returns jobs for the binaries that confirming a family's picks will need."""
    return [
        Job("confirm", family, case, config)
        for entry in state.entries
        if entry.family == family and entry.id in picks
        for config in picks[entry.id].candidates[:1]
        for case in entry.hold
    ]


def _refuse_unusable(state: State) -> None:
    """Raises CheckError if an entry has no working config, or if nothing could be tuned at all."""
    picks = [(entry, state.pick(entry)) for entry in state.entries if entry.choose]
    if broken := [(e, pick) for e, pick in picks if pick.donor_failure and not pick.candidates]:
        entry, pick = broken[0]
        inexact = "wrong_result" in pick.donor_failure and "only some" not in pick.donor_failure
        loosen = " If so large an error is expected, set the family's `tolerance`." * inexact
        raise CheckError(
            f"No config works for {len(broken)} of the entries. For {entry.id}, "
            f"{pick.donor_failure}, and {pick.remark}.",
            f"Correct the kernel or widen [space].{loosen} If the machine was at fault, add "
            "--retry-failed.",
        )
    measured = [(entry, pick) for entry, pick in picks if not pick.unmeasured]
    if measured and all(pick.remark == SAME_AS_DONOR for _, pick in measured):
        cause = f"Nothing could be tuned. For {measured[0][0].id}, {SAME_AS_DONOR}."
        raise CheckError(cause, ADVICE)
    if all(pick.unmeasured for _, pick in picks):
        raise CheckError(
            f"Nothing could be measured. For {picks[0][0].id}, {picks[0][1].unmeasured}.",
            "Check the machine with `tunecamp doctor`, then add --retry-failed.",
        )
