"""The sweep: searches each entry's configs, and picks what `confirm` will test."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence

from tunecamp.bench.interface import Job
from tunecamp.campaign.board import Board, Move
from tunecamp.campaign.budget import Budget
from tunecamp.campaign.finals import finals
from tunecamp.campaign.outset import Outset
from tunecamp.campaign.same_launches import ADVICE, SAME_AS_DONOR
from tunecamp.campaign.strategies import STRATEGIES, anytime
from tunecamp.campaign.workbench import Workbench
from tunecamp.errors import CheckError
from tunecamp.store.row import SWEEP_STAGES, Key, Row
from tunecamp.store.state import TUNING_STACK, Pick, State

_TITLES = {
    "donor": "Check the donor",
    "coarse": "Search",
    "limit": "Check launch limits",
    "final": "Finals",
}


def sweep(bench: Workbench, budget_s: float | None = None) -> None:
    """Raises CheckError, with everything recorded, if the result cannot become a table."""
    began = bench.clock.now()
    if bench.records.start_over_if_emptied():
        bench.progress.note("The folder's measurements are gone, so everything is measured again.")
    outset = Outset.of(bench)
    entries, notes = outset.plan()
    outset.record(bench, outset.state(entries, notes))
    state = bench.records.state
    for note in notes:
        bench.progress.note(note)
    # A budget that has been spent is not spent again when `run` resumes at a later stage.
    spent = budget_s is not None and state.budget_s == budget_s and "sweep" not in state.unfinished
    if not spent or state.picks is None:
        state.budget_s = budget_s
        bench.run_stage("sweep", lambda: _search(bench, outset, began))
    _refuse_unusable(state)


def _search(bench: Workbench, outset: Outset, began: float) -> None:
    state, step = bench.records.state, 0
    setup = state.tuning.setup
    known = {row.key: row for row in bench.records.rows(SWEEP_STAGES) if row.setup == setup}
    wrong = {
        k._replace(donor_config=None): r for k, r in known.items() if r.status == "wrong_result"
    }
    boards = [
        Board(family, [entry for entry in state.entries if entry.family == name], state.rule)
        for name, family in outset.families.items()
    ]
    budget = None
    if state.budget_s is not None:
        budget = Budget(state.budget_s, began, bench.clock, boards, known, state.search.finalists)

    def measure(jobs: list[Job]) -> None:
        nonlocal step
        if jobs:
            step += 1
            title = f"Sweep {step}: {_TITLES[statistics.mode(job.stage for job in jobs)]}"
            bench.measure(TUNING_STACK, outset.rig, jobs, title, known)

    def answer(jobs: list[Job]) -> Mapping[Key, Row]:
        for job in jobs:  # A wrong result stands, whatever it was paired with.
            if row := wrong.get(job.key._replace(donor_config=None)):
                known[job.key] = row
        if not known and budget is None and state.tuning.instrument.mode != "eager":
            # The donor's few binaries would leave most cores idle while it is checked.
            outset.rig.compiled(jobs)
            outset.rig.compiled(_opening_trials(boards, state))
        for batch in budget.ration(jobs) if budget else [jobs]:
            measure(batch)
        return known

    state.picks = drive([search_family(board, state, budget) for board in boards], answer)
    state.skipped = {b.family.name: dict(b.skipped) for b in boards if b.skipped}
    state.sweep_notes = [note for board in boards for note in board.same_launches.notes()]
    for note in state.sweep_notes:
        bench.progress.note(note)
    complete = state.search.strategy == "exhaustive" and budget is None
    state.suggested = {b.family.name: b.suggestions for b in boards} if complete else {}
    if budget and (over_s := budget.overrun_s):
        bench.progress.note(f"A result that can be confirmed took {over_s:.0f} s over the budget.")


def _opening_trials(boards: Sequence[Board], state: State) -> list[Job]:
    """What the search will ask for first, if every donor works."""
    strategy = STRATEGIES[state.search.strategy]
    trials = []
    for board in boards:
        spare = Board(board.family, board.entries, state.rule)
        spare.targets = [t for t in spare.targets if t.entry.pinned or spare.measures_buckets]
        trials += next(strategy(spare, state.search))
    return trials


def search_family(
    board: Board, state: State, budget: Budget | None = None
) -> Move[dict[str, Pick]]:
    search, finalists = state.search, state.search.finalists
    yield from board.check_donors()
    if budget is None:
        contestants = yield from STRATEGIES[search.strategy](board, search)
    else:
        contestants = yield from anytime(board, search, budget)
        finalists = budget.finalists
    rounds, racing = state.timing.rounds, budget is not None or search.strategy == "race"
    return (yield from finals(board, contestants, finalists, rounds, state.rule, racing))


def drive(
    moves: list[Move[dict[str, Pick]]], answer: Callable[[list[Job]], Mapping[Key, Row]]
) -> dict[str, Pick]:
    """Runs the families' searches in step, so that the compile queue is always long."""
    asked = {move: next(move) for move in moves}
    picks: dict[str, Pick] = {}
    while asked:
        rows = answer([job for batch in asked.values() for job in batch])
        for move in list(asked):
            try:
                asked[move] = move.send(rows)
            except StopIteration as end:
                picks |= end.value
                del asked[move]
    return picks


def _refuse_unusable(state: State) -> None:
    picks = [(entry, state.pick(entry)) for entry in state.entries if entry.choose]
    if lost := [(e, pick) for e, pick in picks if pick.donor_failure and not pick.candidates]:
        entry, pick = lost[0]
        inexact = "wrong_result" in pick.donor_failure and "only some" not in pick.donor_failure
        loosen = " If so large an error is expected, set the family's `tolerance`." * inexact
        raise CheckError(
            f"No config works for {len(lost)} of the entries. For {entry.id}, "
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
