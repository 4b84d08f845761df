"""The finals: each entry's leaders against the donor, in full rounds, in every dtype and layout."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunecamp.bench.interface import Job
from tunecamp.campaign.board import Board, Move, Target, score
from tunecamp.campaign.same_launches import SAME_AS_DONOR, runs_as_donor
from tunecamp.campaign.strategies import Contestants
from tunecamp.family import Config
from tunecamp.judge.stats import row_gain, standard_error
from tunecamp.judge.vote import has_a_vote
from tunecamp.settings import Rule
from tunecamp.store.row import Row
from tunecamp.store.state import Pick, config_id

_HEATS = 4
_MOST_REASONS = 3
_LEAD = 1.05
_LUCK_SIGMAS = 4
_TWINS = {"fp16", "bf16"}
_TIE_SIGMAS = 2.5
_LEAST_TIE = 0.003
_ALIKE = 1.02
"""Configs that make the same launches differ only by noise, or by work outside Triton."""


@dataclass(frozen=True)
class _Result:
    config: Config
    score: float
    error: float
    """The standard error of the log of `score`."""
    promising: bool
    """On these samples it would pass the rule."""
    launches: tuple[str | None, ...]
    as_donor: bool
    """It made the same Triton launches as the donor's config, on every case."""


def finals(
    board: Board, contestants: Contestants, finalists: int, rounds: int, rule: Rule, racing: bool
) -> Move[dict[str, Pick]]:
    """An entry whose finalists all turn out invalid gets another heat, with the next ones.

    When `racing`, those that trailed in their trials run only if the others disappoint.
    """
    ran: dict[Target, list[tuple[Config, list[Row]]]] = {target: [] for target in board.targets}
    waiting: Contestants = {target: [] for target in contestants}

    def run(entrants: Contestants) -> Move[None]:
        measured = yield from board.measure("final", entrants, lambda t: t.entry.choose, rounds)
        for target, configs in entrants.items():
            ran[target] += [(c, measured[target].get(config_id(c), [])) for c in configs]
            waiting[target] = [config for config in waiting[target] if config not in configs]

    def trusted(target: Target) -> list[_Result]:
        """Worked out anew each time, since any later row may discredit a config or the donor."""
        safe = [(config, rows) for config, rows in ran[target] if board.trusts(target, config)]
        return list(filter(None, (_result(target, config, rows, rule) for config, rows in safe)))

    def hopeful() -> Contestants:
        trailing = {t: [c for c in each if board.trusts(t, c)] for t, each in waiting.items()}
        return {t: _hopeful(t, each, trusted(t), rounds) for t, each in trailing.items() if each}

    for heat in range(_HEATS):
        entrants = {
            target: [
                config
                for config in configs[heat * finalists : (heat + 1) * finalists]
                if config != target.entry.donor and board.trusts(target, config)
            ]
            for target, configs in contestants.items()
            if not trusted(target)
        }
        entrants = yield from _launchable_at_limit(board, entrants)
        for target, configs in entrants.items():
            waiting[target] = _trailing(target, configs) if racing else []
        yield from run({t: [c for c in entrants[t] if c not in waiting[t]] for t in entrants})
        while any((late := hopeful()).values()):
            yield from run(late)
    picks = {target.entry.id: _pick(board, target, trusted(target)) for target in board.targets}
    for entry in board.entries:
        if suspicion := board.suspicion(entry.donor):
            picks[entry.id] = replace(picks.get(entry.id, Pick()), suspicion=suspicion)
    yield from _vet_ballots(board, picks)
    return picks


def _trailing(target: Target, configs: Sequence[Config]) -> list[Config]:
    """Trials are in one dtype, so they speak only for dtypes that compile to the same code."""
    dtypes = {case.dtype for case in target.entry.choose}
    if target.donor_failure or (len(dtypes) > 1 and not dtypes <= _TWINS):
        return []
    scores = [target.scores.get(config_id(config), 0.0) for config in configs]
    return [c for c, own in zip(configs, scores, strict=True) if 0 < own * _LEAD < max(scores)]


def _hopeful(
    target: Target, configs: Sequence[Config], results: Sequence[_Result], rounds: int
) -> list[Config]:
    """Those whose trials, given a single round's noise, may beat what the finals have secured."""
    if target.donor_failure:
        return list(configs)
    secured = max((r.score if r.promising else 1.0 for r in results), default=0.0)
    error = max((result.error for result in results), default=0.0)
    luck = math.exp(_LUCK_SIGMAS * error * math.sqrt(rounds * len(target.entry.choose)))
    return [config for config in configs if target.scores[config_id(config)] * luck > secured]


