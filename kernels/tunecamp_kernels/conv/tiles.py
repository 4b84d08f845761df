"""The tunable parameters of an implicit GEMM."""

from __future__ import annotations

from typing import Any, NamedTuple

from tunecamp.family import Config, Value, for_backend
from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import check_choice

PATCH_PATHS = ("patch", "pingpong")
PATHS = ("gather", "narrow", *PATCH_PATHS)
SPACE_TO_DEPTH = 2
"""A value of PACK."""


class Tiles(NamedTuple):
    """A config, with defaults for what a donor leaves out. Fields are named as in tables."""

    BLOCK_M: int = 64
    """Output pixels in a tile."""
    BLOCK_N: int = 64
    """Output channels in a tile."""
    BLOCK_K: int = 32
    """Terms of the reduction in one step."""
    GROUP_SIZE_M: int = 8
    SPLIT_K: int = 1
    """Programs that share one tile's reduction."""
    PATH: str = "gather"
    PACK: int = 0
    """1 to pack an input first that is NCHW, or whose channels are no multiple of 8.

    2 also moves the pixels of a stride into the channels, where that applies and patches are read.
    """
    num_warps: int = 4
    num_stages: int = 2
    options: tuple[tuple[str, Value], ...] = ()
    """Further compile options, such as `waves_per_eu`."""

    @classmethod
    def of(cls, config: Config, device: Device) -> Tiles:
        given: dict[str, Any] = for_backend(config, device.backend)
        known = {name: given.pop(name) for name in cls._fields[:-1] if name in given}
        tiles = cls(**known, options=tuple(given.items()))
        check_choice("PATH", tiles.PATH, PATHS)
        return tiles

    @property
    def reads_patches(self) -> bool:
        """Whether the path is `patch`, or its variant with two consumers."""
        return self.PATH in PATCH_PATHS

    @property
    def config(self) -> dict[str, Value]:
        config = self._asdict()
        del config["options"]
        return config | dict(self.options)
