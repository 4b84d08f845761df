"""Chooses the cases on which each entry of a table is searched and confirmed."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tunecamp.campaign.catalog import FamilyView
from tunecamp.campaign.current import CurrentLaunch
from tunecamp.family import Config
from tunecamp.jobs import Case
from tunecamp.notes import Note, NoteKind
from tunecamp.shapes import Problem, Shape
from tunecamp.store.redact import without_paths
from tunecamp.store.state import EXCLUDED_BY_OPTIONS, PlannedEntry
from tunecamp.tables import EntryId, Table
from tunecamp.tables.entry import NEAREST, pin_section
from tunecamp.tables.values import NULL_MEANING

_MIN_SHAPES = 3
"""A bucket needs this many shapes to choose its candidate on, and as many again to hold out."""
_MAX_SHAPES = 6
_ATTEMPTS = 30
"""The most shapes that are generated in looking for a bucket's."""
_OPEN_LIMIT_M = 2**24
"""An entry with no upper bound must have a legal launch at this M."""
# A generated shape may cost twice as much as the largest example. On a GPU, it may always cost
# this much.
_AFFORDABLE_FLOPS = 1e11
_AFFORDABLE_BYTES = 2**28


def shapes_for(table: Table, siblings: Sequence[Table], listed: Sequence[Shape]) -> list[Shape]:
    """Returns the listed shapes that a loader would look up in `table`.

    `siblings` are all the tables of its kernel. A loader takes the one whose file name matches the
    most of a shape's sizes.
    """

    def matched(each: Table, shape: Shape) -> int:
        return len(each.sizes) if each.sizes.items() <= shape.items() else -1

    return [s for s in listed if matched(table, s) == max(0, *(matched(t, s) for t in siblings))]


def _dtype_layouts(table: Table, family: FamilyView) -> list[tuple[str, str | None]]:
    """Returns the family's pairs of dtype and layout for which the library reads this table."""
    dtypes = table.format_rules.dtypes(table.name)
    return [pair for pair in family.dtype_layouts if dtypes is None or pair[0] in dtypes]


def _looked_up(
    cases: list[Case], table: Table, launches: Sequence[CurrentLaunch] | None
) -> list[Case]:
    """Returns the cases for which the kernels read this table, or all if that is not known.

    A routing table itself decides which shapes its kernel runs, so it keeps all of them. A launch
    in a layout that the campaign does not measure counts for the layouts that it does.
    """
    if launches is None or table.routes:
        return cases
    measured = {case.layout for case in cases}
    read = {
        (each.key, each.problem.dtype, layout)
        for each in launches
        if each.family == table.kernel
        for layout in ({each.problem.layout} & measured or measured)
    }
    return [case for case in cases if (case.key, case.dtype, case.layout) in read]


def cross_checked_entries(table: Table, family: FamilyView) -> list[PlannedEntry]:
    """Plans a pin for each shape of a family that has no reference."""
    cases, refused = family.cases(family.shapes)
    by_shape, planned = {case.problem.shape: case for case in cases}, []
    for shape in family.shapes:
        case, entry = by_shape.get(shape), EntryId("shapes", shape.key)
        today = table.entries.get(entry)
        plan = PlannedEntry(table.family, family.name, *entry, dict(today or {}), pinned=True)
        plan.cross_checked, plan.new = True, today is None
        if case is None:
            plan.unmeasured = without_paths(refused.get(shape, "its dtype is left out"))
        elif excess := family.too_large(case):
            plan.unmeasured = excess
        else:
            plan.choose, plan.claim, plan.hold = [case], [case], [case]
            plan.readers = [case.dtype_layout]
            plan.listed = list(map(dict, family.suggestions(case)))
        planned.append(plan)
    return planned


