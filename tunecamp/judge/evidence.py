"""Indexes a campaign's confirming measurements, so that they can be looked up by entry."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tunecamp.family import Config
from tunecamp.jobs import INVALID, UNSAFE, Case, Job, Key, Stage, config_id
from tunecamp.judge.noise import NoiseFloor
from tunecamp.store.row import Row
from tunecamp.store.state import TUNING_STACK, PlannedEntry, State

STAGES: tuple[Stage, ...] = ("limit", "pilot", "control", "confirm")
"""The only stages that verdicts read. The samples that chose a candidate would flatter it."""


def counts_as_evidence(row: Row) -> bool:
    """Whether a row of one of the `STAGES` counts in verdicts.

    A pilot's times do not count, because they were used to choose the number of rounds. A pilot in
    which a config was wrong, crashed or hung does count.
    """
    return row.stage != "pilot" or any(unsafe_arms(row))


def unsafe_arms(row: Row) -> Iterator[Row]:
    """Yields a row for each of the row's two configs that was wrong, crashed or hung.

    The donor's config is given as if it were the row's own, because it may be another entry's
    candidate.
    """
    if row.status in UNSAFE:
        yield row
    if row.donor_config and row.donor_status in UNSAFE:
        yield replace(
            row, config=row.donor_config, status=row.donor_status, reason=row.donor_reason
        )


def stack_check(state: State, entry: PlannedEntry) -> Job:
    """The job that checks a cross-checked entry's `donor` against another config of the majority.

    Its serial number keeps it apart from the repeats of any candidate.
    """
    witness = state.pick(entry).witness
    return Job("confirm", entry.family, entry.claim[0], entry.donor, witness, serial=1)


@dataclass(frozen=True)
class CaseRepeats:
    """A candidate's repeats of one case on one stack. A repeat that is missing is None."""

    stack: str
    case: Case
    rows: list[Row | None]

    @property
    def made(self) -> list[Row]:
        """The repeats that have been measured."""
        return [row for row in self.rows if row is not None]


class Evidence:
    """The rows on which verdicts rest, from the stacks that have not been withdrawn."""

    def __init__(self, state: State, rows: Iterable[Row], repeats: int) -> None:
        self.state = state
        self._setups = {name: stack.setup for name, stack in state.confirming.items()}
        counting = [row for row in rows if row.setup in self._setups.values()]
        # Asking for fewer repeats afterwards must not hide one that went badly.
        self.repeats = max([repeats, *(r.repeat + 1 for r in counting if r.stage == "confirm")])
        self.noise = NoiseFloor(counting)
        self._rows = {(row.setup, row.key): row for row in counting}
        self._unsafe = {(a.family, a.config): a for row in counting for a in unsafe_arms(row)}

    def trials(self, entry: PlannedEntry, config: Config) -> Iterator[CaseRepeats]:
        """The config's repeats on each stack, for each case on which the entry is checked."""
        identity, rival = config_id(config), self.state.rival(entry)
        donor = None if rival is None else config_id(rival)
        for stack, setup in self._setups.items():
            for case in entry.hold:
                comparison = entry.family, case.id, identity, donor
                keys = (Key("confirm", *comparison, repeat, 0) for repeat in range(self.repeats))
                yield CaseRepeats(stack, case, [self._rows.get((setup, key)) for key in keys])

    def failures(self, entry: PlannedEntry, config: Config) -> list[tuple[str, Row]]:
        """For each stack on which the config cannot serve the entry, a row that shows it."""
        found: dict[str, Row] = {}
        # A config that replaces an invalid donor must work in every repeat on every stack.
        replacing = self.state.rival(entry) is None
        for trial in self.trials(entry, config):
            for row in trial.made:
                if row.status in INVALID or (replacing and row.status != "ok"):
                    found.setdefault(trial.stack, row)
        return list(found.items())

    def unsafe(self, family: str, config: Config) -> Row | None:
        """A row in which the config gave a wrong result, crashed or hung, on any shape."""
        return self._unsafe.get((family, config_id(config)))

    def contender(self, entry: PlannedEntry) -> Config | None:
        """The first of the sweep's candidates that nothing has ruled out."""
        for config in self.state.pick(entry).candidates:
            if not self.failures(entry, config) and not self.unsafe(entry.family, config):
                return config
        return None

    def stack_checks(self, entry: PlannedEntry) -> dict[str, Row | None]:
        """For each other stack, the row that checks a cross-checked entry's `donor` there."""
        key = stack_check(self.state, entry).key
        others = (stack for stack in self._setups if stack != TUNING_STACK)
        return {stack: self._rows.get((self._setups[stack], key)) for stack in others}

    def launches_at_limit(self, entry: PlannedEntry, config: Config) -> bool:
        """Whether the config launched for the largest M that the bucket serves."""
        if entry.limit is None:
            return True
        key = Key("limit", entry.family, entry.limit.id, config_id(config), None, 0, 0)
        row = self._rows.get((self.state.tuning.setup, key))
        return row is not None and row.status == "ok"
