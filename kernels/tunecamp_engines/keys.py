"""Chooses the keys of a table that stands for what an engine does today.

An engine gives a batch size the entry with the nearest key. Its heuristic, or a table with other
keys, changes from one config to the next at other sizes than the midpoints of the usual keys. A
table with only those keys would therefore change the config of some sizes before anything was
tuned, and nothing would have measured that change.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
"""The keys of the tables that the engines' own scripts write."""


def nearest(keys: Iterable[int], m: int) -> int:
    """The key that the engines' loaders choose for a batch size. A tie goes to the earlier key."""
    return min(keys, key=lambda key: abs(key - m))


def table_entries(
    shipped: Iterable[int], wanted: Iterable[int], config_at: Callable[[int], T]
) -> dict[int, T]:
    """The configs at the shipped, the usual and the wanted keys, and at any more that are needed.

    A table of these entries gives `config_at(m)` for every size `m` up to twice the largest of the
    first three kinds of key. If the shipped keys are enough, they keep their order.
    """
    own = list(dict.fromkeys(shipped))
    keys = sorted({*own, *BATCH_SIZES, *wanted})
    config_at = cache(config_at)
    spans = pairwise([*keys, 2 * keys[-1]])
    changes = [m for low, high in spans for m in _changes(low, high, config_at)]
    if len(own) == len(keys) and not _misplaced(own, changes):
        keys = own
    while misplaced := _misplaced(keys, changes):
        keys = sorted({*keys, *misplaced, *(m + 1 for m in misplaced)})
    return {m: config_at(m) for m in keys}


def _changes(low: int, high: int, config_at: Callable[[int], object]) -> Iterator[int]:
    """Finds by bisection each size in a range whose config differs from that of the next size."""
    if config_at(low) == config_at(high):
        return
    if high == low + 1:
        yield low
    else:
        yield from _changes(low, middle := (low + high) // 2, config_at)
        yield from _changes(middle, high, config_at)


def _misplaced(keys: Sequence[int], changes: Iterable[int]) -> list[int]:
    """The sizes after which the config changes, though the next size has the same key."""
    return [m for m in changes if nearest(keys, m) == nearest(keys, m + 1)]
