"""What a search knows of one family so far, and the moves that every strategy is made of.

A move is a generator: it yields the jobs that it needs and is sent their rows. It never learns
whether they were measured just now or found in the records, so a search resumes by running again.
"""

from __future__ import annotations

import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias, TypeVar

from tunecamp.bench.interface import Job
from tunecamp.campaign.same_launches import SameLaunches
from tunecamp.campaign.space import Space
from tunecamp.family import Config, Value
from tunecamp.judge.evidence import unsafe_arms
from tunecamp.judge.stats import geomean, row_gain
from tunecamp.settings import Rule
from tunecamp.store.row import DONOR_INVALID, Key, Row, Stage
from tunecamp.store.state import Case, PlannedEntry, config_id

T = TypeVar("T")
Move: TypeAlias = Generator[list[Job], Mapping[Key, Row], T]

_COARSE_ROUNDS = 2
_ASKED_AT_ONCE = 64
_MANY_SPILLS = 32


class Searchable(Protocol):
    """What a search asks of a family: a live one, or one that is replayed from records."""

    @property
    def name(self) -> str: ...

    @property
    def space(self) -> Space: ...

    @property
    def confined(self) -> bool: ...

    def objections(self, case: Case, configs: Iterable[Config]) -> list[str | None]: ...

    def suggestions(self, case: Case) -> list[Config]: ...


@dataclass(eq=False)
class Target:
    """An entry under search."""

    entry: PlannedEntry
    spots: list[Case]
    """The cases that it is searched on: one dtype of each. Finals add the other dtypes."""
    objections: dict[str, str | None] = field(default_factory=dict)
    """For each config that the family has been asked about, why its `skip` rules it out here."""
    donor_failure: str = ""
    unmeasured: str = ""
    tried: dict[str, Config] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    """For each config that worked: its gain or, with no donor to pair it with, 1 / its time."""
    failures: Counter[str] = field(default_factory=Counter)

    @property
    def best(self) -> float:
        """The highest score, or 0 if nothing has worked."""
        return max(self.scores.values(), default=0.0)


def score(rows: Sequence[Row], *, paired: bool) -> float | None:
    """None unless every row is good."""
    values = [
        row_gain(row) if paired else 1 / row.time_us if row.status == "ok" and row.time_us else None
        for row in (quickest(row) if row.stage == "coarse" else row for row in rows)
    ]
    return geomean(filter(None, values)) if all(values) else None


def quickest(row: Row) -> Row:
    """With only each arm's quickest sample. A trial's two cannot outvote an interrupted one."""
    ours, donors = (sorted(each or ())[:1] for each in (row.samples_us, row.donor_samples_us))
    return replace(row, samples_us=ours, donor_samples_us=donors, time_us=min(ours, default=None))


