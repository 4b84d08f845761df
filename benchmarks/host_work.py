"""What does the timing worker ask of the GPU's runtime for each measurement?

    python benchmarks/host_work.py [--records DIR] [--family NAME] [--profile]

This runs the jobs of a recorded campaign again, in their order, on the tests' mocked GPU. Every
launch takes its recorded time on a simulated clock, so the worker calibrates as it would on the
card. The counts are real. The processor time includes the mock's, and leaves out all of the
driver's. No GPU is needed.
"""

from __future__ import annotations

import argparse
import cProfile
import importlib
import pstats
import statistics
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pytest
from harness import Job, Records, Row, case_of, in_process_worker

from tunecamp.shapes import Problem, Shape

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
mock_gpu = importlib.import_module("devices.mock_gpu")

_READ_BACKS = ("tolist", "item", "equal", "__bool__", "__float__", "__int__")
_COUNTED = {
    "references": ("manual_seed",),
    "captures": ("capture_begin",),
    "replays": ("replay",),
    "waits": ("synchronize",),
    "read-backs": _READ_BACKS,
    "buffers": ("clone", "empty"),
    "launches": ("launch",),
}


class CountingGpu(mock_gpu.MockGpu):  # type: ignore[name-defined,misc]
    def __torch_function__(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if (name := getattr(function, "__name__", "")) in (*_READ_BACKS, *_COUNTED["buffers"]):
            self.calls.append(name)
        return super().__torch_function__(function, *args, **kwargs)


def jobs_of(rows: Sequence[Row]) -> list[Job]:
    """The rows' jobs for the mock's plug-in. Configs say how long they take in each dtype."""
    shapes: dict[str, int] = {}
    configs: dict[tuple[str, ...], dict[str, Any]] = {}

    def config(row: Row, name: str, time_us: float | None) -> dict[str, Any]:
        sizes, dtype, *layout = row.problem.split()
        own = configs.setdefault((sizes, *layout, name), {"NAME": name})
        own.setdefault(dtype, time_us)
        return own

    jobs = []
    for row in rows:
        sizes, dtype, *layout = row.problem.split()
        shape = Shape(M=8, number=shapes.setdefault(sizes, len(shapes)))
        case = case_of(Problem(shape, dtype, *layout))
        job = Job(row.stage, "double", case, config(row, row.config, row.time_us))
        donor = config(row, row.donor_config, row.donor_time_us) if row.donor_config else None
        jobs.append(replace(job, donor=donor, rounds=len(row.samples_us or ()), repeat=row.repeat))
    return jobs


def counted(jobs: Sequence[Job]) -> pd.DataFrame:
    """Runs the jobs, and returns what each one cost."""
    costs, times_us = [], dict[tuple[str, str | None], float]()
    with pytest.MonkeyPatch.context() as patch, CountingGpu(patch, "cuda") as gpu:
        measure = in_process_worker(ROOT / "tests/plugins/mock_launches.py")
        for job in jobs:
            # A runner tells its worker the last time of each arm.
            arms = {"config": job.key.config, "donor": job.key.donor_config}
            expected_us = {arm: times_us.get((job.case.id, key)) for arm, key in arms.items()}
            gpu.calls.clear()
            began = time.process_time()
            result = measure(job, expected_us)
            spent_ms, calls = (time.process_time() - began) * 1e3, Counter(gpu.calls)
            if result.status != "ok":
                sys.exit(f"{job.key}: {result.status} ({result.reason})")
            for arm, key in arms.items():
                if timed := getattr(result, arm):
                    times_us[job.case.id, key] = statistics.median_high(timed.samples_us)
            counts = {what: sum(calls[n] for n in names) for what, names in _COUNTED.items()}
            costs.append({"stage": job.stage, **counts, "processor ms": spent_ms})
    return pd.DataFrame(costs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--records", type=Path, default=ROOT / "records/conv")
    parser.add_argument("--family", default="conv_3x3_nhwc")
    parser.add_argument("--profile", action="store_true", help="also print where the time goes")
    arguments = parser.parse_args()
    rows = Records(arguments.records).rows(["donor", "coarse", "final", "control", "confirm"])
    rows = [r for r in rows if (r.family, r.stack, r.failed) == (arguments.family, "main", False)]
    if not rows:
        parser.error(f"{arguments.records} has no measurements of '{arguments.family}'")
    profiler = cProfile.Profile()
    costs = (
        profiler.runcall(counted, jobs_of(rows)) if arguments.profile else counted(jobs_of(rows))
    )
    by_stage = costs.groupby("stage", sort=False)
    table = by_stage.mean().assign(jobs=by_stage.size()).rename_axis(None)
    print(f"Means for each job:\n{table.to_string(float_format='{:.2f}'.format)}")
    if arguments.profile:
        pstats.Stats(profiler).sort_stats("cumulative").print_stats(45)


if __name__ == "__main__":
    main()
