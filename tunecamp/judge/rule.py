"""The acceptance rules. They take plain numbers, and say which of their conditions fail."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias

from tunecamp.judge.noise import Noise
from tunecamp.judge.stats import geomean
from tunecamp.settings import Rule
from tunecamp.store.state import TUNING_STACK

Condition: TypeAlias = Literal[
    "invalid",
    "invalid_on_other_stack",
    "unsafe_on_other_shape",
    "not_measured",
    "too_few_controls",
    "repeat_not_faster",
    "below_bar",
    "regresses_on_other_stack",
    "regresses_in_other_case",
]


@dataclass(frozen=True)
class Failed:
    """A condition of the rule that a candidate does not meet."""

    condition: Condition
    detail: str


@dataclass(frozen=True)
class Series:
    """A candidate's gains in the repeats of one case on one stack.

    The candidate must gain on the cases that are `claimed`, and must only not regress on the rest.
    """

    stack: str
    case: str
    claimed: bool
    gains: Sequence[float]
    noise: Noise | None

    @property
    def median(self) -> float:
        return statistics.median(self.gains)


def claim(series: Sequence[Series], stack: str) -> tuple[list[float], Noise | None]:
    """Each repeat's geometric mean gain over a stack's claimed cases, and their worst noise."""
    claimed = [each for each in series if each.stack == stack and each.claimed]
    gains = [geomean(repeat) for repeat in zip(*(each.gains for each in claimed), strict=True)]
    known = [each.noise for each in claimed if each.noise]
    return gains, max(known, key=lambda noise: noise.p95, default=None)


def bar(noise: Noise | None, rule: Rule) -> float:
    """The median gain that a candidate must reach."""
    return max(rule.min_gain, noise.p95) if noise and rule.name == "strict" else rule.min_gain


def failed_conditions(series: Sequence[Series], rule: Rule) -> list[Failed]:
    """The conditions that the candidate fails. It is accepted if there are none.

    A candidate that has no claimed case only has to avoid regressions.
    """
    gains, noise = claim(series, TUNING_STACK)
    failed = list(_too_few_controls(series, rule)) if rule.name == "strict" else []
    if gains and min(gains) <= 1.0:
        failed.append(Failed("repeat_not_faster", f"in one repeat the gain was {min(gains):.3f}"))
    if gains and (median := statistics.median(gains)) < (needed := bar(noise, rule)):
        failed.append(Failed("below_bar", f"the median gain {median:.3f} is under {needed:.3f}"))
    single_claim = sum(each.claimed and each.stack == TUNING_STACK for each in series) == 1
    for each in series:
        tuning = each.stack == TUNING_STACK
        if each.median >= floor(each.noise, rule):
            continue
        if not tuning:
            detail = f"the gain is {each.median:.3f} on stack '{each.stack}' for {each.case}"
            failed.append(Failed("regresses_on_other_stack", detail))
        elif (rule.name == "strict" or not gains) and not (each.claimed and single_claim):
            failed.append(
                Failed("regresses_in_other_case", f"the gain is {each.median:.3f} for {each.case}")
            )
    return failed


def floor(noise: Noise | None, rule: Rule) -> float:
    """The smallest gain that does not count as a regression.

    Under the strict rule it is below 1.0 by the noise or by `max_loss`, whichever is less.
    """
    if rule.name == "plain" or noise is None:
        return 1.0
    return max(1 - rule.max_loss, 1 / noise.p95)


def stricter(rule: Rule, least: Rule) -> Rule:
    """Combines two rules by taking the stricter of each threshold. `fallback` is that of `rule`."""
    return Rule(
        "strict" if "strict" in (rule.name, least.name) else "plain",
        max(rule.min_gain, least.min_gain),
        min(rule.max_loss, least.max_loss),
        max(rule.repeats, least.repeats),
        max(rule.controls, least.controls),
        rule.fallback,
        max(rule.min_votes, least.min_votes),
    )


def concessions(rule: Rule) -> list[str]:
    """The settings in which `rule` asks for less than the default one."""
    usual = asdict(stricter(rule, Rule()))
    own = asdict(rule)
    return [f"{key} = {own[key]}, not {usual[key]}" for key in own if own[key] != usual[key]]


def _too_few_controls(series: Sequence[Series], rule: Rule) -> Iterator[Failed]:
    for each in series:
        if (controls := each.noise.controls if each.noise else 0) < rule.controls:
            yield Failed(
                "too_few_controls",
                f"the noise of such calls was measured in {controls} of {rule.controls} controls "
                f"on stack '{each.stack}'",
            )
            return
