"""How long does a whole campaign take from an empty compile cache, and where does the time go?

    python benchmarks/campaign.py CAMPAIGN FOLDER [--baseline TREE] [OPTIONS OF `tunecamp run`]

The records and the compile cache go under FOLDER, which must be new. Each measurement is charged
the time since the one before. TREE is another revision's files, as `git archive` exports them, and
runs the same campaign afterwards with its own kernels. Write any paths among the options in full.

The GPU's share of the time is given twice. NVML's figure is the share in which any kernel ran on
the busiest card. The records' figure counts only the timed calls, so it is a lower bound.

It exits 1 if a timing worker of this checkout compiled anything, or if the campaign misses its
goal. With a baseline, that is half of the baseline's time with as many entries measured.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pynvml
from harness import Records, Results, usable_cores

CHECKOUT = Path(__file__).resolve().parents[1]
GOAL_S = 300
GOAL_SHARE = 0.5
_POLL_S = 0.1
_UNMEASURED = ("not_measured", "excluded", "not_confirmed", "inherit_by_rule")
_PAUSE_S = 0.25
"""Longer than a measurement: the card waits for a compile, a new process or the next step."""
_PARTS = {
    "donor": "The donor's check",
    "coarse": "The search",
    "limit": "Finals",
    "final": "Finals",
    "pilot": "Compiling for confirm, and choosing its rounds",
    "confirm": "Repeats and controls",
    "control": "Repeats and controls",
    "torch": "torch's operator",
}


@dataclass(frozen=True)
class Outcome:
    """What one revision made of the campaign."""

    seconds: float
    measured: int
    compiled_while_timing: int


class Utilisation:
    """The mean of NVML's readings of how much of the time each card was running a kernel."""

    def __init__(self) -> None:
        self._readings: dict[int, list[int]] = {}
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._readings = {index: [] for index in range(pynvml.nvmlDeviceGetCount())}

    def read(self) -> None:
        for index, readings in self._readings.items():
            with suppress(pynvml.NVMLError):
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                readings.append(pynvml.nvmlDeviceGetUtilizationRates(card).gpu)

    def __str__(self) -> str:
        means = [sum(each) / len(each) for each in self._readings.values() if each]
        return f"{max(means):.0f}%" if means else "an unknown share"


def breakdown(rows: pd.DataFrame, began: float, ended: float) -> pd.DataFrame:
    gaps = rows["at"].diff().fillna(0.0)
    charged = {"measurements": 1, "seconds": gaps, "of them in pauses": gaps * (gaps > _PAUSE_S)}
    parts = pd.DataFrame(charged).groupby(rows["stage"].astype(str).map(_PARTS), sort=False).sum()
    parts.loc["Starting and planning"] = (0, rows["at"].min() - began, 0)
    parts.loc["Verdicts, tables, audit and report"] = (0, ended - rows["at"].max(), 0)
    return parts.rename_axis(None)


def timed_calls_s(records: Records) -> float:
    """The time that the device spent on the calls that were timed."""
    rows = records.measurements.rows(())
    arms = [(r.samples_us, r.reps) for r in rows] + [
        (r.donor_samples_us, r.donor_reps) for r in rows
    ]
    return sum(sum(samples_us or ()) * (reps or 0) for samples_us, reps in arms) / 1e6


def environment_of(tree: Path) -> dict[str, str]:
    """Variables with which Python takes tunecamp and the kernels from `tree`, and from no install.

    Checking that also reads torch and Triton from the disk, so that neither run pays for it.
    """
    paths = [str(tree), str(tree / "kernels"), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    program = "import torch, triton, tunecamp.cli.main as a, tunecamp_kernels as b\n"
    program += "print(a.__file__, b.__file__, sep='\\n')"
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tree, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode or not all(Path(f).is_relative_to(tree) for f in done.stdout.splitlines()):
        sys.exit(f"tunecamp and its kernels cannot be imported from {tree}.")
    return environment


def run(
    tree: Path, environment: dict[str, str], campaign: Path, folder: Path, options: Sequence[str]
) -> Outcome:
    """Runs the campaign with the code in `tree`, and prints where its time went."""
    words = ["-m", "tunecamp", "run", str(campaign), "--records", str(folder), *options]
    utilisation, log = Utilisation(), folder.with_suffix(".log")
    cache = folder.with_suffix(".cache")
    with log.open("wb") as output:
        environment, began = {**environment, "TRITON_CACHE_DIR": str(cache)}, time.time()
        with subprocess.Popen(
            [sys.executable, *words], cwd=tree, env=environment, stdout=output, stderr=output
        ) as process:
            while process.poll() is None:
                utilisation.read()
                time.sleep(_POLL_S)
        ended = time.time()
        binaries = sum(path.suffix in (".cubin", ".hsaco") for path in cache.glob("*/*"))
    if process.returncode:
        last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-12:])
        sys.exit(f"The campaign failed with the code in {tree}. {log} ends:\n{last_lines}")
    records, seconds = Records(folder), ended - began
    rows = records.measurements.frame(["at", "stage", "compiled"])
    verdicts, compiled = Results(records).verdicts, int(rows["compiled"].sum())
    measured = sum(verdict.reason not in _UNMEASURED for verdict in verdicts)
    tuned = sum(verdict.status == "tuned" for verdict in verdicts)
    print(
        f"\n{folder.name}: {records.state.tuning.identity.device}, {usable_cores()} cores",
        breakdown(rows, began, ended).to_string(float_format="{:.0f}".format),
        f"{seconds:.0f} s on {len(records.state.stacks)} stack(s). "
        f"Of {len(verdicts)} entries, {measured} were measured and {tuned} tuned.",
        f"{binaries} binaries, of which the timing workers compiled {compiled}.",
        f"The GPU worked for {utilisation} of the time by NVML, and the timed calls took "
        f"{timed_calls_s(records) / seconds:.1%} of it.",
        sep="\n",
        flush=True,
    )
    return Outcome(seconds, measured, compiled)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("campaign", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--baseline", type=Path, metavar="TREE")
    arguments, options = parser.parse_known_args()
    campaign, folder = arguments.campaign.resolve(), arguments.folder.resolve()
    if folder.exists():
        parser.error(f"{arguments.folder} exists, and a resumed campaign would look fast")
    if not campaign.is_file():
        parser.error(f"there is no file {arguments.campaign}")
    trees = {"checkout": CHECKOUT}
    if arguments.baseline:
        if not (arguments.baseline / "tunecamp/__init__.py").is_file():
            parser.error(f"{arguments.baseline} does not hold a revision of tunecamp")
        trees["baseline"] = arguments.baseline.resolve()
    environments = {name: environment_of(tree) for name, tree in trees.items()}
    folder.mkdir(parents=True)
    ours, *others = (
        run(tree, environments[name], campaign, folder / name, options)
        for name, tree in trees.items()
    )
    if others:
        (theirs,) = others
        share = ours.seconds / theirs.seconds
        met = share <= GOAL_SHARE and ours.measured >= theirs.measured
        print(
            f"\n{ours.seconds:.0f} s against the baseline's {theirs.seconds:.0f} s, which is "
            f"{share:.2f} of it against a goal of {GOAL_SHARE}. "
            f"{ours.measured} entries were measured against {theirs.measured}."
        )
    else:
        met = ours.seconds < GOAL_S
        print(f"\n{ours.seconds:.0f} s against a goal of {GOAL_S} s.")
    sys.exit(not met or ours.compiled_while_timing > 0)


if __name__ == "__main__":
    main()
