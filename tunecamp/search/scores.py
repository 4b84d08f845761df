"""Turns the rows of one config into the numbers by which the search ranks it."""

from collections.abc import Sequence
from dataclasses import replace

from tunecamp.judge.stats import geomean, row_gain
from tunecamp.store.row import Row


def score(rows: Sequence[Row], *, paired: bool) -> float | None:
    """How well one config did in these rows, or None if it failed in any of them.

    If the rows are `paired`, the score is the geometric mean of the gains over the donor. Otherwise
    there is no working donor, and it is the geometric mean of 1 / time.
    """
    values = [
        row_gain(row) if paired else 1 / row.time_us if row.status == "ok" and row.time_us else None
        for row in (quickest(row) if row.stage == "coarse" else row for row in rows)
    ]
    return geomean(filter(None, values)) if all(values) else None


def trial_gains(rows: Sequence[Row]) -> list[float]:
    """The gain over the donor's config in each of these trials, or 0 where either one failed."""
    return [row_gain(quickest(row)) or 0.0 for row in rows]


def quickest(row: Row) -> Row:
    """A copy of the row that keeps only the quickest sample of the config and of the donor.

    A trial has just two samples of each, so one that was interrupted would distort their median.
    """
    own, donors = (sorted(each or ())[:1] for each in (row.samples_us, row.donor_samples_us))
    return replace(row, samples_us=own, donor_samples_us=donors, time_us=min(own, default=None))
