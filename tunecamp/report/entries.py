"""Works out the figures of the entries that ship.

These are each entry's gain, noise, and distance from the roofline and from torch, and the total
time of the campaign's shape lists, in which each shape is weighted by its number of calls.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tunecamp.bench.plausibility import floor_us
from tunecamp.campaign.results import Results
from tunecamp.jobs import Case, config_id
from tunecamp.judge.stats import geomean, row_gain
from tunecamp.judge.verdict import StackGain, Verdict
from tunecamp.store.state import TUNING_STACK


@dataclass(frozen=True)
class ShippedEntry:
    """What the report says about one entry of the new tables.

    All figures come from the tuning stack. Times are those of the config that ships, on the cases
    that the entry's verdict covers.
    """

    verdict: Verdict
    noise_p95: float | None
    """The 95th percentile of the controls that the entry was judged against."""
    time_us: float | None
    roofline_share: float | None
    """The least time in which the device could do the work, divided by the time taken."""
    over_torch: float | None
    """The time of torch's own operator, divided by that of the config."""
    lost_on_other_stack: bool
    """Whether the entry won on the tuning stack, and was rejected only because of another."""
    gain_alone: float | None
    """The gain when only the tuning stack is judged. It is known even if another stack failed."""

    @property
    def name(self) -> str:
        return self.verdict.entry.id

    @property
    def stack_gain(self) -> StackGain | None:
        """The candidate's gain on the tuning stack, if it was timed against the donor there."""
        return self.verdict.stacks.get(TUNING_STACK)


class CaseTimes:
    """Looks up the times of single cases.

    It ignores the samples by which the search chose a candidate, because those flatter the winner.
    """

    def __init__(self, results: Results) -> None:
        setup = results.state.tuning.setup
        rows = [row for row in results.records.rows(["donor", "torch"]) if row.setup == setup]
        self._alone = {
            (row.family, row.problem, row.config): row.time_us
            for row in rows
            if row.stage == "donor" and row.status == "ok"
        }
        self._confirming = {
            (row.family, row.problem, row.config): row.time_us
            for row in results.rows
            if (row.setup, row.stage, row.status) == (setup, "confirm", "ok")
        }
        self._beside_torch = {
            (row.family, row.problem, row.donor_config): row_gain(row)
            for row in rows
            if row.stage == "torch"
        }

    def before_and_after_us(self, verdict: Verdict, case: Case) -> tuple[float, float] | None:
        """The case's time with the donor's config and with the one that ships, if known."""
        if verdict.status != "tuned":
            time_us = self._alone.get((verdict.entry.family, case.id, config_id(verdict.config)))
            return (time_us, time_us) if time_us else None
        for each in verdict.cases:
            if (each.stack, each.case) == (TUNING_STACK, case.id):
                return each.time_us * each.gain, each.time_us
        return None

    def after_us(self, verdict: Verdict, case: Case) -> float | None:
        """The case's time with the config that ships, even if it had no other config to beat."""
        if pair := self.before_and_after_us(verdict, case):
            return pair[1]
        key = verdict.entry.family, case.id, config_id(verdict.config)
        return self._confirming.get(key) or self._alone.get(key)

    def over_torch(self, verdict: Verdict, case: Case) -> float | None:
        """The time of torch's operator divided by that of the shipped config, if it was timed."""
        gain = self._beside_torch.get((verdict.entry.family, case.id, config_id(verdict.config)))
        return 1 / gain if gain else None


def entries(results: Results, times: CaseTimes) -> Iterator[ShippedEntry]:
    """Describes every entry that ships, in the order of the verdicts."""
    tuning = results.state.tuning
    alone = results.verdicts_on([TUNING_STACK])
    won_alone = {v.entry.id: v.stacks.get(TUNING_STACK) for v in alone if v.status == "tuned"}
    for verdict in results.shipping:
        claim = verdict.entry.claim
        pairs = [times.before_and_after_us(verdict, case) for case in claim]
        time_us = geomean_of_all([pair and pair[1] for pair in pairs])
        floors = [floor_us(case, tuning.instrument, tuning.identity.l2_bytes) for case in claim]
        least_us = geomean_of_all(floors)
        yield ShippedEntry(
            verdict,
            noise_p95=_noise_p95(results, verdict),
            time_us=time_us,
            roofline_share=least_us / time_us if least_us and time_us else None,
            over_torch=geomean_of_all([times.over_torch(verdict, case) for case in claim]),
            lost_on_other_stack=verdict.status == "inherited" and verdict.entry.id in won_alone,
            gain_alone=own.gain if (own := won_alone.get(verdict.entry.id)) else None,
        )


def geomean_of_all(values: Sequence[float | None]) -> float | None:
    """The geometric mean, or None if any of the values is missing."""
    return geomean(filter(None, values)) if values and all(values) else None


def _noise_p95(results: Results, verdict: Verdict) -> float | None:
    if verdict.candidate is None:
        return None
    rows = [
        row
        for trial in results.evidence.trials(verdict.entry, verdict.candidate)
        if trial.stack == TUNING_STACK and trial.case in verdict.entry.claim
        for row in trial.made
    ]
    noise = results.evidence.noise.worst_for(rows, results.rule.controls)
    return noise.p95 if noise else None


def workload(results: Results, times: CaseTimes) -> dict[str, Any] | None:
    """The total times before and after tuning, or None if the campaign has no shape lists.

    Each family has its own total, because several may serve one shape. A shape is counted once, in
    the first dtype in which it was timed.
    """
    calls = results.state.calls
    if not calls:
        return None
    timed: dict[str, dict[str, tuple[float, float]]] = {}
    for verdict in results.shipping:
        for case in (*verdict.entry.hold, *verdict.entry.choose):
            key = case.problem.shape.key
            if key in calls and (pair := times.before_and_after_us(verdict, case)):
                timed.setdefault(verdict.entry.table, {}).setdefault(key, pair)
    families = {}
    for family, pairs in timed.items():
        before_us, after_us = (sum(calls[k] * pair[i] for k, pair in pairs.items()) for i in (0, 1))
        families[family] = {
            "shapes": len(pairs),
            "calls": sum(calls[key] for key in pairs),
            "before_us": before_us,
            "after_us": after_us,
            "gain": before_us / after_us,
        }
    return {"shapes": len(calls), "calls": sum(calls.values()), "families": families}