class Board:
    def __init__(self, family: Searchable, entries: Sequence[PlannedEntry], rule: Rule) -> None:
        self.measures_buckets = rule.fallback == "measured"
        self.family = family
        self.entries = entries
        self.targets = [Target(entry, _spots(entry)) for entry in entries if entry.choose]
        self.skipped: Counter[str] = Counter()
        self.suggestions: dict[str, list[dict[str, Value]]] = {}
        self.same_launches = SameLaunches(family.name, family.space.parameters)
        self._unsafe: dict[str, Row] = {}
        self._unsafe_where_allowed: set[str] = set()
        self._spilling: set[str] = set()
        self._in_space = set(family.space.ids)

    @property
    def open(self) -> list[Target]:
        return [target for target in self.targets if not target.unmeasured]

    def check_donors(self) -> Move[None]:
        """Runs the donor's configs alone. Their times also place each case in its band.

        A bucket serves shapes that nobody checks, so it may not keep a config that is unsafe on
        any, and one that the rule would leave alone is still checked if its config fails on a pin.
        """
        dormant = [t for t in self.targets if not t.entry.pinned and not self.measures_buckets]
        failed = yield from self._check([t for t in self.targets if t not in dormant])
        yield from self._check([t for t in dormant if config_id(t.entry.donor) in failed])
        for target in self.targets:
            if not target.entry.pinned and not target.donor_failure:
                target.donor_failure = self.suspicion(target.entry.donor)
            if target.donor_failure:
                target.unmeasured = ""
            elif target in dormant:
                target.unmeasured = "the sweep ran with a rule that does not measure buckets"

    def _check(self, targets: Sequence[Target]) -> Move[set[str]]:
        """Gives the configs that are invalid on some case."""
        jobs = [
            (target, Job("donor", self.family.name, case, target.entry.donor))
            for target in targets
            for case in {c.id: c for c in target.entry.choose + target.entry.hold}.values()
        ]
        answers = yield [job for _, job in jobs]
        failed = set()
        for target, job in jobs:
            if (row := answers.get(job.key)) is None or row.status == "ok":
                continue
            self._learn(job, row)
            if row.status in DONOR_INVALID:
                target.donor_failure = _told_of_donor(row)
                failed.add(row.config)
            else:
                target.unmeasured = _told_of_donor(row)
        return failed

    def attempt(self, wishes: Mapping[Target, Iterable[Config]]) -> Move[None]:
        """Times briefly whichever of these configs each target has not tried."""
        fresh = {target: self._worthwhile(target, configs) for target, configs in wishes.items()}
        results = yield from self.measure("coarse", fresh, lambda t: t.spots, _COARSE_ROUNDS)
        for target, by_config in results.items():
            target.tried |= {i: c for c in fresh[target] if (i := config_id(c)) in by_config}
            for identity, rows in by_config.items():
                whole = len(rows) == len(target.spots)
                if whole and (value := score(rows, paired=not target.donor_failure)):
                    target.scores[identity] = value
            best = target.best
            for identity, rows in by_config.items():
                spills = max(row.spills or 0 for row in rows)
                if spills > _MANY_SPILLS and target.scores.get(identity, best) < best / 2:
                    self._spilling.add(identity)
        self._spilling -= {config_id(c) for t in self.targets for c in self.ranked(t)[:1]}

    def measure(
        self,
        stage: Stage,
        configs: Mapping[Target, Sequence[Config]],
        cases: Callable[[Target], Sequence[Case]],
        rounds: int,
    ) -> Move[dict[Target, dict[str, list[Row]]]]:
        """Each target's rows for each config, in the order of its cases."""
        jobs = [
            (target, Job(stage, self.family.name, case, config, _rival(target), rounds))
            for target, wished in configs.items()
            for case in cases(target)  # Jobs of one case are adjacent, and share its reference.
            for config in wished
        ]
        answers = yield [job for _, job in jobs]
        results: dict[Target, dict[str, list[Row]]] = {target: {} for target in configs}
        for target, job in jobs:
            if (row := answers.get(job.key)) is None:
                target.failures["out of time"] += 1  # Or a replay has no such row.
                continue
            results[target].setdefault(row.config, []).append(row)
            self._learn(job, row)
            self.same_launches.add(target.entry.id, job.config, job.donor, row)
            if row.status != "ok":
                target.failures[row.status] += 1
            if row.donor_status == "wrong_result" and not target.donor_failure:
                # Wrong only sometimes is invalid too. Earlier gains are no longer comparable.
                target.donor_failure = (
                    f"the donor's config: {row.donor_status} ({row.donor_reason})"
                )
                target.scores = dict.fromkeys(target.scores, math.ulp(1.0))
        return results

    def untried(self, target: Target, configs: Iterable[Config]) -> list[Config]:
        """Those of the configs that the target has not tried, and may."""
        known = {config_id(target.entry.donor), *target.tried, *self._distrusted(target)}
        by_id = {config_id(config): config for config in configs}
        fresh = [
            config
            for identity, config in by_id.items()
            if identity not in known and (identity in self._in_space or not self.family.confined)
        ]
        return self.allowed(target, fresh)

    def allowed(self, target: Target, configs: Iterable[Config]) -> list[Config]:
        """Those that the family's `skip` rules out on none of the entry's cases.

        Whatever is tried may be shipped, and is then launched on all of those.
        """
        by_id = {config_id(config): config for config in configs}
        asking = [identity for identity in by_id if identity not in target.objections]
        for case in {c.id: c for c in target.entry.choose + target.entry.hold}.values():
            if asking:
                reasons = self.family.objections(case, [by_id[identity] for identity in asking])
                target.objections |= zip(asking, reasons, strict=True)
                self.skipped.update(filter(None, reasons))
                asking = [identity for identity in asking if not target.objections[identity]]
        return [config for identity, config in by_id.items() if not target.objections[identity]]

    def suggested(self, target: Target) -> list[Config]:
        """A bucket's spots take turns, and together get no more than the most of any one."""
        for case in target.spots:
            if case.id not in self.suggestions:
                self.suggestions[case.id] = list(map(dict, self.family.suggestions(case)))
        each = [self.suggestions[case.id] for case in target.spots]
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(*each)))
        layouts = len({case.layout for case in target.spots})
        distinct = list({config_id(config): config for config in in_turn}.values())
        return self.untried(target, self.allowed(target, distinct)[: layouts * max(map(len, each))])

    def draw(self, target: Target, order: Iterable[int], count: int | None) -> list[Config]:
        """The first `count` configs of the space, in that order, that are untried and allowed.

        The family is asked only about as many as it takes, since a space may hold very many.
        """
        space, drawn = self.family.space, list[Config]()
        known = {config_id(target.entry.donor), *target.tried, *self._distrusted(target)}
        fresh = (index for index in order if space.ids[index] not in known)
        while count is None or len(drawn) < count:
            if not (batch := list(itertools.islice(fresh, _ASKED_AT_ONCE))):
                break
            drawn += self.allowed(target, [space.configs[index] for index in batch])
        return drawn[:count]

    def ranked(self, target: Target) -> list[Config]:
        """The configs that worked, best first."""
        ids = sorted(target.scores, key=lambda identity: (-target.scores[identity], identity))
        return [
            target.tried[identity] for identity in ids if identity not in self._distrusted(target)
        ]

    def suspicion(self, donor: Config) -> str:
        """What a donor's config has done on some shape of the family, if that was unsafe."""
        row = self._unsafe.get(config_id(donor))
        return _told_of_donor(row) if row else ""

    def trusts(self, target: Target, config: Config) -> bool:
        return config_id(config) not in self._distrusted(target)

    def _distrusted(self, target: Target) -> Collection[str]:
        """A donor's config is measured even where `skip` rules it out. Failing there is no mark
        against it for a pin that allows it, but it is for a bucket, which serves every shape."""
        return self._unsafe_where_allowed if target.entry.pinned else self._unsafe

    def _worthwhile(self, target: Target, configs: Iterable[Config]) -> list[Config]:
        """Spills come with the tile, not the shape, so one bad loss to them is enough to know."""
        kept = []
        for config in self.untried(target, configs):
            if config_id(config) in self._spilling and not target.donor_failure:
                self.skipped["it spilled, and lost by 2× on another shape"] += 1
                target.tried[config_id(config)] = config
            else:
                kept.append(config)
        return kept

    def _learn(self, job: Job, row: Row) -> None:
        for arm in unsafe_arms(row):
            self._unsafe.setdefault(arm.config, arm)
            is_donor = job.stage == "donor" or arm.config == row.donor_config
            if not (is_donor and self.family.objections(job.case, [json.loads(arm.config)])[0]):
                self._unsafe_where_allowed.add(arm.config)


def _told_of_donor(row: Row) -> str:
    return f"the donor's config: {row.status} for {row.problem} ({row.reason})"


def _spots(entry: PlannedEntry) -> list[Case]:
    first: dict[tuple[str, str | None], Case] = {}
    for case in entry.choose:
        first.setdefault((case.problem.shape.key, case.layout), case)
    return list(first.values())


def _rival(target: Target) -> Config | None:
    return None if target.donor_failure else target.entry.donor
