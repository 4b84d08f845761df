"""The configs of one GEMM: the grid to search, which of them can work, and their neighbours."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunecamp.family import Config
from tunecamp_engines.engine import Gpu
from tunecamp_engines.layer import Layer

M, N, K, GROUP = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M"
WARPS, STAGES = "num_warps", "num_stages"

_NVIDIA_GRID = {
    M: [16, 32, 64, 128, 256],
    N: [32, 64, 128, 256],
    K: [64, 128, 256],
    GROUP: [1, 16, 32, 64],
    WARPS: [4, 8],
    STAGES: [2, 3, 4, 5],
}
"""The 1,920 configs that the engines' own tuning scripts try."""
_AMD_GRID = {
    M: [16, 32, 64, 128, 256],
    N: [16, 32, 64, 128, 256],
    K: [32, 64, 128, 256],
    GROUP: [1, 4, 8, 16, 32],
    WARPS: [1, 2, 4, 8],
    STAGES: [2],
    "waves_per_eu": [0, 2],
}
_DEEPER_STAGES = (6, 8)
"""Small batches wait for memory, and often do best at the grid's last depth. A climb may go on."""
_AMD_OPTIONS = ("kpack", "matrix_instr_nonkdim")
_STEPS: Sequence[Mapping[str, int]] = (
    *({name: 1} for name in (N, K, STAGES, WARPS, GROUP, "waves_per_eu")),
    # These keep the shared memory, and the registers of a thread, about as they are.
    {K: 1, STAGES: -1},
    {N: 1, K: -1},
    {N: 1, WARPS: 1},
)
"""The changes that lead to a tile's neighbours, in steps of the grid. Each also goes backwards."""
_REGISTERS = 256
_POPULAR = 6


class Tiles:
    """The configs that suit one GPU and one quantisation block."""

    def __init__(
        self, gpu: Gpu, fp8: bool, block_shape: Sequence[int], shipped: Iterable[Path]
    ) -> None:
        """`shipped` are the engine's tables for the same number formats, on any card."""
        self._amd = gpu.backend == "hip"
        self._gpu, self._element_bytes = gpu, 1 if fp8 else 2
        self.grid = dict(_AMD_GRID if self._amd else _NVIDIA_GRID)
        self._block_k = block_shape[1] if block_shape else None
        if self._block_k:
            self.grid[K] = [k for k in self.grid[K] if k <= self._block_k] or [self._block_k]
        self._steps = self.grid | (
            {} if self._amd else {STAGES: [*self.grid[STAGES], *_DEEPER_STAGES]}
        )
        self._shipped = shipped
        self._counts: dict[int, Counter[tuple[int, ...]]] | None = None

    def objection(self, config: Config, also_known: Iterable[str]) -> str | None:
        """Says why a config is wrong or cannot be fast, if so."""
        known = {*self.grid, *also_known, "num_ctas", *(_AMD_OPTIONS if self._amd else ())}
        if unknown := config.keys() - known:
            return f"the kernel takes no {min(unknown)} on this GPU"
        sizes = {name: config.get(name) for name in (M, N, K, GROUP)} | {
            WARPS: config.get(WARPS, 4)
        }
        if wrong := [name for name, size in sizes.items() if type(size) is not int or size < 1]:
            return f"its {wrong[0]} is not a whole number above 0"
        if self._block_k and self._block_k % config[K]:
            return f"{K} does not divide the quantisation block"
        threads = config.get(WARPS, 4) * (64 if self._amd else 32)
        if config[M] * config[N] >= _REGISTERS * threads * (2 if self._amd else 1):
            return "its accumulator alone would fill the registers"
        # On NVIDIA, Triton keeps both operands' tiles in shared memory for all stages but one, or
        # for all of them. Tiles that are far too large would also take longest to compile.
        stages = config.get(STAGES, 3)
        if self._gpu.backend == "cuda" and type(stages) is int:
            stage_bytes = (config[M] + config[N]) * config[K] * self._element_bytes
            if (stages - 1) * stage_bytes > self._gpu.shared_bytes:
                return "its stages would not fit in shared memory"
        return None

    def within_block(self, config: Config) -> dict[str, Any]:
        """The config with a `BLOCK_SIZE_K` that is no deeper than the quantisation block.

        Many of vLLM's MoE entries have a deeper one, which its launcher cuts down in the same way.
        """
        if self._block_k and config.get(K, 0) > self._block_k:
            return {**config, K: self._block_k}
        return dict(config)

    def complete(self, config: Config) -> dict[str, Any]:
        """The config as it is launched, with Triton's defaults written out."""
        defaults = {WARPS: 4, STAGES: 2 if self._amd else 3}
        written_out = {name: config.get(name, value) for name, value in defaults.items()}
        return self.within_block(config) | written_out

    def heights(self, layer: Layer) -> list[int]:
        """The values of BLOCK_SIZE_M around the number of tokens that an expert gets."""
        values, tokens = self.grid[M][:-1], layer.tokens_per_expert
        fitting = [m for m in values if 0.7 * tokens <= m <= 4 * tokens]
        return fitting or (values[:1] if tokens < values[0] else values[-2:])

    def popular(self, height: int) -> list[dict[str, Any]]:
        """The tiles with this BLOCK_SIZE_M that the engine ships most often for this vendor."""
        if self._counts is None:
            self._counts = self._count_shipped()
        shapes = [shape for shape, _ in self._counts[height].most_common(_POPULAR)]
        first = {name: values[0] for name, values in self.grid.items()}
        return [
            first | {M: height} | dict(zip((N, K, WARPS, STAGES), shape, strict=True))
            for shape in shapes
        ]

    def neighbours(self, config: Config) -> Iterator[dict[str, Any]]:
        """The other tiles of the same height that are near the config, or else popular."""
        for step in _STEPS:
            for sign in (1, -1):
                yield from self.moved(config, {name: sign * by for name, by in step.items()})
        for tile in self.popular(config[M]):
            yield {**config, **tile, GROUP: config[GROUP]}

    def moved(self, config: Config, step: Mapping[str, int]) -> Iterator[dict[str, Any]]:
        """Yields the config with these parameters at their next higher or lower values, if any."""
        changed = {}
        for name, sign in step.items():
            beyond = [v for v in self._steps.get(name, ()) if (v - config.get(name, 0)) * sign > 0]
            if not beyond:
                return
            changed[name] = min(beyond) if sign > 0 else max(beyond)
        yield {**config, **changed}

    def _count_shipped(self) -> dict[int, Counter[tuple[int, ...]]]:
        counts: dict[int, Counter[tuple[int, ...]]] = defaultdict(Counter)
        vendor = "device_name=AMD" if self._amd else "device_name=NVIDIA"
        for file in sorted(file for file in self._shipped if vendor in file.name):
            for config in map(self.within_block, entries_of(file).values()):
                if all(config.get(name) in self.grid[name] for name in (M, N, K, WARPS, STAGES)):
                    counts[config[M]][config[N], config[K], config[WARPS], config[STAGES]] += 1
        return counts


def entries_of(file: Path) -> dict[int, Config]:
    """The configs of a shipped table by M. They are only hints, so a broken file gives none."""
    with suppress(OSError, ValueError):
        entries = json.loads(file.read_bytes()).items()
        return {int(m): config for m, config in entries if isinstance(config, dict)}
    return {}
