"""Checks that each entry of some tables is either what ships today or what the records confirm.

Verdicts trust the plan in `campaign.json`, which comes from the tables' author. So what the plan
says about a tuned entry is checked here against the frozen tables and the measured rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tunecamp.campaign.results import Results
from tunecamp.family import Config
from tunecamp.jobs import DONOR_INVALID, SWEEP_STAGES, config_id
from tunecamp.judge.verdict import Verdict
from tunecamp.search.choice import choose
from tunecamp.store.state import PlannedEntry
from tunecamp.tables import EntryId, Table, TableSet
from tunecamp.tables.audit import Finding
from tunecamp.tables.manifest import DROPPED, Decision, declared
from tunecamp.tables.pairs import SUFFIX, join, joined, split
from tunecamp.tables.values import same_value

_WITHOUT_GAIN = {
    "fastest_listed": "is the fastest of the listed configs that agree, and claims no gain",
    "voted": "rests on a vote of pins, and was not timed itself",
    "replaces_invalid_donor": "replaces a config that does not work here, and claims no gain",
}


class EntryCheck:
    """Checks tables against a campaign's results, entry by entry.

    `supported` and `confirmed` count entries that differ from the donor's. They and `notes` are
    complete only when `problems` has been read to its end.
    """

    def __init__(self, tables: TableSet, donor: TableSet, results: Results) -> None:
        before, self._pairs = results.before, set[str]()
        if results.state.library_tables:  # A pair was measured as one, so it is checked as one.
            tables, donor, before = joined(tables), joined(donor), joined(before)
            self._pairs = {f for f in before.tables if f + SUFFIX in results.before.tables}
        self._tables, self._donor, self._results = tables.tables, donor.tables, results
        self._before = before.tables
        self._base = results.base.tables if results.base else {}
        self._verdicts = {(v.entry.table, str(v.entry.entry)): v for v in results.verdicts}
        self.supported = self.confirmed = 0
        self.notes: list[Finding] = []

    def problems(self) -> Iterator[Finding]:
        """Yields a finding for each table and entry that the records do not support."""
        whole_set = len(self._donor) > 1 or len(self._tables) > 1
        for family in sorted(self._base.keys() - self._tables.keys()) if whole_set else ():
            yield Finding("unsupported", family, "The base ships this table, and it is missing.")
        for family, table in self._tables.items():
            claims = declared(self._results.so_far.manifest, family)
            if family in self._pairs:
                seconds = declared(self._results.so_far.manifest, family + SUFFIX)
                claims = {
                    entry: replace(claim, config=join(claim.config or {}, seconds[entry].config))
                    for entry, claim in claims.items()
                }
            if table.routes and not claims:
                message = "This table decides which kernel runs, and the records time no routes."
                yield Finding("unsupported", family, message)
                continue
            if table.routes and self._results.routed_keys and not self._has_timed_configs():
                message = "Its routes were timed with other configs than these tables hold."
                yield Finding("unsupported", family, message)
            for entry in dict.fromkeys([*table.entries, *claims]):
                if problem := self._check_entry(table, entry, claims.get(entry)):
                    yield Finding("unsupported", family, f"{entry} {problem}.", entry)

    def _check_entry(self, table: Table, entry: EntryId, claim: Decision | None) -> str | None:
        """Returns why the entry is unsupported, or else counts it and returns None."""
        config, verdict = table.entries.get(entry), self._verdicts.get((table.family, str(entry)))
        donor = self._donor.get(table.family)
        theirs = donor and donor.entries.get(entry)
        changed = int(config is not None and not same_value(config, theirs))
        if same_value(config, self._current_config(table, entry)):
            problem = verdict and _why_must_change(verdict, table)
            remark = "was already in the base, and these records show no gain for it"
        elif claim is None or not same_value(config, claim.config):
            problem, remark = _why_unsupported(config, verdict, claim), ""
        else:
            problem, remark = verdict and self._plan_problem(verdict), _why_no_gain(verdict, table)
        if problem:
            return problem
        # For a cross-checked entry it is normal to have no gain, and the report says so once.
        if changed and remark and not (verdict and verdict.reason == "fastest_listed"):
            self.notes.append(Finding("no_gain_shown", table.family, f"{entry} {remark}.", entry))
        if table.family in self._pairs:  # Each of the two tables' entries counts.
            halves = zip(split(config or {}), split(theirs or {}), strict=True)
            changed = sum(not same_value(new, old) for new, old in halves)
        self.supported += changed
        self.confirmed += 0 if remark else changed
        return None

    def _current_config(self, table: Table, entry: EntryId) -> Config | None:
        """Returns the entry's config before the campaign.

        A donor's routing keys were chosen for another card, so only those of a base count.
        """
        if table.routes and entry.key and table.family not in self._base:
            return None
        before = self._before.get(table.family) or self._donor.get(table.family)
        return before.entries.get(entry) if before else None

    def _plan_problem(self, verdict: Verdict) -> str | None:
        """Says why the plan behind a verdict, or one of its voters, is not to be believed."""
        voters = [self._verdicts[verdict.entry.table, name] for name in verdict.voters]
        for each in (verdict, *voters):
            plan, table = each.entry, self._before[each.entry.table]
            if each.status == "dropped":
                continue
            if self._results.state.pick(plan).chosen:
                if not same_value(plan.donor, self._choices.get(plan.id)):
                    return "does not start from the listed config that the rows choose"
            elif not _donor_is_current(plan, table):
                return "was not timed against the donor's config"
            if each.status == "tuned" and not each.voters and not _cases_reach(plan, table):
                return "was timed on no shapes that reach it"
            failure = self._results.state.pick(plan).donor_failure
            if failure and (plan.family, config_id(plan.donor)) not in self._invalid_configs:
                return "claims that the donor's config fails, and no measurement shows that"
        return None

    @cached_property
    def _choices(self) -> dict[str, Config | None]:
        """The config that the stored rows choose for each cross-checked entry, by its id."""
        state, found = self._results.state, dict[str, Config | None]()
        stored = self._results.records.rows(SWEEP_STAGES)
        rows = {row.key: row for row in stored if row.setup == state.tuning.setup}
        for family in {entry.family for entry in state.entries if entry.listed}:
            entries = [entry for entry in state.entries if entry.family == family and entry.listed]
            steps = choose(entries, state.search.finalists, state.timing.rounds)
            try:
                next(steps)
                while True:
                    steps.send(rows)
            except StopIteration as end:
                found |= {choice.entry.id: choice.config for choice in end.value}
        return found

    @cached_property
    def _invalid_configs(self) -> set[tuple[str, str | None]]:
        """The family and id of each config that a row of the sweep shows not to work."""
        rows = self._results.records.rows(SWEEP_STAGES)
        return {(row.family, row.config) for row in rows if row.status in DONOR_INVALID} | {
            (row.family, row.donor_config) for row in rows if row.donor_status in DONOR_INVALID
        }

    def _has_timed_configs(self) -> bool:
        """Whether the tables hold the tuned configs with which the routes were timed."""
        return all(
            same_value(config, table.entries.get(entry))
            for (family, entry), config in self._results.changes.items()
            if (table := self._tables.get(family)) and not table.routes
        )


def _why_must_change(verdict: Verdict, table: Table) -> str | None:
    """Says why an entry may not stay as it is today. For a new pin, that means staying absent."""
    plan = verdict.entry
    if table.routes and plan.pinned:
        return None
    if verdict.status == "dropped" and plan.entry not in table.entries:
        return None
    if verdict.status in ("unresolved", "dropped") or verdict.reason == "replaces_invalid_donor":
        return f"keeps a config that does not work here: {verdict.detail}"
    for case in plan.claim if plan.new else ():
        served = table.lookup(case.key, case.m, case.variants)
        config = table.entries[served] if served else None
        if not (same_value(config, plan.donor) or same_value(config, verdict.config)):
            return f"is left out, so its shape falls to {served}, which was retuned without it"
    return None


def _why_no_gain(verdict: Verdict | None, table: Table) -> str:
    """Says why a supported entry has no measured gain. The text is empty if it has one."""
    if verdict is None or (table.routes and verdict.entry.pinned):
        return ""
    if verdict.status != "tuned":
        return "is a new pin that keeps its shape's config"
    return _WITHOUT_GAIN.get(verdict.reason, "")


def _donor_is_current(plan: PlannedEntry, table: Table) -> bool:
    """Whether the config that the candidate was timed against is the one that the table holds."""
    served = [table.lookup(c.key, c.m, c.variants) for c in plan.claim] or list(table.entries)
    entries = filter(None, served if plan.new else [plan.entry])
    return any(same_value(plan.donor, table.entries.get(entry)) for entry in entries)


def _cases_reach(plan: PlannedEntry, table: Table) -> bool:
    """Whether looking up the cases on which the gain was measured really gives this entry."""
    if not plan.claim or any(case not in plan.hold for case in plan.claim):
        return False
    if plan.new:
        return all(plan.key in (case.key, str(case.m)) for case in plan.claim)
    return all(table.lookup(c.key, c.m, c.variants) == plan.entry for c in plan.claim)


def _why_unsupported(config: Config | None, verdict: Verdict | None, claim: Decision | None) -> str:
    """Says why the records do not give the config that an entry holds."""
    if config is None:
        return "is missing, and nothing in the records says that it should go"
    if claim and claim.status == DROPPED:
        return f"is in the routing table, though its route did not win: {claim.reason}"
    if verdict is None:
        return "is not among the entries that the records measure"
    if verdict.status == "tuned":
        return "holds another config than the records confirm"
    return f"has changed, but the records support no change: {verdict.reason} ({verdict.detail})"
