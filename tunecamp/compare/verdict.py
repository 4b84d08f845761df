"""Decides whether a candidate should land everywhere, land for a region of shapes, or not land."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tunecamp.compare.predicate import Predicate
from tunecamp.compare.region import Region, find_region
from tunecamp.compare.status import Judged
from tunecamp.judge.stats import geomean


@dataclass(frozen=True)
class LandingVerdict:
    """The advice on a candidate, with its reason and the result of any search for a region."""

    verdict: Literal["land", "land, for this region", "do not land"]
    reason: str
    region: str | None = None
    """The predicate to dispatch on."""
    search: Region | None = None


def decide(shapes: Sequence[Judged], predicate: Predicate | None) -> LandingVerdict:
    """The verdict on all shapes, or on those inside `predicate` if the user gave one."""
    if unsafe := next((shape.observed for shape in shapes if shape.observed.unsafe), None):
        return LandingVerdict("do not land", f"On {unsafe.shape}, {unsafe.failure}.")
    if slowed := next((s.observed for s in shapes if s.dispatch == "fallback" and s.lost), None):
        cause = f"{slowed.shape} regressed ({slowed.speedup:.3f}×) although it falls back"
        return LandingVerdict("do not land", f"{cause}, so no predicate would spare it.")
    shapes = _distinct(shapes)
    search = find_region(shapes) if any(shape.excluded for shape in shapes) else None
    if predicate is not None:
        return _for_predicate(shapes, predicate, search)
    objection = _objection(shapes)
    if objection is None:
        return LandingVerdict("land", f"{_describe_wins(shapes)}.")
    if search is not None and search.objection is None:
        reason = _describe_region(search)
        return LandingVerdict("land, for this region", reason, search.predicate, search)
    return LandingVerdict("do not land", f"{objection}.{_no_region(shapes, search)}", None, search)


def _distinct(shapes: Sequence[Judged]) -> list[Judged]:
    """Keeps only the worst row of a shape that has several labels, so that it counts once."""
    best_first = sorted(shapes, key=lambda shape: (shape.excluded, not shape.won))
    return list({(s.observed.shape, *s.observed.fields.items()): s for s in best_first}.values())


def _for_predicate(
    shapes: Sequence[Judged], predicate: Predicate, search: Region | None
) -> LandingVerdict:
    """Judges the user's predicate. It was not fitted to these shapes, so none is held out."""
    inside = [shape for shape in shapes if predicate(shape.observed.fields)]
    objection = _objection(inside)
    wins = sum(shape.won for shape in inside)
    better = ""
    if _objection(shapes) is None and len(inside) < len(shapes):
        better = " The candidate could land with no predicate."
    elif search and search.objection is None and (objection or search.improved > wins):
        better = f" The search found a better predicate. {_describe_region(search)}"
    where = f"Where {predicate.text}"
    if objection is None:
        reason = f"{where}: {_describe_wins(inside)}.{better}"
        return LandingVerdict("land, for this region", reason, predicate.text, search)
    reason = f"{where}: {objection}.{better or _no_region(shapes, search)}"
    return LandingVerdict("do not land", reason, None, search)


def _objection(shapes: Sequence[Judged]) -> str | None:
    """Why the candidate should not be used for all of these shapes, or None if it should."""
    if not shapes:
        return "No shape meets that condition"
    wins = [shape for shape in shapes if shape.won]
    objections = []
    if lost := [shape for shape in shapes if shape.lost]:
        worst = min((shape.observed for shape in lost), key=lambda each: each.speedup or 0)
        outcome = worst.failure or f"{worst.speedup:.3f}×"
        objections.append(
            f"{len(lost)} of {len(shapes)} shapes lost, the worst being {worst.shape} ({outcome})"
        )
    elif untried := sum(shape.excluded for shape in shapes):
        objections.append(f"The candidate was not tried on {untried} of {len(shapes)} shapes")
    if len(wins) == 1:
        win = wins[0].observed
        objections.append(f"One isolated win ({win.shape}, {win.speedup:.3f}×) is not a region")
    elif not wins:
        objections.append("No shape improved")
    elif not objections and geomean(shape.observed.speedup or 1 for shape in shapes) <= 1:
        objections.append("Small losses on the other shapes outweigh the wins")
    return ". ".join(objections) or None


def _describe_wins(shapes: Sequence[Judged]) -> str:
    wins = sum(shape.won for shape in shapes)
    return f"{wins} of {len(shapes)} shapes improved, and none regressed"


def _describe_region(region: Region) -> str:
    return (
        f"Where {region.predicate}, {region.improved} of {region.shapes} shapes improved and none "
        f"regressed; {region.held_out} of them were held out of the search."
    )


def _no_region(shapes: Sequence[Judged], search: Region | None) -> str:
    """Explains why no region is offered. The text is empty or begins with a space."""
    if search is not None:
        return f" The best predicate, {search.predicate}, fails: {search.objection}."
    if sum(shape.won for shape in shapes) < 2 or not any(shape.excluded for shape in shapes):
        return ""
    if not any(shape.observed.fields for shape in shapes):
        return " The shapes have no fields in which to look for a region."
    return " No simple predicate sets the wins apart."
