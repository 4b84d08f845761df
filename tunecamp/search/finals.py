"""The finals, which pick each entry's winner among the configs that did best in the trials.

Each finalist is timed against the donor with the full number of rounds, in every dtype and layout.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunecamp.family import Config
from tunecamp.jobs import Job, config_id
from tunecamp.judge.stats import row_gain, standard_error, tie_margin
from tunecamp.judge.vote import may_vote
from tunecamp.search.entry import EntrySearch
from tunecamp.search.same_launches import SAME_AS_DONOR, runs_as_donor
from tunecamp.search.scores import score
from tunecamp.search.state import SearchState, SearchStep
from tunecamp.search.strategies import Candidates
from tunecamp.settings import Rule
from tunecamp.store.row import Row
from tunecamp.store.state import SweepResult
from tunecamp.tables.entry import NEAREST

_MOST_GROUPS = 4
_MOST_REASONS = 3
_CLEAR_LEAD = 1.05
"""A finalist trails if the best trial score is over this many times its own."""
_NOISE_SIGMAS = 4
_SAME_CODE_DTYPES = {"fp16", "bf16"}
_LEAST_TIE = 0.003


@dataclass(frozen=True)
class _FinalResult:
    """How one finalist did, over all of its entry's cases."""

    config: Config
    score: float
    error: float
    """The standard error of the log of `score`."""
    passes_rule: bool
    """Whether these samples would pass the acceptance rule."""
    loses_nearby: bool
    """Whether it gains enough at a nearest-M key, but loses on another size that the key serves."""
    launches: tuple[str | None, ...]
    """For each case, the hash of the Triton launches that the config made."""
    as_donor: bool
    """Whether it made the same Triton launches as the donor's config on every case."""


def finals(
    state: SearchState, candidates: Candidates, count: int, rounds: int, racing: bool
) -> SearchStep[dict[str, SweepResult]]:
    """Times each entry's first `count` candidates, and returns its result by the entry's id.

    If all of an entry's finalists turn out to be invalid, or to lose on the sizes around a
    nearest-M key, the next `count` candidates get their turn. When `racing`, a finalist that
    trailed in its trials runs only if it may still beat the results of the others, and one that
    made the same launches as another runs only if that other fails.
    """
    ran: dict[EntrySearch, list[tuple[Config, list[Row]]]] = {
        search: [] for search in state.searches
    }
    waiting: Candidates = {search: [] for search in candidates}

    def run(finalists: Candidates) -> SearchStep[None]:
        """Times these finalists, and takes them off the waiting lists."""
        measured = yield from state.measure("final", finalists, lambda s: s.entry.choose, rounds)
        for search, configs in finalists.items():
            ran[search] += [(c, measured[search].get(config_id(c), [])) for c in configs]
            waiting[search] = [config for config in waiting[search] if config not in configs]

    def trusted_results(search: EntrySearch) -> list[_FinalResult]:
        """The entry's results so far. They are not cached, since any later row may show that a
        config or the donor is unsafe.
        """
        safe = [(config, rows) for config, rows in ran[search] if state.trusts(search, config)]
        return [r for config, rows in safe if (r := _result(search, config, rows, state.rule))]

    def still_in_contention() -> Candidates:
        """The waiting finalists that may still beat the results so far."""
        late: Candidates = {}
        for search, configs in waiting.items():
            if trusted := [config for config in configs if state.trusts(search, config)]:
                results = trusted_results(search)
                hopeful = _in_contention(search, trusted, results, rounds)
                needless = _duplicates(search, hopeful + [r.config for r in results], state.rule)
                late[search] = [config for config in hopeful if config not in needless]
        return late

    for group in range(_MOST_GROUPS):
        turn = slice(group * count, (group + 1) * count)
        finalists = {
            s: [c for c in configs[turn] if c != s.entry.donor and state.trusts(s, c)]
            for s, configs in candidates.items()
            if all(result.loses_nearby for result in trusted_results(s))
        }
        finalists = yield from _launchable_at_limit(state, finalists)
        if racing:
            for search, configs in finalists.items():
                held = _trailing(search, configs) + _duplicates(search, configs, state.rule)
                waiting[search] = [config for config in configs if config in held]
        yield from run({s: [c for c in finalists[s] if c not in waiting[s]] for s in finalists})
        state.distrust_remembered()
        while any((late := still_in_contention()).values()):
            yield from run(late)
    picks = {
        search.entry.id: _pick(state, search, trusted_results(search)) for search in state.searches
    }
    for entry in state.entries:
        if suspicion := state.suspicion(entry.donor):
            picks[entry.id] = replace(picks.get(entry.id, SweepResult()), suspicion=suspicion)
    yield from _check_vote_candidates(state, picks)
    return picks


