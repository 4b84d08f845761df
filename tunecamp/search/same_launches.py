"""Finds configs that differ but run the same binaries with the same grids and arguments.

That happens when a wrapper keeps the first launch that it sees, or when `launch` does not pass a
parameter on. Their gains are then only noise around 1, so the user is warned that nothing is being
tuned.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tunecamp.errors import first_few
from tunecamp.family import Config
from tunecamp.jobs import config_id
from tunecamp.notes import Note, NoteKind
from tunecamp.store.row import Row

SAME_AS_DONOR = "the other configs ran the same binary with the same grid as the donor's"
ADVICE = "Check that `launch` passes the config on, and that no wrapper reuses an earlier launch."


def runs_as_donor(row: Row) -> bool:
    """Whether the row's config made the same Triton launches as the donor's."""
    return row.launches is not None and row.launches == row.donor_launches


class SameLaunches:
    """Collects the launch hashes of one family's rows, and reports parameters with no effect."""

    def __init__(self, family: str, parameters: Collection[str]) -> None:
        """`parameters` are those of the search space. Any others that a donor has are ignored."""
        self._family, self._parameters = family, parameters
        self._by_case: dict[str, dict[str, tuple[Config, str]]] = {}
        self._as_donor: dict[str, list[bool]] = {}

    def add(self, entry: str, config: Config, donor: Config | None, row: Row) -> None:
        """Notes the launches that a row's config and its donor made."""
        if row.launches is None:
            return
        arms = self._by_case.setdefault(row.problem, {})
        arms[row.config] = config, row.launches
        if donor is not None and row.donor_launches is not None:
            arms[config_id(donor)] = donor, row.donor_launches
            shared = config.keys() & donor.keys() & set(self._parameters)
            if not runs_as_donor(row) or any(config[name] != donor[name] for name in shared):
                self._as_donor.setdefault(entry, []).append(runs_as_donor(row))

    def all_as_donor(self, entry: str) -> bool:
        """Whether the entry tried other configs, and all of them made the donor's launches."""
        return entry in self._as_donor and all(self._as_donor[entry])

    def notes(self) -> Iterator[str]:
        """Yields warnings about the entries and parameters for which the config had no effect."""
        if unaffected := list(filter(self.all_as_donor, self._as_donor)):
            yield Note(
                NoteKind.SAME_LAUNCHES, f"For {first_few(unaffected)}, {SAME_AS_DONOR}. {ADVICE}"
            )
        if len(unaffected) < len(self._as_donor) and (ignored := self._without_effect()):
            yield Note(
                NoteKind.SAME_LAUNCHES,
                f"In {self._family}, configs that differ only in {' or '.join(ignored)} ran the "
                f"same binary with the same grid, so that value is not tuned. That is harmless if "
                f"the kernel limits it to the problem's size. {ADVICE}",
            )

    def _without_effect(self) -> Sequence[str]:
        """The parameters that were varied on their own, and never changed the launches."""
        same, different = Counter[str](), Counter[str]()
        for arms in self._by_case.values():
            for name in self._parameters:
                alike: dict[str, list[str]] = {}
                for config, launches in arms.values():
                    if name in config:
                        alike.setdefault(config_id({**config, name: None}), []).append(launches)
                for group in (group for group in alike.values() if len(group) > 1):
                    (same if len(set(group)) == 1 else different)[name] += 1
        return [name for name in same if not different[name]]