def _launchable_at_limit(board: Board, entrants: Contestants) -> Move[Contestants]:
    """A bucket carries its config to every M in its range, far past the shapes that are timed."""
    jobs = {
        target: [Job("limit", board.family.name, target.entry.limit, config) for config in configs]
        for target, configs in entrants.items()
        if target.entry.limit
    }
    answers = yield [job for batch in jobs.values() for job in batch]
    for target, batch in jobs.items():
        entrants[target] = [job.config for job in batch if answers[job.key].status == "ok"]
        target.failures.update("pruned" for job in batch if answers[job.key].status != "ok")
    return entrants


def _vet_ballots(board: Board, picks: dict[str, Pick]) -> Move[None]:
    """The same checks for whatever a vote could give a bucket, since votes are held with no GPU."""
    targets, jobs = {target.entry.id: target for target in board.targets}, []
    for bucket in (entry for entry in board.entries if not entry.pinned):
        voters = [pin for pin in board.targets if has_a_vote(pin.entry, bucket)]
        configs: list[Config] = [c for pin in voters for c in picks[pin.entry.id].candidates]
        if target := targets.get(bucket.id):
            ids, configs = list(map(config_id, configs)), board.allowed(target, configs)
            ruled_out = {identity: why for identity in ids if (why := target.objections[identity])}
            picks[bucket.id] = replace(picks[bucket.id], ruled_out=ruled_out)
        if bucket.limit:
            jobs += [Job("limit", board.family.name, bucket.limit, config) for config in configs]
    yield jobs


def _result(target: Target, config: Config, rows: Sequence[Row], rule: Rule) -> _Result | None:
    whole = len(rows) == len(target.entry.choose)
    if not whole or (value := score(rows, paired=not target.donor_failure)) is None:
        return None
    error = math.hypot(*map(standard_error, rows)) / len(rows)
    gains = [row_gain(row) or 0.0 for row in rows]
    claimed = gains[0] if target.entry.pinned else value
    passes = claimed >= rule.min_gain and min(gains) >= 1 - rule.max_loss
    promising, launches = passes and not target.donor_failure, tuple(row.launches for row in rows)
    return _Result(config, value, error, promising, launches, all(map(runs_as_donor, rows)))


def _pick(board: Board, target: Target, results: list[_Result]) -> Pick:
    if target.unmeasured:
        return Pick(unmeasured=target.unmeasured)
    if not results:
        return Pick(donor_failure=target.donor_failure, remark=_why_none(target))
    # With the donor's launches, only work outside Triton can gain, and that must show clearly.
    if not (results := [result for result in results if result.promising or not result.as_donor]):
        inert = board.same_launches.all_as_donor(target.entry.id)
        return Pick(remark=SAME_AS_DONOR if inert else "the finalists made the donor's launches")
    results.sort(key=lambda result: (not result.promising, -result.score))
    if target.donor_failure:
        return Pick([dict(result.config) for result in results], target.donor_failure)
    best = results[0]
    if best.score <= 1:
        return Pick(remark=f"the best candidate gained {best.score:.3f} in the finals")
    # Noise must not choose: among those too close to call, a fixed order does.
    tied = [r for r in results if r.promising == best.promising and _too_close(best, r)]
    remark = f"{len(tied)} finalists were too close to call" if len(tied) > 1 else ""
    first = min(tied, key=lambda result: config_id(result.config))
    # A parameter that does not change the launches keeps the donor's value.
    close = [
        r for r in results if r.promising == first.promising and r.score * _ALIKE > first.score
    ]
    alike = [r.config for r in close if all(r.launches) and r.launches == first.launches]
    chosen = min(
        alike or [first.config], key=lambda config: (_changes(target, config), config_id(config))
    )
    return Pick([dict(chosen)], remark=remark)


def _changes(target: Target, config: Config) -> int:
    return sum(value != target.entry.donor.get(name) for name, value in config.items())


def _why_none(target: Target) -> str:
    """Why an entry has no candidate at all."""
    donor = config_id(target.entry.donor)
    reasons = Counter(why for config, why in target.objections.items() if why and config != donor)
    ruled_out = "; ".join(reason for reason, _ in reasons.most_common(_MOST_REASONS))
    if counts := ", ".join(f"{count} {status}" for status, count in target.failures.most_common()):
        more = f", and the family's `skip` rules out {reasons.total()} more: {ruled_out}"
        return f"every candidate failed ({counts}){more if reasons else ''}"
    if reasons:
        return f"the family's `skip` rules out every other config: {ruled_out}"
    return "the space has no other config"


def _too_close(best: _Result, other: _Result) -> bool:
    margin = max(_LEAST_TIE, _TIE_SIGMAS * math.hypot(best.error, other.error))
    return math.log(best.score / other.score) <= margin
