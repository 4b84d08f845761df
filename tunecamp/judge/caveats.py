"""Finds the caveats on a campaign's results, which the summary, report and manifest all list."""

from collections.abc import Iterator, Sequence

from tunecamp.adapters import adapter_named
from tunecamp.errors import first_few
from tunecamp.jobs import config_id
from tunecamp.judge.evidence import unsafe_arms
from tunecamp.judge.rule import concessions
from tunecamp.judge.verdict import Verdict
from tunecamp.notes import Note, NoteKind
from tunecamp.settings import Rule
from tunecamp.store.row import Row
from tunecamp.store.state import State

_NOTABLE_SLOWDOWN = 1.5
BACK_TO_BACK = Note(
    NoteKind.BACK_TO_BACK,
    "Calls were timed back to back. A kernel that uses programmatic dependent launch then overlaps "
    'its own previous call, and looks faster than it is. Set `spacing = "apart"` under [timing] '
    "to measure everything again without that.",
)
CROSS_CHECKED = Note(
    NoteKind.CROSS_CHECKED,
    "These kernels have no reference, so their configs were checked against each other, on one "
    "call for each key. That cannot see a fault that most configs share, one that shows only on "
    "other sizes or values, or an error under 2% of a result's norm. Where configs lay a result "
    "out in different ways, only its set of values or its sum is compared.",
)


def caveats(
    state: State, rows: Sequence[Row], verdicts: Sequence[Verdict], rule: Rule
) -> list[str]:
    """Every caveat, as a sentence or two. `rows` are the rows on which the verdicts rest."""
    claims = [row for row in rows if row.stage == "confirm"]
    return [
        *state.notes,
        *state.sweep_notes,
        *_about_protocol(state, rule),
        *_about_machine(state, claims),
        *_about_cards(state, rows),
        *_about_stacks(state, rows),
        *(
            Note(NoteKind.DROPPED_KEY, f"{v.entry.id} gets no entry: {v.detail}.")
            for v in verdicts
            if v.status == "dropped"
        ),
        *_about_donor(state, verdicts),
        *_about_losses(verdicts, rule),
        *_about_unrepeatable(verdicts),
    ]


