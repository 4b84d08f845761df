"""Searches for the broadest simple predicate with no regression, and tests it on unseen shapes.

Among thousands of predicates, some fit any scatter of wins. So a third of the shapes has no part in
the search, and the predicate must hold there too. In a short list that can happen by luck as well,
so the predicate must also beat those found after shuffling the results among the shapes.

For speed, a set of shapes is an integer in which bit i stands for shape i.
"""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tunecamp.compare.status import Judged
from tunecamp.judge.stats import geomean

_LEAST_WINS = 2
_HELD_OUT_WINS = 3
_BEYOND_LUCK_WINS = 5
_SHUFFLES = 200
_LUCK = 0.1
_MAX_THRESHOLDS = 128
_VECTOR_WIDTHS = (16, 8, 4, 2)
"""The multiples to test for. Ties go to the widest, so no untimed alignment joins a region."""


@dataclass(frozen=True)
class Region:
    """A predicate, with counts of the shapes inside it: all, improved, and held out."""

    predicate: str
    shapes: int
    improved: int
    held_out: int
    objection: str | None
    """Why the region cannot be trusted, or None if it can."""


@dataclass(frozen=True)
class _Condition:
    """A test of one field. `members` is the set of shapes that pass it."""

    field: str
    operator: str
    value: int | str
    members: int

    def __str__(self) -> str:
        return f"{self.field} {self.operator} {self.value!r}{' == 0' * (self.operator == '%')}"


def find_region(shapes: Sequence[Judged]) -> Region | None:
    """Finds the best predicate of one or two conditions, and tests it.

    Returns None if no such predicate holds two wins without a loss.
    """
    shapes = sorted(shapes, key=_sort_key)  # The order of the input must not matter.
    wins, excluded = _bits(s.won for s in shapes), _bits(s.excluded for s in shapes)
    held = _held_out(shapes)
    seen = ~held & ((1 << len(shapes)) - 1)
    found = _broadest(_conditions(shapes, seen & ~excluded), wins & seen, excluded & seen, seen)
    if not found:
        return None
    objection = _objection(shapes, _members(found) & held, wins & held, excluded)
    held_out = (_members(found) & held).bit_count()
    if objection is None:
        found = _widened(found, list(_conditions(shapes, ~excluded)), excluded)
        objection = _small_losses(shapes, _members(found))
    members = _members(found)
    if (members & wins & held).bit_count() < _BEYOND_LUCK_WINS:
        objection = objection or _luck(shapes, ((members & wins).bit_count(), -len(found)))
    text = " and ".join(map(str, sorted(found, key=lambda c: (c.field, c.operator == "<="))))
    return Region(text, members.bit_count(), (members & wins).bit_count(), held_out, objection)


def _sort_key(shape: Judged) -> tuple[list[int], str]:
    sizes = [value for _, value in sorted(shape.observed.fields.items()) if isinstance(value, int)]
    return sizes, shape.observed.shape


def _held_out(shapes: Sequence[Judged]) -> int:
    """The shapes kept out of the search: every third of the wins, of the losses and of the rest."""
    kinds: dict[tuple[bool, bool], list[int]] = {}
    for index, shape in enumerate(shapes):
        kinds.setdefault((shape.won, shape.excluded), []).append(index)
    # The first and last of each kind stay in the search, so that it sees their whole range.
    return sum(1 << index for indices in kinds.values() for index in indices[1:-1:3])


def _conditions(shapes: Sequence[Judged], among: int) -> Iterator[_Condition]:
    """Yields every condition that the search may use.

    Bounds are values that the shapes in `among` have, so none reaches into an untimed gap.
    """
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
    yield from multiples  # These come last, so that an equally good bound is preferred.


def _broadest(
    conditions: Iterable[_Condition],
    wins: int,
    excluded: int,
    seen: int,
    least: tuple[int, int] = (_LEAST_WINS, -2),
) -> Sequence[_Condition]:
    """The best one or two conditions that hold no excluded shape among those `seen`.

    The best have the most wins, then the fewest conditions, and then the most shapes. `least` is
    the score to reach, as the number of wins and the negated number of conditions.
    """
    conditions = sorted(conditions, key=lambda condition: -(condition.members & wins).bit_count())
    best: Sequence[_Condition] = ()
    best_score = (*least, 0)
    for index, condition in enumerate(conditions):
        if (condition.members & wins).bit_count() < best_score[0]:
            break  # A second condition can only take wins away.
        pairs = ((other, condition) for other in conditions[:index])
        for choice in itertools.chain([(condition,)], pairs):
            if not (members := _members(choice) & seen) & excluded:
                score = ((members & wins).bit_count(), -len(choice), members.bit_count())
                if score > best_score:
                    best, best_score = choice, score
    return best


def _objection(shapes: Sequence[Judged], inside: int, held_wins: int, excluded: int) -> str | None:
    """Why the held-out shapes `inside` the region do not confirm it, or None if they do."""
    if losses := inside & excluded:
        shape = shapes[losses.bit_length() - 1]
        outcome = shape.status if shape.lost else "was not tried"
        return f"the held-out shape {shape.observed.shape} {outcome}"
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


def _luck(shapes: Sequence[Judged], score: tuple[int, int]) -> str | None:
    """An objection if a region with this score could well have arisen by chance.

    Chance is ruled out if wins clearly outnumber losses, or if shuffled results seldom give a
    region that scores as well.
    """
    from scipy.special import bdtr

    won, lost = sum(s.won for s in shapes), sum(s.lost for s in shapes)
    if bdtr(lost, won + lost, 0.5) <= _LUCK:
        return None
    every = (1 << len(shapes)) - 1
    conditions = {each.members: each for each in _conditions(shapes, every)}.values()
    results, chance, matched = [(s.won, s.excluded) for s in shapes], random.Random(0), 0
    for _ in range(_SHUFFLES):
        chance.shuffle(results)
        wins, excluded = map(_bits, zip(*results, strict=True))
        matched += bool(_broadest(conditions, wins, excluded, every, score))
        if matched > _LUCK * _SHUFFLES:
            return "with so few wins, luck often gives one as good; time more shapes in and near it"
    return None


def _widened(
    found: Sequence[_Condition], conditions: Sequence[_Condition], excluded: int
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
            and not condition.members & others & excluded
        ]
        widened[index] = max([own, *looser], key=lambda c: (c.members & others).bit_count())
    return widened


def _members(conditions: Iterable[_Condition]) -> int:
    """The set of shapes that pass all the conditions."""
    members = -1
    for condition in conditions:
        members &= condition.members
    return members


def _bits(truths: Iterable[bool]) -> int:
    """The set of the positions at which `truths` is true."""
    array = truths if isinstance(truths, np.ndarray) else np.fromiter(truths, bool)
    return int.from_bytes(np.packbits(array, bitorder="little").tobytes(), "little")
