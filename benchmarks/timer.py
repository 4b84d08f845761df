"""Does the product's timer agree with an independent one?

    python benchmarks/timer.py [--json FILE]

`conv2d` and cuDNN are timed on each reference layer in both layouts, by the timer that campaigns
use and by `apart.py`, which shares no code with it. Where the buffers lie moves some times by a
tenth, so each figure is the mean over six placements. The product also times them back to back, to
show how much that flatters. It exits 1 if the two timers differ on a layer of `conv2d` by more
than both 5% and 0.3 µs.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import conv2d
import torch
from harness import TORCH, Job, Spacing, case_of, timer

from tunecamp.shapes import Problem

PROCESSES, PLACEMENTS_IN_EACH = 2, 3
_REST_S = 0.02
"""The card rests between layers, as it does in a campaign, or its power cap would slow it."""
SHARE, SLACK_US = 0.05, 0.3
Times = list[list[float]]
"""For each layer, the time of `conv2d` and of cuDNN."""


def independent(layers: Sequence[conv2d.Case]) -> Times:
    conv2d.open_device()
    with conv2d.compiling(layers, None):
        pass
    bench = conv2d.Bench(None)
    chance = random.Random(0)

    def placed_anew(layer: conv2d.Case) -> list[float]:
        spacer = torch.empty(chance.randrange(1, 2**24), dtype=torch.uint8, device="cuda")
        time.sleep(_REST_S)
        times_us = bench.warm_us(layer, bench.rivals(layer))
        del spacer
        return times_us

    return means([list(map(placed_anew, layers)) for _ in range(PROCESSES * PLACEMENTS_IN_EACH)])


def product(layers: Sequence[conv2d.Case], spacing: Spacing) -> Times:
    cases = [case_of(Problem(layer.shape.shape, layer.dtype, layer.layout)) for layer in layers]
    # A job's serial number decides where its buffers lie.
    placements = range(PLACEMENTS_IN_EACH if spacing == "apart" else 1)
    jobs = [Job("confirm", "conv2d", c, TORCH, {}, 8, serial=n) for n in placements for c in cases]
    with timer(Path(__file__).resolve().with_name("whole_conv.py"), spacing=spacing) as own:
        rows = own.measure(jobs, range(PROCESSES if spacing == "apart" else 1))
        print(f"{own.runner.identity.device}, {own.runner.identity}; {own.runner.instrument!r}")
    if failed := next((row for repeats in rows for row in repeats if row.failed), None):
        raise SystemExit(f"{failed.problem}: {failed.reason or failed.donor_reason}")
    times = [
        [[row.donor_time_us or 0, row.time_us or 0] for row in repeat]
        for repeat in zip(*rows, strict=True)
    ]
    return means([each[n * len(cases) :][: len(cases)] for each in times for n in placements])


def means(repeats: Sequence[Times]) -> Times:
    layers = zip(*repeats, strict=True)
    return [[statistics.fmean(arm) for arm in zip(*layer, strict=True)] for layer in layers]


def disagreements(title: str, names: Sequence[str], ours: Times, truth: Times, arm: int) -> int:
    pairs = [(own[arm], true[arm]) for own, true in zip(ours, truth, strict=True)]
    ratios = [own / true for own, true in pairs]
    off = [
        f"  {name}: {own:.2f} µs against {true:.2f}"
        for name, (own, true) in zip(names, pairs, strict=True)
        if abs(own - true) > max(SHARE * true, SLACK_US)
    ]
    print(
        f"{title}: {len(names) - len(off)} of {len(names)} agree. The product's time over the "
        f"independent one is {statistics.geometric_mean(ratios):.3f}, from {min(ratios):.3f} to "
        f"{max(ratios):.3f}.",
        *off[:6],
        sep="\n",
    )
    return len(off)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write every time to this file")
    path = parser.parse_args().json
    if not torch.cuda.device_count():
        parser.exit(3, "This benchmark needs a GPU, and torch finds none.\n")
    layers = [c for c in conv2d.read_cases() if (c.shapes, c.dtype) == ("reference-48", "fp16")]
    names = [f"{layer.shape.key} {layer.layout}" for layer in layers]
    # In a process of its own, so that it has left the card when the product starts.
    with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:
        truth = elsewhere.submit(independent, layers).result()
    apart, back_to_back = product(layers, "apart"), product(layers, "back_to_back")
    if path:
        times = {"independent": truth, "apart": apart, "back_to_back": back_to_back}
        path.write_text(json.dumps({"layers": names, **times}))
    off = disagreements("conv2d, apart", names, apart, truth, 0)
    disagreements("cuDNN, apart", names, apart, truth, 1)
    disagreements("conv2d, back to back", names, back_to_back, truth, 0)
    return 1 if off else 0


if __name__ == "__main__":
    raise SystemExit(main())
