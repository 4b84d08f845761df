"""What the search has learnt about one family, and the steps that every strategy is built from.

A step is a generator that yields the jobs it needs and is sent their rows. It never learns whether
a row was measured just now or found in the records, so an interrupted search resumes by running
again.

A *trial* is a brief timing of one config against the donor's. Trials are stored under the stage
name `coarse`. Throughout this package, a config's `key` is its `config_id`.
"""

import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias, TypeVar

from tunecamp.family import Config, Value
from tunecamp.jobs import DONOR_INVALID, Case, Job, Key, Stage, config_id
from tunecamp.judge.evidence import unsafe_arms
from tunecamp.search.entry import EntrySearch, trial_cases
from tunecamp.search.same_launches import SameLaunches
from tunecamp.search.scores import score, trial_gains
from tunecamp.search.similar import most_similar
from tunecamp.search.space import Space
from tunecamp.settings import Rule
from tunecamp.store.row import Row
from tunecamp.store.state import PlannedEntry

T = TypeVar("T")
SearchStep: TypeAlias = Generator[list[Job], Mapping[Key, Row], T]
"""A generator that yields lists of jobs, is sent their rows by job key, and returns a `T`."""

TRIAL_ROUNDS = 2
_SIMILAR_ENTRIES = 16
_SKIP_QUERY_SIZE = 64
_MANY_SPILLS = 32


def together(steps: Iterable[SearchStep[T]]) -> SearchStep[list[T]]:
    """Runs steps side by side, which keeps the compile queue long.

    Their results are returned in the order in which the steps end.
    """
    pending = {step: next(step) for step in steps}
    results = []
    while pending:
        rows = yield [job for jobs in pending.values() for job in jobs]
        for step in list(pending):
            try:
                pending[step] = step.send(rows)
            except StopIteration as end:
                results.append(end.value)
                del pending[step]
    return results


class Searchable(Protocol):
    """What the search needs from a family, whether it runs live or is replayed from records."""

    @property
    def name(self) -> str: ...

    @property
    def space(self) -> Space: ...

    @property
    def confined(self) -> bool:
        """Whether the search may try only configs that are in `space`."""

    def skip_reasons(self, case: Case, configs: Iterable[Config]) -> list[str | None]:
        """For each config, why the family's `skip` rules it out on the case, or None."""

    def suggestions(self, case: Case) -> list[Config]:
        """The configs that the family expects to do well on the case."""

    def neighbours(self, case: Case, config: Config) -> list[Config] | None:
        """The configs to try next to this one, or None to take the nearest in the space."""


