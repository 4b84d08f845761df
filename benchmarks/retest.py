"""Do a finished campaign's claims hold when they are measured again?

    python benchmarks/retest.py CAMPAIGN [--records DIR]

In new processes, it times every tuned entry against its donor once more, and every tuned pin's
config against itself. Those identical pairs give the noise of the fastest kernels, and show how
often an interval contains the truth, which for them is 1.0.
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tunecamp.bench.interface import Job
from tunecamp.bench.oneoff import OneOff
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.results import Results
from tunecamp.cli.opening import local_machine
from tunecamp.cli.render import line, show
from tunecamp.judge.noise import Noise, band_of
from tunecamp.judge.stats import geomean, interval, row_gain
from tunecamp.judge.verdict import Verdict
from tunecamp.progress import Progress
from tunecamp.report.figures import Figure, number, span
from tunecamp.store.records import Records
from tunecamp.store.row import Key, Row
from tunecamp.store.state import TUNING_STACK

_PAIRS_IN_RANGE = 50
_EDGES_US = (0, 3, 10, 100, 500, math.inf)
_FRESH_SEEDS = 100


def claims(verdict: Verdict, rounds: int) -> list[Job]:
    entry = verdict.entry
    return [
        Job("confirm", entry.family, case, verdict.config, entry.donor, rounds, _FRESH_SEEDS)
        for case in entry.claim
    ]


def identical_pairs(tuned: Sequence[Verdict], rounds: int) -> list[Job]:
    """Each job's serial is its range's index in thousands, plus its own."""
    timed = [(v, v.cases[0].time_us or 0.0) for v in tuned if v.entry.pinned]
    jobs: list[Job] = []
    for index, (least, most) in enumerate(itertools.pairwise(_EDGES_US)):
        pins = [
            replace(claims(v, rounds)[0], stage="control", donor=v.config, band=band_of(time_us))
            for v, time_us in timed
            if least <= time_us < most
        ]
        chosen = itertools.islice(itertools.cycle(pins), _PAIRS_IN_RANGE)
        jobs += [replace(job, serial=serial) for serial, job in enumerate(chosen, 1000 * index)]
    return sorted(jobs, key=lambda job: job.case.id)


def noise_figure(results: Results, pairs: Sequence[Sequence[Row]]) -> Figure:
    rows = []
    for index in range(len(_EDGES_US) - 1):
        chosen = [repeats for repeats in pairs if repeats[0].serial // 1000 == index]
        ratios = [row_gain(row) or 0.0 for repeats in chosen for row in repeats]
        if not (noise := Noise.of(ratios)):
            continue
        covered = 0
        for repeats in chosen:
            floor = results.evidence.noise.of(results.state.tuning.setup, repeats[0].band)
            ends = interval([row_gain(row) or 0.0 for row in repeats], floor.p95 if floor else None)
            covered += ends is not None and ends[0] <= 1 <= ends[1]
        times = [repeats[0].time_us or 0.0 for repeats in chosen]
        either_way = statistics.quantiles([max(r, 1 / r) for r in ratios], n=20)[-1]
        percentiles = [number(p, 4) for p in (noise.p50, noise.p90, noise.p95, either_way)]
        reach = span((min(times), max(times)), 1)
        rows.append([reach, str(len(ratios)), *percentiles, f"{covered} of {len(chosen)}"])
    headings = ["µs", "controls", "p50", "p90", "p95", "p95 either way", "contain 1.0"]
    return Figure("Identical pairs", headings, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("campaign", type=Path)
    parser.add_argument("--records", type=Path)
    arguments = parser.parse_args()
    campaign = Campaign.read(arguments.campaign)
    results = Results(Records(arguments.records or campaign.default_records))
    results.require_confirmed()
    tuned = [verdict for verdict in results.verdicts if verdict.reason == "confirmed"]
    rounds = results.state.tuning.rounds or 0
    pairs = identical_pairs(tuned, rounds)
    repeats: list[list[Row]] = [[] for _ in pairs]
    with local_machine(campaign, None, Progress()) as machine:
        rig = machine.open(campaign.stacks([]))[TUNING_STACK]
        meter = OneOff(TUNING_STACK, rig, 60, Progress())
        again: dict[Key, Row] = meter.measure([j for v in tuned for j in claims(v, rounds)], "")
        for repeat in range(results.rule.repeats):
            rig.renew()
            jobs = [replace(job, repeat=repeat) for job in pairs]
            rows = meter.measure(jobs, "")
            for own, job in zip(repeats, jobs, strict=True):
                own.append(rows[job.key])
    gains = [geomean(row_gain(again[j.key]) or 1e-9 for j in claims(v, rounds)) for v in tuned]
    line(f"{rig.identity.device}, {rig.identity}")
    show(noise_figure(results, repeats))
    below = sum(gain < 1 for gain in gains)
    line(
        f"Measured again: {below} of {len(gains)} tuned entries below 1.0; least {min(gains):.3f}."
    )


if __name__ == "__main__":
    main()
