"""What the search has learnt about one table entry."""

from collections import Counter
from dataclasses import dataclass, field

from tunecamp.family import Config
from tunecamp.jobs import Case, Job, Stage
from tunecamp.store.state import PlannedEntry
from tunecamp.tables.entry import NEAREST


@dataclass(eq=False)
class EntrySearch:
    """The progress of the search for one table entry. Its dicts of configs are by config key."""

    entry: PlannedEntry
    trial_cases: list[Case]
    """The cases on which trials run, with one dtype for each shape and layout. The finals add the
    other dtypes.
    """
    skip_reasons: dict[str, str | None] = field(default_factory=dict)
    """For each config that the family was asked about, why its `skip` rules it out, or None."""
    donor_failure: str = ""
    """How the donor's config failed. It is empty if that config works."""
    unmeasured: str = ""
    """Why the entry is not searched. It is empty if the entry is searched."""
    tried: dict[str, Config] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    """The `score` of each config that worked in its trials. Higher is better."""
    estimates: dict[str, float] = field(default_factory=dict)
    """A guess at the score of each config whose trials were stopped early. It cannot be picked."""
    gains: dict[str, list[float]] = field(default_factory=dict)
    """If there are several trial cases, each scored config's gain over the donor's on each."""
    launches: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    """The hash of each scored config's Triton launches on each trial case."""
    unscored: list[str] = field(default_factory=list)
    """The keys of the configs that failed in their trials."""
    failures: Counter[str] = field(default_factory=Counter)
    """How many of the candidates' jobs failed, by status."""

    @property
    def best(self) -> float:
        """The highest score, or 0 if nothing has worked."""
        return max(self.scores.values(), default=0.0)

    def job(self, stage: Stage, case: Case, config: Config, rounds: int) -> Job:
        """The job that times a config on a case, paired with the donor's config if that works."""
        donor = None if self.donor_failure else self.entry.donor
        return Job(stage, self.entry.family, case, config, donor, rounds)


def trial_cases(entry: PlannedEntry) -> list[Case]:
    """The entry's first case for each shape and layout.

    A nearest-M entry is searched at its own M. The finals add the other sizes that it serves.
    """
    first: dict[tuple[str, str | None], Case] = {}
    for case in entry.choose[:1] if entry.section == NEAREST else entry.choose:
        first.setdefault((case.problem.shape.key, case.layout), case)
    return list(first.values())