def past_wrong_results(
    state: State, wrong: Sequence[Row], verdicts: Sequence[Verdict]
) -> Iterator[str]:
    """Warns of each shipped config that gave a wrong result in rows which no longer count.

    Rows stop counting when the source, the software or the timing changes, and that change may have
    fixed the fault. But a race condition shows only sometimes, so a reviewer should still know.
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
            data = adapter_named(state.kernels.name).hashed_data
            earlier = f"version of the kernels or of {data}" if data else "source of the kernels"
            when = f"under an earlier {earlier} (hash {row.kernels_sha256[:12]})"
        else:
            when = f"on Triton {row.triton}, in measurements that no longer count"
        yield Note(
            NoteKind.PAST_WRONG_RESULT,
            f"The config {row.config}, which ships in {first_few(entries)}, once gave a wrong "
            f"result {when}, for {row.problem}: {row.reason}.",
        )


def _about_unrepeatable(verdicts: Sequence[Verdict]) -> Iterator[str]:
    if entries := [v.entry.id for v in verdicts if v.status == "tuned" and v.repeatable is False]:
        yield Note(
            NoteKind.UNREPEATABLE,
            f"The results of the tuned config of {first_few(entries)} were always within the "
            "tolerance, but did not repeat bit for bit.",
        )


def _about_protocol(state: State, rule: Rule) -> Iterator[str]:
    if any(entry.cross_checked for entry in state.entries):
        yield CROSS_CHECKED
    if state.tuning.rounds is not None and len(state.confirming) == 1:
        yield Note(
            NoteKind.ONE_STACK,
            "The campaign ran on only one stack, so no gain was checked on another release of "
            "Triton or torch. To check, name a second Python environment with --stacks.",
        )
    if state.tuning.instrument.spacing == "back_to_back":
        yield BACK_TO_BACK
    if state.withdrawn_stacks:
        stacks = "; ".join(state.withdrawn_stacks)
        yield Note(
            NoteKind.WITHDRAWN_STACKS,
            f"These stacks were withdrawn, so their measurements do not count: {stacks}.",
        )
    if lax := concessions(rule):
        yield Note(
            NoteKind.LAX_RULE,
            "The rule asks for less than the default, so a gain is less certain. Its settings "
            f"are {'; '.join(lax)}.",
        )
    if state.retried_up_to:
        yield Note(
            NoteKind.RETRIED,
            f"Earlier failures, up to row {state.retried_up_to}, were tried again on request.",
        )


def _about_machine(state: State, claims: Sequence[Row]) -> Iterator[str]:
    if not state.tuning.identity.traits.real_times:
        yield Note(
            NoteKind.INTERPRETED,
            "These times are from Triton's interpreter, and predict nothing about a GPU.",
        )
        return
    if bound := sum(row.host_bound for row in claims):
        yield Note(
            NoteKind.HOST_BOUND,
            f"{bound} of {len(claims)} comparisons timed the host's launch cost, not the kernel.",
        )
    if unwatched := [
        row.baseline_us for row in claims if row.other_processes is None and row.baseline_us
    ]:
        yield Note(
            NoteKind.UNSEEN_PROCESSES,
            "Other processes on the card could not be seen, so a steady load would go unnoticed.",
        )
        if (spread := max(unwatched) / min(unwatched)) >= _NOTABLE_SLOWDOWN:
            yield Note(
                NoteKind.UNSTEADY_MACHINE,
                f"The machine was {spread:.1f}× slower in some runs than in others.",
            )


def _about_cards(state: State, rows: Sequence[Row]) -> Iterator[str]:
    """Warns of rows from another card of the same model, which format 1 cannot prove foreign."""
    named = {stack.identity.card for stack in state.stacks.values()}
    if rows and not state.checkpoint and named.isdisjoint(row.card for row in rows):
        yield Note(
            NoteKind.OTHER_CARD,
            "No measurement is from the card that campaign.json names. Either the finished "
            "campaign was run again on another card, or measurements.parquet is another run's.",
        )


def _about_stacks(state: State, rows: Sequence[Row]) -> Iterator[str]:
    """Warns of a stack on which nothing ran, since it makes every candidate look invalid."""
    for name, stack in state.confirming.items():
        setup = stack.setup
        own = [row for row in rows if row.setup == setup and row.stage != "limit"]
        if own and all(row.status != "ok" for row in own):
            yield Note(
                NoteKind.BROKEN_STACK,
                f"Nothing ran on stack '{name}', not even a control. Repair it and use "
                "--retry-failed, or withdraw it with `confirm --without`.",
            )


def _about_donor(state: State, verdicts: Sequence[Verdict]) -> Iterator[str]:
    """Warns of inherited configs that were wrong, crashed or hung on another shape."""
    kept: dict[str, list[str]] = {}
    for verdict in verdicts:
        if verdict.status == "inherited" and (suspicion := state.pick(verdict.entry).suspicion):
            kept.setdefault(suspicion, []).append(verdict.entry.id)
    for suspicion, entries in kept.items():
        yield Note(
            NoteKind.SUSPECT_DONOR,
            f"The inherited entry {first_few(entries)} keeps a config that failed on another "
            f"shape. The failure was of {suspicion}.",
        )


def _about_losses(verdicts: Sequence[Verdict], rule: Rule) -> Iterator[str]:
    """Warns of tuned entries that lose in some case, as the rule `plain` allows."""
    losses = [
        (worst.gain, f"{verdict.entry.id}, for {worst.case} on stack '{worst.stack}'")
        for verdict in verdicts
        if verdict.reason == "confirmed"
        and (worst := verdict.worst)
        and worst.gain < 1 - rule.max_loss
    ]
    if losses:
        gain, where = min(losses)
        yield Note(
            NoteKind.SLOWER_CASE,
            f"Of the tuned entries, {len(losses)} can be slower than before in some case, which "
            f"this rule allows. The worst is {where}: {gain:.3f}.",
        )
