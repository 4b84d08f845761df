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
        "excluded",
        "no_valid_config",
        "not_confirmed",
    ]
)

MEANINGS: dict[Reason, str] = {
    "confirmed": "the candidate was faster in fresh measurements, and met the rule",
    "voted": "it takes the config of most tuned pins, and was not timed itself",
    "fastest_listed": "it takes the fastest of the configs that the library lists",
    "replaces_invalid_donor": "the old config does not work here, so there was no time to beat",
    "no_better_candidate": "the search found nothing better than the old config",
    "repeat_not_faster": "the candidate was no faster in at least one repeat",
    "below_bar": "the candidate's gain is under the bar, the least that the rule accepts",
    "regresses_on_other_stack": "the candidate is slower on another stack",
    "regresses_in_other_case": "the candidate is slower in another dtype, layout or shape",
    "invalid": "the candidate is ruled out, cannot compile or launch, or gives a wrong result",
    "invalid_on_other_stack": "the candidate does not work on another stack",
    "unsafe_on_other_shape": "the candidate gave a wrong result, crashed or hung on another shape",
    "too_few_controls": "the noise was not measured often enough to judge the gain",
    "not_measured": "the entry could not be timed",
    "excluded": "the campaign's options leave the entry out, or another backend serves it",
    "too_few_votes": "too few tuned pins agree on a config for this range of shapes",
    "inherit_by_rule": "the rule does not tune entries that serve a range of shapes",
    "no_valid_config": "no config works, not even the old one",
    "no_trusted_config": "the kernel could not be run, or no config could be trusted",
    "not_confirmed": "the measurements that decide it are still to be made",
}
"""A plain explanation of each reason."""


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
