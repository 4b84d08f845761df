"""A campaign's outcome under a rule, and the tables that follow from it. Needs only records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tunecamp
from tunecamp import codec
from tunecamp.campaign.outset import incumbent
from tunecamp.errors import CheckError, InputError
from tunecamp.family import Config
from tunecamp.judge import evidence
from tunecamp.judge.caveats import caveats, once_wrong
from tunecamp.judge.decide import decide
from tunecamp.judge.routing import RoutedKey, decide_routes
from tunecamp.judge.verdict import Verdict
from tunecamp.settings import Rule
from tunecamp.store.digest import short_hash, spelled
from tunecamp.store.integrity import Damage
from tunecamp.store.records import Records
from tunecamp.store.state import PlannedEntry, config_id
from tunecamp.tables import EntryId, TableSet
from tunecamp.tables.audit import read_manifest
from tunecamp.tables.emit import emit
from tunecamp.tables.formats import ROUTE_FLAG
from tunecamp.tables.manifest import Decision, status_of
from tunecamp.tables.output import Emitted, write

TABLES = "tables"
MANIFEST = "manifest.json"


class Results:
    def __init__(self, records: Records, rule: Rule | None = None) -> None:
        """Without a rule, the one that the tables in the records were emitted under, if they are
        current, or else the one that `confirm` ran with."""
        self.records = records
        self.state = records.state
        self.rows = list(filter(evidence.has_a_say, records.rows(evidence.STAGES)))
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
        """The rule of the tables in the record folder if they are current, or else `confirm`'s."""
        if self._current_manifest is None:
            return self.state.rule
        return codec.load(Rule, self._current_manifest.get("rule"), str(self.manifest_path))

    @property
    def stamp(self) -> str:
        """What a report in the record folder carries if it describes that folder's tables."""
        return short_hash(self._digest, spelled("Rule", self.folder_rule))

    @cached_property
    def damage(self) -> list[Damage]:
        return self.records.damage()

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return decide(self.evidence, self.rule)

    def verdicts_on(self, stacks: Iterable[str]) -> list[Verdict]:
        """As they would be if these stacks, and no others, had a say."""
        chosen = {name: self.state.stacks[name] for name in stacks}
        state = replace(self.state, stacks=chosen, withdrawn_stacks=[])
        return decide(evidence.Evidence(state, self.rows, self.rule.repeats), self.rule)

    @cached_property
    def let_through(self) -> list[Verdict]:
        """For each tuned entry that a withdrawn stack had rejected, that rejection."""
        if len(self.state.confirming) == len(self.state.stacks):
            return []
        both = zip(self.verdicts, self.verdicts_on(self.state.stacks), strict=True)
        return [then for now, then in both if (now.status, then.status) == ("tuned", "inherited")]

    @cached_property
    def shipping(self) -> list[Verdict]:
        """Without those of a routing table that is left out."""
        return [v for v in self.verdicts if v.status == "pending" or not self.left_out(v.entry)]

    @cached_property
    def donor(self) -> TableSet:
        return self.records.donor()

    @cached_property
    def base(self) -> TableSet | None:
        return self.records.base()

    @cached_property
    def before(self) -> TableSet:
        before = incumbent(self.donor, self.base)
        if unknown := {entry.table for entry in self.state.entries} - before.tables.keys():
            raise InputError(
                f"{self.records.folder}: campaign.json names {min(unknown)}, which is not frozen.",
                "Restore it from a copy, or start again in another folder with --records.",
            )
        return before

    @cached_property
    def changes(self) -> dict[tuple[str, EntryId], Config]:
        """Every config that the donor or base does not already hold, by table and entry.

        A new pin that gained nothing keeps today's config if its table changes at all, or its shape
        would fall through to an entry that was retuned without it.
        """
        retuned = {v.entry.table for v in self.verdicts if v.status == "tuned"}
        return {
            (v.entry.table, v.entry.entry): v.config
            for v in self.verdicts
            if v.status == "tuned" or (v.entry.new and v.entry.table in retuned)
        }

    @property
    def configs_digest(self) -> str:
        return short_hash(
            [
                ((table, spelled("EntryId", entry)), config_id(config))
                for (table, entry), config in self.changes.items()
            ]
        )

    def left_out(self, entry: PlannedEntry) -> bool:
        """Whether it belongs to a routing table, and will not be emitted."""
        if not self.before.tables[entry.table].routes:
            return False
        if keys := [key for key in self.routed_keys if key.planned.table == entry.table]:
            return entry.pinned and not any(
                k.pinned and k.planned.entry == entry.entry for k in keys
            )
        return entry.new or not (self.base and entry.table in self.base.tables)

    @cached_property
    def notes(self) -> list[str]:
        notes = caveats(self.state, self.rows, self.verdicts, self.rule)
        notes += self._set_aside()
        notes += once_wrong(self.state, self.records.measurements.wrong_results(), self.shipping)
        if self.state.routes and not self.routed_keys:
            notes.append(
                "Routing was timed with other configs, and is not used. Run `route` again."
            )
        elif not self.routed_keys:
            unused = {e.table for e in self.state.entries if not e.new and self.left_out(e)}
            notes += [
                f"{table} is left out until `route` has measured it." for table in sorted(unused)
            ]
        shipped = self.base.tables if self.base else {}
        notes += [
            f"The base's {table} lacks {ROUTE_FLAG}, so its keys do not decide the route today. "
            "They were timed as if they did, and other shapes may change kernel unmeasured."
            for table in sorted({key.planned.table for key in self.routed_keys} & shipped.keys())
            if not shipped[table].exact_only
        ]
        return notes

    def _set_aside(self) -> Iterator[str]:
        """Evidence may be superseded, but never silently."""
        frame = self.records.measurements.frame(["number", "status", "triton"], ["confirm"])
        made = frame[frame.status != "disturbed"]
        setups = {stack.setup for stack in self.state.confirming.values()}
        planned = {
            (e.family, c.id) for e in (*self.state.entries, *self.state.routes) for c in e.hold
        }
        counting = [
            row.number
            for row in self.rows
            if row.setup in setups and (row.family, row.problem) in planned
        ]
        if len(unused := made[~made.number.isin(counting)]):
            yield (
                f"{len(unused)} confirming measurements have no say, on Triton "
                f"{', '.join(unused.triton.unique())}: their stack or case was withdrawn, or they "
                "were made again."
            )
        if self.let_through:
            yield (
                "Tuned only because a stack was withdrawn: "
                f"{'; '.join(f'{v.entry.id} ({v.detail})' for v in self.let_through)}."
            )

    @cached_property
    def routed_keys(self) -> list[RoutedKey]:
        """Empty if the routes were timed with other configs than these verdicts give."""
        current = self.state.routed_configs == self.configs_digest
        return decide_routes(self.evidence, self.rule) if current else []

    @property
    def next_stage(self) -> str:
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
        if self.damage:
            self.records.require_whole()
        if (stage := self.next_stage) not in ("sweep", "confirm", "route" if routes else None):
            return
        contests = (c.verdict for key in self.routed_keys for c in key.contests)
        verdicts = self.verdicts if stage == "confirm" else contests if stage == "route" else ()
        waiting = next((f" ({v.detail})" for v in verdicts if v.status == "pending"), "")
        stacks = " Name its stacks with --stacks, or withdraw one with `confirm --without`."
        raise InputError(
            f"{self.records.folder}: `{stage}` has not finished{waiting}.",
            f"Run `tunecamp {stage} CAMPAIGN`; it resumes where it stopped."
            + (stacks if waiting and len(self.state.confirming) > 1 else ""),
        )

    def emitted(self) -> Emitted:
        self.require_confirmed()
        if lost := [verdict for verdict in self.verdicts if verdict.status == "unresolved"]:
            raise CheckError(
                f"No config works for {len(lost)} of the entries, so no table can be shipped. "
                f"For {lost[0].entry.id}, {lost[0].detail}.",
                "Correct the kernel or widen [space]. If the machine was at fault, run the "
                "campaign again with --retry-failed.",
            )
        return self.so_far

    @cached_property
    def so_far(self) -> Emitted:
        """The tables as they stand, with whatever is undecided inherited."""
        identity = self.state.tuning.identity
        return emit(
            self.donor,
            self._decisions(),
            arch=self.state.arch,
            device=identity.device,
            about=self._about(),
            base=self.base,
            routed={key.planned.table for key in self.routed_keys},
            triton_version=identity.triton,
        )

    def write_tables(self, out: Path | None = None, *, force: bool = False) -> Path:
        """Returns the manifest's path."""
        frozen = [(self.records.folder / role).resolve() for role in ("donor", "base")]
        if out and any(out.resolve().is_relative_to(folder) for folder in frozen):
            raise InputError(f"{out} holds the records' frozen tables.", "Choose another folder.")
        manifest = write(self.emitted(), out or self.tables_folder, force=force, kept=self.base)
        self._current_manifest = self._read_manifest()
        return manifest

    def _decisions(self) -> Iterator[Decision]:
        """A routing table's keys are for `route` to decide. The sweep gives only their values."""
        tables = self.before.tables
        routed = {(key.planned.table, key.planned.entry): key for key in self.routed_keys}
        routed_tables = {table for table, _ in routed}
        for verdict in self.verdicts:
            entry = verdict.entry
            changed = (entry.table, entry.entry) in self.changes
            if entry.pinned and entry.table in routed_tables:
                continue
            if entry.new and (not changed or tables[entry.table].routes):
                continue
            status = "added" if entry.new else "tuned" if changed else "inherited"
            yield Decision(
                entry.table, entry.entry, status, verdict.reason, verdict.config, verdict.evidence()
            )
        for (table, entry_id), key in routed.items():
            value = key.planned.value
            before = tables[table].entries.get(entry_id) if table in tables else None
            status = status_of(value, before) if key.pinned else "dropped"
            yield Decision(table, entry_id, status, key.reason, value, key.evidence())

    def _about(self) -> dict[str, Any]:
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
        }

    @cached_property
    def _digest(self) -> str:
        """Changes whenever the records could give other verdicts."""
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
        """That of the tables in the record folder, if they were emitted from these rows."""
        with suppress(InputError):
            manifest = read_manifest(self.manifest_path)
            if manifest.get("records") == self._digest:
                return manifest
        return None
