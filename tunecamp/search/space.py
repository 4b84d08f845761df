"""A family's search space: its configs in a fixed random order, and each one's neighbours."""

import bisect
import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tunecamp.errors import InputError, suggestion
from tunecamp.family import Config, Grid, Value, for_backend
from tunecamp.jobs import config_id
from tunecamp.values import grid_values

MAX_CONFIGS = 100_000
_FARTHEST_NEIGHBOUR = 2
_FEWEST_NEIGHBOURS = 8
LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas")
"""Triton's own options, which a user may set even if the family's space does not list them."""

Grids = list[dict[str, list[Value]]]
"""A union of grids. Each grid stands for every combination of its parameters' values."""
Positions: TypeAlias = NDArray[np.int32]
"""A row for each of some configs, which says where its values lie among those of a space."""


def overridden(grids: Grids, override: Grid | Sequence[Grid] | None) -> Grids:
    """Applies a campaign file's `[space]` setting to a family's grids.

    A single table replaces its parameters' values in the grids that have them, and adds a new
    parameter to every grid. A list of tables replaces the grids altogether.
    """
    if override is None:
        return grids
    known = dict.fromkeys([*(name for grid in grids for name in grid), *LAUNCH_OPTIONS])
    tables = [override] if isinstance(override, Mapping) else override
    lists = [{name: grid_values(values) for name, values in table.items()} for table in tables]
    for name, values in (item for table in lists for item in table.items()):
        # `for_backend` drops any backend's own compile option, and those are always allowed.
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
    """Every config of some grids, in a seeded random order.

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
        self._axes = {
            name: sorted({_sort_key(value) for grid in grids for value in grid.get(name, ())})
            for name in dict.fromkeys(name for grid in grids for name in grid)
        }
        self._neighbours: dict[tuple[int, ...], list[int]] = {}
        self._positions = np.array([self._position(config) for config in self.configs], np.int32)
        self._position_by_id = dict(zip(self.ids, self._positions, strict=True))
        # Names have no order, so any two of them are one step apart.
        self._most_steps = np.array(
            [len(axis) if axis and axis[0][0] < math.inf else 1 for axis in self._axes.values()],
            np.int32,
        )

    @property
    def parameters(self) -> list[str]:
        return list(self._axes)

    def neighbours(self, config: Config) -> list[int]:
        """The indices of the configs that are at most two steps from `config`, nearest first.

        A space that lists whole configs has few that are so close, so the nearest eight always
        count.
        """
        if not self._positions.size:
            return []
        if (key := tuple(self._position(config))) not in self._neighbours:
            steps = self.steps(np.array([key], np.int32), self._positions)[0]
            count = max(_FEWEST_NEIGHBOURS, int(np.count_nonzero(steps <= _FARTHEST_NEIGHBOUR)))
            self._neighbours[key] = np.argsort(steps, kind="stable")[:count].tolist()
        return self._neighbours[key]

    def positions(self, by_id: Mapping[str, Config]) -> Positions:
        """The positions of the configs, which need not be in the space."""
        for key in [key for key in by_id if key not in self._position_by_id]:
            self._position_by_id[key] = np.array(self._position(by_id[key]), np.int32)
        return np.array([self._position_by_id[key] for key in by_id])

    def steps(
        self, starts: Positions, ends: Positions, *, metric: bool = False
    ) -> NDArray[np.int32]:
        """The number of steps from each of some positions to each of some others.

        A step changes one parameter to its next value, or adds or removes a parameter. That makes
        an absent parameter a short cut between distant values, on which no correlation between
        configs can be built. With `metric`, it lies one step off the middle of its values instead.
        """
        ours, theirs = starts.T[:, :, None], np.ascontiguousarray(ends.T)[:, None, :]
        most = self._most_steps[:, None, None]
        if_present = np.minimum(np.abs(ours - theirs), most)
        if_absent = 1 + np.abs(np.maximum(ours, theirs) - most // 2) * (most > 1) if metric else 1
        each = np.where((ours < 0) != (theirs < 0), if_absent, if_present)
        total: NDArray[np.int32] = each.sum(axis=0)
        return total

    def _position(self, config: Config) -> list[int]:
        """For each parameter, the index of the config's value among the space's, or -1 if absent.

        A donor's value may not be in the space. It then gets the index at which it would sort.
        """
        return [
            min(bisect.bisect_left(axis, _sort_key(config[name])), len(axis) - 1)
            if name in config
            else -1
            for name, axis in self._axes.items()
        ]


def _sort_key(value: object) -> tuple[float, str]:
    """Orders numbers by size, tiles such as [8, 32] by their product, and other values last."""
    if isinstance(value, list) and all(isinstance(each, int | float) for each in value):
        return math.prod(value), str(value)
    return (value, "") if isinstance(value, int | float) else (math.inf, str(value))
