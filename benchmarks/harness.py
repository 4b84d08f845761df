"""The interface through which the benchmarks measure, and read records.

They depend on this one module instead of the packages behind it, which so stay free to change.
tests/test_layers.py lists the few other names that they may import.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tunecamp.adapters import Kernels
from tunecamp.bench import Batch, Bench
from tunecamp.campaign.file import NO_DONOR, Campaign, Contents
from tunecamp.campaign.replay import replays
from tunecamp.campaign.results import Results
from tunecamp.cli.opening import local_machine
from tunecamp.devices import traits_of, worker_environment
from tunecamp.jobs import TORCH, Case, Job, Result, Spacing
from tunecamp.judge.noise import Noise, band_of
from tunecamp.judge.stats import interval, row_gain
from tunecamp.progress import Progress
from tunecamp.runners.local import LocalRunner
from tunecamp.runners.pool import usable_cores
from tunecamp.settings import Search, Timing
from tunecamp.shapes import Problem
from tunecamp.store.measurements import parquet_bytes
from tunecamp.store.records import Records
from tunecamp.store.row import Row
from tunecamp.store.state import TUNING_STACK
from tunecamp.worker.messages import job_to_json, result_from_json
from tunecamp.worker.phase import Announcer

__all__ = [
    "TORCH",
    "Campaign",
    "Job",
    "Noise",
    "Records",
    "Results",
    "Row",
    "Search",
    "Spacing",
    "Timer",
    "band_of",
    "case_of",
    "in_process_worker",
    "interval",
    "parquet_bytes",
    "replays",
    "row_gain",
    "timer",
    "usable_cores",
]


@dataclass(frozen=True)
class Timer:
    """The tuning stack on one device, which measures jobs as a campaign does."""

    runner: LocalRunner
    bench: Bench

    def measure(self, jobs: Sequence[Job], repeats: range = range(1)) -> list[list[Row]]:
        """For each job, its row in each repeat. Every repeat has a new process."""

        def numbered(repeat: int) -> list[Job]:
            return [replace(job, repeat=repeat) for job in jobs]

        def stage() -> list[list[Row]]:
            self.bench.repeat(repeats, lambda repeat: [Batch(TUNING_STACK, numbered(repeat))])
            rows = self.bench.known(self.bench.setup(TUNING_STACK), {job.stage for job in jobs})
            return [[rows[job.key._replace(repeat=n)] for n in repeats] for job in jobs]

        return self.bench.run(stage)


@contextmanager
def timer(source: Path, device: str = "0", spacing: Spacing | None = None) -> Iterator[Timer]:
    """Starts the tuning stack of a campaign file, or this environment for a plug-in's file."""
    if source.suffix == ".py":
        file = Campaign(source, Contents(source.name, NO_DONOR, timing=Timing(spacing=spacing)))
    else:
        file = Campaign.read(source)
    with local_machine(file, device, Progress()) as machine:
        runners = machine.open(file.stacks([]))
        yield Timer(
            runners[TUNING_STACK], Bench(runners, file.contents.timing.patience_s, Progress())
        )


def in_process_worker(
    plug_in: Path, device: str = "0"
) -> Callable[[Job, Mapping[str, float | None]], Result]:
    """Opens a device in this process. The function measures a job, given its arms' last times."""
    os.environ.update(worker_environment({}, device))  # Triton reads these as it is imported.
    from tunecamp.worker.timing import TimingWorker

    worker = TimingWorker(Announcer(), Kernels.locate(str(plug_in), Path()).request, device)
    mode = traits_of(device).modes[0]
    worker.prepare(mode, worker.resolution(mode), worker.separator_time(mode), "warm")
    return lambda job, times_us: result_from_json(worker.measure(job_to_json(job), dict(times_us)))


def case_of(problem: Problem) -> Case:
    """The problem as a job's case. It states no work, so no time is too short to be believed."""
    return Case(
        dict(problem.shape), problem.dtype, problem.layout, problem.shape.key, 1, [], 0, 0, 0
    )
