"""A campaign's confirming measurements, arranged by entry."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tunecamp.family import Config
from tunecamp.judge.noise import NoiseFloor
from tunecamp.store.row import INVALID, UNSAFE, Key, Row, Stage
from tunecamp.store.state import Case, PlannedEntry, State, config_id

STAGES: tuple[Stage, ...] = ("limit", "pilot", "control", "confirm")
"""Verdicts read these alone. The samples that picked a winner have no say in accepting it."""


def has_a_say(row: Row) -> bool:
    """A pilot chose the rounds, so its times have none. What it shows to be unsafe still is."""
    return row.stage != "pilot" or any(unsafe_arms(row))


def unsafe_arms(row: Row) -> Iterator[Row]:
    """One entry's donor may be another's candidate. Each arm is given as a row of its own."""
    if row.status in UNSAFE:
        yield row
    if row.donor_config and row.donor_status in UNSAFE:
        yield replace(
            row, config=row.donor_config, status=row.donor_status, reason=row.donor_reason
        )


@dataclass(frozen=True)
class Trial:
    """A candidate's repeats of one case on one stack. None stands for one not yet made."""

    stack: str
    case: Case
    rows: list[Row | None]

    @property
    def made(self) -> list[Row]:
        return [row for row in self.rows if row is not None]


class Evidence:
    def __init__(self, state: State, rows: Iterable[Row], repeats: int) -> None:
        self.state = state
        self._setups = {name: stack.setup for name, stack in state.confirming.items()}
        counting = [row for row in rows if row.setup in self._setups.values()]
        # Asking for fewer repeats afterwards must not hide one that went badly.
        self.repeats = max([repeats, *(r.repeat + 1 for r in counting if r.stage == "confirm")])
        self.noise = NoiseFloor(counting)
        self._rows = {(row.setup, row.key): row for row in counting}
        self._unsafe = {(a.family, a.config): a for row in counting for a in unsafe_arms(row)}

    def trials(self, entry: PlannedEntry, config: Config) -> Iterator[Trial]:
        identity, rival = config_id(config), self.state.rival(entry)
        donor = None if rival is None else config_id(rival)
        for stack, setup in self._setups.items():
            for case in entry.hold:
                keys = (
                    Key("confirm", entry.family, case.id, identity, donor, repeat, 0)
                    for repeat in range(self.repeats)
                )
                yield Trial(stack, case, [self._rows.get((setup, key)) for key in keys])

    def failures(self, entry: PlannedEntry, config: Config) -> list[tuple[str, Row]]:
        """For each stack on which the config cannot serve the entry, a row that shows it."""
        found: dict[str, Row] = {}
        replacing = self.state.rival(entry) is None  # Then it must be seen to work, everywhere.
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

    def launches_at_limit(self, entry: PlannedEntry, config: Config) -> bool:
        if entry.limit is None:
            return True
        key = Key("limit", entry.family, entry.limit.id, config_id(config), None, 0, 0)
        row = self._rows.get((self.state.tuning.setup, key))
        return row is not None and row.status == "ok"
