"""Turns a comparison's timings into the JSON document from which every output is made."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tunecamp.compare.observed import SHAPE_STATUSES, Comparison
from tunecamp.compare.predicate import Predicate
from tunecamp.compare.status import Judged, beyond, judge
from tunecamp.compare.verdict import decide
from tunecamp.judge.stats import geomean


def analyse(comparison: Comparison, band: float, predicate: Predicate | None) -> dict[str, Any]:
    """Judges each shape, totals the results, and decides whether the candidate should land.

    A change smaller than `band`, a fraction, is neutral. `predicate` says on which shapes the
    candidate would run.
    """
    if predicate is not None:
        predicate.require(dict.fromkeys(n for shape in comparison.shapes for n in shape.fields))
    shapes = [judge(observed, band, predicate) for observed in comparison.shapes]
    labels: dict[str | None, list[Judged]] = {}
    for shape in shapes:
        labels.setdefault(shape.observed.label, []).append(shape)
    rates = comparison.higher_is_better
    return {
        **asdict(decide(shapes, predicate)),
        "arms": comparison.arms,
        "band_pct": round(band * 100, 10),
        "predicate": predicate.text if predicate else None,
        "unit": comparison.unit,
        "higher_is_better": rates,
        **_totals(shapes, rates),
        "labels": [{"label": k, **_totals(group, rates)} for k, group in labels.items() if k],
        "noise": comparison.noise,
        "rows": [_row(shape) for shape in shapes],
        "skipped": list(comparison.skipped),
        "notes": [*_noise_notes(comparison, shapes, band), *comparison.notes],
    }


def regresses(result: dict[str, Any]) -> bool:
    """Whether --fail-on-regression fails: the candidate failed or regressed on some shape.

    A regression does not count on a shape that a given predicate keeps the candidate away from.
    """
    return any(
        row["standing"] in ("regressed", "failed")
        and not (result["predicate"] and row["dispatch"] == "forced" and row["speedup"])
        for row in result["rows"]
    )


def _totals(shapes: Sequence[Judged], rates: bool) -> dict[str, Any]:
    """Counts and averages a group of shapes. Times are also summed, but rates cannot be."""
    timed = [shape.observed for shape in shapes if shape.observed.speedups]
    speedups = [statistics.median(each.speedups) for each in timed]
    return {
        **{name: sum(shape.status == name for shape in shapes) for name in SHAPE_STATUSES},
        "geomean": geomean(speedups) if timed else None,
        "mean_gain_pct": (statistics.fmean(speedups) - 1) * 100 if timed else None,
        "baseline_total": None if rates else sum(each.count * each.baseline for each in timed),
        "candidate_total": None if rates else sum(e.count * (e.candidate or 0) for e in timed),
    }


def _row(shape: Judged) -> dict[str, Any]:
    observed = shape.observed
    over_baseline, speedup = observed.reference_over_baseline, observed.speedup
    return {
        "shape": observed.shape,
        "label": observed.label,
        "count": observed.count,
        "standing": shape.status,
        "dispatch": shape.dispatch,
        "baseline": observed.baseline,
        "candidate": observed.candidate,
        "reference": observed.reference,
        "speedup": speedup,
        "interval": observed.interval,
        "reference_over_baseline": over_baseline,
        "reference_over_candidate": over_baseline * speedup if over_baseline and speedup else None,
        "failure": observed.failure,
        "configs": observed.configs,
    }


def _noise_notes(comparison: Comparison, shapes: Sequence[Judged], band: float) -> Iterator[str]:
    """Warns of shapes whose status is uncertain, because their noise is unknown or large."""
    if single := sum(len(shape.speedups) == 1 for shape in comparison.shapes):
        yield (
            f"{single} of {len(shapes)} shapes have single timings, so there is no noise "
            "estimate for them: only the band decides."
        )
    neutral = (shape.observed for shape in shapes if shape.status == "neutral")
    if doubtful := [each for each in neutral if beyond(1 / (each.speedup or 1), band)]:
        worst = min(doubtful, key=lambda each: each.speedup or 1)
        yield (
            f"{len(doubtful)} of the neutral shapes are slower by more than the band, but too "
            f"noisy to call. The worst is {worst.shape} ({worst.speedup:.3f}×)."
        )
