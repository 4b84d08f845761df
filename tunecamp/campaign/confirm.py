"""The confirm stage: admits the stacks, and has every pick measured again on each."""

from __future__ import annotations

from collections.abc import Sequence

from tunecamp.bench.interface import Rig
from tunecamp.campaign.outset import refuse_other_tables, request_hash, what_changed
from tunecamp.campaign.repeats import Repeats
from tunecamp.campaign.workbench import Workbench
from tunecamp.campaign.yardstick import measure_torch
from tunecamp.errors import InputError, suggestion
from tunecamp.store.records import Records
from tunecamp.store.state import TUNING_STACK, StackState

_SWEEP_AGAIN = "Run `tunecamp sweep CAMPAIGN` again; it reuses whatever still applies."


def require_sweep(records: Records) -> None:
    records.require_whole()
    if records.state.picks is None or "sweep" in records.state.unfinished:
        raise InputError(
            f"{records.folder}: the sweep has not finished, or has failures to try again.",
            "Run `tunecamp sweep CAMPAIGN`; it resumes where it stopped.",
        )


def confirm(bench: Workbench, chosen: list[str] | None, without: Sequence[str] = ()) -> None:
    """Stacks confirmed earlier keep their say, unless they are named in `without`."""
    campaign, state = bench.campaign, bench.records.state
    require_sweep(bench.records)
    if state.request != request_hash(campaign):
        raise campaign.fault("what it asks to search has changed since the sweep.", _SWEEP_AGAIN)
    rigs = admit_stacks(bench, chosen, without)

    def stage() -> None:
        Repeats(bench, rigs, state.entries).run()
        measure_torch(bench, rigs[TUNING_STACK])

    bench.run_stage("confirm", stage)


def admit_stacks(
    bench: Workbench, chosen: list[str] | None, without: Sequence[str] = ()
) -> dict[str, Rig]:
    """Opens the stacks, and notes them and the campaign's rule in the state."""
    campaign, records, state = bench.campaign, bench.records, bench.records.state
    refuse_other_tables(records, campaign.donor(), campaign.base())
    others = [name for name in state.stacks if name != TUNING_STACK]
    for name in without:
        if name not in others:
            cause = f"{records.folder}: these records have no other stack '{name}'."
            raise InputError(cause, suggestion(name, others))
    stacks = {name: stack for name, stack in campaign.stacks(chosen).items() if name not in without}
    rigs = bench.open(stacks)
    tuning = rigs[TUNING_STACK]
    if changed := what_changed(state.tuning, StackState(tuning.identity, tuning.instrument)):
        raise InputError(f"{records.folder}: since the sweep, {changed}.", _SWEEP_AGAIN)
    state.rule, state.timing = campaign.contents.rule, campaign.contents.timing
    state.withdrawn_stacks = sorted({*state.withdrawn_stacks, *without} - rigs.keys())
    for name, rig in rigs.items():
        _enrol(bench, name, rig)
    return rigs


def _enrol(bench: Workbench, name: str, rig: Rig) -> None:
    stacks, now = bench.records.state.stacks, StackState(rig.identity, rig.instrument)
    for other, stack in list(stacks.items()):
        if other != name and stack.identity.fingerprint == now.identity.fingerprint:
            stacks[name] = stacks.pop(other)  # The same software under a new name.
    if name in stacks and (changed := what_changed(stacks[name], now)):
        bench.progress.note(f"For stack '{name}', {changed}. It is confirmed again.")
        if stacks[name].identity.fingerprint != now.identity.fingerprint:
            bench.records.state.withdrawn_stacks.append(f"{name} ({stacks[name].identity})")
    elif name in stacks:
        now.rounds = stacks[name].rounds
    stacks[name] = now
