"""A family's search space: its configs, a fixed random order of them, and who is next to whom."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Mapping, Sequence

import numpy as np

from tunecamp.errors import InputError, suggestion
from tunecamp.family import Config, Grid, Value, for_backend
from tunecamp.store.state import config_id
from tunecamp.values import grid_values

MAX_CONFIGS = 100_000
_FARTHEST_NEIGHBOUR = 2
_FEWEST_NEIGHBOURS = 8
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas")

Grids = list[dict[str, list[Value]]]


def overridden(grids: Grids, override: Grid | Sequence[Grid] | None) -> Grids:
    """One table replaces those parameters' values in every grid; a list replaces the grids."""
    if override is None:
        return grids
    known = dict.fromkeys([*(name for grid in grids for name in grid), *_LAUNCH_OPTIONS])
    tables = [override] if isinstance(override, Mapping) else override
    lists = [{name: grid_values(values) for name, values in table.items()} for table in tables]
    for name, values in (item for table in lists for item in table.items()):
        if name not in known and for_backend({name: 0}, "none"):
            raise InputError(f"there is no parameter '{name}'.", suggestion(name, known))
        if not values:
            raise InputError(f"'{name}' has no values.", "Give it at least one.")
    if not isinstance(override, Mapping):
        return lists
    anywhere = {name for grid in grids for name in grid}
    return [
        grid | {name: v for name, v in lists[0].items() if name in grid or name not in anywhere}
        for grid in grids
    ]


class Space:
    """Configs are known by their index in `configs`, whose order is random but seeded.

    Every shape samples and breaks ties in that one order, so shapes tend to try the same configs
    and share their binaries.
    """

    def __init__(self, grids: Grids, backend: str, seed: int) -> None:
        if (size := sum(math.prod(map(len, grid.values())) for grid in grids)) > MAX_CONFIGS:
            raise InputError(
                f"the space has {size:,} configs, and at most {MAX_CONFIGS:,} are allowed.",
                "List fewer values under [space].",
            )
        configs = (
            for_backend(dict(zip(grid, values, strict=True)), backend)
            for grid in grids
            for values in itertools.product(*grid.values())
        )
        self.configs: list[Config] = list({config_id(c): c for c in configs}.values())
        random.Random(seed).shuffle(self.configs)
        self.ids = [config_id(config) for config in self.configs]
        self._axes: dict[str, list[Value]] = {}
        for name in dict.fromkeys(name for grid in grids for name in grid):
            values = {_rank(value): value for grid in grids for value in grid.get(name, ())}
            self._axes[name] = sorted(values.values(), key=_rank)
        self._places = np.array([self._place(config) for config in self.configs])

    @property
    def parameters(self) -> list[str]:
        return list(self._axes)

    def neighbours(self, config: Config) -> list[int]:
        """The configs that are at most two steps from `config`, nearest first.

        A step moves one parameter to its next value, or adds or removes one. A list of whole
        configs has few so close, so the nearest eight always count.
        """
        if not self._places.size:
            return []
        place, places = np.array(self._place(config)), self._places
        steps = np.where((places < 0) != (place < 0), 1, np.abs(places - place)).sum(axis=1)
        count = max(_FEWEST_NEIGHBOURS, int(np.count_nonzero(steps <= _FARTHEST_NEIGHBOUR)))
        return [int(index) for index in np.argsort(steps, kind="stable")[:count]]

    def _place(self, config: Config) -> list[int]:
        """A value that is not on its axis, as a donor's may be, stands where it would sort."""
        return [
            min(sum(_rank(v) < _rank(config[name]) for v in axis), len(axis) - 1)
            if name in config
            else -1
            for name, axis in self._axes.items()
        ]


def _rank(value: object) -> tuple[float, str]:
    """Numbers go by size, and so do tiles such as [8, 32], by their number of elements."""
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        return math.prod(value), str(value)
    return (value, "") if isinstance(value, int | float) else (math.inf, str(value))
