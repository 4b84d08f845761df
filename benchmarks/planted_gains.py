"""Are true gains of 3% rejected, and true gains of 7% accepted?

    python benchmarks/planted_gains.py [--trials 20]

The donor's extra work is first calibrated by long measurements. An ordinary campaign with the
default rule then decides `--trials` entries for each gain at each latency.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from tunecamp.bench.interface import Job
from tunecamp.bench.oneoff import OneOff
from tunecamp.campaign.confirm import confirm
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.results import Results
from tunecamp.campaign.sweep import sweep
from tunecamp.campaign.workbench import Workbench
from tunecamp.cli.opening import workbench
from tunecamp.cli.render import line, show
from tunecamp.judge.stats import row_gain
from tunecamp.progress import Progress
from tunecamp.report.figures import Figure, number
from tunecamp.shapes import Shape
from tunecamp.store.records import Records
from tunecamp.store.state import TUNING_STACK, Case

GAINS = (1.03, 1.07)
SIZES = ((2**17, 150), (2**20, 250), (2**22, 200), (2**24, 200), (2**25, 240), (2**26, 240))
"""Elements and multiply-adds, for about 2 to 550 µs on an H200."""
FAST, SLOW = {"PACE": "fast"}, {"PACE": "slow"}
_CALIBRATION_STEPS = 6
_CALIBRATION_REPEATS = 5


def true_gain(meter: OneOff, shape: Shape) -> tuple[float, float]:
    """The gain over many more rounds than a verdict has, and the fast config's time."""
    case = Case(dict(shape), "fp16", None, shape.key, shape.M, [], 0.0, 4.0 * shape.M, 4 * shape.M)
    jobs = [
        Job("confirm", "planted", case, FAST, SLOW, 16, 0, n) for n in range(_CALIBRATION_REPEATS)
    ]
    rows = list(meter.measure(jobs, "").values())
    return statistics.median(row_gain(row) or 0.0 for row in rows), rows[0].time_us or 0.0


def calibrate(meter: OneOff, size: int, fast: int, wanted: float) -> tuple[Shape, float, float]:
    """The shape whose gain is nearest to `wanted`, with that gain and its time."""
    extra, tried = round(fast * (wanted - 1)), dict[int, tuple[float, float]]()
    while extra not in tried and len(tried) < _CALIBRATION_STEPS:
        tried[extra] = true_gain(meter, Shape(M=size, fast=fast, slow=fast + extra))
        if abs(tried[extra][0] - wanted) < 0.002:
            break
        extra = max(1, round(extra * min(3.0, (wanted - 1) / max(tried[extra][0] - 1, 1e-3))))
    best = min(tried, key=lambda extra: abs(tried[extra][0] - wanted))
    return Shape(M=size, fast=fast, slow=fast + best), *tried[best]


def measure(bench: Workbench, table: Path, trials: int) -> Figure:
    rig = bench.open(bench.campaign.stacks([]))[TUNING_STACK]
    meter = OneOff(TUNING_STACK, rig, 60, Progress())
    planted = [(gain, *calibrate(meter, *size, gain)) for gain in GAINS for size in SIZES]
    keys = [shape.replace(trial=n).key for _, shape, _, _ in planted for n in range(trials)]
    table.write_text(json.dumps({"shapes": dict.fromkeys(keys, SLOW)}))
    sweep(bench)
    confirm(bench, [])
    tuned = {v.entry.key for v in Results(bench.records).verdicts if v.status == "tuned"}
    rows = []
    for wanted, shape, gain, time_us in planted:
        accepted = sum(shape.replace(trial=n).key in tuned for n in range(trials))
        rows.append(
            [number(wanted, 2), number(gain), number(time_us, 1), f"{accepted} of {trials}"]
        )
    title = f"Planted gains on {rig.identity.device}, {rig.identity}"
    return Figure(title, ["planted", "calibrated", "µs", "accepted"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table = folder / "donor/triton/bench/planted/DEFAULT.json"
        table.parent.mkdir(parents=True)
        kernels = json.dumps(str(Path(__file__).resolve().with_name("planted.py")))
        (folder / "planted.toml").write_text(
            f'kernels = {kernels}\ndonor = "donor"\ndtypes = ["fp16"]'
        )
        with workbench(
            Campaign.read(folder / "planted.toml"), Records(folder / "r"), None
        ) as bench:
            figure = measure(bench, table, trials)
    show(figure)
    line()


if __name__ == "__main__":
    main()
