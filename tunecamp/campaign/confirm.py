"""The confirm stage, which measures each of the sweep's picks again on every stack."""

from collections.abc import Sequence

from tunecamp.campaign.repeats import Repeats
from tunecamp.campaign.resume import refuse_other_tables, request_hash, what_changed
from tunecamp.campaign.run import CampaignRun
from tunecamp.campaign.time_torch import measure_torch
from tunecamp.errors import InputError, suggestion
from tunecamp.runners.interface import Runner
from tunecamp.store.records import Records
from tunecamp.store.state import TUNING_STACK, StackState

_SWEEP_AGAIN = "Run `tunecamp sweep CAMPAIGN` again; it reuses whatever still applies."


def _require_sweep(records: Records) -> None:
    records.require_whole()
    if records.state.picks is None or "sweep" in records.state.unfinished:
        raise InputError(
            f"{records.folder}: the sweep has not finished, or has failures to try again.",
            "Run `tunecamp sweep CAMPAIGN`; it resumes where it stopped.",
        )


def confirm(run: CampaignRun, chosen: list[str] | None, without: Sequence[str] = ()) -> None:
    """Confirms the picks on the chosen stacks, or on all of the campaign's if `chosen` is None.

    Stacks that were confirmed earlier still count towards verdicts, unless `without` names them.
    """
    campaign, state = run.campaign, run.records.state
    _require_sweep(run.records)
    if state.request != request_hash(campaign):
        raise campaign.fault("what it asks to search has changed since the sweep.", _SWEEP_AGAIN)
    runners = open_stacks(run, chosen, without)

    def stage() -> None:
        Repeats(run, runners, state.entries).run()
        measure_torch(run)

    run.run_stage("confirm", stage)


def open_stacks(
    run: CampaignRun, chosen: list[str] | None, without: Sequence[str] = ()
) -> dict[str, Runner]:
    """Starts the stacks, and records them and the campaign's rule in the state."""
    campaign, records, state = run.campaign, run.records, run.records.state
    refuse_other_tables(records, campaign.donor(), campaign.base())
    others = [name for name in state.stacks if name != TUNING_STACK]
    for name in without:
        if name not in others:
            cause = f"{records.folder}: these records have no other stack '{name}'."
            raise InputError(cause, suggestion(name, others))
    stacks = {name: stack for name, stack in campaign.stacks(chosen).items() if name not in without}
    runners = run.open(stacks)
    tuning = runners[TUNING_STACK]
    if changed := what_changed(run, state.tuning, StackState(tuning.identity, tuning.instrument)):
        raise InputError(f"{records.folder}: since the sweep, {changed}.", _SWEEP_AGAIN)
    state.rule, state.timing = campaign.contents.rule, campaign.contents.timing
    state.withdrawn_stacks = sorted({*state.withdrawn_stacks, *without} - runners.keys())
    for name, runner in runners.items():
        _record_stack(run, name, runner)
    return runners


def _record_stack(run: CampaignRun, name: str, runner: Runner) -> None:
    """Puts a stack in the state. If it has changed since it was recorded, it must confirm again."""
    stacks, now = run.records.state.stacks, StackState(runner.identity, runner.instrument)
    for other, stack in list(stacks.items()):
        if other != name and stack.identity.fingerprint == now.identity.fingerprint:
            stacks[name] = stacks.pop(other)  # This is the same software under a new name.
    if name in stacks and (changed := what_changed(run, stacks[name], now)):
        run.progress.note(f"For stack '{name}', {changed}. It is confirmed again.")
        if stacks[name].identity.fingerprint != now.identity.fingerprint:
            run.records.state.withdrawn_stacks.append(f"{name} ({stacks[name].identity})")
    elif name in stacks:
        now.rounds = stacks[name].rounds
    stacks[name] = now