class SearchState:
    """The search of all of one family's entries.

    The entries share what they learn: a config that is unsafe or spills badly on one shape is not
    tried on the others. A config is unsafe if it gave a wrong result, crashed or hung.
    """

    def __init__(self, family: Searchable, entries: Sequence[PlannedEntry], rule: Rule) -> None:
        self.rule = rule
        self.measures_buckets = rule.fallback == "measured"
        self.family = family
        self.entries = entries
        self.searches = [
            EntrySearch(entry, trial_cases(entry)) for entry in entries if entry.choose
        ]
        self.skipped: Counter[str] = Counter()
        """How many configs were left untried, by reason."""
        self.suggestions: dict[str, list[dict[str, Value]]] = {}
        """The family's suggestions, by case id."""
        self.notes: list[str] = []
        """What the search found out about the family's configs."""
        self.same_launches = SameLaunches(family.name, family.space.parameters)
        self._unsafe: dict[str, Row] = {}
        self._unsafe_where_allowed: set[str] = set()
        self._remembered: list[tuple[Case, Row]] = []
        self._spilling: set[str] = set()
        self._in_space = set(family.space.ids)
        self._similar: dict[EntrySearch, list[EntrySearch]] = {}

    @property
    def active(self) -> list[EntrySearch]:
        """The searches of the entries that can be measured."""
        return [search for search in self.searches if not search.unmeasured]

    def similar(self, search: EntrySearch) -> list[EntrySearch]:
        """The searches of the entries whose shapes are most like this active one's, in order."""
        if search not in self._similar:
            active = self.active
            nearest = most_similar([each.trial_cases for each in active], _SIMILAR_ENTRIES)
            others = ([active[index] for index in indices] for indices in nearest)
            self._similar = dict(zip(active, others, strict=True))
        return self._similar[search]

    def check_donors(self) -> SearchStep[None]:
        """Runs each entry's donor config alone, and notes which of them fail.

        The times also place each case in its latency band.

        A bucket serves shapes that are never checked, so it may not keep a config that is unsafe on
        any shape. If the rule does not measure buckets, a bucket is therefore still checked when
        its config fails on a pin.
        """
        left_alone = dict.fromkeys(
            s for s in self.searches if not s.entry.pinned and not self.measures_buckets
        )
        failed = yield from self._run_donors([s for s in self.active if s not in left_alone])
        yield from self._run_donors([s for s in left_alone if config_id(s.entry.donor) in failed])
        for search in self.searches:
            if not search.entry.pinned and not search.donor_failure:
                search.donor_failure = self.suspicion(search.entry.donor)
            if search.donor_failure:
                search.unmeasured = ""
            elif search in left_alone:
                search.unmeasured = "the sweep ran with a rule that does not measure buckets"

    def _run_donors(self, searches: Sequence[EntrySearch]) -> SearchStep[set[str]]:
        """Runs these entries' donor configs, and returns the keys of those that are invalid."""
        jobs = [
            (search, Job("donor", self.family.name, case, search.entry.donor))
            for search in searches
            for case in _all_cases(search.entry)
        ]
        rows_by_key = yield [job for _, job in jobs]
        failed = set()
        for search, job in jobs:
            if (row := rows_by_key.get(job.key)) is None or row.status == "ok":
                continue
            self._note_unsafe(job.case, row)
            if row.status in DONOR_INVALID:
                search.donor_failure = _describe_donor_failure(row)
                failed.add(row.config)
            else:
                search.unmeasured = _describe_donor_failure(row)
        return failed

    def run_trials(self, proposed: Mapping[EntrySearch, Iterable[Config]]) -> SearchStep[None]:
        """Runs a trial of each proposed config that its entry has not tried, and scores it."""
        fresh = {search: self.worth_trying(search, configs) for search, configs in proposed.items()}
        results = yield from self.measure("coarse", fresh, lambda s: s.trial_cases, TRIAL_ROUNDS)
        for search, by_config in results.items():
            search.tried |= {i: c for c in fresh[search] if (i := config_id(c)) in by_config}
            for key, rows in by_config.items():
                complete = len(rows) == len(search.trial_cases)
                if complete and (value := score(rows, paired=not search.donor_failure)):
                    search.scores[key] = value
                    search.launches[key] = tuple(row.launches for row in rows)
                    if len(rows) > 1 and not search.donor_failure:
                        search.gains[key] = trial_gains(rows)
                elif complete:
                    search.unscored.append(key)
        self.note_spills(results)

    def note_spills(self, trials: Mapping[EntrySearch, Mapping[str, Sequence[Row]]]) -> None:
        """Stops trying the configs that spilled and lost badly here, unless they lead an entry."""
        for search, by_config in trials.items():
            best = search.best
            for key, rows in by_config.items():
                own = search.scores.get(key) or search.estimates.get(key, best)
                if max(row.spills or 0 for row in rows) > _MANY_SPILLS and own < best / 2:
                    self._spilling.add(key)
        self._spilling -= {config_id(c) for s in self.searches for c in self.ranked(s)[:1]}

    def measure(
        self,
        stage: Stage,
        configs: Mapping[EntrySearch, Sequence[Config]],
        cases: Callable[[EntrySearch], Sequence[Case]],
        rounds: int,
    ) -> SearchStep[dict[EntrySearch, dict[str, list[Row]]]]:
        """Times each entry's configs on its cases, paired with its donor if that works.

        Returns the rows by entry and config key, in the order of the cases.
        """
        jobs = [
            (search, search.job(stage, case, config, rounds))
            for search, its_configs in configs.items()
            # The jobs of one case are adjacent, so that they share its reference result.
            for case in cases(search)
            for config in its_configs
        ]
        rows_by_key = yield [job for _, job in jobs]
        results: dict[EntrySearch, dict[str, list[Row]]] = {search: {} for search in configs}
        for search, job in jobs:
            if (row := rows_by_key.get(job.key)) is None:
                # The budget dropped the job, or a replay has no stored row for it.
                search.failures["out of time"] += 1
                continue
            results[search].setdefault(row.config, []).append(row)
            self._note_unsafe(job.case, row)
            self.same_launches.add(search.entry.id, job.config, job.donor, row)
            if row.status != "ok":
                search.failures[row.status] += 1
            if row.donor_status == "wrong_result" and not search.donor_failure:
                # A donor that is wrong only sometimes is invalid too. Later scores are then 1 /
                # time, which cannot be compared with the earlier gains, so those rank last.
                search.donor_failure = (
                    f"the donor's config: {row.donor_status} ({row.donor_reason})"
                )
                search.scores = dict.fromkeys(search.scores, math.ulp(1.0))
                search.estimates = {}
        return results

    def untried(self, search: EntrySearch, configs: Iterable[Config]) -> list[Config]:
        """Those of the configs that the entry has not tried yet and is allowed to try."""
        by_id = {config_id(config): config for config in configs}
        return self.allowed(search, self.not_ruled_out(search, by_id).values())

    def worth_trying(self, search: EntrySearch, configs: Iterable[Config]) -> list[Config]:
        """The untried configs, less those that spilled registers and lost badly on another shape.

        Spills depend on the tile and not on the shape, so one such loss is enough. The configs that
        are left out are marked as tried.
        """
        kept = []
        for config in self.untried(search, configs):
            if config_id(config) in self._spilling and not search.donor_failure:
                self.skipped["it spilled, and lost by 2× on another shape"] += 1
                search.tried[config_id(config)] = config
            else:
                kept.append(config)
        return kept

    def not_ruled_out(self, search: EntrySearch, by_id: Mapping[str, Config]) -> dict[str, Config]:
        """The same as `untried`, but by key, and without putting new questions to the family."""
        excluded = self._excluded(search)
        permitted = self._in_space if self.family.confined else by_id
        return {
            key: config
            for key, config in by_id.items()
            if key not in excluded and key in permitted and not search.skip_reasons.get(key)
        }

    def allowed(self, search: EntrySearch, configs: Iterable[Config]) -> list[Config]:
        """Those of the configs that the family's `skip` rules out on none of the entry's cases.

        All the cases count, and not only those of the trials, because a config that is tried may be
        shipped, and is then launched on all of them.
        """
        by_id = {config_id(config): config for config in configs}
        undecided = [key for key in by_id if key not in search.skip_reasons]
        for case in _all_cases(search.entry):
            if undecided:
                reasons = self.family.skip_reasons(case, [by_id[key] for key in undecided])
                search.skip_reasons |= zip(undecided, reasons, strict=True)
                self.skipped.update(filter(None, reasons))
                undecided = [key for key in undecided if not search.skip_reasons[key]]
        return [config for key, config in by_id.items() if not search.skip_reasons[key]]

    def suggested(self, search: EntrySearch) -> list[Config]:
        """The family's suggestions for the entry that it has not tried yet.

        A bucket has several cases, whose suggestions are taken in turn. For each layout, it gets no
        more of them than the longest list of any one case.
        """
        for case in search.trial_cases:
            if case.id not in self.suggestions:
                self.suggestions[case.id] = list(map(dict, self.family.suggestions(case)))
        each = [self.suggestions[case.id] for case in search.trial_cases]
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(*each)))
        layouts = len({case.layout for case in search.trial_cases})
        distinct = list({config_id(config): config for config in in_turn}.values())
        return self.untried(search, self.allowed(search, distinct)[: layouts * max(map(len, each))])

    def draw(self, search: EntrySearch, order: Iterable[int], count: int | None) -> list[Config]:
        """The first `count` untried and allowed configs of the space, or all if `count` is None.

        `order` gives indices into the space. The family's `skip` is asked about a batch at a time,
        since a space may be very large.
        """
        space, drawn = self.family.space, list[Config]()
        excluded = self._excluded(search)
        fresh = (index for index in order if space.ids[index] not in excluded)
        while count is None or len(drawn) < count:
            if not (batch := list(itertools.islice(fresh, _SKIP_QUERY_SIZE))):
                break
            drawn += self.allowed(search, [space.configs[index] for index in batch])
        return drawn[:count]

    def ranked(self, search: EntrySearch) -> list[Config]:
        """The configs that worked in the entry's trials and are still trusted, best first."""
        return [search.tried[key] for key in self.ranked_keys(search)]

    def ranked_keys(self, search: EntrySearch) -> list[str]:
        """The keys of the configs that `ranked` returns."""
        scores, distrusted = search.scores, self._distrusted(search)
        best_first = sorted(sorted(scores), key=scores.__getitem__, reverse=True)
        return [key for key in best_first if key not in distrusted]

    def remember(self, rows: Iterable[Row]) -> None:
        """Takes in the stored rows in which a config of the family was unsafe.

        Such a config stays distrusted even if this search never repeats the job, as when its shape
        has left the campaign. Rows of cases that are still planned take effect only at
        `distrust_remembered`, so that a resumed search takes the same steps as it did before.
        """
        planned = {case.id: case for entry in self.entries for case in _all_cases(entry)}
        for row in (row for row in rows if row.family == self.family.name):
            if row.problem in planned:
                self._remembered.append((planned[row.problem], row))
            else:
                self._note_unsafe(None, row)

    def distrust_remembered(self) -> None:
        """Distrusts the configs of the rows that `remember` held back."""
        while self._remembered:
            self._note_unsafe(*self._remembered.pop(0))

    def suspicion(self, donor: Config) -> str:
        """Describes how a donor's config was unsafe on a shape of the family, or returns ""."""
        row = self._unsafe.get(config_id(donor))
        return _describe_donor_failure(row) if row else ""

    def trusts(self, search: EntrySearch, config: Config) -> bool:
        """Whether the config has done nothing unsafe that bars it from this entry."""
        return config_id(config) not in self._distrusted(search)

    def _excluded(self, search: EntrySearch) -> set[str]:
        """The keys of the configs that need no trial: the donor's, the tried and the distrusted."""
        return {config_id(search.entry.donor), *search.tried, *self._distrusted(search)}

    def _distrusted(self, search: EntrySearch) -> Collection[str]:
        """The keys of the unsafe configs that this entry may not use.

        A donor's config is measured even on shapes where `skip` rules it out. A failure there does
        not bar the config from a pin that allows it. It does bar it from a bucket, which serves
        every shape.
        """
        return self._unsafe_where_allowed if search.entry.pinned else self._unsafe

    def _note_unsafe(self, case: Case | None, row: Row) -> None:
        """Notes whether the row's config or its donor's was unsafe.

        `case` is None if the row's case is no longer in the campaign.
        """
        for arm in unsafe_arms(row):
            self._unsafe.setdefault(arm.config, arm)
            is_donor = row.stage == "donor" or arm.config == row.donor_config
            config = json.loads(arm.config)
            if not (is_donor and case and self.family.skip_reasons(case, [config])[0]):
                self._unsafe_where_allowed.add(arm.config)


def _describe_donor_failure(row: Row) -> str:
    return f"the donor's config: {row.status} for {row.problem} ({row.reason})"


def _all_cases(entry: PlannedEntry) -> Iterable[Case]:
    """Every distinct case on which the entry is measured, in the sweep or afterwards."""
    return {case.id: case for case in entry.choose + entry.hold}.values()
