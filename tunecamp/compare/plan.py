"""Which problems a comparison runs, and what each arm has for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tunecamp.bench.duel import Entrant
from tunecamp.compare.observed import Fields
from tunecamp.compare.side import Refused, Side
from tunecamp.errors import InputError
from tunecamp.shapes import ConvShape, Problem
from tunecamp.shapes.lists import Listed, read_shapes


@dataclass
class Trial:
    """One row of the result."""

    name: str
    listed: Listed
    entrants: dict[str, Entrant]
    """By role. The baseline is always there."""
    refusals: dict[str, str] = field(default_factory=dict)

    @property
    def fields(self) -> Fields:
        baseline = self.entrants["baseline"]
        sizes: Mapping[str, int] = baseline.case.shape
        with suppress(ValueError):
            conv = ConvShape.of(sizes)
            sizes = {**asdict(conv), "P": conv.P, "Q": conv.Q}
        layout = {"layout": baseline.case.layout} if baseline.case.layout else {}
        words = {"dtype": baseline.case.dtype, **layout, "family": baseline.family}
        return {**sizes, "M": sizes.get("M", baseline.case.m), **words}


@dataclass(frozen=True)
class Plan:
    trials: list[Trial]
    skipped: list[str]


def read_lists(paths: Sequence[Path]) -> tuple[list[Listed], list[str], list[str]]:
    """The shapes, why others were left out, and what the readers assumed."""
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


def plan(sides: Mapping[str, Side], listed: Sequence[Listed]) -> Plan:
    """If no arm names a family, each family is compared on the shapes that it serves."""
    baseline = sides["baseline"]
    families = [side.family for side in sides.values() if side.family][
        :1
    ] or baseline.all_families()
    trials: dict[tuple[str, str], Trial] = {}
    refusals: dict[Listed, str] = {}
    for family in families:
        view = baseline.view(family)
        for each, problem in _problems(baseline, family, listed):
            try:
                entrant = baseline.entrant(family, problem)
                if too_large := view.too_large(entrant.case):
                    raise Refused(too_large)
            except Refused as refusal:
                refusals.setdefault(each, f"{problem}: for the baseline, {refusal}")
                continue
            refusals[each] = ""
            if earlier := trials.get(entrant.id):
                earlier.listed = replace(earlier.listed, count=earlier.listed.count + each.count)
                continue
            name = f"{family} {entrant.case.id}" if families[1:] else entrant.case.id
            trials[entrant.id] = _with_rivals(Trial(name, each, {"baseline": entrant}), sides)
    found = Plan(list(trials.values()), list(filter(None, refusals.values())))
    _refuse_pointless(found, sides)
    return found


def _problems(
    side: Side, family: str, listed: Sequence[Listed]
) -> Iterator[tuple[Listed, Problem]]:
    for each in listed or [Listed(None, shape) for shape in side.own_shapes(family)]:
        readers = side.readers(family)
        dtype, layout = side.arm.dtype or each.dtype, side.arm.layout or each.layout
        for reader in dict.fromkeys((dtype or d, layout or own) for d, own in readers):
            yield each, Problem(each.shape, *reader)


def _with_rivals(trial: Trial, sides: Mapping[str, Side]) -> Trial:
    baseline = trial.entrants["baseline"]
    problem = replace(baseline.case.problem, layout=baseline.case.layout or trial.listed.layout)
    for role, side in sides.items():
        if role != "baseline":
            try:
                trial.entrants[role] = side.entrant(side.family or baseline.family, problem)
            except Refused as refusal:
                trial.refusals[role] = str(refusal)
    return trial


def _refuse_pointless(found: Plan, sides: Mapping[str, Side]) -> None:
    if not found.trials:
        cause = f"The first is {found.skipped[0]}." if found.skipped else "None is listed."
        raise InputError(f"No shape can be compared. {cause}", "Give others with --shapes FILE.")
    for role, side in sides.items():
        if all(role in trial.refusals for trial in found.trials):
            cause = f"no shape is served; for the first, {found.trials[0].refusals[role]}"
            raise side.arm.fault(cause, "Correct the arm, or give other shapes.")
