"""What limits a campaign's claims. The summary, the report and the manifest all say these."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tunecamp.judge.evidence import unsafe_arms
from tunecamp.judge.rule import concessions
from tunecamp.judge.verdict import Verdict
from tunecamp.settings import Rule
from tunecamp.store.row import Row
from tunecamp.store.state import State, config_id

_OTHER_SPEED = 1.5
BACK_TO_BACK = (
    "Calls were timed back to back. A kernel that uses programmatic dependent launch then overlaps "
    'its own previous call, and looks faster than it is. Set `spacing = "apart"` under [timing] '
    "to measure everything again without that."
)


def caveats(
    state: State, rows: Sequence[Row], verdicts: Sequence[Verdict], rule: Rule
) -> list[str]:
    claims = [row for row in rows if row.stage == "confirm"]
    return [
        *state.notes,
        *state.sweep_notes,
        *_of_protocol(state, rule),
        *_of_machine(state, claims),
        *_of_stacks(state, rows),
        *_of_donor(state, verdicts),
        *_of_losses(verdicts, rule),
        *_of_unrepeatable(verdicts),
    ]


def once_wrong(state: State, wrong: Sequence[Row], verdicts: Sequence[Verdict]) -> Iterator[str]:
    """A wrong result does not count once the source, software or timing has changed.

    The change may have been the fix. But a race shows only sometimes, so a reviewer is told.
    """
    current = {stack.setup for stack in state.confirming.values()}
    arms = {
        (arm.family, arm.config): arm
        for row in wrong
        if row.setup not in current
        for arm in unsafe_arms(row)
        if arm.status == "wrong_result"
    }
    holders: dict[tuple[str, str], list[str]] = {}
    for verdict in verdicts:
        if (config := (verdict.entry.family, config_id(verdict.config))) in arms:
            holders.setdefault(config, []).append(verdict.entry.id)
    for config, entries in holders.items():
        row = arms[config]
        if row.kernels_sha256 != state.kernels.sha256:
            when = f"under an earlier source of the kernels (hash {row.kernels_sha256[:12]})"
        else:
            when = f"on Triton {row.triton}, in measurements that no longer count"
        yield (
            f"The config {row.config}, which ships in {_first_of(entries)}, once gave a wrong "
            f"result {when}, for {row.problem}: {row.reason}."
        )


def _first_of(entries: Sequence[str]) -> str:
    return entries[0] + (f" and {len(entries) - 1} more" if len(entries) > 1 else "")


def _of_unrepeatable(verdicts: Sequence[Verdict]) -> Iterator[str]:
    if entries := [v.entry.id for v in verdicts if v.status == "tuned" and v.repeatable is False]:
        yield (
            f"The results of the tuned config of {_first_of(entries)} were always within the "
            "tolerance, but did not repeat bit for bit."
        )


def _of_protocol(state: State, rule: Rule) -> Iterator[str]:
    if state.tuning.rounds is not None and len(state.confirming) == 1:
        yield "One stack only: no gain was checked on other software."
    if state.tuning.instrument.spacing == "back_to_back":
        yield BACK_TO_BACK
    if state.withdrawn_stacks:
        yield f"Withdrawn, and with no say in verdicts: {'; '.join(state.withdrawn_stacks)}."
    if lax := concessions(rule):
        yield f"The rule asks for less than the default: {'; '.join(lax)}."
    if state.retried_up_to:
        yield f"Failures up to row {state.retried_up_to} were tried again on request."


def _of_machine(state: State, claims: Sequence[Row]) -> Iterator[str]:
    if state.tuning.identity.backend == "cpu":
        yield "These times are from Triton's interpreter, and predict nothing about a GPU."
        return
    if bound := sum(row.host_bound for row in claims):
        yield f"{bound} of {len(claims)} comparisons timed the host's launch cost, not the kernel."
    if blind := [
        row.baseline_us for row in claims if row.other_processes is None and row.baseline_us
    ]:
        yield "Other processes on the card could not be seen, so a steady load would go unnoticed."
        if (spread := max(blind) / min(blind)) >= _OTHER_SPEED:
            yield f"The machine was {spread:.1f}× slower in some runs than in others."


def _of_stacks(state: State, rows: Sequence[Row]) -> Iterator[str]:
    """A stack that is itself broken rejects every candidate, and they would get the blame."""
    for name, stack in state.confirming.items():
        setup = stack.setup
        own = [row for row in rows if row.setup == setup and row.stage != "limit"]
        if own and all(row.status != "ok" for row in own):
            yield (
                f"Nothing ran on stack '{name}', not even a control. Repair it and use "
                "--retry-failed, or withdraw it with `confirm --without`."
            )


def _of_donor(state: State, verdicts: Sequence[Verdict]) -> Iterator[str]:
    kept: dict[str, list[str]] = {}
    for verdict in verdicts:
        if verdict.status == "inherited" and (suspicion := state.pick(verdict.entry).suspicion):
            kept.setdefault(suspicion, []).append(verdict.entry.id)
    for suspicion, entries in kept.items():
        yield f"Inherited by {_first_of(entries)} is {suspicion}."


def _of_losses(verdicts: Sequence[Verdict], rule: Rule) -> Iterator[str]:
    """The rule `plain` looks at one dtype and layout only."""
    losses = [
        (worst.gain, f"{verdict.entry.id}, for {worst.case} on stack '{worst.stack}'")
        for verdict in verdicts
        if verdict.reason == "confirmed"
        and (worst := verdict.worst)
        and worst.gain < 1 - rule.max_loss
    ]
    if losses:
        gain, where = min(losses)
        yield f"Tuned entries that lose somewhere: {len(losses)}. The worst is {where}: {gain:.3f}."
