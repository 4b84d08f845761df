"""An arm on a running rig: which family, problem and config it has for a shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tunecamp.bench.duel import Entrant
from tunecamp.bench.interface import Rig
from tunecamp.campaign.catalog import FamilyView, view_of
from tunecamp.campaign.file import Campaign, named_tables
from tunecamp.campaign.plan import shapes_for
from tunecamp.campaign.space import Grids, Space
from tunecamp.compare.arm import SETTINGS, Arm
from tunecamp.errors import InputError, suggestion
from tunecamp.family import Config, Value, for_backend
from tunecamp.shapes import Problem, Shape
from tunecamp.store.state import Case
from tunecamp.tables import Table
from tunecamp.worker.messages import TORCH, Message, problem_from_json, problem_to_json

_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas")


class Refused(Exception):
    """The arm does not serve the problem."""


class Side:
    def __init__(self, arm: Arm, rig: Rig, campaign: Campaign) -> None:
        self.arm = arm
        self.rig = rig
        self.tuned: dict[tuple[str, str], Config] = {}
        """By family and case."""
        self._campaign = campaign
        self._offered: dict[str, Message] = {f["name"]: f for f in rig.ask("families")}
        self._tables = self._read_tables()
        self.family = self._own_family()
        """None if the arm follows the others."""

    def all_families(self) -> list[str]:
        """Those that are compared when no arm names one."""
        plain = [name for name, family in self._offered.items() if not family["routes"]]
        tabled = [name for name in plain if self._tables_of(name)]
        return self._campaign.contents.families or tabled or plain

    def own_shapes(self, family: str) -> list[Shape]:
        """The shapes that its tables pin, or else the family's typical ones."""
        pins = (table.pinned(e) for table in self._tables_of(family) for e in table.entries)
        typical = [Shape(sizes) for sizes in self._described(family)["shapes"]]
        return list(dict.fromkeys(filter(None, pins))) or typical

    def readers(self, family: str) -> list[tuple[str, str | None]]:
        """The dtypes and layouts of a shape that has none: the campaign's, or else the first."""
        contents, described = self._campaign.contents, self._described(family)

        def chosen(offered: list[str], wanted: list[str] | None) -> list[str]:
            return [v.lower() for v in wanted or () if v.lower() in offered] or offered[:1]

        layouts: Sequence[str | None] = chosen(described["layouts"], contents.layouts) or [None]
        return [(d, each) for d in chosen(described["dtypes"], contents.dtypes) for each in layouts]

    def case(self, family: str, problem: Problem) -> Case:
        """The problem in the arm's own dtype and layout. Raises Refused."""
        described, dtype = self._described(family), self.arm.dtype or problem.dtype
        layouts = described["layouts"]
        layout = (self.arm.layout or problem.layout or layouts[0]) if layouts else None
        for key, value in (("dtype", dtype), ("layout", layout)):
            if value is not None and value not in described[f"{key}s"]:
                have = " or ".join(described[f"{key}s"])
                raise Refused(f"{family} has no {value}; give the arm {key}={have}")
        if dtype == "bf16" and self.rig.identity.backend == "cpu":
            raise Refused("the interpreter cannot run bf16")
        return self._case(family, Problem(problem.shape, dtype, layout))

    def entrant(self, family: str, problem: Problem) -> Entrant:
        """Raises Refused."""
        case = self.case(family, problem)
        if self.arm.torch:
            return Entrant(family, case, TORCH)
        self._check_parameters(family)
        if not self._described(family)["routes"]:
            return Entrant(family, case, {**self.config(family, case)[1], **self.arm.fixed})
        route, stages = self._route(family, case)
        config: dict[str, Value] = {"ROUTE": route}
        for name, stage in stages:
            config[name], own = self.config(name, stage)
            config |= {f"{name}.{parameter}": value for parameter, value in own.items()}
        return Entrant(family, case, config | self.arm.fixed)

    def tunables(self, entrant: Entrant) -> list[tuple[str, Case]]:
        """The families and cases whose configs make up the entrant's."""
        if self._described(entrant.family)["routes"]:
            return self._route(entrant.family, entrant.case)[1]
        return [(entrant.family, entrant.case)]

    def config(self, family: str, case: Case) -> tuple[str, Config]:
        """The section of the table that serves the case, and its config. Raises Refused."""
        if (tuned := self.tuned.get((family, case.id))) is not None:
            return "shapes", tuned
        tables = self._tables_of(family)
        for table in tables:
            serves = shapes_for(table, tables, [case.problem.shape])
            if serves and (entry := table.lookup(case.key, case.m, case.variants)):
                if table.is_null(entry):
                    raise Refused(f"its entry {entry} is null, so another backend serves it")
                return entry.section, table.entries[entry]
        if self.arm.tables is not None:
            raise Refused(f"its tables have no entry of {family} for it")
        described = self._described(family)
        return "any", described["default"] or {k: v[0] for k, v in described["space"][0].items()}

    def fixed(self, family: str) -> dict[str, Value]:
        """The arm's parameters for a family, or for one stage of a route."""
        own = {name.removeprefix(f"{family}."): value for name, value in self.arm.fixed.items()}
        return {name: value for name, value in own.items() if "." not in name}

    def view(self, family: str) -> FamilyView:
        """The family with its space held to the arm's fixed parameters."""
        view = view_of(self._campaign, self._described(family), self.rig)
        if not (fixed := self.fixed(family)):
            return view
        grids: Grids = view.grids
        for name, value in fixed.items():
            grids = [grid for grid in grids if value in grid.get(name, ())] or grids
            grids = [grid | {name: [value]} for grid in grids]
        space = Space(grids, self.rig.identity.backend, self._campaign.contents.search.seed)
        return replace(view, grids=grids, space=space, confined=True)

    def _case(self, family: str, problem: Problem) -> Case:
        asked = problem_to_json(problem)
        [answer] = self.rig.ask("describe", family=family, problems=[asked])
        if "refused" in answer:
            raise Refused(answer["refused"])
        return Case(**asked, **answer)

    def _route(self, family: str, case: Case) -> tuple[str, list[tuple[str, Case]]]:
        routes = self.rig.ask("stages", family=family, problem=problem_to_json(case.problem))
        if (route := self.arm.route or next(iter(routes))) not in routes:
            raise Refused(f"the route '{route}' is not among {', '.join(routes)}")
        return route, [(n, self._case(n, problem_from_json(stage))) for n, stage in routes[route]]

    def _described(self, family: str) -> Message:
        if family not in self._offered:
            cause = f"the kernels have no family '{family}'"
            raise self.arm.fault(cause, suggestion(family, self._offered))
        return self._offered[family]

    def _own_family(self) -> str | None:
        if self.arm.route is None:
            return self.arm.family
        names = [self.arm.family] if self.arm.family else self._offered
        routers = [name for name in names if self._described(name)["routes"]]
        if len(routers) != 1:
            cause = f"a route needs one router, and {len(routers)} were found"
            raise self.arm.fault(cause, "Name one of the kernels' ROUTERS with family=...")
        return routers[0]

    def _check_parameters(self, family: str) -> None:
        """A misspelt parameter might be ignored by the launch, and the arms would be equal."""
        known = [*self._parameters(family), *_LAUNCH_OPTIONS]
        if self._described(family)["routes"]:
            known = [f"{n}.{p}" for n in self._offered for p in (*self._parameters(n), *known)]
        for name in self.arm.fixed:
            if name not in known and for_backend({name: 0}, "none"):
                cause = f"{family} has no parameter '{name}'"
                raise self.arm.fault(cause, suggestion(name, [*known, *SETTINGS]))

    def _parameters(self, family: str) -> list[str]:
        described = self._described(family)
        return [name for grid in (*described["space"], described["default"] or {}) for name in grid]

    def _tables_of(self, family: str) -> list[Table]:
        return [table for table in self._tables if table.kernel == family]

    def _read_tables(self) -> list[Table]:
        if self.arm.tables is None:
            sets = filter(None, (self._campaign.donor(), self._campaign.base()))
            return list({n: t for each in sets for n, t in each.tables.items()}.values())
        try:
            return list(named_tables(self.arm.tables, self.arm.folder).tables.values())
        except InputError as error:
            raise self.arm.fault(error.cause, error.next_step) from error
