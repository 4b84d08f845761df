"""Chooses the configs of entries that have neither a donor nor a reference, from a family's list.

The listed configs first vote. One of them is the reference, and the trial of each other config
checks it against that one. If the reference turns out to be in the minority, the first config that
disagreed with it takes its place. The fastest configs of the majority then go to the finals.

The choice follows from the rows alone, so the audit makes it again from the stored ones.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tunecamp.errors import first_few
from tunecamp.family import Config
from tunecamp.jobs import UNSAFE, Job, Key, Stage, config_id
from tunecamp.judge.evidence import unsafe_arms
from tunecamp.judge.stats import row_gain, standard_error, tie_margin
from tunecamp.notes import Note, NoteKind
from tunecamp.render.text import config_text, counted
from tunecamp.search.scores import quickest
from tunecamp.search.state import TRIAL_ROUNDS, SearchStep, together
from tunecamp.store.row import Row
from tunecamp.store.state import PlannedEntry

_FINALIST_MARGIN = 1.08
"""Every config whose trial was within this factor of the best is a finalist, since it may tie."""
_LEAST_TIE = 0.01
"""One process's rounds do not show how times vary between processes, so this much always ties."""
_MOST_TIE = 0.05
"""A larger gap never ties, so that a noisy machine does not simply get the first config."""
_MOST_NAMED = 8


@dataclass
class Choice:
    """The vote on one entry, and its outcome. Its dicts are by config id."""

    entry: PlannedEntry
    reference: Config | None = None
    """The config that the others were last checked against."""
    agreeing: dict[str, float] = field(default_factory=dict)
    """The gain over the reference of each config that agrees with it, including its own."""
    rearranged: dict[str, float] = field(default_factory=dict)
    """The same for the configs that give the same results in another layout."""
    mixed_layouts: bool = False
    """Whether no one layout had a majority, so that `agreeing` holds configs of several."""
    changes_nothing: bool = False
    """Whether the reference leaves every tensor as it was, so that agreement shows little."""
    disagreeing: dict[str, str] = field(default_factory=dict)
    """The configs with other results than the reference's, each with the difference."""
    failed: dict[str, Row] = field(default_factory=dict)
    """The configs that gave no result, or that disagree with themselves. They have no vote."""
    config: Config | None = None
    """The chosen config, or None if the entry is to be left out."""
    remark: str = ""

    @property
    def has_majority(self) -> bool:
        return len(self.agreeing) + len(self.rearranged) > len(self.disagreeing)

    @property
    def has_one_layout(self) -> bool:
        """Whether the configs that have the reference's own layout are a majority."""
        return len(self.agreeing) > len(self.rearranged) + len(self.disagreeing)

    @property
    def eligible(self) -> list[Config]:
        """The listed configs that may ship, in their order."""
        return [config for config in self.entry.listed if config_id(config) in self.agreeing]

    def job(self, stage: Stage, config: Config, rounds: int = TRIAL_ROUNDS) -> Job:
        reference = None if stage == "donor" else self.reference
        return Job(stage, self.entry.family, self.entry.claim[0], config, reference, rounds)

    def notes(self) -> list[str]:
        """Names the configs that gave wrong results, and those that could not be compared."""
        unsafe = {
            key: f"{row.status}: {row.reason}"
            for key, row in self.failed.items()
            if row.status in (*UNSAFE, "disagrees")
        }
        raised = {
            key: row.reason or row.status
            for key, row in self.failed.items()
            if row.status == "launch_error"
        }
        groups = {
            "disagree with the majority": self.disagreeing if self.config is not None else {},
            "are unsafe": unsafe,
            "raise an error": raised,
        }
        notes: list[str] = [
            Note(
                NoteKind.FAILED_CONFIGS,
                f"For {self.entry.id}, these configs {what}, and do not ship: {names}.",
            )
            for what, causes in groups.items()
            if (names := self._named(causes))
        ]
        if names := self._named(dict.fromkeys(self.rearranged, "another layout")):
            notes.append(
                Note(
                    NoteKind.OTHER_LAYOUT,
                    f"For {self.entry.id}, these configs are not wrong, but cannot be compared "
                    f"closely, and do not ship: {names}.",
                )
            )
        if self.mixed_layouts and self.config is not None:
            notes.append(
                Note(
                    NoteKind.MIXED_LAYOUTS,
                    f"For {self.entry.id}, no layout of the results has a majority, so the configs "
                    "agree only in their values or totals. One that puts its values in the wrong "
                    f"places would pass. Check your program with {config_text(self.config)}.",
                )
            )
        if self.changes_nothing and self.config is not None:
            notes.append(
                Note(
                    NoteKind.UNCHANGED_TENSORS,
                    f"For {self.entry.id}, the captured call changes no tensor, so a config that "
                    "skips work would pass. It may be a warm-up on zeros. Capture a run whose "
                    "first call has real data, into a new folder.",
                )
            )
        return notes

    def _named(self, causes: Mapping[str, str]) -> str:
        """The first few of the listed configs that have a cause, each with its cause."""
        listed = ((config, causes.get(config_id(config))) for config in self.entry.listed)
        named = [f"{config_text(config)} ({why})" for config, why in listed if why]
        return first_few(named, _MOST_NAMED)


