"""Ranks donors by how well their configs run on this device without any tuning."""

import itertools
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tunecamp.bench import Batch, Bench
from tunecamp.campaign.catalog import FamilyView, choose_families, chosen_tables
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.plan import shapes_for
from tunecamp.errors import CheckError, InputError, first_few
from tunecamp.family import Config
from tunecamp.jobs import Case, Job
from tunecamp.judge.stats import geomean, interval, row_gain
from tunecamp.progress import Progress
from tunecamp.runners.interface import Runner
from tunecamp.shapes import Shape
from tunecamp.store.state import TUNING_STACK
from tunecamp.tables import Table, TableSet
from tunecamp.tables.pairs import joined, joined_as_read

_CaseKey = tuple[str, str]
"""A table's name and a case's id."""


@dataclass(frozen=True)
class Rank:
    """One donor's result."""

    donor: str
    gain: float
    """The first donor's time over this one's, on the cases that every donor serves."""
    interval: tuple[float, float] | None
    cases: int
    failures: list[str]
    """The cases for which this donor has no config, or one that does not work."""


def rank_donors(
    campaign: Campaign, donors: Mapping[str, TableSet], runner: Runner, progress: Progress
) -> list[Rank]:
    """Times every donor against the first, on all the shapes that any of them pins.

    The best comes first in the result: the one with the fewest failures, then the highest gain.
    """
    jobs = _jobs(campaign, donors, runner)
    timing, repeats = campaign.contents.timing, campaign.contents.rule.repeats
    bench = Bench({TUNING_STACK: runner}, timing.patience_s, progress)

    def batches(repeat: int) -> list[Batch]:
        own = [replace(job, repeat=repeat) for job in jobs.values() if job]
        return [Batch(TUNING_STACK, own, f"Repeat {repeat + 1} of {repeats}")]

    bench.run(lambda: bench.repeat(range(repeats), batches))
    rows = bench.known(bench.setup(TUNING_STACK), ["confirm"])
    gains: dict[tuple[str, _CaseKey], list[float]] = {}
    failures = {key: "no entry" for key, job in jobs.items() if job is None}
    for repeat, (key, job) in itertools.product(range(repeats), jobs.items()):
        if job and (row := rows[job.key._replace(repeat=repeat)]).status != "ok":
            failures[key] = f"{row.status} ({row.reason})"
        elif job and (gain := row_gain(row)):
            gains.setdefault(key, []).append(gain)
    cases = dict.fromkeys(case for _, case in jobs)
    common = [c for c in cases if all(len(gains.get((d, c), ())) == repeats for d in donors)]
    if not common:
        raise CheckError(
            f"No shape runs under every donor ({next(iter(failures.values()), 'none is pinned')}).",
            "Rank fewer donors, or narrow `families` in the campaign file.",
        )
    ranks = []
    for donor in donors:
        overall = [geomean(gains[donor, case][n] for case in common) for n in range(repeats)]
        failed = [f"{' '.join(case)}: {why}" for (d, case), why in failures.items() if d == donor]
        ranks.append(
            Rank(donor, statistics.median(overall), interval(overall, None), len(common), failed)
        )
    return sorted(ranks, key=lambda rank: (len(rank.failures), -rank.gain))


def _jobs(
    campaign: Campaign, donors: Mapping[str, TableSet], runner: Runner
) -> dict[tuple[str, _CaseKey], Job | None]:
    """Makes a job for each donor and case, or None where the donor has no config for the case.

    The first donor is timed against itself, so its gain shows the noise.
    """
    first, rounds = next(iter(donors.values())), campaign.contents.timing.rounds
    jobs: dict[tuple[str, _CaseKey], Job | None] = {}
    listed = campaign.shapes()
    families = choose_families(campaign, first, runner)
    if campaign.kernels_supply_tables:
        donors = _as_library_loads(campaign, donors)
        first = next(iter(donors.values()))
    for name, own in ((table.family, table) for table in chosen_tables(campaign, first)):
        if (family := families.get(own.kernel)) is None:
            continue
        tables = [donor.tables[name] for donor in donors.values() if name in donor.tables]
        pins = [shape for table in tables for shape in _pinned_shapes(table, family)]
        siblings = [table for table in first.tables.values() if table.kernel == own.kernel]
        shapes = dict.fromkeys([*pins, *shapes_for(own, siblings, listed)])
        shapes = shapes or dict.fromkeys(shape.replace(**own.sizes) for shape in family.shapes)
        for case in family.cases(shapes)[0]:
            # A null entry leaves the case to another backend, so it cannot be compared.
            nulls = (t.is_null(t.lookup(case.key, case.m, case.variants)) for t in tables)
            if family.too_large(case) or any(nulls):
                continue
            baseline = _config_for(first, name, case)
            for label, donor in donors.items():
                config = _config_for(donor, name, case)
                job = Job("confirm", family.name, case, config or {}, baseline, rounds)
                jobs[label, (name, case.id)] = None if config is None else job
    return jobs


def _as_library_loads(campaign: Campaign, donors: Mapping[str, TableSet]) -> dict[str, TableSet]:
    """Keeps the tables that the library, which is the first donor, reads and another donor has.

    A pair of tables becomes one, because its entries are measured together.
    """
    (label, library), *others = donors.items()
    read = {name: joined_as_read(donor, library) for name, donor in others}
    own = chosen_tables(campaign, joined(library))
    for name, donor in read.items():
        if not any(table.family in donor.tables for table in own):
            raise InputError(
                f"{name} has no table for {first_few([table.family for table in own], 2)}.",
                "Name a card that has a table with those sizes.",
            )
    shared = [table for table in own if any(table.family in d.tables for d in read.values())]
    return {label: TableSet(library.arch, shared), **read}


def _pinned_shapes(table: Table, family: FamilyView) -> Iterator[Shape]:
    """Yields the shape of each pin. For a nearest-M key, the family may complete or exclude it."""
    for entry in table.entries:
        if shape := table.pinned(entry):
            reach = table.reach(entry) if table.format_rules.nearest_m else None
            yield from family.served_shapes(shape, reach)[:1]


def _config_for(donor: TableSet, family: str, case: Case) -> Config | None:
    table = donor.tables.get(family)
    entry = table.lookup(case.key, case.m, case.variants) if table else None
    return table.entries[entry] if table and entry else None
