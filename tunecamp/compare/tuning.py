"""Gives an arm its best config for each shape, with the campaign's own search and finals."""

import itertools
from collections.abc import Iterable, Mapping

from tunecamp.bench import Bench
from tunecamp.campaign.file import Contents
from tunecamp.compare.loaded_arm import LoadedArm
from tunecamp.compare.plan import PlannedShape
from tunecamp.jobs import Case, Job, Key
from tunecamp.search.driver import search_all
from tunecamp.search.state import SearchState
from tunecamp.store.row import Row
from tunecamp.store.state import PlannedEntry


def tune(
    loaded: LoadedArm, role: str, shapes: Iterable[PlannedShape], settings: Contents, bench: Bench
) -> None:
    """Searches for the arm's best config on each shape, and stores the winners in `loaded.tuned`.

    The comparison then times them again, so that the samples that chose them have no say.
    """
    loaded.tuned = {}
    entries: dict[str, dict[str, PlannedEntry]] = {}
    for call in (shape.calls[role] for shape in shapes if role in shape.calls):
        for family, case in loaded.tunables(call):
            entries.setdefault(family, {})[case.id] = _entry(loaded, family, case)
    states = [
        SearchState(loaded.view(family), list(own.values()), settings.rule)
        for family, own in entries.items()
    ]
    titles = (f"Tune the {role}, step {step}" for step in itertools.count(1))

    def measure(jobs: list[Job]) -> Mapping[Key, Row]:
        return bench.measure(role, jobs, next(titles)) if jobs else {}

    results = search_all(states, settings.search, settings.timing.rounds, measure)
    for entry in (entry for state in states for entry in state.entries):
        if candidates := results[entry.id].candidates:
            loaded.tuned[entry.family, entry.choose[0].id] = candidates[0]


def _entry(loaded: LoadedArm, family: str, case: Case) -> PlannedEntry:
    """A pin for the case, whose donor is the config that the arm has without tuning."""
    start = {**loaded.config(family, case)[1], **loaded.fixed(family)}
    return PlannedEntry(family, family, "shapes", case.id, start, pinned=True, choose=[case])
