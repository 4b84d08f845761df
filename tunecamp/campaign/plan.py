"""Which cases decide each entry of a table."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tunecamp.campaign.catalog import FamilyView
from tunecamp.family import Config
from tunecamp.shapes import Problem, Shape
from tunecamp.store.state import Case, PlannedEntry
from tunecamp.tables import EntryId, Table
from tunecamp.tables.entry import NEAREST
from tunecamp.tables.formats import AITER_GEMM, NEAREST_M
from tunecamp.tables.values import NULL_MEANING

_LEAST_SHAPES = 3
"""To choose a bucket's candidate on, and as many again held out."""
_MOST_SHAPES = 6
_ATTEMPTS = 30
_OPEN_LIMIT_M = 2**24
# A variation may cost twice the donor's dearest shape, and on a GPU always this much.
_AFFORDABLE_FLOPS = 1e11
_AFFORDABLE_BYTES = 2**28


def shapes_for(table: Table, siblings: Sequence[Table], listed: Sequence[Shape]) -> list[Shape]:
    """Those that a loader would look up in `table`: no sibling's name fixes more of their sizes."""

    def fit(each: Table, shape: Shape) -> int:
        return len(each.sizes) if each.sizes.items() <= shape.items() else -1

    return [s for s in listed if fit(table, s) == max(0, *(fit(t, s) for t in siblings))]


def _readers(table: Table, family: FamilyView) -> list[tuple[str, str | None]]:
    """vLLM and SGLang name the dtype in the file's name, unless it is a 16-bit float."""
    if table.format not in NEAREST_M:
        return family.readers
    dtypes = {"float32": ("fp32",), None: ("fp16", "bf16")}.get(
        table.name.dtype, (table.name.dtype,)
    )
    return [reader for reader in family.readers if reader[0] in dtypes]


