"""The kernels' families as a worker describes them, limited to what the campaign asks for."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tunecamp.campaign.current import current_donor
from tunecamp.campaign.file import CURRENT_DONOR, NO_DONOR, Campaign
from tunecamp.errors import InputError, suggestion
from tunecamp.family import Config
from tunecamp.jobs import Case
from tunecamp.runners.interface import Runner
from tunecamp.search.space import Grids, Space, overridden
from tunecamp.shapes import Problem, Shape
from tunecamp.tables import Table, TableSet
from tunecamp.tables.emit import starter
from tunecamp.tables.naming import parse_name
from tunecamp.tables.pairs import SUFFIX
from tunecamp.worker.messages import Message, problem_to_json

# Checking a case needs this many times the size of its tensors: the originals, a copy for the
# candidate and one for the donor, and the reference's results and temporaries.
_COPIES_IN_MEMORY = 8


@dataclass(frozen=True)
class FamilyView:
    """A family as the coordinator sees it. Its methods ask a worker that has the kernels."""

    runner: Runner
    name: str
    grids: Grids
    space: Space
    confined: bool
    """Whether the campaign file set the space. The search then tries no config outside it."""
    dtype_layouts: list[tuple[str, str | None]]
    """The pairs of dtype and layout to measure. A gain must show in the first to reach an entry."""
    shapes: list[Shape]
    left_out: list[str]
    """The family's dtypes and layouts that this campaign does not measure."""
    cross_checked: bool = False
    """Whether it has no reference, so that its configs are checked against each other."""
    defines: Sequence[str] = ()
    """Which of its optional methods `neighbours` and `served_shapes` the family has."""
    hints: Sequence[Table] = ()
    """Another card's tables, whose entries are suggested before the family's own."""

    def cases(self, shapes: Iterable[Shape]) -> tuple[list[Case], dict[Shape, str]]:
        """Returns the shapes' cases in every dtype and layout, and why any shape was refused."""
        problems = [Problem(shape, *pair) for shape in shapes for pair in self.dtype_layouts]
        request = [problem_to_json(problem) for problem in problems]
        answers = self.runner.ask("describe", family=self.name, problems=request)
        cases, refused = [], {}
        for problem, asked, answer in zip(problems, request, answers, strict=True):
            if "refused" in answer:
                refused[problem.shape] = answer["refused"]
            else:
                cases.append(Case(**asked, **answer))
        return cases, refused

    def resized(self, shape: Shape, m: int) -> Shape | None:
        """Returns a similar shape whose M is about `m`, or None if the family cannot make one."""
        sizes = self.runner.ask("resize", family=self.name, shape=dict(shape), m=m)
        return None if sizes is None else Shape(sizes)

    def skip_reasons(self, case: Case, configs: Iterable[Config]) -> list[str | None]:
        """Returns, for each config, why the family's `skip` rules it out on this case, or None."""
        problem, asked = problem_to_json(case.problem), list(map(dict, configs))
        return list(self.runner.ask("skip", family=self.name, problem=problem, configs=asked))

    def suggestions(self, case: Case) -> list[Config]:
        """Returns the configs that the family expects to do well on this case."""
        problem = problem_to_json(case.problem)
        hinted = (
            table.entries[entry]
            for table in self.hints
            if table.sizes.items() <= case.shape.items()
            and (entry := table.lookup(case.key, case.m, case.variants))
        )
        return [
            *filter(None, hinted),
            *self.runner.ask("suggest", family=self.name, problem=problem),
        ]

    def neighbours(self, case: Case, config: Config) -> list[Config] | None:
        """Returns the configs that the family would try next to this one, if it has a say."""
        if self.confined or "neighbours" not in self.defines:
            return None
        asked = {"problem": problem_to_json(case.problem), "config": dict(config)}
        found: list[Config] | None = self.runner.ask("neighbours", family=self.name, **asked)
        return found

    def served_shapes(self, shape: Shape, reach: tuple[int, int | None] | None) -> list[Shape]:
        """Returns the shapes on which to measure a nearest-M entry that serves this range of M."""
        if reach is None or "served_shapes" not in self.defines:
            return [shape]
        asked = {"shape": dict(shape), "low": reach[0], "high": reach[1]}
        return list(map(Shape, self.runner.ask("served_shapes", family=self.name, **asked)))

    def too_large(self, case: Case) -> str | None:
        """Says why the case is too large for the device, if it is, without allocating anything."""
        traits, memory_bytes = self.runner.identity.traits, self.runner.identity.memory_bytes
        if case.flops > traits.most_flops or case.footprint_bytes > traits.most_bytes:
            return "the shape is too large for the interpreter"
        if 0 < memory_bytes < (needed := case.footprint_bytes * _COPIES_IN_MEMORY):
            need, have = needed / 2**30, memory_bytes / 2**30
            return f"checking it needs about {need:.0f} GiB, and the device has {have:.0f}"
        return None


def donor_from_kernels(campaign: Campaign, runner: Runner) -> TableSet:
    """Builds the donor of a campaign that names no tables.

    With `kernels:default`, each family gets a table that has only `any`, with its default config
    or, if it has none, the first config of its space. The table of a cross-checked family is empty.
    """
    if campaign.contents.donor == CURRENT_DONOR:
        return current_donor(campaign, runner)

    def default(family: Message) -> Config | None:
        first = {name: values[0] for name, values in family["space"][0].items()}
        return None if family.get("cross_checked") else family["default"] or first

    return starter({f["name"]: default(f) for f in runner.ask("families") if not f["routes"]})


