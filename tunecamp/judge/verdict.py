"""What became of an entry, and why."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from tunecamp.family import Config
from tunecamp.judge.rule import Condition, Failed
from tunecamp.store.state import PlannedEntry

Standing: TypeAlias = Literal["tuned", "inherited", "pending", "unresolved"]
"""`pending` waits for measurements; `unresolved` has no config that works, not even the donor's."""

Reason: TypeAlias = (
    Condition
    | Literal[
        "confirmed",
        "voted",
        "replaces_invalid_donor",
        "no_better_candidate",
        "too_few_votes",
        "inherit_by_rule",
        "no_valid_config",
        "not_confirmed",
    ]
)

MEANINGS: dict[Reason, str] = {
    "no_better_candidate": "the search found nothing faster than the donor's config",
    "repeat_not_faster": "the candidate did not gain in every repeat",
    "below_bar": "its median gain is under the bar",
    "regresses_on_other_stack": "it loses on another stack",
    "regresses_in_other_case": "it loses in another dtype, layout or held-out shape",
    "invalid": "it fails to compile, launch or pass the check",
    "invalid_on_other_stack": "it fails to compile, launch or pass the check on another stack",
    "unsafe_on_other_shape": "it gave a wrong result, crashed or hung on another shape",
    "too_few_controls": "the noise of its band is not known well enough",
    "not_measured": "the entry could not be timed",
    "too_few_votes": "too few confirmed pins agree on a config",
    "inherit_by_rule": "the rule leaves buckets alone",
    "no_valid_config": "no config works, not even the donor's",
    "not_confirmed": "repeats are still to be made",
}
"""Of the reasons for which an entry is not tuned."""


@dataclass(frozen=True)
class StackGain:
    """A candidate's claim as one stack saw it. The resources are those of its first case."""

    gain: float
    interval: tuple[float, float] | None
    repeats: list[float]
    registers: int | None
    spills: int | None
    donor_registers: int | None
    donor_spills: int | None


@dataclass(frozen=True)
class CaseGain:
    stack: str
    case: str
    gain: float
    interval: tuple[float, float] | None
    time_us: float
    donor_time_us: float


@dataclass(frozen=True)
class Verdict:
    entry: PlannedEntry
    status: Standing
    reason: Reason
    detail: str = ""
    candidate: Config | None = None
    failed: list[Failed] = field(default_factory=list)
    bar: float | None = None
    stacks: dict[str, StackGain] = field(default_factory=dict)
    cases: list[CaseGain] = field(default_factory=list)
    voters: list[str] = field(default_factory=list)
    repeatable: bool | None = None
    """Whether the candidate's results repeated bit for bit in every repeat, if that was checked."""

    @property
    def config(self) -> Config:
        """What the table will hold."""
        return self.candidate if self.status == "tuned" and self.candidate else self.entry.donor

    @property
    def worst(self) -> CaseGain | None:
        return min(self.cases, key=lambda case: case.gain, default=None)

    def evidence(self) -> dict[str, Any]:
        """As the manifest holds it. What does not apply is left out."""
        held_out = [] if self.entry.pinned or not self.cases else self.entry.claim
        fields = {
            "detail": self.detail,
            "candidate": self.candidate and dict(self.candidate),
            "failed": [vars(failed) for failed in self.failed],
            "bar": self.bar,
            "stacks": {name: vars(gain) for name, gain in self.stacks.items()},
            "worst": self.worst and vars(self.worst),
            "chosen_on": [case.id for case in self.entry.choose if held_out],
            "held_out": [case.id for case in held_out],
            "voters": self.voters,
        }
        known = {} if self.repeatable is None else {"repeatable": self.repeatable}
        return {name: value for name, value in fields.items() if value} | known