class Planner:
    """Plans the entries of one table, and collects notes on them for the user."""

    def __init__(
        self,
        table: Table,
        family: FamilyView,
        listed: Sequence[Shape],
        seed: int,
        launches: Sequence[CurrentLaunch] | None = None,
    ) -> None:
        """`listed` holds the user's own shapes. Any that the family does not serve are ignored.

        `launches` are what the kernels launch for those shapes. If they are given, a shape that the
        kernels would run in another family is ignored too.
        """
        self._table = table
        self._family = family = replace(family, dtype_layouts=_dtype_layouts(table, family))
        self._seed = seed
        # A key may leave out some of a shape's sizes, and a launch has them all.
        launched = {e.key: e.problem.shape for e in launches or () if e.family == family.name}
        self._pins = {e: launched.get(e.key or "") or table.pinned(e) for e in table.entries}
        shapes = [shape for shape in self._pins.values() if shape is not None]
        if table.format_rules.nearest_m:
            served = {
                entry: family.served_shapes(shape, table.reach(entry))
                for entry, shape in zip(table.entries, shapes, strict=True)
            }
            self._pins |= {entry: each[0] for entry, each in served.items() if each}
            shapes = [shape for each in served.values() for shape in each]
        cases, self._refused = family.cases(dict.fromkeys([*shapes, *listed]))
        self._measured, own = set(shapes), set(listed)
        listed_cases = _looked_up([c for c in cases if c.problem.shape in own], table, launches)
        read = {case.problem for case in listed_cases}
        cases = [c for c in cases if c.problem in read or c.problem.shape in self._measured]
        typical = family.cases(dict.fromkeys(s.replace(**table.sizes) for s in family.shapes))[0]
        # Shapes for buckets are generated by resizing examples. The interpreter takes minutes over
        # shapes of a typical size, so there the examples are only the table's and the user's.
        keep_small = bool(cases) and not family.runner.identity.traits.real_times
        self._examples = cases if keep_small else cases + typical
        flops, size = (0, 0) if keep_small else (_AFFORDABLE_FLOPS, _AFFORDABLE_BYTES)
        self._max_flops = max([flops, *(2 * case.flops for case in self._examples)])
        self._max_bytes = max([size, *(2 * case.footprint_bytes for case in self._examples)])
        self._wanted = listed_cases if own else typical
        self._reaching: dict[EntryId | None, list[Case]] = defaultdict(list)
        for case in cases:
            self._reaching[self._look_up(case)].append(case)
        self.notes: list[str] = []

    def entries(self, *, pin_shapes: bool) -> list[PlannedEntry]:
        """Plans each of the table's entries and, with `pin_shapes`, new pins for the shapes."""
        added = self._new_pins() if pin_shapes else []
        refused = self._family.runner.identity.traits.refused_dtypes
        unwanted = {pin_section(each) for each in self._family.left_out if each not in refused}
        planned = []
        for entry, config in self._table.entries.items():
            shape = self._pins[entry]
            plan = self._empty_plan(entry, config, pinned=shape is not None)
            if self._table.is_null(entry):
                plan.unmeasured = NULL_MEANING
            elif not self._family.dtype_layouts:
                plan.unmeasured = "the family and the campaign share no dtype and layout for it"
            elif (shape is not None and shape not in self._measured) or (
                entry.section in unwanted and not self._reaching[entry]
            ):
                plan.unmeasured = EXCLUDED_BY_OPTIONS
            elif shape is not None:
                self._plan_pin(plan, shape, self._reaching[entry])
            else:
                self._plan_bucket(plan)
            planned.append(plan)
        return planned + added

    def _empty_plan(self, entry: EntryId, config: Config, *, pinned: bool) -> PlannedEntry:
        return PlannedEntry(self._table.family, self._family.name, *entry, dict(config), pinned)

    def _new_pins(self) -> list[PlannedEntry]:
        """Plans a pin for each wanted shape that has none. It must beat the entry used today."""
        rules = self._table.format_rules
        if not rules.takes_pins:
            self.notes.append(
                Note(
                    NoteKind.ONLY_BUCKETS,
                    f"{self._table.family}: this format has only buckets, which serve ranges of "
                    "M, so no entry can be added for a single shape.",
                )
            )
            return []
        nearest, groups = rules.nearest_m, defaultdict[EntryId, list[Case]](list)
        for case in self._wanted:
            entry = self._pin_for(case)
            today = self._look_up(case)
            if entry in self._table.entries or not today or not (nearest or today.key is None):
                continue
            if null := self._displaced_null(entry, today):
                self.notes.append(
                    Note(
                        NoteKind.NULL_ENTRY,
                        f"{self._table.family}: {entry} is not added, because it would take shapes "
                        f"from {null}, which is null and leaves them to another backend.",
                    )
                )
            else:
                groups[entry].append(case)
        planned, taken = [], defaultdict[EntryId, set[Problem]](set)
        for entry, cases in groups.items():
            today = self._look_up(cases[0])
            assert today is not None
            taken[today].update(case.problem for case in cases)
            plan = self._empty_plan(entry, self._table.entries[today], pinned=True)
            plan.new = True
            self._plan_pin(plan, cases[0].problem.shape, cases)
            planned.append(plan)
        for entry, problems in taken.items():
            self._reaching[entry] = [c for c in self._reaching[entry] if c.problem not in problems]
        return planned

    def _pin_for(self, case: Case) -> EntryId:
        """Returns the entry that a new pin for this case would be.

        The first layout takes the format's usual pin. Another shares it, unless the table has a
        section for that layout, since a config that must suit both may be good for neither.
        """
        _, first_layout = self._family.dtype_layouts[0]
        section = pin_section(case.layout)
        has_section = case.layout in case.variants and section in self._table.sections
        if has_section and case.layout != first_layout:
            return EntryId(section, case.key)
        return self._table.format_rules.pin_for(case.key, case.m)

    def _displaced_null(self, pin: EntryId, today: EntryId) -> EntryId | None:
        """Returns a null entry from which the new pin would take shapes, if there is one.

        A nearest-M key also serves the values of M around it, so it takes from both neighbours.
        """
        affected = [today]
        if pin.section == NEAREST:
            m, keys = int(pin.key or 0), {int(e.key or 0): e for e in self._table.entries}
            below, above = [k for k in keys if k < m], [k for k in keys if k > m]
            affected += [keys[k] for k in (*sorted(below)[-1:], *sorted(above)[:1])]
        return next(filter(self._table.is_null, affected), None)

    def _look_up(self, case: Case) -> EntryId | None:
        return self._table.lookup(case.key, case.m, case.variants)

    def _plan_pin(self, plan: PlannedEntry, shape: Shape, cases: list[Case]) -> None:
        """Fills in a pin's cases. It must gain on its shape, and lose on none that reach it."""
        own = [case for case in cases if case.problem.shape == shape]
        if not own:
            refusal = self._refused.get(shape)
            plan.unmeasured = refusal or "no dtype or layout of this campaign reaches it"
            return
        if excess := next(filter(None, map(self._family.too_large, own)), None):
            plan.unmeasured = excess
            return
        others = [case for case in cases if case not in own and not self._family.too_large(case)]
        for clash in dict.fromkeys(c.problem.shape.key for c in others if c.key == own[0].key):
            self.notes.append(
                Note(
                    NoteKind.SHARED_KEY,
                    f"{plan.id} also serves {clash}, which its key cannot tell apart. "
                    "The entry must hold for both.",
                )
            )
        plan.choose = plan.hold = own + others
        plan.claim = own[:1]
        plan.readers = [case.dtype_layout for case in own]

    def _plan_bucket(self, plan: PlannedEntry) -> None:
        """Fills in the cases of a bucket or `any`. Half of its shapes are held out."""
        reach = self._table.reach(plan.entry)
        if reach is None:
            plan.unmeasured = "no look-up can reach it"
            return
        plan.m_from, plan.m_to = reach
        plan.readers = [" ".join(filter(None, pair)) for pair in self._family.dtype_layouts]
        plan.limit = self._limit_case(plan)
        shapes = self._bucket_shapes(plan)
        if len(shapes) < 2 * _MIN_SHAPES:
            plan.unmeasured = (
                f"{len(shapes)} shapes that reach it were found, and {2 * _MIN_SHAPES} are needed"
            )
            if excess := next(filter(None, map(self._family.too_large, self._examples)), None):
                plan.unmeasured += f"; for others, {excess}"
            return
        # The shapes go to the two halves alternately in order of M, so that both span the range.
        shapes.sort(key=lambda cases: cases[0].m)
        plan.choose = [case for cases in shapes[0::2] for case in cases]
        plan.hold = [case for cases in shapes[1::2] for case in cases]
        plan.claim = [cases[0] for cases in shapes[1::2]]

    def _bucket_shapes(self, plan: PlannedEntry) -> list[list[Case]]:
        """Returns the cases of each shape on which a bucket is measured.

        These are the user's shapes that reach the entry. If they are too few, more are generated.
        """
        rng = random.Random(f"{self._seed} {plan.id}")
        found: dict[Shape, list[Case]] = defaultdict(list)
        for case in self._reaching[plan.entry]:
            if not self._family.too_large(case):
                found[case.problem.shape].append(case)
        if len(found) >= 2 * _MIN_SHAPES or not self._examples:
            return rng.sample(list(found.values()), min(len(found), 2 * _MAX_SHAPES))
        low, high = self._typical_range(plan)
        examples = self._examples_near(math.sqrt(low * high))
        rng.shuffle(examples)
        for attempt in range(_ATTEMPTS):
            m = round(math.exp(rng.uniform(math.log(low), math.log(high))))
            shape = self._family.resized(examples[attempt % len(examples)], m)
            if shape is None or shape in found:
                continue
            cases = self._family.cases([shape])[0]
            if cases and all(self._look_up(c) == plan.entry and self._affordable(c) for c in cases):
                found[shape] = cases
            if len(found) == 2 * _MIN_SHAPES:
                break
        return list(found.values())

    def _typical_range(self, plan: PlannedEntry) -> tuple[int, int]:
        """Returns the part of the entry's range of M that is near the sizes of the examples."""
        sizes = [case.m for case in self._examples]
        high = plan.m_to or max(4 * plan.m_from, 2 * max(sizes))
        return max(1, plan.m_from, min(min(sizes) // 2, high // 4)), high

    def _examples_near(self, m: float) -> list[Shape]:
        """Returns the example shapes whose M is nearest to `m`, the nearest first."""
        nearest = sorted(self._examples, key=lambda case: abs(math.log(max(case.m, 1) / m)))
        shapes = list(dict.fromkeys(case.problem.shape for case in nearest))
        return shapes[: max(2 * _MIN_SHAPES, len(shapes) // 3)]

    def _affordable(self, case: Case) -> bool:
        within = case.flops <= self._max_flops and case.footprint_bytes <= self._max_bytes
        return within and not self._family.too_large(case)

    def _limit_case(self, plan: PlannedEntry) -> Case | None:
        """Returns a case at the top of the entry's range, where its launch must still be legal."""
        if not self._examples:
            return None
        m = plan.m_to or max(_OPEN_LIMIT_M, 4 * plan.m_from)
        shape = self._family.resized(self._examples_near(m)[0], m)
        return next(iter(self._family.cases([shape])[0]), None) if shape else None
