"""Decides which keys a routing table pins, from the verdicts on their routes."""

from dataclasses import dataclass
from typing import Any

from tunecamp.judge.decide import measured
from tunecamp.judge.evidence import Evidence
from tunecamp.judge.verdict import Verdict
from tunecamp.settings import Rule
from tunecamp.store.state import TUNING_STACK, PlannedRoute


@dataclass(frozen=True)
class RouteComparison:
    """The verdict on one route, which was timed against the current route in one dtype."""

    planned: PlannedRoute
    verdict: Verdict

    def evidence(self) -> dict[str, Any]:
        """The comparison as the manifest records it."""
        verdict = self.verdict
        own = next((case for case in verdict.cases if case.stack == TUNING_STACK), None)
        return {
            "dtype": self.planned.hold[0].dtype,
            "today": self.planned.donor["ROUTE"],
            "route": self.planned.candidate["ROUTE"],
            "decides": self.planned.move is not None,
            "today_us": own and own.donor_time_us,
            "route_us": own and own.time_us,
            "gain": own and own.gain,
            "interval": own and own.interval,
            "gains_by_stack": {case.stack: case.gain for case in verdict.cases},
            "reason": verdict.reason,
            "detail": verdict.detail,
        }


@dataclass(frozen=True)
class RoutedKey:
    """All the comparisons for one key of a routing table."""

    comparisons: list[RouteComparison]

    @property
    def deciding(self) -> list[RouteComparison]:
        """The comparisons that can change the table. The others are only reported."""
        return [comparison for comparison in self.comparisons if comparison.planned.move]

    @property
    def planned(self) -> PlannedRoute:
        return self.deciding[0].planned

    @property
    def pending(self) -> bool:
        return any(comparison.verdict.status == "pending" for comparison in self.comparisons)

    @property
    def moves(self) -> bool:
        """Whether the key changes its route, which needs a win in every deciding comparison."""
        return all(comparison.verdict.status == "tuned" for comparison in self.deciding)

    @property
    def pinned(self) -> bool:
        """Whether the emitted table holds the key."""
        return self.moves == (self.planned.move == "pin")

    @property
    def reason(self) -> str:
        """The reason of the first deciding comparison that lost, or else of the first one."""
        verdicts = [comparison.verdict for comparison in self.deciding]
        return next((each for each in verdicts if each.status != "tuned"), verdicts[0]).reason

    def evidence(self) -> dict[str, Any]:
        return {
            "moves": self.moves,
            "routes": [comparison.evidence() for comparison in self.comparisons],
        }


def decide_routes(evidence: Evidence, rule: Rule) -> list[RoutedKey]:
    """Judges every planned route, and groups the verdicts by key."""
    keys: dict[tuple[str, str | None], list[RouteComparison]] = {}
    for planned in evidence.state.routes:
        comparison = RouteComparison(planned, measured(planned, evidence, rule))
        keys.setdefault((planned.table, planned.key), []).append(comparison)
    return [RoutedKey(comparisons) for comparisons in keys.values()]
