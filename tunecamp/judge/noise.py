"""Estimates the noise floor from the controls, in which the donor is timed against itself.

A control's true gain is 1.0, so the spread of the controls shows what gain noise alone can give.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tunecamp.judge.stats import row_gain
from tunecamp.store.row import Row

BANDS = {"<10us": 10.0, "10-100us": 100.0, "100-500us": 500.0, ">=500us": float("inf")}
"""The upper end of each latency band, in µs. Noise depends on latency, so bands are kept apart."""


OWN_CONTROLS = 20
"""The number of controls that one run needs before its own noise is estimated."""

ROUTE_POOL = "route "
"""The prefix of a band's name in the controls of whole routes, which are kept separately."""


def band_of(donor_us: float) -> str:
    """The name of the latency band that a time falls in."""
    return next(band for band, end_us in BANDS.items() if donor_us < end_us)


@dataclass(frozen=True)
class Noise:
    """The number of controls in a group, and percentiles of their gains."""

    controls: int
    p50: float
    """The median of the gains as measured. A value other than 1.0 shows a bias towards one arm."""
    p90: float
    p95: float
    """`p90` and `p95` pool the gains with their reciprocals, because both arms are the same."""

    @classmethod
    def of(cls, ratios: Sequence[float]) -> Noise | None:
        if not ratios:
            return None
        pooled = [*ratios, *(1 / ratio for ratio in ratios)]
        twentieths = statistics.quantiles(pooled, n=20, method="inclusive")
        return cls(len(ratios), statistics.median(ratios), twentieths[17], twentieths[18])


class NoiseFloor:
    """The controls of a campaign, grouped by scope.

    A scope is a setup, optionally narrowed to a latency band, then to a card, and then to one run,
    which is identified by the guard's baseline (`Row.level`).
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        self._ratios: dict[tuple[str | None, ...], list[float]] = defaultdict(list)
        self._known: dict[tuple[str | None, ...], Noise | None] = {}
        for row in rows:
            if row.stage == "control" and (gain := row_gain(row)):
                scope = (row.setup, row.band, row.card, row.level)
                for depth in range(1, len(scope) + 1):
                    self._ratios[scope[:depth]].append(gain)

    def of(self, *scope: str | None) -> Noise | None:
        """The noise in a scope, or None if the scope has no controls."""
        if scope not in self._known:
            self._known[scope] = Noise.of(self.ratios(*scope))
        return self._known[scope]

    def by_band(self, setup: str) -> dict[str, Noise]:
        """The noise of each band that has controls. The bands of routes come last."""
        bands = (*BANDS, *(ROUTE_POOL + band for band in BANDS))
        return {band: noise for band in bands if (noise := self.of(setup, band))}

    def ratios(self, *scope: str | None) -> list[float]:
        return self._ratios.get(scope, [])

    def share_under(self, gain: float, *scope: str | None) -> float:
        """The share of the controls, pooled with their reciprocals, that fall short of `gain`."""
        ratios = self.ratios(*scope)
        return sum((ratio < gain) + (1 / ratio < gain) for ratio in ratios) / (2 * len(ratios))

    def worst_for(self, rows: Iterable[Row], controls: int) -> Noise | None:
        """The worst noise that applies to any of `rows`, or None if one of them has no controls.

        A card that has fewer than `controls` controls is judged by those of all cards together. A
        run that was noisier than the others is judged by its own.
        """
        found = []
        for row in rows:
            card = self.of(row.setup, row.band, row.card)
            noise = card if card and card.controls >= controls else self.of(row.setup, row.band)
            if noise is None:
                return None
            run = self.of(row.setup, row.band, row.card, row.level)
            if run and run.controls >= OWN_CONTROLS and run.p95 > noise.p95:
                noise = replace(run, controls=noise.controls)
            found.append(noise)
        return max(found, key=lambda noise: (noise.controls < controls, noise.p95), default=None)
