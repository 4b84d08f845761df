"""Plans a comparison: which shapes it runs, and what each arm will call for them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tunecamp.compare.loaded_arm import LoadedArm, Refused
from tunecamp.compare.observed import ShapeFields
from tunecamp.errors import InputError
from tunecamp.runners.paired import ArmCall
from tunecamp.shapes import Problem
from tunecamp.shapes.lists import Listed, read_shapes
from tunecamp.shapes.ops import derived_sizes


@dataclass
class PlannedShape:
    """One shape to compare, which becomes one row of the result."""

    name: str
    listed: Listed
    calls: dict[str, ArmCall]
    """What each arm runs for the shape, by role. The baseline always has a call."""
    refusals: dict[str, str] = field(default_factory=dict)
    """For each role that has no call, why its arm does not serve the shape."""
    op: str | None = None
    """The operator, if the shape list names it."""

    @property
    def fields(self) -> ShapeFields:
        """The values that a dispatch predicate may refer to."""
        baseline = self.calls["baseline"]
        # Unless the shape gives M, it is the family's own, which may differ from the operator's.
        m = baseline.case.shape.get("M", baseline.case.m)
        layout = {"layout": baseline.case.layout} if baseline.case.layout else {}
        words = {"dtype": baseline.case.dtype, **layout, "family": baseline.family}
        return {**derived_sizes(baseline.case.shape, self.op), "M": m, **words}


@dataclass(frozen=True)
class Plan:
    """The shapes to compare, and a message for each listed shape that is left out."""

    shapes: list[PlannedShape]
    skipped: list[str]


def read_lists(paths: Sequence[Path]) -> tuple[list[Listed], list[str], list[str]]:
    """Reads shape lists.

    Returns their shapes, the reasons for which others were left out, and notes on what was assumed
    in reading them.
    """
    listed: list[Listed] = []
    skipped: list[str] = []
    notes: list[str] = []
    for path in paths:
        found = read_shapes(path)
        notes += [f"{path.name}: {note}" for note in found.notes]
        measured, backward = found.split_passes()
        listed += measured
        skipped += [f"{path.name}:{each.line}: {each.reason}" for each in found.skipped]
        if backward:
            skipped.append(f"{path.name}: {len(backward):,} of its shapes are backward passes")
    return listed, skipped, notes


def plan(arms: Mapping[str, LoadedArm], listed: Sequence[Listed]) -> Plan:
    """Works out each arm's call for each listed shape, and merges shapes that are the same.

    If no arm names a family, each family is compared on the shapes that it serves.
    """
    baseline = arms["baseline"]
    named = [loaded.family for loaded in arms.values() if loaded.family]
    families = named[:1] or baseline.all_families()
    shapes: dict[tuple[str, str], PlannedShape] = {}
    refusals: dict[Listed, str] = {}
    for family in families:
        view = baseline.view(family)
        for each, problem in _problems(baseline, family, listed):
            try:
                call = baseline.call(family, problem)
                if too_large := view.too_large(call.case):
                    raise Refused(too_large)
            except Refused as refusal:
                refusals.setdefault(each, f"{problem}: for the baseline, {refusal}")
                continue
            refusals[each] = ""
            if earlier := shapes.get(call.id):
                earlier.listed = replace(earlier.listed, count=earlier.listed.count + each.count)
                continue
            name = f"{family} {call.case.id}" if families[1:] else call.case.id
            planned = PlannedShape(name, each, {"baseline": call}, op=each.op)
            shapes[call.id] = _with_other_arms(planned, arms)
    found = Plan(list(shapes.values()), list(filter(None, refusals.values())))
    _check_something_to_compare(found, arms)
    return found


def _problems(
    loaded: LoadedArm, family: str, listed: Sequence[Listed]
) -> Iterator[tuple[Listed, Problem]]:
    """Yields each listed shape in each of its dtypes and layouts.

    If none is listed, the arm's own shapes are used.
    """
    for each in listed or [Listed(None, shape) for shape in loaded.own_shapes(family)]:
        pairs = loaded.dtypes_and_layouts(family)
        dtype, layout = loaded.arm.dtype or each.dtype, loaded.arm.layout or each.layout
        for pair in dict.fromkeys((dtype or d, layout or own) for d, own in pairs):
            yield each, Problem(each.shape, *pair)


def _with_other_arms(planned: PlannedShape, arms: Mapping[str, LoadedArm]) -> PlannedShape:
    """Adds the call or the refusal of every arm but the baseline."""
    baseline = planned.calls["baseline"]
    problem = replace(baseline.case.problem, layout=baseline.case.layout or planned.listed.layout)
    for role, loaded in arms.items():
        if role != "baseline":
            try:
                planned.calls[role] = loaded.call(loaded.family or baseline.family, problem)
            except Refused as refusal:
                planned.refusals[role] = str(refusal)
    return planned


def _check_something_to_compare(found: Plan, arms: Mapping[str, LoadedArm]) -> None:
    """Raises InputError if there is no shape, or if some arm serves none of them."""
    if not found.shapes:
        cause = f"The first is {found.skipped[0]}." if found.skipped else "None is listed."
        raise InputError(f"No shape can be compared. {cause}", "Give others with --shapes FILE.")
    for role, loaded in arms.items():
        if all(role in planned.refusals for planned in found.shapes):
            cause = f"no shape is served; for the first, {found.shapes[0].refusals[role]}"
            raise loaded.arm.fault(cause, "Name a family that serves them, or give other shapes.")
