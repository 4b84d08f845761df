"""From rows to what is known of each shape."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunecamp.compare.observed import Observed
from tunecamp.compare.plan import Trial
from tunecamp.judge.noise import BANDS, Noise, band_of
from tunecamp.judge.stats import row_gain
from tunecamp.store.row import UNSAFE, Row


@dataclass
class Tally:
    """One trial's rows by rival: `candidate`, `reference`, or `control` for the baseline again."""

    trial: Trial
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))

    @property
    def band(self) -> str | None:
        """Of the baseline's first time. None if it has none."""
        first = next(iter(self.rows["control"]), None)
        return band_of(first.time_us) if first and first.status == "ok" and first.time_us else None

    def failed_row(self, rival: str) -> Row | None:
        return next((row for row in self.rows[rival] if row.status != "ok"), None)

    @property
    def baseline_failure(self) -> str | None:
        if row := self.failed_row("control"):
            return _told(row)
        rows = (row for each in self.rows.values() for row in each)
        failed = next((row for row in rows if row.donor_status not in (None, "ok")), None)
        return f"{failed.donor_status} ({failed.donor_reason})" if failed else None

    def failure(self, role: str) -> str | None:
        row = self.failed_row(role)
        return _told(row) if row else self.trial.refusals.get(role)

    def gains(self, rival: str) -> list[float]:
        """None count if any repeat failed."""
        return [] if self.failed_row(rival) else list(filter(None, map(row_gain, self.rows[rival])))

    def observed(self, noise: Noise | None) -> Observed:
        speedups, references = self.gains("candidate"), self.gains("reference")
        failed, failure = self.failed_row("candidate"), self.failure("candidate")
        beside = self.rows["candidate" if speedups else "control"]
        return Observed(
            shape=self.trial.name,
            fields=self.trial.fields,
            baseline=statistics.median(filter(None, (row.donor_time_us for row in beside))),
            candidate=self._time_us("candidate") if speedups else None,
            speedups=speedups,
            reference=self._time_us("reference") if references else None,
            reference_over_baseline=1 / statistics.median(references) if references else None,
            noise=noise.p95 if noise else None,
            label=self.trial.listed.label,
            count=self.trial.listed.count,
            failure=failure and f"the candidate failed: {failure}",
            unsafe=failed is not None and failed.status in UNSAFE,
            configs={role: dict(each.config) for role, each in self.trial.entrants.items()},
        )

    def _time_us(self, rival: str) -> float:
        return statistics.median(filter(None, (row.time_us for row in self.rows[rival])))


def noise_by_band(tallies: Sequence[Tally]) -> dict[str, Noise]:
    ratios = {b: [g for t in tallies if t.band == b for g in t.gains("control")] for b in BANDS}
    return {band: noise for band in BANDS if (noise := Noise.of(ratios[band]))}


def observe(tallies: Sequence[Tally]) -> tuple[list[Tally], list[Observed], dict[str, Noise]]:
    """The tallies whose baseline works, what is known of each, and the noise of their bands."""
    usable = [tally for tally in tallies if not tally.baseline_failure]
    noise = noise_by_band(usable)
    return usable, [tally.observed(noise.get(tally.band or "")) for tally in usable], noise


def _told(row: Row) -> str:
    return f"{row.status} ({row.reason})"
