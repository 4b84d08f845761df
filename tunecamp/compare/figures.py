"""A result as sentences and tables of plain text, which every output shows."""

from __future__ import annotations

import bisect
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tunecamp.compare.observed import STANDINGS
from tunecamp.judge.stats import geomean
from tunecamp.report.figures import Figure, number, span, tally

Result: TypeAlias = Mapping[str, Any]

_EDGES = (1.02, 1.05, 1.1, 1.25, 1.5, 2.0)
_BAR_WIDTH = 40
_BESIDE_BARS = 22
_MOST_SKIPPED = 10
_CONV_DEFAULTS = re.compile(r",(?:[sd][hw]=1|p[hw]=0)\b")


def title(result: Result) -> str:
    arms = result["arms"]
    return f"{arms['candidate']['name']} against {arms['baseline']['name']}"


def summary(result: Result) -> list[str]:
    counts: Result = {name: result[name] for name in STANDINGS if result[name] or name != "failed"}
    floor = " and the noise floor" if result["noise"] else ""
    lines = [_arm(role, arm) for role, arm in result["arms"].items()]
    lines.append(f"{tally(counts)}, against a band of {result['band_pct']:g}%{floor}.")
    if result["geomean"] is not None:
        lines.append(f"Geometric mean {result['geomean']:.3f}×, mean gain {_gain(result)}.")
    return lines


def verdict(result: Result) -> str:
    return f"Verdict: {result['verdict']}. {result['reason']}"


def remarks(result: Result) -> list[str]:
    failed = [f"Failed: {r['shape']}: {r['failure']}." for r in result["rows"] if r["failure"]]
    skipped = [f"Skipped: {reason}." for reason in result["skipped"][:_MOST_SKIPPED]]
    if (more := len(result["skipped"]) - _MOST_SKIPPED) > 0:
        skipped.append(f"Skipped: {more:,} more, which the JSON output lists.")
    return [*failed, *skipped, *result["notes"]]


def worst_first(result: Result) -> list[Result]:
    order = STANDINGS[::-1]
    return sorted(result["rows"], key=lambda r: (order.index(r["standing"]), r["speedup"] or 0))


def tables(result: Result) -> list[Figure]:
    made = (_shapes(result), _ratios(result), _labels(result), _controls(result))
    return [figure for figure in made if figure.rows]


def histogram(result: Result, width: int = 80) -> Figure:
    """Its classes mirror each other around 1, as speed-ups do."""
    edges = [*(1 / edge for edge in reversed(_EDGES)), *_EDGES]
    counts = Counter(bisect.bisect(edges, r["speedup"]) for r in result["rows"] if r["speedup"])
    names = [
        f"under {edges[0]:.2f}",
        *(span(ends, 2) for ends in itertools.pairwise(edges)),
        f"over {edges[-1]:.2f}",
    ]
    scale = min(
        1.0, max(1, min(_BAR_WIDTH, width - _BESIDE_BARS)) / max(counts.values(), default=1)
    )
    rows = [
        [names[index], "█" * math.ceil(counts[index] * scale), str(counts[index])]
        for index in range(min(counts, default=0), max(counts, default=-1) + 1)
    ]
    return Figure("Shapes by speed-up", ["speed-up", "", "shapes"], rows, 2)


def _shapes(result: Result) -> Figure:
    rows = worst_first(result)
    title = "Shapes, worst first" + _quantity(result)
    words = [key for key in ("label", "dispatch", "standing") if any(r[key] for r in rows)]
    numbers: dict[str, Callable[[Result], str]] = {
        "speed-up": lambda row: number(row["speedup"]),
        "95% interval": lambda row: span(row["interval"]),
        "baseline": lambda row: _time(row["baseline"]),
        "candidate": lambda row: _time(row["candidate"]),
    }
    if not any(row["interval"] for row in rows):
        del numbers["95% interval"]
    cells = [
        [shape_name(row), *(row[key] or "" for key in words), *(f(row) for f in numbers.values())]
        for row in rows
    ]
    return Figure(title, ["shape", *words, *numbers], cells, 1 + len(words))


def _quantity(result: Result) -> str:
    unit = "µs" if result["unit"] == "us" else result["unit"]
    if result.get("higher_is_better"):
        return f" ({unit or 'rates'}, higher is better)"
    return f" (times in {unit})" if unit else " (times, lower is better)"


def _ratios(result: Result) -> Figure:
    keys = ("reference_over_baseline", "reference_over_candidate", "speedup")
    rows = [row for row in worst_first(result) if row["reference"]]
    cells = [
        [shape_name(r), _time(r["reference"]), *(number(r[key]) for key in keys)] for r in rows
    ]
    if whole := [row for row in rows if row["speedup"]]:
        means = (geomean(row[key] for row in whole) for key in keys)
        cells.append(["geometric mean", "", *map(number, means)])
    headings = ["reference / baseline", "reference / candidate", "baseline / candidate"]
    title = "Beside the reference" + (
        " (ratios of times)" if result.get("higher_is_better") else ""
    )
    return Figure(title, ["shape", "reference", *headings], cells)


def _labels(result: Result) -> Figure:
    rows = [
        [
            label["label"],
            "/".join(str(label[name]) for name in STANDINGS[:3]),
            _time(label["baseline_total"]),
            _time(label["candidate_total"]),
            number(label["geomean"]),
            _gain(label),
        ]
        for label in result["labels"]
    ]
    headings = ["label", "improved/ neutral/ regressed", "baseline", "candidate", "geomean", "gain"]
    return Figure("Totals by label", headings, rows)


def _controls(result: Result) -> Figure:
    rows = [
        [band, str(noise["controls"]), *(number(noise[p]) for p in ("p50", "p90", "p95"))]
        for band, noise in result["noise"].items()
    ]
    return Figure("Controls", ["band", "controls", "p50", "p90", "p95"], rows)


def shape_name(row: Result) -> str:
    """A key without a convolution's default sizes, and with spaces at which it can wrap."""
    return re.sub(r"(?<=\d),(?=[A-Za-z]\w*=)", " ", _CONV_DEFAULTS.sub("", row["shape"]))


def _arm(role: str, arm: Result) -> str:
    if "kernels" not in arm:
        return f"{role.capitalize()}: {arm['name']}."
    revision = f" at {arm['revision'][:12]}" if arm["revision"] else ""
    dirty = " with edits" if (arm["revision"] or "").endswith("-dirty") else ""
    where = f"{arm['software']}; {arm['device']}; {arm['timing']}"
    return f"{role.capitalize()}: {arm['name']} ({arm['kernels']}{revision}{dirty}; {where})."


def _gain(totals: Result) -> str:
    return "–" if totals["mean_gain_pct"] is None else f"{totals['mean_gain_pct']:+.1f}%"


def _time(value: float | None) -> str:
    """Four digits or more, in whatever unit the times came."""
    return number(value, max(0, 3 - math.floor(math.log10(value)))) if value else "–"
