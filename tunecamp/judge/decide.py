"""Works out every entry's verdict from the records and a rule."""

import statistics
from collections.abc import Iterable, Sequence

from tunecamp.family import Config
from tunecamp.jobs import DONOR_INVALID
from tunecamp.judge.evidence import CaseRepeats, Evidence
from tunecamp.judge.rule import Condition, Failed, Series, bar, claim, failed_conditions
from tunecamp.judge.stats import interval, row_gain
from tunecamp.judge.verdict import CaseGain, Reason, StackGain, Verdict
from tunecamp.judge.vote import vote
from tunecamp.settings import Rule
from tunecamp.store.row import Row
from tunecamp.store.state import TUNING_STACK, PlannedEntry, PlannedRoute


def decide(evidence: Evidence, rule: Rule) -> list[Verdict]:
    """The verdicts in the plan's order. Pins are decided first, since they may vote on buckets."""
    entries = evidence.state.entries
    pins = {
        entry.id: (_cross_checked if entry.cross_checked else measured)(entry, evidence, rule)
        for entry in entries
        if entry.pinned
    }
    ballots = list(pins.values())
    return [pins.get(entry.id) or _fallback(entry, ballots, evidence, rule) for entry in entries]


def _cross_checked(entry: PlannedEntry, evidence: Evidence, rule: Rule) -> Verdict:
    """The verdict on an entry with no reference, which is dropped unless its `donor` is sound."""
    verdict, pick = measured(entry, evidence, rule), evidence.state.pick(entry)
    if cause := entry.unmeasured or pick.unmeasured:
        return Verdict(entry, "dropped", "no_trusted_config", cause)
    if verdict.status == "pending":
        return verdict
    checks = evidence.stack_checks(entry)
    if waiting := [stack for stack, row in checks.items() if row is None]:
        return Verdict(
            entry, "pending", "not_confirmed", f"it has not been checked on stack '{waiting[0]}'"
        )
    failed = (row for row in checks.values() if row and row.status != "ok")
    if row := evidence.unsafe(entry.family, entry.donor) or next(failed, None):
        return Verdict(entry, "dropped", "no_trusted_config", _describe_failure(row.stack, row))
    if verdict.reason == "confirmed" or not pick.chosen:
        return verdict
    rejected = (
        f"; a config that the library does not list was rejected: {verdict.detail}"
        if verdict.failed
        else ""
    )
    return Verdict(entry, "tuned", "fastest_listed", pick.chosen + rejected)


def _fallback(entry: PlannedEntry, pins: list[Verdict], evidence: Evidence, rule: Rule) -> Verdict:
    """The verdict on a bucket or `any`, by the method that the rule's `fallback` names."""
    # A donor's config that is known not to work is replaced whatever the rule says.
    if rule.fallback == "measured" or evidence.state.pick(entry).donor_failure or not entry.readers:
        return measured(entry, evidence, rule)
    if rule.fallback == "vote":
        return vote(entry, pins, evidence, rule)
    return Verdict(entry, "inherited", "inherit_by_rule", "the rule leaves buckets and `any` alone")


def measured(entry: PlannedEntry, evidence: Evidence, rule: Rule) -> Verdict:
    """The verdict on an entry from the confirming repeats of its own candidate."""
    pick = evidence.state.pick(entry)
    if entry.excluded:
        return Verdict(entry, "inherited", "excluded", entry.unmeasured)
    if entry.unmeasured or pick.unmeasured:
        return Verdict(entry, "inherited", "not_measured", entry.unmeasured or pick.unmeasured)
    if evidence.state.picks is None:
        return Verdict(entry, "pending", "not_confirmed", "the sweep has not finished")
    config = evidence.contender(entry)
    if config is None:
        return _without_contender(entry, evidence)
    trials = list(evidence.trials(entry, config))
    if waiting := [trial.stack for trial in trials if None in trial.rows]:
        detail = f"repeats are missing on stack '{waiting[0]}'"
        return Verdict(entry, "pending", "not_confirmed", detail, config)

    series = _series(entry, trials, evidence, rule)
    donor_failure = pick.donor_failure or _donor_failure(entry, trials)
    if donor_failure and (broken := [r for t in trials for r in t.made if r.status != "ok"]):
        detail = (
            f"{donor_failure}, and the candidate: {_describe_failure(broken[0].stack, broken[0])}"
        )
        return Verdict(entry, "unresolved", "no_valid_config", detail)
    failed = [] if donor_failure else _unmeasured(trials) or failed_conditions(series, rule)
    accepted: Reason = "replaces_invalid_donor" if donor_failure else "confirmed"
    return Verdict(
        entry,
        "inherited" if failed else "tuned",
        failed[0].condition if failed else accepted,
        "; ".join(each.detail for each in failed[:3]) or donor_failure or pick.remark,
        config,
        failed,
        None if donor_failure else bar(claim(series, TUNING_STACK)[1], rule),
        _stack_gains(series, trials),
        [_case_gain(each, trials) for each in series],
        repeatable=_repeatable(trials),
    )


