"""Turns a file of timings that were measured elsewhere into a comparison."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

from tunecamp.compare.observed import Comparison, Observed
from tunecamp.readers.timings import TimedShape, read_timings_file


def read_timings(path: Path, columns: Mapping[str, str], **options: Any) -> Comparison:
    """The comparison that a timings file holds. The arguments are those of `read_timings_file`."""
    found = read_timings_file(path, columns, **options)
    return Comparison(
        {role: {"name": name} for role, name in found.arms.items()},
        [_observed(shape, found.higher_is_better) for shape in found.shapes],
        unit=found.unit,
        skipped=found.skipped,
        notes=found.notes,
        higher_is_better=found.higher_is_better,
    )


def _observed(shape: TimedShape, higher_is_better: bool) -> Observed:
    def values(role: str) -> list[float]:
        return [repeat[role] for repeat in shape.repeats if role in repeat]

    def time_ratios(role: str, other: str) -> list[float]:
        """The time of `role` over that of `other`, in each repeat that has both."""
        over, under = (other, role) if higher_is_better else (role, other)
        return [each[over] / each[under] for each in shape.repeats if {over, under} <= each.keys()]

    speedups = time_ratios("baseline", "candidate")
    references = time_ratios("reference", "baseline")
    return Observed(
        shape=shape.name,
        fields=shape.fields,
        baseline=median(values("baseline")),
        candidate=median(values("candidate")) if speedups else None,
        speedups=speedups,
        reference=median(values("reference")) if references else None,
        reference_over_baseline=median(references) if references else None,
        label=shape.label,
        count=shape.count,
        dispatch=shape.dispatch,
        failure=None if speedups else "the candidate has no time",
    )
