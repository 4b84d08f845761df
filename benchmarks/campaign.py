"""How long does a whole campaign take from an empty compile cache, and where does the time go?

    python benchmarks/campaign.py CAMPAIGN FOLDER [OPTIONS OF `tunecamp run`]

The records go to FOLDER, which must be new. Each measurement is charged the time since the one
before. It exits 1 if the campaign misses its goal, or if a timing worker compiled anything.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from harness import Records

GOAL_S = 300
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


def breakdown(rows: pd.DataFrame, began: float, ended: float) -> pd.DataFrame:
    gaps = rows["at"].diff().fillna(0.0)
    charged = {"measurements": 1, "seconds": gaps, "of them in pauses": gaps * (gaps > _PAUSE_S)}
    parts = pd.DataFrame(charged).groupby(rows["stage"].astype(str).map(_PARTS), sort=False).sum()
    parts.loc["Starting and planning"] = (0, rows["at"].min() - began, 0)
    parts.loc["Verdicts, tables, audit and report"] = (0, ended - rows["at"].max(), 0)
    return parts.rename_axis(None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("campaign", type=Path)
    parser.add_argument("folder", type=Path)
    arguments, options = parser.parse_known_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists, and a resumed campaign would look fast")
    command = ["-m", "tunecamp", "run", arguments.campaign, "--records", arguments.folder, *options]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        began, environment = time.time(), {**os.environ, "TRITON_CACHE_DIR": cache}
        if code := subprocess.call([sys.executable, *command], env=environment):
            sys.exit(code)  # It has said why.
        ended = time.time()
        binaries = sum(path.suffix in (".cubin", ".hsaco") for path in Path(cache).glob("*/*"))
    records = Records(arguments.folder)
    rows = records.measurements.frame(["at", "stage", "compiled"])
    compiled = int(rows["compiled"].sum())
    print(f"\n{records.state.tuning.identity.device}, {len(os.sched_getaffinity(0))} cores")
    print(breakdown(rows, began, ended).to_string(float_format="{:.0f}".format))
    print(f"{ended - began:.0f} s against a goal of {GOAL_S} s.")
    print(f"{binaries} binaries, of which the timing workers compiled {compiled}.")
    sys.exit(ended - began >= GOAL_S or compiled > 0)


if __name__ == "__main__":
    main()