def _repeatable(trials: Iterable[CaseRepeats]) -> bool | None:
    known = [row.repeatable for trial in trials for row in trial.made if row.repeatable is not None]
    return all(known) if known else None


def _without_contender(entry: PlannedEntry, evidence: Evidence) -> Verdict:
    """The verdict on an entry whose sweep found no candidate, or whose candidates all failed."""
    pick = evidence.state.pick(entry)
    failed = [each for config in pick.candidates for each in _faults(entry, config, evidence)]
    detail = "; ".join(each.detail for each in failed[:3]) or pick.remark
    if pick.donor_failure:
        detail = f"{pick.donor_failure}, and no candidate works: {detail}"
        return Verdict(entry, "unresolved", "no_valid_config", detail, failed=failed)
    if not failed:
        return Verdict(entry, "inherited", "no_better_candidate", detail)
    return Verdict(entry, "inherited", failed[0].condition, detail, pick.candidates[0], failed)


def _faults(entry: PlannedEntry, config: Config, evidence: Evidence) -> list[Failed]:
    """The reasons for which a candidate was ruled out, whatever its speed."""
    faults = []
    for stack, failure in evidence.failures(entry, config):
        kind: Condition = "invalid" if stack == TUNING_STACK else "invalid_on_other_stack"
        faults.append(Failed(kind, _describe_failure(stack, failure)))
    if not faults and (row := evidence.unsafe(entry.family, config)):
        return [Failed("unsafe_on_other_shape", _describe_failure(row.stack, row))]
    return faults


def _describe_failure(stack: str, row: Row) -> str:
    return f"{row.status} on stack '{stack}' for {row.problem} ({row.reason})"


def _donor_failure(entry: PlannedEntry, trials: Iterable[CaseRepeats]) -> str:
    """Describes a failure of the donor's config during confirmation, or is empty if there is none.

    The config passed the sweep's check, so only a wrong result counts against it now. A route has
    had no such check, so the current route also counts as failed if it fails in every repeat.
    """
    for trial in (trial for trial in trials if trial.stack == TUNING_STACK):
        never_works = all(row.donor_status in DONOR_INVALID for row in trial.made)
        for row in trial.made:
            if row.donor_status == "wrong_result" or (
                never_works and isinstance(entry, PlannedRoute)
            ):
                return f"the donor's config: {row.donor_status} ({row.donor_reason})"
    return ""


def _unmeasured(trials: Iterable[CaseRepeats]) -> list[Failed]:
    """Reports the first repeat that gave no gain.

    A stack other than the tuning one is excused if the donor's config never works on it, because a
    candidate that works there at all is no regression.
    """
    for trial in trials:
        for row in trial.made:
            if row.status != "ok":
                return [Failed("not_measured", _describe_failure(trial.stack, row))]
            excused = trial.stack != TUNING_STACK and all(
                each.donor_status in DONOR_INVALID for each in trial.made
            )
            if row_gain(row) is None and not excused:
                detail = f"the donor's config: {row.donor_status} on stack '{trial.stack}'"
                return [Failed("not_measured", detail)]
    return []


def _series(
    entry: PlannedEntry, trials: Iterable[CaseRepeats], evidence: Evidence, rule: Rule
) -> list[Series]:
    """The gains and the noise for each stack and case in which every repeat gave a gain."""
    claimed, series = {case.id for case in entry.claim}, []
    for trial in trials:
        gains = [gain for row in trial.made if (gain := row_gain(row))]
        if len(gains) == len(trial.rows):
            noise = evidence.noise.worst_for(trial.made, rule.controls)
            series.append(
                Series(trial.stack, trial.case.id, trial.case.id in claimed, gains, noise)
            )
    return series


def _interval(gains: Sequence[float], series: Iterable[Series]) -> tuple[float, float] | None:
    return interval(gains, max((s.noise.p95 for s in series if s.noise), default=None))


def _rows_of(series: Series, trials: Sequence[CaseRepeats]) -> list[Row]:
    return next(t for t in trials if (t.stack, t.case.id) == (series.stack, series.case)).made


def _case_gain(series: Series, trials: Sequence[CaseRepeats]) -> CaseGain:
    rows = _rows_of(series, trials)
    return CaseGain(
        series.stack,
        series.case,
        series.median,
        _interval(series.gains, [series]),
        statistics.median(sample for row in rows for sample in row.samples_us or ()),
        statistics.median(sample for row in rows for sample in row.donor_samples_us or ()),
    )


def _stack_gains(series: Sequence[Series], trials: Sequence[CaseRepeats]) -> dict[str, StackGain]:
    """The gain over the claimed cases together, on each stack."""
    gains = {}
    for stack in dict.fromkeys(each.stack for each in series if each.claimed):
        claimed = [each for each in series if each.stack == stack and each.claimed]
        repeats = claim(series, stack)[0]
        row = _rows_of(claimed[0], trials)[0]
        resources = row.registers, row.spills, row.donor_registers, row.donor_spills
        gain, bounds = statistics.median(repeats), _interval(repeats, claimed)
        gains[stack] = StackGain(gain, bounds, repeats, *resources)
    return gains