def library_tables(runner: Runner) -> tuple[TableSet, dict[str, str]]:
    """Asks the kernels for the tables that their library would load on this card today.

    Also returns, for each table, where its configs come from.
    """
    tables, origins = [], {}
    for path, text, origin in runner.ask("current_tables", device=runner.identity.device):
        if (name := parse_name(path)) is None or not name.arch:
            raise InputError(
                f"The kernels' library looks for {path}, which is not the name of a table.",
                "Check that it finds the name of the GPU.",
            )
        tables.append(Table(name, text.encode()))
        origins[name.family] = origin
    return TableSet(min(tables, key=lambda table: table.family).name.arch, tables), origins


def chosen_tables(campaign: Campaign, tables: TableSet) -> list[Table]:
    """Returns the tables that `families` names, each by its own name or by that of its kernel."""
    names = set(campaign.contents.families or ())
    if campaign.kernels_supply_tables:  # A pair goes by the name of its first table.
        names = {name.removesuffix(SUFFIX) for name in names}
    return [t for t in tables.tables.values() if not names or {t.kernel, t.family} & names]


def choose_families(campaign: Campaign, tables: TableSet, runner: Runner) -> dict[str, FamilyView]:
    """Returns the families to tune, by name, having checked the campaign file against the kernels.

    A family serves every table of its name, whatever sizes the table's file name adds.
    """
    contents = campaign.contents
    with_table = dict.fromkeys(table.kernel for table in tables.tables.values())
    offered = {family["name"]: family for family in runner.ask("families") if not family["routes"]}
    kernel_of = {table.family: table.kernel for table in tables.tables.values()}
    names = [kernel_of.get(name, name) for name in contents.families or ()]
    names = names or [name for name in offered if name in with_table]
    for name in [*names, *contents.space]:
        if name not in offered:
            cause = f"the kernels '{contents.kernels}' have no family '{name}'."
            raise campaign.fault(cause, suggestion(name, offered))
        if name in names and name not in with_table:
            cause = f"the donor has no table for the family '{name}'."
            raise campaign.fault(cause, f"Choose among: {', '.join(with_table)}.")
    if not names:
        raise campaign.fault(
            f"the kernels have {', '.join(offered)}, and the donor has {', '.join(with_table)}.",
            f'Name a donor with a table for one of those families, or set donor = "{NO_DONOR}".',
        )
    for key, wanted in (("dtypes", contents.dtypes), ("layouts", contents.layouts)):
        known = dict.fromkeys(value for name in names for value in offered[name][key])
        for value in wanted or ():
            if not _select(list(known), [value]) and (known or key == "dtypes"):
                cause = f"'{key}': no family of this campaign has '{value}'."
                raise campaign.fault(cause, suggestion(value, known))
    views = {name: view_of(campaign, offered[name], runner) for name in dict.fromkeys(names)}
    if contents.widen and not any(view.cross_checked for view in views.values()):
        cause = "'widen' is only for captured kernels, which list their own configs."
        raise campaign.fault(cause, "Remove it, and set the values to search under [space].")
    for name, view in views.items():
        fixed = [table.sizes for table in tables.tables.values() if table.kernel == name]
        own = [] if view.cross_checked else view.shapes  # The plan says why each was refused.
        if why := _refusal_of_all([view], [s.replace(**f) for s in own for f in fixed]):
            cause = f"the family '{name}' refuses all of its own `shapes`; for the first, {why}."
            raise campaign.fault(cause, "Give the family `shapes` that it accepts.")
    if why := _refusal_of_all(list(views.values()), campaign.shapes()):
        raise campaign.fault(
            f"'shapes': no family of this campaign serves any of them; for the first, {why}.",
            "See how the list is read with `tunecamp shapes`. Sizes need the family's exact names.",
        )
    return views


def _refusal_of_all(views: list[FamilyView], shapes: list[Shape]) -> str | None:
    """Returns the first reason for refusing a shape, if no family serves any of the shapes.

    It is normal for some to be refused, since one list may hold the shapes of many kernels.
    """
    first = None
    for shape, view in itertools.product(shapes, views):
        cases, refused = view.cases([shape])
        if cases:
            return None
        first = first or refused.get(shape)
    return first


def view_of(campaign: Campaign, family: Message, runner: Runner) -> FamilyView:
    """Applies the campaign's space, dtypes and layouts to a worker's description of a family."""
    contents, name, backend = campaign.contents, family["name"], runner.identity.backend
    try:
        grids = overridden(family["space"], contents.space.get(name))
        space = Space(grids, backend, contents.search.seed)
    except InputError as error:
        raise campaign.fault(f"'space.{name}': {error.cause}", error.next_step) from error
    refused = runner.identity.traits.refused_dtypes
    dtypes = [each for each in _select(family["dtypes"], contents.dtypes) if each not in refused]
    layouts = _select(family["layouts"], contents.layouts) if family["layouts"] else [None]
    pairs: list[tuple[str, str | None]] = list(itertools.product(dtypes, layouts))
    selected = {*dtypes, *layouts}
    left_out = [each for each in family["dtypes"] + family["layouts"] if each not in selected]
    shapes = [Shape(sizes) for sizes in family["shapes"]]
    confined, crossed = name in contents.space, bool(family.get("cross_checked"))
    view = FamilyView(runner, name, grids, space, confined, pairs, shapes, left_out, crossed)
    return replace(view, defines=family.get("defines", ()))


def _select(offered: list[str], wanted: list[str] | None) -> list[str]:
    """Returns the wanted values that are offered, in their own order and the offered spelling."""
    spellings = {value.lower(): value for value in offered}
    names = dict.fromkeys(map(str.lower, wanted or offered))
    return [spellings[name] for name in names if name in spellings]