class Planner:
    def __init__(
        self, table: Table, family: FamilyView, listed: Sequence[Shape], seed: int
    ) -> None:
        """`listed` are the user's own shapes. Those that the family does not serve are ignored."""
        self._table = table
        self._family = family = replace(family, readers=_readers(table, family))
        self._seed = seed
        self._pins = {entry: table.pinned(entry) for entry in table.entries}
        shapes = [shape for shape in self._pins.values() if shape is not None]
        cases, self._refused = family.cases(dict.fromkeys([*shapes, *listed]))
        typical = family.cases(dict.fromkeys(s.replace(**table.sizes) for s in family.shapes))[0]
        # The interpreter takes minutes over what a GPU would not notice.
        frugal = bool(cases) and family.rig.identity.backend == "cpu"
        self._models = cases if frugal else cases + typical
        flops, size = (0, 0) if frugal else (_AFFORDABLE_FLOPS, _AFFORDABLE_BYTES)
        self._most_flops = max([flops, *(2 * model.flops for model in self._models)])
        self._most_bytes = max([size, *(2 * model.footprint_bytes for model in self._models)])
        own = set(listed)
        self._wanted = [case for case in cases if case.problem.shape in own] if own else typical
        self._reaching: dict[EntryId | None, list[Case]] = defaultdict(list)
        for case in cases:
            self._reaching[self._resolve(case)].append(case)
        self.notes: list[str] = []

    def entries(self, *, pin_shapes: bool) -> list[PlannedEntry]:
        added = self._new_pins() if pin_shapes else []
        planned = []
        for entry, config in self._table.entries.items():
            shape = self._pins[entry]
            plan = self._blank(entry, config, pinned=shape is not None)
            if self._table.is_null(entry):
                plan.unmeasured = NULL_MEANING
            elif not self._family.readers:
                plan.unmeasured = "the family and the campaign share no dtype and layout for it"
            elif shape is not None:
                self._plan_pin(plan, shape, self._reaching[entry])
            else:
                self._plan_bucket(plan)
            planned.append(plan)
        return planned + added

    def _blank(self, entry: EntryId, config: Config, *, pinned: bool) -> PlannedEntry:
        return PlannedEntry(self._table.family, self._family.name, *entry, dict(config), pinned)

    def _new_pins(self) -> list[PlannedEntry]:
        """A pin for each wanted shape that has none, to beat the entry that serves it today."""
        if self._table.format == AITER_GEMM:
            self.notes.append(f"{self._table.family}: this format has only buckets, and no pins.")
            return []
        nearest, groups = self._table.format in NEAREST_M, defaultdict[EntryId, list[Case]](list)
        for case in self._wanted:
            entry = EntryId(NEAREST, str(case.m)) if nearest else EntryId("shapes", case.key)
            today = self._resolve(case)
            if entry in self._table.entries or not today or not (nearest or today.key is None):
                continue
            if null := self._null_displaced(entry, today):
                self.notes.append(
                    f"{self._table.family}: {entry} is not added, because it would take shapes "
                    f"from {null}, which is null and leaves them to another backend."
                )
            else:
                groups[entry].append(case)
        planned, taken = [], defaultdict[EntryId, set[Problem]](set)
        for entry, cases in groups.items():
            today = self._resolve(cases[0])
            assert today is not None
            taken[today].update(case.problem for case in cases)
            plan = replace(self._blank(entry, self._table.entries[today], pinned=True), new=True)
            self._plan_pin(plan, cases[0].problem.shape, cases)
            planned.append(plan)
        for entry, gone in taken.items():
            self._reaching[entry] = [c for c in self._reaching[entry] if c.problem not in gone]
        return planned

    def _null_displaced(self, pin: EntryId, today: EntryId) -> EntryId | None:
        """A nearest-M key serves the M around it too, so it takes some from both neighbours."""
        affected = [today]
        if pin.section == NEAREST:
            m, keys = int(pin.key or 0), {int(e.key or 0): e for e in self._table.entries}
            below, above = [k for k in keys if k < m], [k for k in keys if k > m]
            affected += [keys[k] for k in (*sorted(below)[-1:], *sorted(above)[:1])]
        return next(filter(self._table.is_null, affected), None)

    def _resolve(self, case: Case) -> EntryId | None:
        return self._table.lookup(case.key, case.m, case.variants)

    def _plan_pin(self, plan: PlannedEntry, shape: Shape, cases: list[Case]) -> None:
        own = [case for case in cases if case.problem.shape == shape]
        if not own:
            refusal = self._refused.get(shape)
            plan.unmeasured = refusal or "no dtype or layout of this campaign reaches it"
            return
        if excess := next(filter(None, map(self._family.too_large, own)), None):
            plan.unmeasured = excess
            return
        guests = [case for case in cases if case not in own and not self._family.too_large(case)]
        for clash in dict.fromkeys(c.problem.shape.key for c in guests if c.key == own[0].key):
            self.notes.append(
                f"{plan.id} also serves {clash}, which its key cannot tell apart. "
                "The entry must hold for both."
            )
        plan.choose = plan.hold = own + guests
        plan.claim = own[:1]
        plan.readers = [case.reader for case in own]

    def _plan_bucket(self, plan: PlannedEntry) -> None:
        reach = self._table.reach(plan.entry)
        if reach is None:
            plan.unmeasured = "no look-up can reach it"
            return
        plan.m_from, plan.m_to = reach
        plan.readers = [" ".join(filter(None, reader)) for reader in self._family.readers]
        plan.limit = self._limit(plan)
        shapes = self._bucket_shapes(plan)
        if len(shapes) < 2 * _LEAST_SHAPES:
            plan.unmeasured = (
                f"{len(shapes)} shapes that reach it were found, and {2 * _LEAST_SHAPES} are needed"
            )
            if excess := next(filter(None, map(self._family.too_large, self._models)), None):
                plan.unmeasured += f"; for others, {excess}"
            return
        # Dealt alternately in order of M, so that both halves span the range.
        shapes.sort(key=lambda cases: cases[0].m)
        plan.choose = [case for cases in shapes[0::2] for case in cases]
        plan.hold = [case for cases in shapes[1::2] for case in cases]
        plan.claim = [cases[0] for cases in shapes[1::2]]

    def _bucket_shapes(self, plan: PlannedEntry) -> list[list[Case]]:
        """The user's shapes that reach the entry, topped up with variations. Each as its cases."""
        chance = random.Random(f"{self._seed} {plan.id}")
        found: dict[Shape, list[Case]] = defaultdict(list)
        for case in self._reaching[plan.entry]:
            if not self._family.too_large(case):
                found[case.problem.shape].append(case)
        if len(found) >= 2 * _LEAST_SHAPES or not self._models:
            return chance.sample(list(found.values()), min(len(found), 2 * _MOST_SHAPES))
        low, high = self._typical_range(plan)
        models = self._models_near(math.sqrt(low * high))
        chance.shuffle(models)
        for attempt in range(_ATTEMPTS):
            m = round(math.exp(chance.uniform(math.log(low), math.log(high))))
            shape = self._family.resized(models[attempt % len(models)], m)
            if shape is None or shape in found:
                continue
            cases = self._family.cases([shape])[0]
            if cases and all(self._resolve(c) == plan.entry and self._affordable(c) for c in cases):
                found[shape] = cases
            if len(found) == 2 * _LEAST_SHAPES:
                break
        return list(found.values())

    def _typical_range(self, plan: PlannedEntry) -> tuple[int, int]:
        """The part of the entry's range that is near the sizes people really use."""
        sizes = [case.m for case in self._models]
        high = plan.m_to or max(4 * plan.m_from, 2 * max(sizes))
        return max(1, plan.m_from, min(min(sizes) // 2, high // 4)), high

    def _models_near(self, m: float) -> list[Shape]:
        nearest = sorted(self._models, key=lambda case: abs(math.log(max(case.m, 1) / m)))
        shapes = list(dict.fromkeys(case.problem.shape for case in nearest))
        return shapes[: max(2 * _LEAST_SHAPES, len(shapes) // 3)]

    def _affordable(self, case: Case) -> bool:
        within = case.flops <= self._most_flops and case.footprint_bytes <= self._most_bytes
        return within and not self._family.too_large(case)

    def _limit(self, plan: PlannedEntry) -> Case | None:
        if not self._models:
            return None
        m = plan.m_to or max(_OPEN_LIMIT_M, 4 * plan.m_from)
        shape = self._family.resized(self._models_near(m)[0], m)
        return next(iter(self._family.cases([shape])[0]), None) if shape else None