def choose(
    entries: Sequence[PlannedEntry], finalists: int, rounds: int
) -> SearchStep[list[Choice]]:
    """Makes the choice for each of one family's entries."""
    choices = [Choice(entry) for entry in entries]
    yield from together(map(_vote, choices))
    finals: dict[Key, Row] = {}
    while True:
        _drop_unsafe(choices)
        jobs = [(choice, _final_jobs(choice, finalists, rounds)) for choice in choices]
        if not (new := [(c, job) for c, each in jobs for job in each if job.key not in finals]):
            break
        rows = yield [job for _, job in new]
        for choice, job in new:
            if (row := rows.get(job.key)) and row_gain(row):
                finals[job.key] = row
            else:  # The next config takes its place in the finals.
                del choice.agreeing[job.key.config]
                choice.failed |= {job.key.config: row} if row else {}
    for choice, its_jobs in jobs:
        _pick(choice, [(job.config, finals[job.key]) for job in its_jobs])
    return choices


def _vote(choice: Choice) -> SearchStep[None]:
    """Looks for a reference that most of the working configs agree with."""
    listed = {config_id(config): config for config in choice.entry.listed}
    waiting, outvoted = list(listed), list[str]()
    while len(waiting) > len(outvoted):
        reference = waiting.pop(0)
        # Those that were outvoted are checked again, to find how they differ from this one.
        if not (
            yield from _poll(choice, listed[reference], [listed[k] for k in waiting + outvoted])
        ):
            continue
        if choice.has_majority:
            break
        outvoted += [
            key for key in (reference, *waiting) if key in choice.agreeing | choice.rearranged
        ]
        waiting = [key for key in waiting if key in choice.disagreeing]
    else:
        choice.remark = _why_no_majority(choice)
        choice.agreeing, choice.rearranged = {}, {}
        return
    if len(choice.rearranged) > len(choice.agreeing) + len(choice.disagreeing):
        # Most configs have another layout than the reference, and may all have the same one.
        other = next(iter(choice.rearranged))
        rest = [
            config for key, config in listed.items() if key != other and key not in choice.failed
        ]
        second = Choice(choice.entry, failed=choice.failed)
        if (yield from _poll(second, listed[other], rest)) and second.has_one_layout:
            vars(choice).update(vars(second))
    # Equal sums or equal sets of values are weak evidence, so they are relied on only if no one
    # layout has a majority.
    if not choice.has_one_layout:
        choice.mixed_layouts = True
        choice.agreeing, choice.rearranged = choice.agreeing | choice.rearranged, {}


