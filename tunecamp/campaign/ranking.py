"""Ranks donors by how their configs run on this device, untuned."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tunecamp.bench.interface import Job, Rig
from tunecamp.bench.oneoff import OneOff
from tunecamp.campaign.catalog import choose_families
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.plan import shapes_for
from tunecamp.errors import CheckError
from tunecamp.family import Config
from tunecamp.judge.stats import geomean, interval, row_gain
from tunecamp.progress import Progress
from tunecamp.store.state import TUNING_STACK, Case
from tunecamp.tables import TableSet

_Spot = tuple[str, str]
"""A family and a case's id."""


@dataclass(frozen=True)
class Rank:
    donor: str
    gain: float
    """The first donor's time over this one's, on the cases that every donor serves."""
    interval: tuple[float, float] | None
    cases: int
    failures: list[str]
    """Cases for which it has no config, or one that does not work."""


def rank_donors(
    campaign: Campaign, donors: Mapping[str, TableSet], rig: Rig, progress: Progress
) -> list[Rank]:
    """Every donor is paired with the first, on all the shapes that any of them pins. Best first."""
    jobs = _jobs(campaign, donors, rig)
    timing, repeats = campaign.contents.timing, campaign.contents.rule.repeats
    meter = OneOff(TUNING_STACK, rig, timing.patience_s, progress)
    gains: dict[tuple[str, _Spot], list[float]] = {}
    failures = {key: "no entry" for key, job in jobs.items() if job is None}
    for repeat in range(repeats):
        batch = {key: replace(job, repeat=repeat) for key, job in jobs.items() if job}
        rig.renew()
        rows = meter.measure(list(batch.values()), f"Repeat {repeat + 1} of {repeats}")
        for key, job in batch.items():
            if (row := rows[job.key]).status != "ok":
                failures[key] = f"{row.status} ({row.reason})"
            elif gain := row_gain(row):
                gains.setdefault(key, []).append(gain)
    spots = dict.fromkeys(spot for _, spot in jobs)
    common = [s for s in spots if all(len(gains.get((d, s), ())) == repeats for d in donors)]
    if not common:
        raise CheckError(
            f"No shape runs under every donor ({next(iter(failures.values()), 'none is pinned')}).",
            "Rank fewer donors, or narrow `families` in the campaign file.",
        )
    ranks = []
    for donor in donors:
        overall = [
            geomean(gains[donor, spot][repeat] for spot in common) for repeat in range(repeats)
        ]
        failed = [f"{' '.join(spot)}: {why}" for (d, spot), why in failures.items() if d == donor]
        ranks.append(
            Rank(donor, statistics.median(overall), interval(overall, None), len(common), failed)
        )
    return sorted(ranks, key=lambda rank: (len(rank.failures), -rank.gain))


def _jobs(
    campaign: Campaign, donors: Mapping[str, TableSet], rig: Rig
) -> dict[tuple[str, _Spot], Job | None]:
    """The first donor's own jobs are controls, so its gain shows the noise."""
    first, rounds = next(iter(donors.values())), campaign.contents.timing.rounds
    jobs: dict[tuple[str, _Spot], Job | None] = {}
    listed = campaign.shapes()
    families = choose_families(campaign, first, rig)
    for name, own in first.tables.items():
        if (family := families.get(own.kernel)) is None:
            continue
        tables = [donor.tables[name] for donor in donors.values() if name in donor.tables]
        pins = (table.pinned(entry) for table in tables for entry in table.entries)
        siblings = [table for table in first.tables.values() if table.kernel == own.kernel]
        shapes = dict.fromkeys([*filter(None, pins), *shapes_for(own, siblings, listed)])
        shapes = shapes or dict.fromkeys(shape.replace(**own.sizes) for shape in family.shapes)
        for case in family.cases(shapes)[0]:
            # A null entry leaves the case to another backend, so the donors cannot meet on it.
            nulls = (t.is_null(t.lookup(case.key, case.m, case.variants)) for t in tables)
            if family.too_large(case) or any(nulls):
                continue
            rival = _config(first, name, case)
            for label, donor in donors.items():
                config = _config(donor, name, case)
                job = (
                    None
                    if config is None
                    else Job("confirm", family.name, case, config, rival, rounds)
                )
                jobs[label, (name, case.id)] = job
    return jobs


def _config(donor: TableSet, family: str, case: Case) -> Config | None:
    table = donor.tables.get(family)
    entry = table.lookup(case.key, case.m, case.variants) if table else None
    return table.entries[entry] if table and entry else None
