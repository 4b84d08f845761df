"""Gathers and checks a campaign's tables and families, and turns them into its plan and state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tunecamp.adapters import PLAIN
from tunecamp.campaign.catalog import (
    FamilyView,
    choose_families,
    chosen_tables,
    donor_from_kernels,
    library_tables,
)
from tunecamp.campaign.current import CurrentLaunch, launches_for, listed_problems
from tunecamp.campaign.file import CURRENT_DONOR, NO_DONOR, Campaign
from tunecamp.campaign.kernel_files import describe_files, publishable_path
from tunecamp.campaign.plan import Planner, cross_checked_entries, shapes_for
from tunecamp.campaign.resume import refuse_other_tables, request_hash, resume
from tunecamp.campaign.run import CampaignRun
from tunecamp.errors import first_few
from tunecamp.family import for_backend
from tunecamp.notes import Note, NoteKind, about
from tunecamp.runners.interface import Runner
from tunecamp.shapes import Shape
from tunecamp.store.records import tables_source
from tunecamp.store.state import TUNING_STACK, PlannedEntry, Source, StackState, State
from tunecamp.tables import Table, TableSet
from tunecamp.tables.coverage import coverage_notes
from tunecamp.tables.naming import renamed
from tunecamp.tables.pairs import SUFFIX, joined, joined_as_read

_MOST_NAMED = 20


@dataclass(frozen=True)
class CampaignInputs:
    """All that a campaign file names, loaded and checked, with the tuning stack's runner."""

    campaign: Campaign
    runner: Runner
    donor: TableSet
    base: TableSet | None
    families: Mapping[str, FamilyView]
    origins: Mapping[str, str]
    """If the kernels supplied the donor, where the configs of each of its tables come from."""

    @classmethod
    def of(cls, run: CampaignRun) -> CampaignInputs:
        """Loads and checks everything that the campaign names. Nothing is timed or written."""
        campaign = run.campaign
        donor, base = campaign.donor(), campaign.base()
        hints = campaign.named_donor() if campaign.kernels_supply_tables else None
        campaign.shapes()  # A bad shape list is refused before a worker is started.
        run.records.require_whole()
        refuse_other_tables(run.records, donor, base)
        runner = run.open(campaign.stacks([]))[TUNING_STACK]
        origins: Mapping[str, str] = {}
        if campaign.kernels_supply_tables:
            donor, origins = library_tables(runner)
        donor = donor or campaign.laid_out(donor_from_kernels(campaign, runner))
        refuse_other_tables(run.records, None if _may_grow(run, donor) else donor, base)
        families = choose_families(campaign, current_tables(donor, base), runner)
        if hints:
            families = _with_hints(campaign, families, hints, donor)
        return cls(campaign, runner, donor, base, families, origins)

    @property
    def arch(self) -> str:
        campaign = self.campaign
        return campaign.contents.arch or campaign.kernels().adapter.arch(self.runner.identity.arch)

    def plan(self) -> tuple[list[PlannedEntry], list[str]]:
        """Returns every entry with its cases, and notes to show before tuning starts."""
        contents, listed = self.campaign.contents, self.campaign.shapes()
        entries: list[PlannedEntry] = []
        notes = self.campaign.shape_notes()
        current = current_tables(self.donor, self.base)
        if self.origins:
            current = joined(current)
        chosen, launches = chosen_tables(self.campaign, current), self._launches()
        for name, family in self.families.items():
            if contents.donor == CURRENT_DONOR:
                family, listed = _as_launched(family, launches or ())
            tables = [table for table in current.tables.values() if table.kernel == name]
            for table in (table for table in tables if table in chosen):
                if family.cross_checked:
                    entries += cross_checked_entries(table, family)
                    continue
                shapes = shapes_for(table, tables, listed)
                planner = Planner(table, family, shapes, contents.search.seed, launches)
                entries += planner.entries(pin_shapes=contents.pin_shapes)
                notes += [*self._table_notes(table), *planner.notes]
            # A pin in a `shapes_<variant>` section is read only by the problems that it is for.
            shared = (e for t in tables for e in t.entries if not e.section.startswith("shapes_"))
            if family.left_out and (contents.donor != CURRENT_DONOR or any(shared)):
                notes.append(
                    Note(
                        NoteKind.UNMEASURED_DTYPES,
                        f"{name} was not measured in {' or '.join(family.left_out)}, "
                        "though look-ups there may reach its tuned entries.",
                    )
                )
        notes += self._unserved_note(current)
        _skip_ambiguous_pins(entries)
        if not any(entry.choose for entry in entries):
            reason = entries[0].unmeasured if entries else "the tables have no entries"
            left_out = {each for family in self.families.values() for each in family.left_out}
            if lacking := sorted(left_out.intersection(self.runner.identity.traits.refused_dtypes)):
                reason += f", and this device cannot run {' or '.join(lacking)}"
            raise self.campaign.fault(
                f"no entry can be measured; for the first, {reason}.",
                "Check the donor, `shapes`, `dtypes` and `layouts` against the kernels and device.",
            )
        return entries, list(dict.fromkeys(notes))

    def state(self, entries: list[PlannedEntry], notes: list[str]) -> State:
        """Builds the state with which new records of this plan would start."""
        campaign, contents, kernels = self.campaign, self.campaign.contents, self.campaign.kernels()
        return State(
            name=campaign.name,
            arch=self.arch,
            kernels=Source(kernels.name, kernels.revision(), self.runner.identity.kernels_sha256),
            donor=tables_source(self.donor),
            base=tables_source(self.base) if self.base else None,
            search=contents.search,
            timing=contents.timing,
            rule=contents.rule,
            stacks={TUNING_STACK: StackState(self.runner.identity, self.runner.instrument)},
            entries=entries,
            request=request_hash(campaign),
            spaces={name: family.grids for name, family in self.families.items()},
            calls={shape.key: count for shape, count in campaign.calls().items()},
            notes=notes,
            kernel_files=describe_files(self.runner.ask("sources")),
            library=kernels.adapter.manifest_data(kernels),
            library_tables=bool(self.origins),
        )

    def record(self, run: CampaignRun, state: State) -> None:
        """Starts the run's records with this state or, if they exist, updates them to it."""
        kernels = self.campaign.kernels()
        if kernels.path and kernels.adapter_name == PLAIN:
            state.kernels_path = publishable_path(Path(kernels.path), run.records.folder)
        if run.records.started:
            resume(run, state)
            if _may_grow(run, self.donor) and run.records.state.donor != state.donor:
                run.records.state.donor = state.donor
                run.records.start(run.records.state, self.donor, self.base)
        else:
            run.records.start(state, self.donor, self.base)

    def _launches(self) -> list[CurrentLaunch] | None:
        """What the kernels launch for the listed shapes, if that is to decide who tunes them.

        A campaign that names its families has each of them tune every shape that it can run.
        """
        campaign = self.campaign
        if campaign.contents.donor == CURRENT_DONOR:
            return launches_for(self.runner, listed_problems(campaign))
        if campaign.contents.families or not campaign.shapes():
            return None
        pairs = [pair for family in self.families.values() for pair in family.dtype_layouts]
        dtypes, layouts = {dtype for dtype, _ in pairs}, {each for _, each in pairs if each}
        return launches_for(self.runner, listed_problems(campaign, sorted(dtypes), sorted(layouts)))

    def _unserved_note(self, current: TableSet) -> Iterator[str]:
        """Names the tables that no choice of `families` could tune with these kernels."""
        offered = {family["name"] for family in self.runner.ask("families")}
        # A routing table that was not measured is left out of the result, and not inherited.
        kernels = {table.kernel for table in current.tables.values() if not table.routes}
        if unserved := sorted(kernels - offered):
            yield (
                "The kernels have no family for these tables, which are therefore inherited "
                f"unmeasured: {first_few(unserved, _MOST_NAMED)}."
            )

    def _table_notes(self, table: Table) -> Iterator[str]:
        identity = self.runner.identity
        if self.origins:
            for family in filter(self.origins.get, (table.family, table.family + SUFFIX)):
                path = self.donor.tables[family].path
                yield Note(
                    NoteKind.INFORMATION, f"{path} is judged against {self.origins[family]}."
                )
            return
        # This also refuses, before any tuning, a name that the library could not find.
        name = renamed(table.name, self.arch, identity.device, identity.triton)
        if table.format_rules.named_for_device:
            yield Note(NoteKind.INFORMATION, f"{table.family} will be written as {name.path}")
        yield from (about(table.family, note.message) for note in coverage_notes(table))
        configs, backend = table.entries.values(), identity.backend
        if foreign := {key for c in configs for key in c.keys() - for_backend(c, backend).keys()}:
            yield Note(
                NoteKind.FOREIGN_OPTIONS,
                f"Options of another backend ({', '.join(sorted(foreign))}) are left out of "
                "launches here, and kept in inherited entries.",
            )


