"""What a campaign sets out from: its tables, families and plan, squared with its records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tunecamp.bench.interface import Rig
from tunecamp.campaign.catalog import FamilyView, choose_families, default_donor
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.plan import Planner, shapes_for
from tunecamp.campaign.source import kernel_files, nearby
from tunecamp.campaign.workbench import Workbench
from tunecamp.errors import InputError
from tunecamp.family import for_backend
from tunecamp.store.digest import short_hash, spelled, spelled_shape
from tunecamp.store.records import Records, tables_source
from tunecamp.store.state import TUNING_STACK, PlannedEntry, Source, StackState, State
from tunecamp.tables import Table, TableSet
from tunecamp.tables.coverage import coverage_notes
from tunecamp.tables.formats import NEAREST_M
from tunecamp.tables.naming import renamed

_DEFAULTS = "default"


@dataclass(frozen=True)
class Outset:
    campaign: Campaign
    rig: Rig
    donor: TableSet
    base: TableSet | None
    families: Mapping[str, FamilyView]

    @classmethod
    def of(cls, bench: Workbench) -> Outset:
        """Checks everything that a campaign names. Nothing is timed or written."""
        campaign = bench.campaign
        donor, base = campaign.donor(), campaign.base()
        campaign.shapes()
        bench.records.require_whole()
        refuse_other_tables(bench.records, donor, base)
        rig = bench.open(campaign.stacks([]))[TUNING_STACK]
        donor = donor or campaign.kernels().laid_out(default_donor(rig))
        refuse_other_tables(bench.records, donor, base)
        return cls(
            campaign, rig, donor, base, choose_families(campaign, incumbent(donor, base), rig)
        )

    @property
    def arch(self) -> str:
        return self.campaign.contents.arch or self.campaign.kernels().arch(self.rig.identity.arch)

    def plan(self) -> tuple[list[PlannedEntry], list[str]]:
        """Every entry with its cases, and what the user should know before time is spent."""
        contents, listed = self.campaign.contents, self.campaign.shapes()
        entries: list[PlannedEntry] = []
        notes = self.campaign.shape_notes()
        for name, family in self.families.items():
            tables = [
                t for t in incumbent(self.donor, self.base).tables.values() if t.kernel == name
            ]
            for table in tables:
                planner = Planner(
                    table, family, shapes_for(table, tables, listed), contents.search.seed
                )
                entries += planner.entries(pin_shapes=contents.pin_shapes)
                notes += [*self._table_notes(table), *planner.notes]
            if family.left_out:
                notes.append(
                    f"{name} was not measured in {' or '.join(family.left_out)}, though look-ups "
                    "there may reach its tuned entries."
                )
        _set_aside_twins(entries)
        if not any(entry.choose for entry in entries):
            reason = entries[0].unmeasured if entries else "the tables have no entries"
            raise self.campaign.fault(
                f"no entry can be measured; for the first, {reason}.",
                "Check the donor, `shapes`, `dtypes` and `layouts` against the kernels and device.",
            )
        return entries, list(dict.fromkeys(notes))

    def state(self, entries: list[PlannedEntry], notes: list[str]) -> State:
        campaign, contents, kernels = self.campaign, self.campaign.contents, self.campaign.kernels()
        return State(
            name=campaign.name,
            arch=self.arch,
            kernels=Source(kernels.name, kernels.revision(), self.rig.identity.kernels_sha256),
            donor=tables_source(self.donor),
            base=tables_source(self.base) if self.base else None,
            search=contents.search,
            timing=contents.timing,
            rule=contents.rule,
            stacks={TUNING_STACK: StackState(self.rig.identity, self.rig.instrument)},
            entries=entries,
            request=request_hash(campaign),
            spaces={name: family.grids for name, family in self.families.items()},
            calls={shape.key: count for shape, count in campaign.calls().items()},
            notes=notes,
            kernel_files=kernel_files(self.rig.ask("sources")),
        )

    def record(self, bench: Workbench, state: State) -> None:
        kernels = self.campaign.kernels()
        if kernels.path and not kernels.checkout:
            state.kernels_path = nearby(Path(kernels.path), bench.records.folder)
        if bench.records.started:
            _resume(bench, state)
        else:
            bench.records.start(state, self.donor, self.base)

    def _table_notes(self, table: Table) -> Iterator[str]:
        identity = self.rig.identity
        # This also refuses, before any tuning, a name that the library could not find.
        name = renamed(table.name, self.arch, identity.device, identity.triton)
        if table.format in NEAREST_M:
            yield f"{table.family} will be written as {name.path}"
        yield from (f"{table.family}: {note.message}" for note in coverage_notes(table))
        configs = table.entries.values()
        if foreign := {
            k for c in configs for k in c.keys() - for_backend(c, identity.backend).keys()
        }:
            yield (
                f"Options of another backend ({', '.join(sorted(foreign))}) are left out of "
                "launches here, and kept in inherited entries."
            )


def incumbent(donor: TableSet, base: TableSet | None) -> TableSet:
    """In a follow-up, what must be beaten is what the card ships today."""
    return TableSet(donor.arch, {**donor.tables, **(base.tables if base else {})}.values())


def request_hash(campaign: Campaign) -> str:
    """Covers whatever in a campaign file would change the sweep's picks."""
    contents = campaign.contents
    scope = (contents.families, contents.dtypes, contents.layouts, contents.pin_shapes)
    measures_buckets = contents.rule.fallback == "measured"
    search = (contents.space, spelled("Search", contents.search), measures_buckets)
    return short_hash(scope, list(map(spelled_shape, campaign.shapes())), search)


