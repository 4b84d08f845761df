"""Where do the milliseconds of one confirming comparison go on a real device?

    python benchmarks/comparison_time.py [--device 0] [--count 200]

It compares a kernel of a few microseconds with itself. First come the coordinator's parts, each
timed alone. Then a timing worker runs in this process under Python's profiler, which charges each
wait for the device and each call of the driver to the function that made it.
"""

from __future__ import annotations

import argparse
import cProfile
import pstats
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness import Job, case_of, in_process_worker, timer

from tunecamp.shapes import Problem, Shape

PLUG_IN = Path(__file__).resolve().with_name("planted.py")
_CONFIG = {"PACE": "fast"}
_CASE = case_of(Problem(Shape(M=4096, fast=1, trial=0), "fp16"))
JOB = Job("confirm", "planted", _CASE, _CONFIG, _CONFIG, rounds=8)


def median_ms(call: Callable[[], object], count: int) -> float:
    times_s = []
    for _ in range(count):
        began = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - began)
    return statistics.median(times_s) * 1e3


def time_coordinator(device: str, count: int) -> None:
    with timer(PLUG_IN, device) as own:
        runner = own.runner
        if (row := own.measure([JOB])[0][0]).failed:
            raise SystemExit(f"The comparison failed: {row.status} ({row.reason})")
        parts: dict[str, Callable[[], object]] = {
            "A comparison, with the guard's reading": lambda: runner.run(JOB),
            "A control, likewise": lambda: runner.run(replace(JOB, stage="control")),
            "The guard's reading, with the sensors": runner.read,
            "The sensors": runner.sense,
            "Reading the worker's memory": runner.renew_if_grown,
            "A question and its answer": lambda: runner.ask(
                "resize", family="planted", shape={"M": 1}, m=1
            ),
        }
        for name, call in parts.items():
            print(f"{median_ms(call, count):9.2f} ms  {name}", flush=True)

        def restart() -> None:
            runner.renew()
            runner.run(JOB)

        print(f"{median_ms(restart, 3):9.2f} ms  A new process and its first comparison")


def profile_worker(device: str, count: int) -> None:
    measure = in_process_worker(PLUG_IN, device)
    if (first := measure(JOB, {}).config) is None:
        raise SystemExit("The comparison failed in this process.")
    expected_us = dict.fromkeys(("config", "donor"), statistics.median(first.samples_us))
    with cProfile.Profile() as profiler:
        for _ in range(count):
            measure(JOB, expected_us)
    print(f"\nThe worker, over {count} comparisons:")
    pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(25)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="0")
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be at least 1")
    time_coordinator(arguments.device, arguments.count)
    profile_worker(arguments.device, arguments.count)


if __name__ == "__main__":
    main()