def current_tables(donor: TableSet, base: TableSet | None) -> TableSet:
    """Returns the tables to beat: the base's where it has one, and otherwise the donor's."""
    return TableSet(donor.arch, {**donor.tables, **(base.tables if base else {})}.values())


def _as_launched(
    family: FamilyView, launches: Iterable[CurrentLaunch]
) -> tuple[FamilyView, list[Shape]]:
    """Returns the family with the dtypes and layouts of its launches, and their shapes.

    A launch may have another shape or layout than the layer that makes it.
    """
    own = [each.problem for each in launches if each.family == family.name]
    pairs = dict.fromkeys((problem.dtype, problem.layout) for problem in own)
    shapes = dict.fromkeys(problem.shape for problem in own)
    return replace(family, dtype_layouts=list(pairs)), list(shapes)


def _may_grow(run: CampaignRun, donor: TableSet) -> bool:
    """Whether the donor may change while its records are kept.

    One with no entries only names the families, and more of those may come. `kernels:current`
    follows the campaign's shapes, and every row names the donor's config that it was timed against.
    """
    if run.campaign.contents.donor == CURRENT_DONOR:
        return run.records.started and run.records.state.donor.name == donor.arch
    return not any(table.entries for table in donor.tables.values())


def _with_hints(
    campaign: Campaign, families: Mapping[str, FamilyView], named: TableSet, current: TableSet
) -> dict[str, FamilyView]:
    """Gives each family those of the named donor's tables that are for the same layers."""
    tables = list(joined_as_read(named, current).tables.values())
    if not tables:
        raise campaign.fault(
            f"the donor has no table for {first_few(list(current.tables), 2)}.",
            f'Name a card that has a table with those sizes, or set donor = "{NO_DONOR}".',
        )
    return {
        name: replace(view, hints=[table for table in tables if table.kernel == name])
        for name, view in families.items()
    }


def _skip_ambiguous_pins(entries: list[PlannedEntry]) -> None:
    """Leaves pins unmeasured if several tables would measure them on the very same case.

    That happens when the tables' names differ only in something that a problem does not hold, such
    as a block shape. They would all be measured as one kernel, so no result could be trusted.
    """
    tables: dict[tuple[str, str], set[str]] = {}
    pins = [entry for entry in entries if entry.pinned and entry.claim]
    for entry in pins:
        for case in entry.claim:
            tables.setdefault((entry.family, case.id), set()).add(entry.table)
    for entry in pins:
        if len(names := tables[entry.family, entry.claim[0].id]) > 1:
            entry.unmeasured = f"the kernel cannot tell {' from '.join(sorted(names))}"
            entry.choose, entry.claim, entry.hold = [], [], []