def _set_aside_twins(entries: list[PlannedEntry]) -> None:
    """Tables whose names differ only in what a problem does not hold, such as a block shape,
    would all be measured as one kernel. None can be trusted."""
    tables: dict[tuple[str, str], set[str]] = {}
    for entry in entries:
        for case in entry.claim if entry.pinned else ():
            tables.setdefault((entry.family, case.id), set()).add(entry.table)
    for entry in entries:
        if (
            entry.pinned
            and entry.claim
            and len(twins := tables[entry.family, entry.claim[0].id]) > 1
        ):
            entry.unmeasured = f"the kernel cannot tell {' from '.join(sorted(twins))}"
            entry.choose, entry.claim, entry.hold = [], [], []


def refuse_other_tables(records: Records, donor: TableSet | None, base: TableSet | None) -> None:
    if not records.started:
        return
    for role, tables, frozen in (
        ("donor", donor, records.state.donor),
        ("base", base, records.state.base),
    ):
        if tables is None and role == "donor" and frozen and frozen.name == _DEFAULTS:
            continue  # The families' defaults, which the hash of the kernels covers.
        if (tables and tables_source(tables).sha256) != (frozen and frozen.sha256):
            raise InputError(
                f"{records.folder}: these records were measured against another {role}.",
                "Name that one again, or start new records in another folder with --records.",
            )


def _resume(bench: Workbench, planned: State) -> None:
    """Takes over the new plan. Rows of other kernels or software stay on disk, and do not count."""
    state, now = bench.records.state, planned.tuning
    if changed := what_changed(state.tuning, now):
        bench.progress.note(
            f"Since these records were made, {changed}. Earlier measurements are kept, but cannot "
            "be compared with new ones, so everything is measured again."
        )
    if changed or (state.request, state.entries) != (planned.request, planned.entries):
        state.picks, state.routed_configs = None, ""
    state.stacks[TUNING_STACK] = replace(now, rounds=None if changed else state.tuning.rounds)
    for name, stack in list(state.stacks.items()):
        if name != TUNING_STACK and stack.identity.fingerprint == now.identity.fingerprint:
            del state.stacks[name]
        # Other stacks keep their say, and must be confirmed again under the new conditions.
        stack.identity = replace(stack.identity, kernels_sha256=now.identity.kernels_sha256)
        cache, spacing = now.instrument.cache, now.instrument.spacing
        stack.instrument = replace(stack.instrument, cache=cache, spacing=spacing)
    for field in (
        "name",
        "arch",
        "kernels",
        "kernel_files",
        "kernels_path",
        "search",
        "timing",
        "rule",
        "entries",
        "request",
        "notes",
        "spaces",
        "calls",
    ):
        setattr(state, field, getattr(planned, field))
    bench.records.save()


def what_changed(before: StackState, now: StackState) -> str | None:
    """Why measurements from `before` cannot be used with those from `now`."""
    if before.identity.kernels_sha256 != now.identity.kernels_sha256:
        return "the kernels' source has changed"
    if before.identity.fingerprint != now.identity.fingerprint:
        return f"the software has changed from {before.identity} to {now.identity}"
    if before.setup != now.setup:
        return f"timing has changed from {before.instrument} to {now.instrument}"
    return None
