"""How a campaign searches, times and accepts. Each class is one table of a campaign file.

docs/campaign-file.md describes every key.
"""

from dataclasses import dataclass
from typing import Literal

from tunecamp.codec import require
from tunecamp.jobs import Cache, Spacing


@dataclass(frozen=True)
class Search:
    """The `[search]` table, which says how the sweep looks for candidates."""

    strategy: Literal["race", "climb", "protocol", "exhaustive"] = "race"
    coarse_shapes: int = 5
    finalists: int = 4
    sample: int = 32
    refine_steps: int = 2
    neighbours: int = 8
    seed: int = 0

    def __post_init__(self) -> None:
        for key in ("coarse_shapes", "finalists", "sample", "neighbours"):
            require(getattr(self, key) >= 1, key, "must be at least 1")
        require(self.refine_steps >= 0, "refine_steps", "must not be negative")


@dataclass(frozen=True)
class Timing:
    """The `[timing]` table, which says how calls are timed and how long to wait for them."""

    mode: Literal["auto", "graph", "spin", "eager"] = "auto"
    cache: Cache = "warm"
    spacing: Spacing | None = None
    """None means "apart", except when resuming records whose calls were timed back to back."""
    rounds: int = 8
    max_rounds: int = 64
    """On a noisy machine the number of rounds is doubled, but never beyond this."""
    compile_timeout_s: float = 120.0
    launch_timeout_s: float = 60.0
    patience_s: float = 60.0
    compile_workers: int | None = None
    torch_shapes: int = 4

    def __post_init__(self) -> None:
        for key in ("rounds", "max_rounds"):
            rounds = getattr(self, key)
            require(2 <= rounds <= 10_000 and rounds % 2 == 0, key, "must be even, from 2 to 10000")
        for key in ("compile_timeout_s", "launch_timeout_s"):
            require(0 < getattr(self, key) <= 86_400, key, "must be above 0 and at most a day")
        require(self.patience_s >= 0, "patience_s", "must not be negative")
        require(self.torch_shapes >= 0, "torch_shapes", "must not be negative")
        workers = self.compile_workers
        require(workers is None or workers >= 1, "compile_workers", "must be at least 1")


@dataclass(frozen=True)
class Rule:
    """The `[rule]` table, which says what a candidate must show to replace the donor's config."""

    name: Literal["strict", "plain"] = "strict"
    min_gain: float = 1.05
    max_loss: float = 0.02
    repeats: int = 3
    controls: int = 200
    fallback: Literal["measured", "vote", "inherit"] = "measured"
    min_votes: int = 3

    def __post_init__(self) -> None:
        require(self.min_gain >= 1, "min_gain", "must be at least 1.0, as in 1.05 for 5%")
        require(0 <= self.max_loss < 1, "max_loss", "must be a fraction, as in 0.02 for 2%")
        require(2 <= self.repeats <= 100, "repeats", "must be from 2 to 100")
        require(2 <= self.controls <= 100_000, "controls", "must be from 2 to 100000")
        require(self.min_votes >= 1, "min_votes", "must be at least 1")
