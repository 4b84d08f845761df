"""Are true gains under the bar rejected, and true gains over it accepted?

    python benchmarks/planted_gains.py [--trials 20] [--min-gain 1.02] [--gains 1.01 1.03]

The donor's extra work is first calibrated by long measurements with `apart.py`, which shares no
code with the product's timer. An ordinary campaign then decides `--trials` entries for each gain at
each latency. It exits 1 if over 5% of the verdicts at either gain are wrong, or if the controls'
p95 is over 1.015 in any band.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from apart import Graph, paired_samples, paired_us
from harness import Records, Results
from planted import Planted

from tunecamp.shapes import Problem, Shape

SIZES = ((2**17, 150), (2**20, 250), (2**22, 200), (2**24, 200), (2**25, 240), (2**26, 240))
"""Elements and multiply-adds, for about 2 to 550 µs on an H100 or H200."""
FAST, SLOW = {"PACE": "fast"}, {"PACE": "slow"}
MOST_WRONG, MOST_NOISE = 0.05, 1.015
_NEAR_ENOUGH = 0.0015
_PLACEMENTS, _ROUNDS, _SPAN_US = 5, 10, 300


class Plant(NamedTuple):
    wanted: float
    shape: Shape
    gain: float
    time_us: float


def measure(wanted: float, shape: Shape) -> Plant:
    """The shape's true gain, over several sets of buffers and many more rounds than a verdict's."""
    family, problem = Planted(), Problem(shape, "fp16")
    placements = [family.inputs(problem, torch.device("cuda")) for _ in range(_PLACEMENTS)]
    family.launch(problem, placements[0], FAST)
    first = Graph([partial(family.launch, problem, placements[0], FAST)] * 4)
    reps = math.ceil(_SPAN_US / paired_us([first])[0])
    ratios, times_us = [], []
    for tensors in placements:
        graphs = [Graph([partial(family.launch, problem, tensors, c)] * reps) for c in (SLOW, FAST)]
        slow, fast = paired_samples(graphs, _ROUNDS)
        ratios += [a / b for a, b in zip(slow, fast, strict=True)]
        times_us += fast
    return Plant(wanted, shape, statistics.median(ratios), statistics.median(times_us))


def calibrate(wanted: float, size: int, steps: int) -> Plant:
    """The loop is unrolled, so its time is not smooth in its length, and neighbours are tried."""
    tried = []
    for fast in range(steps, steps + 8):
        for extra in range(1, math.ceil(4 * fast * (wanted - 1)) + 4):
            tried.append(plant := measure(wanted, Shape(M=size, fast=fast, slow=fast + extra)))
            if abs(plant.gain - wanted) < _NEAR_ENOUGH:
                return measure(wanted, plant.shape)  # Again, since that one was selected.
            if plant.gain > wanted + 0.02:
                break
    return measure(wanted, min(tried, key=lambda plant: abs(plant.gain - wanted)).shape)


def plant_all(gains: Sequence[float]) -> list[Plant]:
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    return [calibrate(gain, *size) for gain in gains for size in SIZES]


def campaign(folder: Path, plants: Sequence[Plant], trials: int, min_gain: float) -> Results:
    table = folder / "donor/triton/bench/planted/DEFAULT.json"
    table.parent.mkdir(parents=True)
    keys = [plant.shape.replace(trial=n).key for plant in plants for n in range(trials)]
    table.write_text(json.dumps({"shapes": dict.fromkeys(keys, SLOW)}))
    kernels = json.dumps(str(Path(__file__).resolve().with_name("planted.py")))
    path = folder / "planted.toml"
    path.write_text(f'kernels = {kernels}\ndonor = "donor"\n[rule]\nmin_gain = {min_gain}')
    command = [sys.executable, "-m", "tunecamp", "run", str(path), "--records", "records"]
    subprocess.run([*command, "--json"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return Results(Records(folder / "records"))


def judge(results: Results, plants: Sequence[Plant], trials: int) -> bool:
    verdicts = {verdict.entry.key: verdict for verdict in results.verdicts}
    rows, wrong = [], dict[float, list[bool]]()
    for plant in plants:
        own = [verdicts[plant.shape.replace(trial=n).key] for n in range(trials)]
        accepted = [verdict.status == "tuned" for verdict in own]
        deserved = plant.wanted >= results.rule.min_gain
        wrong.setdefault(plant.wanted, []).extend(each != deserved for each in accepted)
        seen = [verdict.stacks["main"].gain for verdict in own if verdict.stacks]
        gains = [plant.gain, statistics.median(seen) if seen else math.nan]
        count = f"{sum(accepted)} of {trials}"
        rows.append([plant.wanted, plant.time_us, *gains, count])
    stack = results.state.tuning
    print(f"Planted gains on {stack.identity.device}, {stack.identity}, {stack.rounds} rounds")
    table = pd.DataFrame(rows, columns=["planted", "µs", "calibrated", "measured", "accepted"])
    print(table.round(3).to_string(index=False))
    bands = results.evidence.noise.by_band(stack.setup)
    print(f"Controls' p95: {', '.join(f'{band} {n.p95:.4f}' for band, n in bands.items())}.")
    quiet = all(noise.p95 <= MOST_NOISE for noise in bands.values())
    return quiet and all(statistics.fmean(each) <= MOST_WRONG for each in wrong.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--min-gain", type=float, default=1.02)
    parser.add_argument("--gains", type=float, nargs="+", default=[1.01, 1.03])
    arguments = parser.parse_args()
    if not torch.cuda.device_count():
        parser.exit(3, "This benchmark needs a GPU, and torch finds none.\n")
    # In a process of its own, so that it has left the card when the campaign starts.
    with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:
        plants = elsewhere.submit(plant_all, arguments.gains).result()
    with tempfile.TemporaryDirectory() as scratch:
        results = campaign(Path(scratch), plants, arguments.trials, arguments.min_gain)
        return 0 if judge(results, plants, arguments.trials) else 1


if __name__ == "__main__":
    raise SystemExit(main())
