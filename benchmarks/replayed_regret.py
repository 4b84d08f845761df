"""How near does the default search come to the best configs, over many seeds and with noise?

    python benchmarks/replayed_regret.py [--records DIR] [--seeds N]

Every trial is answered from the records of an exhaustive sweep, with a simulated error added, so no
GPU is needed. Picks are judged by the stored times. "Tables" is the geometric mean of a pick's time
over the best config's, and "under the rule" keeps the donor's config where a pick gains under 5%.
"Met" is the share of seeds in which the tables are within 1% and the worst shape within 5%.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from harness import Records, Search, replays

_USUAL_NOISE = 0.005
_HIGH_NOISE = 0.015


def summary(records: Records, searches: Sequence[Search], noise: float) -> dict[str, str]:
    runs = pd.DataFrame(
        {
            "tables": each.geomean,
            "rule": geometric_mean(each.regrets_under_rule.values()),
            "worst": max(each.regrets.values()),
            "trials": each.trials,
            "configs": each.configs,
        }
        for each in replays(records, searches, noise)
    )
    return {
        "tables": f"{runs['tables'].mean():.4f}",
        "under the rule": f"{runs['rule'].mean():.4f}",
        "worst shape, median": f"{runs['worst'].median():.3f}",
        "highest": f"{runs['worst'].max():.3f}",
        "met": f"{((runs['tables'] <= 1.01) & (runs['worst'] <= 1.05)).mean():.0%}",
        "trials": f"{runs['trials'].mean():.0f}",
        "configs": f"{runs['configs'].mean():.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    committed = Path(__file__).resolve().parents[1] / "records/exhaustive-1x1"
    parser.add_argument("--records", type=Path, default=committed)
    parser.add_argument("--seeds", type=int, default=30)
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    records = Records(arguments.records)
    # The rule decides what the search thinks worth finding, and an exhaustive sweep has another.
    records.state.rule = replace(records.state.rule, min_gain=1.05)
    searches = [Search(seed=seed) for seed in range(arguments.seeds)]
    rows = {
        f"noise of {noise:.1%}": summary(records, searches, noise)
        for noise in (0.0, _USUAL_NOISE, _HIGH_NOISE)
    }
    shorter = [replace(search, refine_steps=1) for search in searches]
    rows["refine_steps = 1"] = summary(records, shorter, _USUAL_NOISE)
    records.state.suggested = {family: {} for family in records.state.suggested}
    rows["no suggestions"] = summary(records, searches, _USUAL_NOISE)
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()
