"""The types that describe the result of an audit."""

from dataclasses import dataclass, field
from typing import Any

from tunecamp.tables.entry import EntryId


@dataclass(frozen=True)
class Finding:
    """One thing that the audit found. It is a problem, which fails the audit, or a note."""

    kind: str
    family: str
    message: str
    entry: EntryId | None = None
    change: str | None = None
    """How the entry's parameters differ from the donor's, as in "adds PATH"."""

    def to_json(self) -> dict[str, str]:
        fields = {"kind": self.kind, "family": self.family, "message": self.message}
        place = self.entry._asdict() if self.entry else {}
        return {**fields, **{name: text for name, text in place.items() if text is not None}}


@dataclass(frozen=True)
class Counts:
    """How many entries are tuned, and how many keep the donor's value.

    An entry that the donor lacks counts as tuned, and a reformatted one counts as inherited.
    """

    tuned: int
    inherited: int

    @property
    def entries(self) -> int:
        return self.tuned + self.inherited

    def to_json(self) -> dict[str, int]:
        return {"entries": self.entries, "tuned": self.tuned, "inherited": self.inherited}


@dataclass
class Audit:
    """The counts for each family, and the problems and notes that an audit found.

    `byte_identical` says that everything which kept the donor's value also kept its exact bytes.
    """

    families: dict[str, Counts] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    byte_identical: bool = True

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def total(self) -> Counts:
        counts = self.families.values()
        return Counts(sum(c.tuned for c in counts), sum(c.inherited for c in counts))

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "byte_identical": self.byte_identical,
            **self.total.to_json(),
            "families": {family: counts.to_json() for family, counts in self.families.items()},
            "problems": [problem.to_json() for problem in self.problems],
            "notes": [note.to_json() for note in self.notes],
        }
