"""How near do the searches' tables come to the best config, and does pruning remove a winner?

    python benchmarks/regret.py FOLDER exhaustive race protocol pruned

`exhaustive` runs campaigns/exhaustive-1x1.toml, whose tables take any gain above the noise. `race`
and `protocol` run the same entries with that strategy and the default rule. `pruned` tries every
config that the family rules out. Each one's tables are then timed afresh against the exhaustive
ones. Steps resume from FOLDER, and `exhaustive` must come first.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

EXHAUSTIVE = Path(__file__).resolve().parents[1] / "campaigns/exhaustive-1x1.toml"
_ANY_GAIN = "min_gain = 1.0\n"
_PRUNED = json.dumps(str(Path(__file__).resolve().with_name("pruned_family.py")))
EDITS: dict[str, dict[str, str]] = {
    "exhaustive": {},
    "race": {'strategy = "exhaustive"': 'strategy = "race"', _ANY_GAIN: ""},
    "protocol": {'strategy = "exhaustive"': 'strategy = "protocol"', _ANY_GAIN: ""},
    "pruned": {'kernels = "tunecamp_kernels"': f"kernels = {_PRUNED}"},
}


def tunecamp(*words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "tunecamp", *map(str, words), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)  # It has said why.
    return dict(json.loads(done.stdout))


def campaign(folder: Path, step: str) -> Path:
    text = EXHAUSTIVE.read_text(encoding="utf-8")
    for old, new in EDITS[step].items():
        if old not in text:
            sys.exit(f"{EXHAUSTIVE} no longer says {old}")
        text = text.replace(old, new)
    path = folder / f"{step}.toml"
    path.write_text(text, encoding="utf-8")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", nargs="+", choices=list(EDITS))
    arguments = parser.parse_args()
    folder, best = arguments.folder, arguments.folder / "exhaustive/tables"
    if arguments.steps[0] != "exhaustive" and not best.is_dir():
        parser.error(f"{best} is missing: run the step 'exhaustive' first")
    folder.mkdir(parents=True, exist_ok=True)
    for step in arguments.steps:
        tables = tunecamp("run", campaign(folder, step), "--records", folder / step)["tables"]
        if step != "exhaustive":
            arms = "--baseline", f"tables={best}", "--candidate", f"tables={tables}"
            records = "--records", folder / f"{step}-against-best"
            result = tunecamp("compare", EXHAUSTIVE, "--family", "conv_1x1", *arms, *records)
            ratios = [1 / row["speedup"] for row in result["rows"]]
            print(
                f"{step}: {1 / result['geomean']:.3f} times the best config's time on "
                f"{len(ratios)} shapes, from {min(ratios):.3f} to {max(ratios):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
