"""Searches for the broadest simple predicate with no regression, and tests it on unseen shapes.

Among thousands of predicates, some fit any scatter of wins. So a third of the shapes has no part in
the search, and the predicate must hold there too. In a short list that can happen by luck as well,
so the predicate must also beat those found after shuffling the results among the shapes.

Sets of shapes are integers, a bit for each.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tunecamp.compare.standing import Judged
from tunecamp.judge.stats import geomean

_LEAST_WINS = 2
_HELD_OUT_WINS = 3
_BEYOND_LUCK_WINS = 5
_SHUFFLES = 200
_LUCK = 0.1
_MAX_THRESHOLDS = 128
_VECTOR_WIDTHS = (16, 8, 4, 2)
"""A tie goes to the first, so no region takes in an alignment that was never timed."""


@dataclass(frozen=True)
class Region:
    predicate: str
    shapes: int
    improved: int
    held_out: int
    objection: str | None
    """Why it cannot be trusted."""


@dataclass(frozen=True)
class _Condition:
    field: str
    operator: str
    value: int | str
    members: int

    def __str__(self) -> str:
        return f"{self.field} {self.operator} {self.value!r}{' == 0' * (self.operator == '%')}"


def find_region(shapes: Sequence[Judged]) -> Region | None:
    """None if no one or two conditions set two wins apart from the losses."""
    shapes = sorted(shapes, key=_place)  # So that the file's order changes nothing.
    wins, barred = _bits(s.won for s in shapes), _bits(s.barred for s in shapes)
    held = _held_out(shapes)
    seen = ~held & ((1 << len(shapes)) - 1)
    found = _broadest(_conditions(shapes, seen & ~barred), wins & seen, barred & seen, seen)
    if not found:
        return None
    objection = _objection(shapes, _members(found) & held, wins & held, barred)
    held_out = (_members(found) & held).bit_count()
    if objection is None:
        found = _widened(found, list(_conditions(shapes, ~barred)), barred)
        objection = _small_losses(shapes, _members(found))
    members = _members(found)
    if (members & wins & held).bit_count() < _BEYOND_LUCK_WINS:
        objection = objection or _luck(shapes, ((members & wins).bit_count(), -len(found)))
    text = " and ".join(map(str, sorted(found, key=lambda c: (c.field, c.operator == "<="))))
    return Region(text, members.bit_count(), (members & wins).bit_count(), held_out, objection)


def _place(shape: Judged) -> tuple[list[int], str]:
    sizes = [value for _, value in sorted(shape.observed.fields.items()) if isinstance(value, int)]
    return sizes, shape.observed.shape


def _held_out(shapes: Sequence[Judged]) -> int:
    """Every third of the wins, of the losses and of the rest."""
    kinds: dict[tuple[bool, bool], list[int]] = {}
    for index, shape in enumerate(shapes):
        kinds.setdefault((shape.won, shape.barred), []).append(index)
    # Each kind's ends stay in the search, so that a short list still shows its extent.
    return sum(1 << index for indices in kinds.values() for index in indices[1:-1:3])


def _conditions(shapes: Sequence[Judged], among: int) -> Iterator[_Condition]:
    """Bounds lie on the values of `among`, so none reaches into a gap where nothing was timed."""
    fields = [shape.observed.fields for shape in shapes]
    sources = [each for index, each in enumerate(fields) if among >> index & 1]
    multiples = []
    for name in sorted({name for each in fields for name in each}):
        values = {each[name] for each in sources if name in each}
        for word in sorted(value for value in values if isinstance(value, str)):
            yield _Condition(name, "==", word, _bits(each.get(name) == word for each in fields))
        sizes = sorted(value for value in values if isinstance(value, int))
        column = np.array([v if isinstance(v := f.get(name), int) else math.nan for f in fields])
        for size in dict.fromkeys(sizes[:: 1 + len(sizes) // _MAX_THRESHOLDS] + sizes[-1:]):
            yield _Condition(name, ">=", size, _bits(column >= size))
            yield _Condition(name, "<=", size, _bits(column <= size))
            yield _Condition(name, "==", size, _bits(column == size))
        for width in _VECTOR_WIDTHS:
            if len({size for size in sizes if size % width == 0}) > 1:
                multiples.append(_Condition(name, "%", width, _bits(column % width == 0)))
    yield from multiples  # Last, so that a bound which does as well is preferred.


def _broadest(
    conditions: Iterable[_Condition],
    wins: int,
    barred: int,
    seen: int,
    least: tuple[int, int] = (_LEAST_WINS, -2),
) -> Sequence[_Condition]:
    """Most wins; then fewest conditions; then most shapes. `least` is the merit to reach."""
    conditions = sorted(conditions, key=lambda condition: -(condition.members & wins).bit_count())
    best: Sequence[_Condition] = ()
    best_merit = (*least, 0)
    for index, condition in enumerate(conditions):
        if (condition.members & wins).bit_count() < best_merit[0]:
            break  # A second condition can only take wins away.
        pairs = ((other, condition) for other in conditions[:index])
        for choice in itertools.chain([(condition,)], pairs):
            if not (members := _members(choice) & seen) & barred:
                merit = ((members & wins).bit_count(), -len(choice), members.bit_count())
                if merit > best_merit:
                    best, best_merit = choice, merit
    return best


def _objection(shapes: Sequence[Judged], inside: int, held_wins: int, barred: int) -> str | None:
    if losses := inside & barred:
        shape = shapes[losses.bit_length() - 1]
        fate = shape.standing if shape.lost else "was not tried"
        return f"the held-out shape {shape.observed.shape} {fate}"
    if not held_wins:
        return "two wins are too few to hold one out; time more shapes in and near it"
    won = (inside & held_wins).bit_count()
    if won < (needed := min(_HELD_OUT_WINS, held_wins.bit_count())):
        return f"it holds {won} of the held-out wins, and needs {needed}"
    return None


def _small_losses(shapes: Sequence[Judged], members: int) -> str | None:
    inside = (shape.observed for index, shape in enumerate(shapes) if members >> index & 1)
    gain = geomean(each.speedup or 1 for each in inside)
    return "small losses inside it outweigh the wins" if gain <= 1 else None


def _luck(shapes: Sequence[Judged], merit: tuple[int, int]) -> str | None:
    """Luck is ruled out if wins clearly outnumber losses, or if shuffles seldom match `merit`."""
    from scipy.special import bdtr

    won, lost = sum(s.won for s in shapes), sum(s.lost for s in shapes)
    if bdtr(lost, won + lost, 0.5) <= _LUCK:
        return None
    every = (1 << len(shapes)) - 1
    conditions = {each.members: each for each in _conditions(shapes, every)}.values()
    results, chance, matched = [(s.won, s.barred) for s in shapes], random.Random(0), 0
    for _ in range(_SHUFFLES):
        chance.shuffle(results)
        wins, barred = map(_bits, zip(*results, strict=True))
        matched += bool(_broadest(conditions, wins, barred, every, merit))
        if matched > _LUCK * _SHUFFLES:
            return "with so few wins, luck often gives one as good; time more shapes in and near it"
    return None


def _widened(
    found: Sequence[_Condition], conditions: Sequence[_Condition], barred: int
) -> list[_Condition]:
    """Moves each bound out over the held-out shapes next to it, as far as none of them lost."""
    widened = list(found)
    for index, own in enumerate(found):
        others = _members(widened[:index] + widened[index + 1 :])
        looser = [
            condition
            for condition in conditions
            if (condition.field, condition.operator) == (own.field, own.operator)
            and not own.members & ~condition.members
            and not condition.members & others & barred
        ]
        widened[index] = max([own, *looser], key=lambda c: (c.members & others).bit_count())
    return widened


def _members(conditions: Iterable[_Condition]) -> int:
    members = -1
    for condition in conditions:
        members &= condition.members
    return members


def _bits(truths: Iterable[bool]) -> int:
    array = truths if isinstance(truths, np.ndarray) else np.fromiter(truths, bool)
    return int.from_bytes(np.packbits(array, bitorder="little").tobytes(), "little")
