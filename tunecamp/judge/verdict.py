"""The verdict on an entry: what became of it, why, and on what evidence."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from tunecamp.family import Config
from tunecamp.judge.rule import Condition, Failed
from tunecamp.store.state import PlannedEntry

EntryStatus: TypeAlias = Literal["tuned", "inherited", "pending", "unresolved", "dropped"]
"""A `pending` entry still needs measurements. An `unresolved` one has no config that works. A
`dropped` one is left out of a table that can do without it."""

Reason: TypeAlias = (
    Condition
    | Literal[
        "confirmed",
        "voted",
        "fastest_listed",
        "no_trusted_config",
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
    "no_trusted_config": "it could not be run, or no config could be trusted",
    "not_confirmed": "repeats are still to be made",
}
"""A plain explanation of each reason for which an entry is not tuned."""


@dataclass(frozen=True)
class StackGain:
    """A candidate's gain over its claimed cases on one stack.

    The registers and spills are those of the first case.
    """

    gain: float
    interval: tuple[float, float] | None
    repeats: list[float]
    registers: int | None
    spills: int | None
    donor_registers: int | None
    donor_spills: int | None


@dataclass(frozen=True)
class CaseGain:
    """A candidate's gain and median times for one case on one stack."""

    stack: str
    case: str
    gain: float
    interval: tuple[float, float] | None
    time_us: float
    donor_time_us: float


@dataclass(frozen=True)
class Verdict:
    """The decision on one entry. `bar` is the median gain that its candidate had to reach."""

    entry: PlannedEntry
    status: EntryStatus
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
        """The config that the emitted table will hold."""
        return self.candidate if self.status == "tuned" and self.candidate else self.entry.donor

    @property
    def worst(self) -> CaseGain | None:
        """The stack and case in which the candidate gained least."""
        return min(self.cases, key=lambda case: case.gain, default=None)

    def evidence(self) -> dict[str, Any]:
        """The verdict's evidence as the manifest records it, without the fields that are empty."""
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
