"""A campaign's verdicts under a rule, and the tables that they give, from the records alone."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tunecamp
from tunecamp import codec
from tunecamp.campaign.inputs import current_tables
from tunecamp.errors import CheckError, InputError
from tunecamp.family import Config
from tunecamp.jobs import config_id
from tunecamp.judge import evidence
from tunecamp.judge.caveats import caveats, past_wrong_results
from tunecamp.judge.decide import decide
from tunecamp.judge.routing import RoutedKey, decide_routes
from tunecamp.judge.verdict import Verdict
from tunecamp.notes import Note, NoteKind
from tunecamp.settings import Rule
from tunecamp.store.digest import short_hash, spelled
from tunecamp.store.integrity import Damage
from tunecamp.store.records import Records
from tunecamp.store.state import PlannedEntry
from tunecamp.tables import EntryId, TableSet
from tunecamp.tables.audit import read_manifest
from tunecamp.tables.emit import emit
from tunecamp.tables.entry import ROUTE_FLAG
from tunecamp.tables.manifest import Decision, status_of
from tunecamp.tables.output import Emitted, write
from tunecamp.tables.pairs import SUFFIX, halves

TABLES = "tables"
MANIFEST = "manifest.json"

MEASURING_STAGES = ("sweep", "confirm", "route")
"""The values of `Results.next_stage` that need a device."""


class Results:
    """Everything that follows from a campaign's records under one rule."""

    def __init__(self, records: Records, rule: Rule | None = None) -> None:
        """If no rule is given, `folder_rule` is used."""
        self.records = records
        self.state = records.state
        self.rows = list(filter(evidence.counts_as_evidence, records.rows(evidence.STAGES)))
        self._current_manifest = self._read_manifest()
        self.rule = rule or self.folder_rule
        self.evidence = evidence.Evidence(self.state, self.rows, self.rule.repeats)

    @property
    def tables_folder(self) -> Path:
        return self.records.folder / TABLES

    @property
    def manifest_path(self) -> Path:
        return self.tables_folder / MANIFEST

    @property
    def folder_rule(self) -> Rule:
        """The rule of the record folder's tables if they are up to date, or else of `confirm`."""
        if self._current_manifest is None:
            return self.state.rule
        return codec.load(Rule, self._current_manifest.get("rule"), str(self.manifest_path))

    @property
    def stamp(self) -> str:
        """The hash that a report carries if it describes the tables in the record folder."""
        return short_hash(self._digest, spelled("Rule", self.folder_rule))

    @cached_property
    def damage(self) -> list[Damage]:
        """The signs that rows were lost, doubled or taken from other records."""
        return self.records.damage()

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return decide(self.evidence, self.rule)

    def verdicts_on(self, stacks: Iterable[str]) -> list[Verdict]:
        """Returns the verdicts as they would be if only these stacks counted."""
        chosen = {name: self.state.stacks[name] for name in stacks}
        state = replace(self.state, stacks=chosen, withdrawn_stacks=[])
        return decide(evidence.Evidence(state, self.rows, self.rule.repeats), self.rule)

    @cached_property
    def let_through(self) -> list[Verdict]:
        """The verdicts with which a withdrawn stack had rejected entries that are now tuned."""
        if len(self.state.confirming) == len(self.state.stacks):
            return []
        both = zip(self.verdicts, self.verdicts_on(self.state.stacks), strict=True)
        return [old for new, old in both if (new.status, old.status) == ("tuned", "inherited")]

    @cached_property
    def shipping(self) -> list[Verdict]:
        """The verdicts, except those on entries of a routing table that will not be emitted."""
        return [v for v in self.verdicts if v.status == "pending" or not self.left_out(v.entry)]

    @cached_property
    def donor(self) -> TableSet:
        return self.records.donor()

    @cached_property
    def base(self) -> TableSet | None:
        return self.records.base()

    @cached_property
    def before(self) -> TableSet:
        """The tables before tuning: the base's where it has one, and otherwise the donor's."""
        before = current_tables(self.donor, self.base)
        if unknown := {entry.table for entry in self.state.entries} - before.tables.keys():
            raise InputError(
                f"{self.records.folder}: campaign.json names {min(unknown)}, and the "
                "folder's copy of the old tables lacks it.",
                "Restore it from a copy, or start again in another folder with --records.",
            )
        return before

    @cached_property
    def changes(self) -> dict[tuple[str, EntryId], Config]:
        """Every config that the donor or base does not already hold, by table and entry.

        A new pin that gained nothing is still added, with today's config, if its table changes at
        all. Otherwise its shape would fall through to an entry that was retuned without it.
        """
        retuned = {v.entry.table for v in self.verdicts if v.status == "tuned"}
        return {
            (v.entry.table, v.entry.entry): v.config
            for v in self.verdicts
            if v.status == "tuned" or (v.entry.new and v.entry.table in retuned)
            if v.status != "dropped"
        }

    @property
    def configs_digest(self) -> str:
        """A hash of `changes`, which shows whether the routes were timed with these configs."""
        changes = [
            ((table, spelled("EntryId", entry)), config_id(config))
            for (table, entry), config in self.changes.items()
        ]
        return short_hash(changes)

    def left_out(self, entry: PlannedEntry) -> bool:
        """Whether the entry belongs to a routing table and will not be emitted."""
        if not self.before.tables[entry.table].routes:
            return False
        if keys := [key for key in self.routed_keys if key.planned.table == entry.table]:
            stays_pinned = any(key.pinned and key.planned.entry == entry.entry for key in keys)
            return entry.pinned and not stays_pinned
        return entry.new or not (self.base and entry.table in self.base.tables)

    @cached_property
    def notes(self) -> list[str]:
        """The caveats that the manifest and the report give."""
        notes = caveats(self.state, self.rows, self.verdicts, self.rule)
        notes += self._unused_evidence_notes()
        wrong_results = self.records.measurements.wrong_results()
        notes += past_wrong_results(self.state, wrong_results, self.shipping)
        if self.state.routes and not self.routed_keys:
            notes.append(
                Note(
                    NoteKind.OUTDATED_ROUTES,
                    "The routes were timed with other configs than the tables now hold, so their "
                    "results are not used. Run `route` again.",
                )
            )
        elif not self.routed_keys:
            unused = {e.table for e in self.state.entries if not e.new and self.left_out(e)}
            notes += [
                Note(
                    NoteKind.UNMEASURED_ROUTES,
                    f"The table {table} decides which kernel runs, so it is not written until "
                    "`route` has measured it.",
                )
                for table in sorted(unused)
            ]
        shipped = self.base.tables if self.base else {}
        notes += [
            Note(
                NoteKind.ROUTES_MAY_CHANGE,
                f"The base's {table} lacks {ROUTE_FLAG}, so its keys do not decide the route "
                "today. They were timed as if they did, and other shapes may change kernel "
                "unmeasured.",
            )
            for table in sorted({key.planned.table for key in self.routed_keys} & shipped.keys())
            if not shipped[table].exact_only
        ]
        return notes

    def _unused_evidence_notes(self) -> Iterator[str]:
        """Describes the confirming measurements that no longer count, so that none is hidden."""
        frame = self.records.measurements.frame(["number", "status", "triton"], ["confirm"])
        made = frame[frame.status != "disturbed"]
        setups = {stack.setup for stack in self.state.confirming.values()}
        entries = *self.state.entries, *self.state.routes
        planned = {(s, e.family, case.id) for s in setups for e in entries for case in e.hold}
        counting = [r.number for r in self.rows if (r.setup, r.family, r.problem) in planned]
        if len(unused := made[~made.number.isin(counting)]):
            yield Note(
                NoteKind.UNUSED_ROWS,
                f"{len(unused)} confirming measurements no longer count, on Triton "
                f"{', '.join(unused.triton.unique())}. Their stack or case was withdrawn, or they "
                "were made again.",
            )
        if self.let_through:
            yield Note(
                NoteKind.TUNED_BY_WITHDRAWAL,
                "These entries are tuned only because a stack was withdrawn: "
                f"{'; '.join(f'{v.entry.id} ({v.detail})' for v in self.let_through)}.",
            )

    @cached_property
    def routed_keys(self) -> list[RoutedKey]:
        """The decision on each routing key, or none if the routes were timed with other configs."""
        current = self.state.routed_configs == self.configs_digest
        return decide_routes(self.evidence, self.rule) if current else []

    @property
    def next_stage(self) -> str:
        """The name of the command that the user should run next."""
        state = self.state
        if state.picks is None or "sweep" in state.unfinished:
            return "sweep"
        unconfirmed = state.tuning.rounds is None or "confirm" in state.unfinished
        if state.entries and (unconfirmed or any(v.status == "pending" for v in self.verdicts)):
            return "confirm"
        if "route" in state.unfinished or any(key.pending for key in self.routed_keys):
            return "route"
        return "audit-donor" if self._current_manifest else "emit-tables"

    def require_confirmed(self, *, routes: bool = True) -> None:
        """Raises InputError unless the records are whole and the measuring stages have finished."""
        if self.damage:
            self.records.require_whole()
        if (stage := self.next_stage) not in ("sweep", "confirm", "route" if routes else None):
            return
        comparisons = (c.verdict for key in self.routed_keys for c in key.comparisons)
        verdicts = self.verdicts if stage == "confirm" else comparisons if stage == "route" else ()
        waiting = next((f" ({v.detail})" for v in verdicts if v.status == "pending"), "")
        stacks = " Name its stacks with --stacks, or withdraw one with `confirm --without`."
        raise InputError(
            f"{self.records.folder}: `{stage}` has not finished{waiting}.",
            f"Run `tunecamp {stage} CAMPAIGN`; it resumes where it stopped."
            + (stacks if waiting and len(self.state.confirming) > 1 else ""),
        )

    def emitted(self) -> Emitted:
        """Returns the final tables and manifest, or raises an error if they cannot be shipped."""
        self.require_confirmed()
        if broken := [verdict for verdict in self.verdicts if verdict.status == "unresolved"]:
            raise CheckError(
                f"No config works for {len(broken)} of the entries, so no table can be shipped. "
                f"For {broken[0].entry.id}, {broken[0].detail}.",
                "Fix the kernel, or add values under [space] in the campaign file. If the machine "
                "was at fault, run the campaign again with --retry-failed.",
            )
        return self.so_far

    @cached_property
    def so_far(self) -> Emitted:
        """The tables and manifest as they stand, in which undecided entries are inherited."""
        identity = self.state.tuning.identity
        return emit(
            self.donor,
            self._decisions(),
            arch=self.state.arch,
            device=identity.device,
            about=self._manifest_header(),
            base=self.base,
            routed={key.planned.table for key in self.routed_keys},
            triton_version=identity.triton,
            keep_device=self.state.library_tables,
        )

    def write_tables(self, out: Path | None = None, *, force: bool = False) -> Path:
        """Writes the tables to `out` or else the record folder, and returns the manifest's path."""
        frozen = [(self.records.folder / role).resolve() for role in ("donor", "base")]
        if out and any(out.resolve().is_relative_to(folder) for folder in frozen):
            raise InputError(
                f"{out} holds the records' frozen tables, which gains are measured against.",
                "Give --out another folder.",
            )
        manifest = write(self.emitted(), out or self.tables_folder, force=force, kept=self.base)
        self._current_manifest = self._read_manifest()
        return manifest

    def _decisions(self) -> Iterator[Decision]:
        """Yields what to emit for each entry.

        `route` decides which keys a routing table has. The sweep gives only their values.
        """
        tables = self.before.tables
        routed = {(key.planned.table, key.planned.entry): key for key in self.routed_keys}
        routed_tables = {table for table, _ in routed}
        for verdict in self.verdicts:
            entry = verdict.entry
            changed = (entry.table, entry.entry) in self.changes
            if entry.pinned and entry.table in routed_tables:
                continue
            if verdict.status == "dropped":
                evidence = verdict.evidence()
                yield Decision(entry.table, entry.entry, "dropped", verdict.reason, None, evidence)
                continue
            if entry.new and (not changed or tables[entry.table].routes):
                continue
            status = "added" if entry.new else "tuned" if changed else "inherited"
            decision = Decision(
                entry.table, entry.entry, status, verdict.reason, verdict.config, verdict.evidence()
            )
            second = tables.get(entry.table + SUFFIX) if self.state.library_tables else None
            yield from halves(decision, second) if second else [decision]
        for (table, entry_id), key in routed.items():
            value = key.planned.value
            before = tables[table].entries.get(entry_id) if table in tables else None
            status = status_of(value, before) if key.pinned else "dropped"
            yield Decision(table, entry_id, status, key.reason, value, key.evidence())

    def measured_as(self, table: str) -> str:
        """The name under which a table was planned. The second of a pair has the first's."""
        return table.removesuffix(SUFFIX) if self.state.library_tables else table

    def _manifest_header(self) -> dict[str, Any]:
        """Returns the manifest's fields that describe the campaign as a whole."""
        state = self.state
        return {
            "kernels": asdict(state.kernels),
            "donor": {"revision": state.donor.revision},
            "base": state.base and {"revision": state.base.revision},
            "campaign": state.name,
            "tunecamp": tunecamp.__version__,
            "records": self._digest,
            "rule": asdict(self.rule),
            "one_stack_only": len(state.confirming) == 1,
            "stacks": {
                name: {
                    **asdict(stack.identity),
                    "mode": stack.instrument.mode,
                    "cache": stack.instrument.cache,
                    "spacing": stack.instrument.spacing,
                    "rounds": stack.rounds,
                }
                for name, stack in state.confirming.items()
            },
            "withdrawn_stacks": state.withdrawn_stacks,
            "notes": self.notes,
            **({"library": state.library} if state.library else {}),
        }

    @cached_property
    def _digest(self) -> str:
        """A hash that changes whenever the records could give other verdicts."""
        state = self.state
        setups = [stack.setup for stack in state.confirming.values()]
        return short_hash(
            state.arch,
            state.request,
            spelled("Rule", state.rule),
            state.picks and {entry: spelled("Pick", pick) for entry, pick in state.picks.items()},
            len(state.routes),
            setups,
            [r.number for r in self.rows],
        )

    def _read_manifest(self) -> dict[str, Any] | None:
        """Reads the manifest in the record folder, if it was emitted from these rows."""
        with suppress(InputError):
            manifest = read_manifest(self.manifest_path)
            if manifest.get("records") == self._digest:
                return manifest
        return None