def _poll(choice: Choice, reference: Config, others: Sequence[Config]) -> SearchStep[bool]:
    """Sorts configs by how they compare with a reference. Returns False if that one fails."""
    alone = choice.job("donor", reference)
    if (row := (yield [alone]).get(alone.key)) is None or row.status != "ok":
        choice.failed |= {alone.key.config: row} if row else {}
        return False
    # The row of a reference that is fine has a reason only if it changed nothing.
    choice.reference, choice.changes_nothing = reference, bool(row.reason)
    trials = [choice.job("coarse", config) for config in others]
    found = yield trials
    rows = [found[job.key] for job in trials if job.key in found]
    if row := next((row for row in rows if row.donor_status not in (None, "ok")), None):
        status, reason = row.donor_status or row.status, row.donor_reason
        failure = replace(row, config=alone.key.config, status=status, reason=reason)
        choice.failed[alone.key.config] = failure
        return False
    choice.agreeing, choice.rearranged, choice.disagreeing = {alone.key.config: 1.0}, {}, {}
    for row in rows:
        if row.status == "disagrees":
            choice.disagreeing[row.config] = row.reason or ""
        elif gain := row_gain(quickest(row)):
            # A row that is fine has a reason only if its config has another layout.
            (choice.rearranged if row.reason else choice.agreeing)[row.config] = gain
        else:
            choice.failed[row.config] = row
    return True


def _why_no_majority(choice: Choice) -> str:
    if choice.disagreeing:
        key, difference = next(iter(choice.disagreeing.items()))
        named = next(config for config in choice.entry.listed if config_id(config) == key)
        return f"no majority of its configs agree; for one, {config_text(named)}: {difference}"
    cause = "none of its configs works"
    if not (rows := list(choice.failed.values())):
        return cause
    if all(row.status == "crashed" for row in rows):
        cause += "; they all crash, as they would if a captured tensor held addresses"
    return f"{cause}; the first: {rows[0].status} ({rows[0].reason})"


def _drop_unsafe(choices: Sequence[Choice]) -> None:
    """Bars from every entry the configs that crashed, hung or were unrepeatable on any of them."""
    rows = (row for choice in choices for row in choice.failed.values())
    for arm in [arm for row in rows for arm in unsafe_arms(row)]:
        for choice in choices:
            if choice.agreeing.pop(arm.config, None):
                choice.failed[arm.config] = arm


def _final_jobs(choice: Choice, finalists: int, rounds: int) -> list[Job]:
    """The jobs for the configs that did best in their trials, in the order of the list."""
    gains = sorted(choice.agreeing.values(), reverse=True)
    least = min(gains[:finalists][-1], gains[0] / _FINALIST_MARGIN) if gains else 0.0
    close = [config for config in choice.eligible if choice.agreeing[config_id(config)] >= least]
    return [choice.job("final", config, rounds) for config in close]


def _pick(choice: Choice, finals: Sequence[tuple[Config, Row]]) -> None:
    """Chooses the first finalist that is within the noise of the fastest."""
    if not finals:
        choice.remark = choice.remark or "none of its configs came through the finals"
        return
    # The reference is timed against itself, so its gain is known to be 1.
    results = [
        (
            config,
            0.0 if config == choice.reference else math.log(row_gain(row) or 1),
            standard_error(row),
        )
        for config, row in finals
    ]
    _, best, best_error = max(results, key=lambda result: result[1])
    tied = [
        config
        for config, log_gain, error in results
        if best - log_gain <= max(_LEAST_TIE, min(_MOST_TIE, tie_margin(error, best_error)))
    ]
    choice.config = tied[0]
    agree = f"{len(choice.agreeing)} of {counted(len(choice.entry.listed), 'listed config')} agree"
    agree += " but for their layout" if choice.mixed_layouts else ""
    tie = f"the first of {len(tied)} that tie for fastest" if len(tied) > 1 else "the fastest"
    alone = len(choice.agreeing) == 1
    choice.remark = "no other config checks this one" if alone else f"{agree}, and this is {tie}"