def _trials_suffice(search: EntrySearch) -> bool:
    """Whether the entry's trials say enough to leave a finalist out.

    Trials run in one dtype, so they do not if the entry has others that compile to different code.
    """
    dtypes = {case.dtype for case in search.entry.choose}
    return not search.donor_failure and (len(dtypes) == 1 or dtypes <= _SAME_CODE_DTYPES)


def _duplicates(search: EntrySearch, configs: Sequence[Config], rule: Rule) -> list[Config]:
    """The configs that made the same Triton launches as another that is nearer to the donor's.

    One whose work outside Triton made it faster by the rule's least gain does not count. A
    nearest-M entry has none, since its trials do not show the launches on its other sizes.
    """
    if not _trials_suffice(search) or search.entry.section == NEAREST:
        return []
    best_kept: dict[tuple[str | None, ...], float] = {}
    duplicates = []
    for config in sorted(configs, key=lambda config: _changes_from_donor(search, config)):
        if all(launches := search.launches.get(key := config_id(config), (None,))):
            if search.scores[key] < rule.min_gain * best_kept.get(launches, 0.0):
                duplicates.append(config)
            else:
                best_kept[launches] = search.scores[key]
    return duplicates


def _trailing(search: EntrySearch, configs: Sequence[Config]) -> list[Config]:
    """The finalists whose trial scores were clearly behind the best one."""
    if not _trials_suffice(search):
        return []
    scores = [search.scores.get(config_id(config), 0.0) for config in configs]
    return [
        c for c, own in zip(configs, scores, strict=True) if 0 < own * _CLEAR_LEAD < max(scores)
    ]


def _in_contention(
    search: EntrySearch, configs: Sequence[Config], results: Sequence[_FinalResult], rounds: int
) -> list[Config]:
    """The configs whose trial scores, allowing for noise, may beat the finals' results so far.

    The noise is that of a single round. A result that would not pass the rule counts as the donor's
    gain of 1.
    """
    if search.donor_failure:
        return list(configs)
    to_beat = max((r.score if r.passes_rule else 1.0 for r in results), default=0.0)
    error = max((result.error for result in results), default=0.0)
    noise_factor = math.exp(_NOISE_SIGMAS * error * math.sqrt(rounds * len(search.entry.choose)))
    return [
        config for config in configs if search.scores[config_id(config)] * noise_factor > to_beat
    ]


def _launchable_at_limit(state: SearchState, finalists: Candidates) -> SearchStep[Candidates]:
    """Drops the finalists that cannot be launched at the top of their bucket's range.

    A bucket serves every M in its range, which goes far past the shapes that are timed.
    """
    jobs = {
        search: [Job("limit", state.family.name, search.entry.limit, config) for config in configs]
        for search, configs in finalists.items()
        if search.entry.limit
    }
    rows_by_key = yield [job for batch in jobs.values() for job in batch]
    for search, batch in jobs.items():
        finalists[search] = [job.config for job in batch if rows_by_key[job.key].status == "ok"]
        search.failures.update("pruned" for job in batch if rows_by_key[job.key].status != "ok")
    return finalists


def _check_vote_candidates(state: SearchState, picks: dict[str, SweepResult]) -> SearchStep[None]:
    """Checks every config that a vote of the pins could give a bucket.

    Each is checked against `skip` and the launch limits, as a finalist is. That must happen now,
    because the vote is held later with no GPU.
    """
    searches, jobs = {search.entry.id: search for search in state.searches}, []
    pins: dict[str, list[EntrySearch]] = {}
    for pin in (search for search in state.searches if search.entry.pinned):
        pins.setdefault(pin.entry.table, []).append(pin)
    for bucket in (entry for entry in state.entries if not entry.pinned):
        voters = [pin for pin in pins.get(bucket.table, ()) if may_vote(pin.entry, bucket)]
        configs: list[Config] = [c for pin in voters for c in picks[pin.entry.id].candidates]
        if search := searches.get(bucket.id):
            ids, configs = list(map(config_id, configs)), state.allowed(search, configs)
            ruled_out = {key: why for key in ids if (why := search.skip_reasons[key])}
            picks[bucket.id] = replace(picks[bucket.id], ruled_out=ruled_out)
        if bucket.limit:
            jobs += [Job("limit", state.family.name, bucket.limit, config) for config in configs]
    yield jobs


