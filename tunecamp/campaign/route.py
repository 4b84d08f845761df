"""The route stage: which kernel should run for each key, with all the packing that it pays for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunecamp.campaign.catalog import FamilyView, view_of
from tunecamp.campaign.confirm import admit_stacks
from tunecamp.campaign.outset import Outset
from tunecamp.campaign.repeats import Repeats
from tunecamp.campaign.results import Results
from tunecamp.campaign.workbench import Workbench
from tunecamp.errors import InputError
from tunecamp.family import Config, Value
from tunecamp.judge.noise import ROUTE_POOL
from tunecamp.shapes import Shape
from tunecamp.store.state import TUNING_STACK, Case, PlannedRoute
from tunecamp.tables import EntryId, Table
from tunecamp.worker.messages import Message, problem_to_json


def route(bench: Workbench, chosen: list[str] | None, more_shapes: Sequence[Shape] = ()) -> None:
    """Follows a confirmed campaign or, with a `base`, stands alone and retunes nothing."""
    campaign, records = bench.campaign, bench.records
    if campaign.base() is not None and not (records.started and records.state.entries):
        outset = Outset.of(bench)
        outset.record(bench, outset.state([], []))
        records.state.picks = {}
    else:
        Results(records).require_confirmed(routes=False)
    rigs, state = admit_stacks(bench, chosen), records.state
    if absent := ", ".join(name for name in state.confirming if name not in rigs):
        raise InputError(
            f"{records.folder}: routes must hold on every stack of these records, also {absent}.",
            "Name them all with --stacks, or withdraw one with `tunecamp confirm --without`.",
        )
    results, tuning = Results(records, state.rule), rigs[TUNING_STACK]
    offered = tuning.ask("families")
    defaults = {family["name"]: family["default"] for family in offered}
    routers = [
        _Router(view_of(campaign, family, tuning), results, defaults, *family["routes"])
        for family in offered
        if family["routes"]
    ]
    earlier = [planned.hold[0].problem.shape for planned in state.routes]
    shapes = [*campaign.shapes(), *earlier, *more_shapes]
    if not (planned := [each for router in routers for each in router.plan(shapes)]):
        raise campaign.fault(
            "no shape has a choice of routes." if routers else "the kernels have no router.",
            "Give shapes that a routing table could pin with --shapes, in a layout that it serves.",
        )
    state.routes, state.routed_configs = planned, results.configs_digest
    bench.run_stage("route", lambda: Repeats(bench, rigs, planned, ROUTE_POOL).run())


@dataclass
class _Router:
    family: FamilyView
    results: Results
    defaults: Mapping[str, Config | None]
    table: str
    pinned_route: str

    def __post_init__(self) -> None:
        base = self.results.base
        self._tables, self._tuned = self.results.before.tables, self.results.changes
        self._shipped = base.tables.get(self.table) if base else None

    def plan(self, shapes: Sequence[Shape]) -> Iterator[PlannedRoute]:
        table = self._tables.get(self.table)
        pins = [table.pinned(entry) for entry in table.entries] if table else []
        claimed: set[str] = set()
        for case in self.family.cases(dict.fromkeys([*filter(None, pins), *shapes]))[0]:
            if not self.family.too_large(case):
                for planned in self._plan_case(case, claims=case.key not in claimed):
                    claimed.add(case.key)
                    yield planned

    def _plan_case(self, case: Case, *, claims: bool) -> Iterator[PlannedRoute]:
        """A key's first dtype must gain from the move, and the others must not lose."""
        problem = problem_to_json(case.problem)
        routes = self.family.rig.ask("routes", family=self.family.name, problem=problem)
        usual = next(iter(routes))
        if self.pinned_route not in routes or usual == self.pinned_route:
            return
        if any(self._reaches_null(stage) for stages in routes.values() for stage in stages):
            return
        pinned = _routes_key(self._shipped, case.key)
        today, other = (self.pinned_route, usual) if pinned else (usual, self.pinned_route)
        configs = {name: self._config(name, stages) for name, stages in routes.items()}
        prefix = f"{self.table}."
        value = {
            k.removeprefix(prefix): v
            for k, v in configs[self.pinned_route].items()
            if k.startswith(prefix)
        }
        for name in (name for name in routes if name != today):
            yield PlannedRoute(
                self.table,
                self.family.name,
                "shapes",
                case.key,
                configs[today],
                pinned=True,
                claim=[case] if claims or name != other else [],
                hold=[case],
                candidate=configs[name],
                move=None if name != other else "unpin" if pinned else "pin",
                value=value,
            )

    def _config(self, route: str, stages: Sequence[Message]) -> dict[str, Value]:
        """The router's config: each stage as the tables that will be emitted would launch it."""
        config: dict[str, Value] = {"ROUTE": route}
        for stage in stages:
            family = stage["family"]
            entry, values = self._look_up(family, stage)
            if family == self.table:  # A key that takes this route has a pin there.
                entry, values = EntryId("shapes"), values or self.defaults[family]
            if entry and values:
                config |= {family: entry.section} | {f"{family}.{k}": v for k, v in values.items()}
        return config

    def _reaches_null(self, stage: Message) -> bool:
        """Another backend serves such a stage, so its key cannot be timed or moved."""
        table = self._tables.get(stage["family"])
        return table is not None and table.is_null(self._look_up(stage["family"], stage)[0])

    def _look_up(self, family: str, stage: Message) -> tuple[EntryId | None, Config | None]:
        table = self._tables.get(family)
        if table is None or "refused" in stage:
            return None, None
        entry = table.lookup(stage["key"], stage["m"], stage["variants"])
        new_pin = EntryId("shapes", stage["key"])
        if (entry is None or entry.key is None) and (family, new_pin) in self._tuned:
            entry = new_pin
        if entry is None:
            return None, None
        return entry, self._tuned.get((family, entry)) or table.entries[entry]


def _routes_key(table: Table | None, key: str) -> bool:
    return table is not None and EntryId("shapes", key) in table.entries
