"""Do a finished campaign's claims hold when they are measured again?

    python benchmarks/retest.py CAMPAIGN --records DIR

In new processes, it times every tuned entry against its donor once more, and every tuned pin's
config against itself. Those identical pairs give the noise of the fastest kernels, and show how
often an interval contains the truth, which for them is 1.0. It exits 1 if an entry is below 1.0.
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from harness import (
    Job,
    Noise,
    Records,
    Results,
    Row,
    band_of,
    interval,
    row_gain,
    timer,
)

_PAIRS_IN_RANGE = 50
_EDGES_US = (0, 3, 10, 100, 500, math.inf)
_FRESH_REPEAT = 100
"""A repeat's number seeds its inputs, and the campaign has not used this one."""


def identical_pairs(pins: Sequence[tuple[Job, float]]) -> list[Job]:
    """Controls for the pins, which come with their times. A serial's thousands are its range."""
    jobs: list[Job] = []
    for index, (least, most) in enumerate(itertools.pairwise(_EDGES_US)):
        controls = [
            replace(job, stage="control", donor=job.config, band=band_of(time_us))
            for job, time_us in pins
            if least <= time_us < most
        ]
        chosen = itertools.islice(itertools.cycle(controls), _PAIRS_IN_RANGE)
        jobs += [replace(job, serial=serial) for serial, job in enumerate(chosen, 1000 * index)]
    return sorted(jobs, key=lambda job: job.case.id)


def noise_table(results: Results, pairs: Sequence[Sequence[Row]]) -> pd.DataFrame:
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
        percentiles = [noise.p50, noise.p90, noise.p95, either_way]
        reach = f"{min(times):.1f} to {max(times):.1f}"
        rows.append([reach, len(ratios), *percentiles, f"{covered} of {len(chosen)}"])
    headings = ["µs", "controls", "p50", "p90", "p95", "p95 either way", "contain 1.0"]
    return pd.DataFrame(rows, columns=headings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("campaign", type=Path)
    parser.add_argument("--records", type=Path, required=True)
    parser.add_argument("--device", default="0")
    arguments = parser.parse_args()
    results = Results(Records(arguments.records))
    results.require_confirmed()
    tuned = [verdict for verdict in results.verdicts if verdict.reason == "confirmed"]
    rounds = results.state.tuning.rounds or 0
    claims = [
        [Job("confirm", v.entry.family, c, v.config, v.entry.donor, rounds) for c in v.entry.claim]
        for v in tuned
    ]
    both = zip(claims, tuned, strict=True)
    pairs = identical_pairs([(own[0], v.cases[0].time_us) for own, v in both if v.entry.pinned])
    with timer(arguments.campaign, arguments.device) as own:
        fresh = range(_FRESH_REPEAT, _FRESH_REPEAT + 1)
        again = iter(own.measure(list(itertools.chain(*claims)), fresh))
        repeats = own.measure(pairs, range(results.rule.repeats))
        print(f"{own.runner.identity.device}, {own.runner.identity}")
    gains = [
        statistics.geometric_mean(row_gain(next(again)[0]) or 1e-9 for _ in jobs) for jobs in claims
    ]
    print(f"Identical pairs\n{noise_table(results, repeats).round(4).to_string(index=False)}")
    below = sum(gain < 1 for gain in gains)
    print(
        f"Measured again: {below} of {len(gains)} tuned entries below 1.0; least {min(gains):.3f}."
    )
    return 1 if below else 0


if __name__ == "__main__":
    raise SystemExit(main())
