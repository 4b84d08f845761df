"""Works out which family, case and config an arm runs for a shape."""

from collections.abc import Sequence
from dataclasses import replace

from tunecamp.campaign.catalog import FamilyView, view_of
from tunecamp.campaign.current import current_donor, launches_for
from tunecamp.campaign.file import CURRENT_DONOR, Campaign, named_tables
from tunecamp.campaign.plan import shapes_for
from tunecamp.compare.arm import SETTINGS, Arm
from tunecamp.errors import InputError, suggestion
from tunecamp.family import Config, Value, for_backend
from tunecamp.jobs import TORCH, Case
from tunecamp.runners.interface import Runner
from tunecamp.runners.paired import ArmCall
from tunecamp.search.space import LAUNCH_OPTIONS, Grids, Space
from tunecamp.shapes import Problem, Shape
from tunecamp.tables import Table
from tunecamp.worker.messages import Message, problem_from_json, problem_to_json


class Refused(Exception):
    """Raised when an arm does not serve a problem. The message says why."""


class LoadedArm:
    """An arm together with its tables, and a runner that has loaded its kernels."""

    def __init__(self, arm: Arm, runner: Runner, campaign: Campaign) -> None:
        self.arm = arm
        self.runner = runner
        self.tuned: dict[tuple[str, str], Config] = {}
        """The configs that tuning chose, by family and case id."""
        self._campaign = campaign
        self._offered: dict[str, Message] = {f["name"]: f for f in runner.ask("families")}
        self._tables = self._read_tables()
        self.family = self._own_family()
        """The family that the arm names, or None if it follows the other arms."""

    def all_families(self) -> list[str]:
        """The families that are compared when no arm names one."""
        unrouted = [name for name, family in self._offered.items() if not family["routes"]]
        with_tables = [name for name in unrouted if self._tables_of(name)]
        return self._campaign.contents.families or with_tables or unrouted

    def own_shapes(self, family: str) -> list[Shape]:
        """The shapes that the arm's tables pin, or else the family's typical ones."""
        pins = (table.pinned(e) for table in self._tables_of(family) for e in table.entries)
        typical = [Shape(sizes) for sizes in self._description(family)["shapes"]]
        return list(dict.fromkeys(filter(None, pins))) or typical

    def dtypes_and_layouts(self, family: str) -> list[tuple[str, str | None]]:
        """The (dtype, layout) pairs in which to run a shape that names neither.

        They are those of the campaign that the family has, or else the family's first.
        """
        contents, described = self._campaign.contents, self._description(family)

        def chosen(offered: list[str], wanted: list[str] | None) -> list[str]:
            return [v.lower() for v in wanted or () if v.lower() in offered] or offered[:1]

        layouts: Sequence[str | None] = chosen(described["layouts"], contents.layouts) or [None]
        return [(d, each) for d in chosen(described["dtypes"], contents.dtypes) for each in layouts]

    def case(self, family: str, problem: Problem) -> Case:
        """The problem as a case in the arm's own dtype and layout. May raise Refused."""
        described, dtype = self._description(family), self.arm.dtype or problem.dtype
        layouts = described["layouts"]
        layout = (self.arm.layout or problem.layout or layouts[0]) if layouts else None
        for key, value in (("dtype", dtype), ("layout", layout)):
            if value is not None and value not in described[f"{key}s"]:
                have = " or ".join(described[f"{key}s"])
                raise Refused(f"{family} has no {value}; give the arm {key}={have}")
        if dtype in self.runner.identity.traits.refused_dtypes:
            raise Refused(f"the interpreter cannot run {dtype}")
        return self._case(family, Problem(problem.shape, dtype, layout))

    def call(self, family: str, problem: Problem) -> ArmCall:
        """What the arm runs for the problem. Raises Refused if it does not serve the problem."""
        case = self.case(family, problem)
        if self.arm.torch:
            return ArmCall(family, case, TORCH)
        self._check_parameters(family)
        if not self._description(family)["routes"]:
            return ArmCall(family, case, {**self.config(family, case)[1], **self.arm.fixed})
        route, stages = self._route(family, case)
        config: dict[str, Value] = {"ROUTE": route}
        for name, stage in stages:
            config[name], own = self.config(name, stage)
            config |= {f"{name}.{parameter}": value for parameter, value in own.items()}
        return ArmCall(family, case, config | self.arm.fixed)

    def tunables(self, call: ArmCall) -> list[tuple[str, Case]]:
        """The families and cases to tune for a call: a route's stages, or else the call itself."""
        if self._description(call.family)["routes"]:
            return self._route(call.family, call.case)[1]
        return [(call.family, call.case)]

    def config(self, family: str, case: Case) -> tuple[str, Config]:
        """The config for a case, with the section of the table that it comes from.

        A tuned config comes first, then a table's, then the family's default. Tables of pins leave
        the rest to the kernels' own choice. Raises Refused if the entry is null, or if the arm
        names other tables that have no entry for the case.
        """
        if (tuned := self.tuned.get((family, case.id))) is not None:
            return "shapes", tuned
        tables = self._tables_of(family)
        for table in tables:
            serves = shapes_for(table, tables, [case.problem.shape])
            if serves and (entry := table.lookup(case.key, case.m, case.variants)):
                if table.is_null(entry):
                    raise Refused(f"its entry {entry} is null, so another backend serves it")
                return entry.section, table.entries[entry]
        if any(table.pins_only for table in self._tables):
            for launch in launches_for(self.runner, [case.problem]) or ():
                if launch.family == family:
                    return "shapes", launch.config
            raise Refused(f"the kernels do not run it in {family}")
        if self.arm.tables is not None:
            raise Refused(f"its tables have no entry of {family} for it")
        described = self._description(family)
        return "any", described["default"] or {k: v[0] for k, v in described["space"][0].items()}

    def fixed(self, family: str) -> dict[str, Value]:
        """The parameters that the arm fixes for a family, which may be one stage of a route."""
        own = {name.removeprefix(f"{family}."): value for name, value in self.arm.fixed.items()}
        return {name: value for name, value in own.items() if "." not in name}

    def view(self, family: str) -> FamilyView:
        """The family as the search sees it, with the arm's fixed parameters held constant."""
        view = view_of(self._campaign, self._description(family), self.runner)
        if not (fixed := self.fixed(family)):
            return view
        grids: Grids = view.grids
        for name, value in fixed.items():
            grids = [grid for grid in grids if value in grid.get(name, ())] or grids
            grids = [grid | {name: [value]} for grid in grids]
        space = Space(grids, self.runner.identity.backend, self._campaign.contents.search.seed)
        return replace(view, grids=grids, space=space, confined=True)

    def _case(self, family: str, problem: Problem) -> Case:
        asked = problem_to_json(problem)
        [answer] = self.runner.ask("describe", family=family, problems=[asked])
        if "refused" in answer:
            raise Refused(answer["refused"])
        return Case(**asked, **answer)

    def _route(self, family: str, case: Case) -> tuple[str, list[tuple[str, Case]]]:
        """The route that the arm takes, and the family and case of each of its stages."""
        routes = self.runner.ask("stages", family=family, problem=problem_to_json(case.problem))
        if (route := self.arm.route or next(iter(routes))) not in routes:
            raise Refused(f"the route '{route}' is not among {', '.join(routes)}")
        return route, [(n, self._case(n, problem_from_json(stage))) for n, stage in routes[route]]

    def _description(self, family: str) -> Message:
        """What the worker reported of a family. Raises InputError if the kernels lack it."""
        if family not in self._offered:
            cause = f"the kernels have no family '{family}'"
            raise self.arm.fault(cause, suggestion(family, self._offered))
        return self._offered[family]

    def _own_family(self) -> str | None:
        """The family that the arm names or, if it names a route, the router that has routes."""
        if self.arm.route is None:
            return self.arm.family
        names = [self.arm.family] if self.arm.family else self._offered
        routers = [name for name in names if self._description(name)["routes"]]
        if len(routers) != 1:
            cause = f"a route needs one router, and {len(routers)} were found"
            raise self.arm.fault(cause, "Name one of the kernels' ROUTERS with family=...")
        return routers[0]

    def _check_parameters(self, family: str) -> None:
        """Raises InputError if the arm fixes a parameter that the family does not have.

        The launch might ignore a misspelt parameter, and the arms would then be the same.
        """
        known = [*self._parameters(family), *LAUNCH_OPTIONS]
        if self._description(family)["routes"]:
            known = [f"{n}.{p}" for n in self._offered for p in (*self._parameters(n), *known)]
        for name in self.arm.fixed:
            if name not in known and for_backend({name: 0}, "none"):
                cause = f"{family} has no parameter '{name}'"
                raise self.arm.fault(cause, suggestion(name, [*known, *SETTINGS]))

    def _parameters(self, family: str) -> list[str]:
        described = self._description(family)
        return [name for grid in (*described["space"], described["default"] or {}) for name in grid]

    def _tables_of(self, family: str) -> list[Table]:
        return [table for table in self._tables if table.kernel == family]

    def _read_tables(self) -> list[Table]:
        """The tables that the arm names, or else the campaign's, whose base overrides its donor."""
        if self.arm.tables is None:
            campaign = self._campaign
            is_current = campaign.contents.donor == CURRENT_DONOR
            donor = current_donor(campaign, self.runner) if is_current else campaign.donor()
            sets = filter(None, (donor, campaign.base()))
            return list({n: t for each in sets for n, t in each.tables.items()}.values())
        try:
            return list(named_tables(self.arm.tables, self.arm.folder).tables.values())
        except InputError as error:
            raise self.arm.fault(error.cause, error.next_step) from error
