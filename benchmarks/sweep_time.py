"""Is the coordinator's own time linear in its work?

    python benchmarks/sweep_time.py [--profile]

This sweeps and confirms tables of 180 and 1,800 entries, and searches every one of 480 and 4,800
values of one parameter. The card is the tests' simulated one, which answers at once, so the
processor time is that of the planning, the search, the guard and the records. No GPU is needed.
"""

from __future__ import annotations

import argparse
import cProfile
import importlib
import math
import pstats
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
simulation = importlib.import_module("simulation")


def simulated_us(config: dict[str, int], case: Any, stack: str) -> float:
    """Each shape has a best tile of its own, and the time grows with the distance from it."""
    return float(20 + 5 * math.log1p(abs(config["TILE"] - 1 - case.m % 11)))


def campaign(folder: Path, entries: int, values: int, strategy: str) -> Any:
    card = simulation.Card(simulated_us, {"TILE": list(range(values))})
    table = {"shapes": {f"M={100 + n}": {"TILE": 0} for n in range(entries)}}
    return simulation.Simulation(folder, card, table, f'[search]\nstrategy = "{strategy}"')


def cost(trial: Any, stage: Callable[[], object], profile: bool) -> str:
    """Runs a stage, and returns its processor time beside the number of its measurements."""
    trial.card.jobs.clear()
    began = time.process_time()
    if profile:
        with cProfile.Profile() as profiler:
            stage()
        pstats.Stats(profiler).sort_stats("cumulative").print_stats(45)
    else:
        stage()
    seconds, jobs = time.process_time() - began, len(trial.card.jobs)
    return f"{seconds:5.2f} s for {jobs:6,} jobs ({seconds / jobs * 1e3:.2f} ms each)"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--profile", action="store_true", help="also print where the time goes")
    profile = parser.parse_args().profile
    with tempfile.TemporaryDirectory() as scratch:
        campaign(Path(scratch, "first"), 1, 3, "race").run()  # This pays for the late imports.
        for entries in (180, 1_800):
            trial = campaign(Path(scratch, f"{entries}-entries"), entries, 12, "race")
            print(f"{entries:5,} entries, sweep:   {cost(trial, trial.sweep, profile)}")
            print(f"{entries:5,} entries, confirm: {cost(trial, trial.confirm, profile)}")
        for values in (480, 4_800):
            trial = campaign(Path(scratch, f"{values}-values"), 1, values, "exhaustive")
            print(f"{values:5,} values, sweep:    {cost(trial, trial.sweep, profile)}")


if __name__ == "__main__":
    main()