def _result(
    search: EntrySearch, config: Config, rows: Sequence[Row], rule: Rule
) -> _FinalResult | None:
    """Sums up a finalist's rows, or returns None if it failed or lacks a row for some case."""
    complete = len(rows) == len(search.entry.choose)
    if not complete or (value := score(rows, paired=not search.donor_failure)) is None:
        return None
    error = math.hypot(*map(standard_error, rows)) / len(rows)
    gains = [row_gain(row) or 0.0 for row in rows]
    claimed = gains[0] if search.entry.pinned else value
    gains_enough = claimed >= rule.min_gain and not search.donor_failure
    loses_nearby = gains_enough and search.entry.section == NEAREST and min(gains) < 1
    passes_rule = gains_enough and not loses_nearby and min(gains) >= 1 - rule.max_loss
    launches, as_donor = tuple(row.launches for row in rows), all(map(runs_as_donor, rows))
    return _FinalResult(config, value, error, passes_rule, loses_nearby, launches, as_donor)


def _pick(state: SearchState, search: EntrySearch, results: list[_FinalResult]) -> SweepResult:
    """Chooses the entry's candidate for `confirm`, or says why it has none.

    If the donor's config failed, all the working finalists are returned, best first.
    """
    if search.unmeasured:
        return SweepResult(unmeasured=search.unmeasured)
    if not results:
        return SweepResult(donor_failure=search.donor_failure, remark=_why_no_candidate(search))
    # A config that makes the donor's launches can gain only by work outside Triton, so it is kept
    # only if its gain would pass the rule.
    if not (results := [result for result in results if result.passes_rule or not result.as_donor]):
        no_effect = state.same_launches.all_as_donor(search.entry.id)
        return SweepResult(
            remark=SAME_AS_DONOR if no_effect else "the finalists made the donor's launches"
        )
    if any(r.loses_nearby for r in results) and not any(r.passes_rule for r in results):
        return SweepResult(
            remark="each finalist that gained enough at the key lost on another case of the entry"
        )
    results.sort(key=lambda result: (not result.passes_rule, -result.score))
    if search.donor_failure:
        return SweepResult([dict(result.config) for result in results], search.donor_failure)
    best = results[0]
    if best.score <= 1:
        return SweepResult(remark=f"the best candidate gained {best.score:.3f} in the finals")
    # Among finalists that are too close to call, a fixed order decides, so that noise does not
    # change the table from run to run.
    tied = [r for r in results if r.passes_rule == best.passes_rule and _too_close(best, r)]
    remark = f"{len(tied)} finalists were too close to call" if len(tied) > 1 else ""
    first = min(tied, key=lambda result: config_id(result.config))
    # A parameter that does not change the launches keeps the donor's value, unless work outside
    # Triton makes it worth the rule's least gain.
    least = first.score / state.rule.min_gain
    close = [r for r in results if r.passes_rule == first.passes_rule and r.score > least]
    alike = [r.config for r in close if all(r.launches) and r.launches == first.launches]
    chosen = min(alike or [first.config], key=lambda config: _changes_from_donor(search, config))
    return SweepResult([dict(chosen)], remark=remark)


def _changes_from_donor(search: EntrySearch, config: Config) -> tuple[int, str]:
    """How many parameters differ from the donor's, and then the config's id to break a tie."""
    donor = search.entry.donor
    return sum(value != donor.get(name) for name, value in config.items()), config_id(config)


def _why_no_candidate(search: EntrySearch) -> str:
    """Explains why no config at all came through the entry's finals."""
    donor = config_id(search.entry.donor)
    reasons = Counter(why for config, why in search.skip_reasons.items() if why and config != donor)
    ruled_out = "; ".join(reason for reason, _ in reasons.most_common(_MOST_REASONS))
    if counts := ", ".join(f"{count} {status}" for status, count in search.failures.most_common()):
        more = f", and the family's `skip` rules out {reasons.total()} more: {ruled_out}"
        return f"every candidate failed ({counts}){more if reasons else ''}"
    if reasons:
        return f"the family's `skip` rules out every other config: {ruled_out}"
    return "the space has no other config"


def _too_close(best: _FinalResult, other: _FinalResult) -> bool:
    """Whether the difference between two scores is within their noise."""
    margin = max(_LEAST_TIE, tie_margin(best.error, other.error))
    return math.log(best.score / other.score) <= margin
