"""Collects each shape's rows, and sums them up as times, speed-ups and failures."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunecamp.compare.observed import Observed
from tunecamp.compare.plan import PlannedShape
from tunecamp.jobs import UNSAFE
from tunecamp.judge.noise import BANDS, Noise, band_of
from tunecamp.judge.stats import row_gain
from tunecamp.store.row import Row


@dataclass
class ShapeRows:
    """The rows that have been measured for one shape of a comparison."""

    planned: PlannedShape
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """The rows by the baseline's rival, which is `candidate`, `reference` or `control`. In each
    row, the baseline is the donor.
    """

    @property
    def band(self) -> str | None:
        """The latency band of the baseline's first time, or None if it has no time."""
        first = next(iter(self.rows["control"]), None)
        return band_of(first.time_us) if first and first.status == "ok" and first.time_us else None

    def failed_row(self, rival: str) -> Row | None:
        """The rival's first row that failed, if any."""
        return next((row for row in self.rows[rival] if row.status != "ok"), None)

    @property
    def baseline_failure(self) -> str | None:
        """How the baseline failed, beside any rival, or None if it never did."""
        if row := self.failed_row("control"):
            return _describe_failure(row)
        rows = (row for each in self.rows.values() for row in each)
        failed = next((row for row in rows if row.donor_status not in (None, "ok")), None)
        return f"{failed.donor_status} ({failed.donor_reason})" if failed else None

    def failure(self, role: str) -> str | None:
        """How the arm failed or why it refused the shape, or None if it did neither."""
        row = self.failed_row(role)
        return _describe_failure(row) if row else self.planned.refusals.get(role)

    def gains(self, rival: str) -> list[float]:
        """The rival's speed-up over the baseline in each repeat, or [] if any repeat failed."""
        return [] if self.failed_row(rival) else list(filter(None, map(row_gain, self.rows[rival])))

    def observed(self, noise: Noise | None) -> Observed:
        """Sums up the rows. `noise` is that of the shape's latency band."""
        speedups, references = self.gains("candidate"), self.gains("reference")
        failed, failure = self.failed_row("candidate"), self.failure("candidate")
        paired_rows = self.rows["candidate" if speedups else "control"]
        return Observed(
            shape=self.planned.name,
            fields=self.planned.fields,
            baseline=statistics.median(filter(None, (row.donor_time_us for row in paired_rows))),
            candidate=self._time_us("candidate") if speedups else None,
            speedups=speedups,
            reference=self._time_us("reference") if references else None,
            reference_over_baseline=1 / statistics.median(references) if references else None,
            noise=noise.p95 if noise else None,
            label=self.planned.listed.label,
            count=self.planned.listed.count,
            failure=failure and f"the candidate failed: {failure}",
            unsafe=failed is not None and failed.status in UNSAFE,
            configs={role: dict(each.config) for role, each in self.planned.calls.items()},
        )

    def _time_us(self, rival: str) -> float:
        return statistics.median(filter(None, (row.time_us for row in self.rows[rival])))


def noise_by_band(shapes: Sequence[ShapeRows]) -> dict[str, Noise]:
    """The noise of each latency band, from the controls of the shapes in it."""
    ratios = {b: [g for s in shapes if s.band == b for g in s.gains("control")] for b in BANDS}
    return {band: noise for band in BANDS if (noise := Noise.of(ratios[band]))}


def observe(
    shapes: Sequence[ShapeRows],
) -> tuple[list[ShapeRows], list[Observed], dict[str, Noise]]:
    """Returns the shapes whose baseline works, the summary of each, and their bands' noise."""
    usable = [shape for shape in shapes if not shape.baseline_failure]
    noise = noise_by_band(usable)
    return usable, [shape.observed(noise.get(shape.band or "")) for shape in usable], noise


def _describe_failure(row: Row) -> str:
    return f"{row.status} ({row.reason})"
