"""`conv_1x1` with its pruning turned inside out: only what it rules out is searched."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tunecamp.family import Config, Problem
from tunecamp_kernels.conv.implicit_gemm import fit
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import current_device
from tunecamp_kernels.families.direct import Conv1x1

_ORDINARY = Conv1x1()


@functools.cache
def _never_launched(problem: Problem) -> set[Tiles]:
    """A config for each launch that no eligible config amounts to."""
    device, layer = current_device(), _ORDINARY.layer(problem)
    eligible, ruled_out = set(), dict[Tiles, Tiles]()
    for grid in _ORDINARY.scope.grids():
        axes = (each if isinstance(each, tuple) else [each] for each in grid.values())
        for values in itertools.product(*axes):
            config = dict(zip(grid, values, strict=True))
            tiles = Tiles.of(config, device)
            launch = fit(layer, tiles, device).tiles
            if not _ORDINARY.skip(problem, config):
                eligible.add(launch)
            elif launch.PATH == tiles.PATH:  # A path that falls back is no config of the space.
                ruled_out.setdefault(launch, tiles)
    return {tiles for launch, tiles in ruled_out.items() if launch not in eligible}


class Pruned(Conv1x1):
    def skip(self, problem: Problem, config: Config) -> str | None:
        wanted = Tiles.of(config, current_device()) in _never_launched(problem)
        return None if wanted else "another config makes the same launch, or it is not pruned"

    def suggest(self, problem: Problem) -> Sequence[Config]:
        return ()


FAMILIES = [Pruned()]
