"""The route stage, which picks each key's kernel by timing whole routes with their packing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunecamp.campaign.catalog import FamilyView, view_of
from tunecamp.campaign.confirm import open_stacks
from tunecamp.campaign.file import CURRENT_DONOR
from tunecamp.campaign.inputs import CampaignInputs
from tunecamp.campaign.repeats import Repeats
from tunecamp.campaign.results import Results
from tunecamp.campaign.run import CampaignRun
from tunecamp.errors import InputError
from tunecamp.family import Config, Value
from tunecamp.jobs import Case
from tunecamp.judge.noise import ROUTE_POOL
from tunecamp.shapes import Shape
from tunecamp.store.state import TUNING_STACK, PlannedRoute
from tunecamp.tables import EntryId
from tunecamp.worker.messages import Message, problem_to_json


def route(run: CampaignRun, chosen: list[str] | None, more_shapes: Sequence[Shape] = ()) -> None:
    """Times the routes of the routing tables' keys, the campaign's shapes and `more_shapes`.

    This follows a confirmed campaign. With a `base`, it can also run alone, and retunes nothing.
    """
    campaign, records = run.campaign, run.records
    if campaign.contents.donor == CURRENT_DONOR:
        raise campaign.fault(
            f'with the donor "{CURRENT_DONOR}", each shape keeps the kernels that it runs today.',
            "Time routes in a campaign whose donor has a table for every route's kernels.",
        )
    if campaign.base() is not None and not (records.started and records.state.entries):
        inputs = CampaignInputs.of(run)
        inputs.record(run, inputs.state([], []))
        records.state.picks = {}
    else:
        Results(records).require_confirmed(routes=False)
    runners, state = open_stacks(run, chosen), records.state
    if absent := ", ".join(name for name in state.confirming if name not in runners):
        raise InputError(
            f"{records.folder}: routes must hold on every stack of these records, also {absent}.",
            "Name them all with --stacks, or withdraw one with `tunecamp confirm --without`.",
        )
    results, tuning = Results(records, state.rule), runners[TUNING_STACK]
    offered = tuning.ask("families")
    defaults = {family["name"]: family["default"] for family in offered}
    planners = [
        _RoutePlanner(view_of(campaign, family, tuning), results, defaults, *family["routes"])
        for family in offered
        if family["routes"]
    ]
    earlier = [planned.hold[0].problem.shape for planned in state.routes]
    shapes = [*campaign.shapes(), *earlier, *more_shapes]
    if not (planned := [each for planner in planners for each in planner.plan(shapes)]):
        raise campaign.fault(
            "no shape has a choice of routes." if planners else "the kernels have no router.",
            "Give shapes that a routing table could pin with --shapes, in a layout that it serves.",
        )
    state.routes, state.routed_configs = planned, results.configs_digest
    run.run_stage("route", lambda: Repeats(run, runners, planned, ROUTE_POOL).run())


@dataclass
class _RoutePlanner:
    """Plans the comparisons of routes for one routing table."""

    family: FamilyView
    results: Results
    defaults: Mapping[str, Config | None]
    table: str
    pinned_route: str
    """The route that a shape takes if the table pins its key."""

    def __post_init__(self) -> None:
        base = self.results.base
        self._tables, self._tuned = self.results.before.tables, self.results.changes
        shipped = base.tables.get(self.table) if base else None
        self._shipped_entries = shipped.entries if shipped else {}

    def plan(self, shapes: Sequence[Shape]) -> Iterator[PlannedRoute]:
        """Yields the comparisons for the table's own pins and for these shapes."""
        table = self._tables.get(self.table)
        pins = [table.pinned(entry) for entry in table.entries] if table else []
        seen_keys: set[str] = set()
        for case in self.family.cases(dict.fromkeys([*filter(None, pins), *shapes]))[0]:
            if not self.family.too_large(case):
                for planned in self._plan_case(case, must_gain=case.key not in seen_keys):
                    seen_keys.add(case.key)
                    yield planned

    def _plan_case(self, case: Case, *, must_gain: bool) -> Iterator[PlannedRoute]:
        """Yields a comparison of each other route with the one that the case takes today.

        A key changes its route only if its first dtype gains (`must_gain`) and no other loses.
        """
        problem = problem_to_json(case.problem)
        routes = self.family.runner.ask("routes", family=self.family.name, problem=problem)
        usual = next(iter(routes))
        if self.pinned_route not in routes or usual == self.pinned_route:
            return
        if any(self._reaches_null(stage) for stages in routes.values() for stage in stages):
            return
        pinned = EntryId("shapes", case.key) in self._shipped_entries
        today, other = (self.pinned_route, usual) if pinned else (usual, self.pinned_route)
        configs = {name: self._router_config(name, stages) for name, stages in routes.items()}
        prefix = f"{self.table}."
        stages = configs[self.pinned_route].items()
        value = {k.removeprefix(prefix): v for k, v in stages if k.startswith(prefix)}
        for name in (name for name in routes if name != today):
            yield PlannedRoute(
                self.table,
                self.family.name,
                "shapes",
                case.key,
                configs[today],
                pinned=True,
                claim=[case] if must_gain or name != other else [],
                hold=[case],
                candidate=configs[name],
                move=None if name != other else "unpin" if pinned else "pin",
                value=value,
            )

    def _router_config(self, route: str, stages: Sequence[Message]) -> dict[str, Value]:
        """Builds the router's config, in which each stage has the config that will be emitted."""
        config: dict[str, Value] = {"ROUTE": route}
        for stage in stages:
            family = stage["family"]
            entry, values = self._look_up(family, stage)
            if family == self.table:  # A key takes this route only if that table pins it.
                entry, values = EntryId("shapes"), values or self.defaults[family]
            if entry and values:
                config |= {family: entry.section} | {f"{family}.{k}": v for k, v in values.items()}
        return config

    def _reaches_null(self, stage: Message) -> bool:
        """Whether a null entry leaves the stage to another backend, so that it cannot be timed."""
        table = self._tables.get(stage["family"])
        return table is not None and table.is_null(self._look_up(stage["family"], stage)[0])

    def _look_up(self, family: str, stage: Message) -> tuple[EntryId | None, Config | None]:
        """Returns the entry and config that the emitted tables will give a stage of a route."""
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
