"""A job, which asks for one measurement, and its result. Workers and the coordinator share them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, TypeAlias

from tunecamp.devices import Mode as Mode
from tunecamp.devices.sensors import POWER_CAP as POWER_CAP
from tunecamp.devices.sensors import Sensed as Sensed
from tunecamp.family import Config
from tunecamp.shapes import Problem, Shape

Status: TypeAlias = Literal[
    "ok",
    "pruned",
    "compile_error",
    "compile_timeout",
    "out_of_resources",
    "launch_error",
    "launch_timeout",
    "crashed",
    "out_of_memory",
    "wrong_result",
    "disagrees",
    "capture_failed",
    "implausible",
    "disturbed",
]
"""How a job ended. `docs/records.md` explains each value."""

Cache: TypeAlias = Literal["warm", "cold"]
"""Whether a timed call finds its data in the cache of the device, or has to read it from memory."""

Spacing: TypeAlias = Literal["apart", "back_to_back"]
"""Whether an ordinary kernel runs between repeated calls, so that they cannot overlap."""

TORCH: Mapping[str, str] = {"OPERATOR": "torch"}
"""A job that has this as its config runs torch's own operator instead of the family's launch."""

Stage: TypeAlias = Literal[
    "donor", "coarse", "final", "limit", "pilot", "control", "confirm", "torch"
]
"""The step of a campaign that a job belongs to."""

SWEEP_STAGES: tuple[Stage, ...] = ("donor", "coarse", "final", "limit")

CONFIRM_STAGES: tuple[Stage, ...] = ("pilot", "control", "confirm")

INVALID: frozenset[Status] = frozenset(
    {
        "pruned",
        "compile_error",
        "compile_timeout",
        "out_of_resources",
        "launch_error",
        "launch_timeout",
        "crashed",
        "wrong_result",
        "disagrees",
        "capture_failed",
    }
)
"""The statuses that mean that a config cannot serve a problem.

The other failures mean only that the config could not be measured.
"""

DONOR_INVALID = INVALID - {"compile_timeout"}
"""The same for the donor's config, which may still be the fastest even if it is slow to compile."""

UNSAFE: frozenset[Status] = frozenset({"wrong_result", "crashed", "launch_timeout"})
"""A config that gets one of these statuses is not trusted on any shape of its family."""


def config_id(config: Config) -> str:
    """Returns a config in the form that records hold, which is JSON with sorted keys."""
    return json.dumps(dict(config), sort_keys=True)


@lru_cache(maxsize=4096)
def shared_problem(sizes: tuple[tuple[str, int], ...], dtype: str, layout: str | None) -> Problem:
    """Returns the same object for equal arguments.

    Families look up their plans by problem in every launch, and comparing two problems that are
    equal but not identical would be a large part of the cost of a launch.
    """
    return Problem(Shape(dict(sizes)), dtype, layout)


@dataclass(frozen=True)
class Case:
    """A problem together with what its family says of it: its table key, its size and its work."""

    shape: dict[str, int]
    dtype: str
    layout: str | None
    key: str
    m: int
    variants: list[str]
    flops: float
    bytes: float = field(compare=False)
    """The least memory traffic of a call.

    It is left out of equality, because format 1 of the records assumed a larger figure, and that
    alone must not make a plan count as changed.
    """
    footprint_bytes: int

    @cached_property
    def problem(self) -> Problem:
        return shared_problem(tuple(self.shape.items()), self.dtype, self.layout)

    @cached_property
    def id(self) -> str:
        return str(self.problem)

    @property
    def dtype_layout(self) -> str:
        """The dtype and layout, which together name one of the callers that share a table entry."""
        return f"{self.dtype} {self.layout}" if self.layout else self.dtype


class Key(NamedTuple):
    """Identifies a job. The stored row that answers the job has an equal key."""

    stage: Stage
    family: str
    problem: str
    config: str
    donor_config: str | None
    repeat: int
    serial: int


@dataclass(frozen=True)
class Job:
    """A request to check `config` on a case and then time it.

    With a `donor`, the two configs are timed in `rounds` pairs. Each of the two is called an arm.
    """

    stage: Stage
    family: str
    case: Case
    config: Config
    donor: Config | None = None
    rounds: int = 2
    repeat: int = 0
    serial: int = 0
    """Distinguishes jobs that are otherwise equal, such as controls."""
    band: str | None = None
    """For a control, the range of call times whose noise it measures."""
    card: str | None = None
    """The card that must run the job when there are several, unless that card has been lost."""
    wait_s: float | None = None
    """How long the device may wait for this job to compile once the rest of its batch is done.

    After that time the job is dropped, and no row is stored for it.
    """
    candidate: bool = False
    """Whether the worker must ask the family's `skip` before it launches `config`."""

    @cached_property
    def key(self) -> Key:
        config = config_id(self.config)
        donor = None if self.donor is None else config_id(self.donor)
        return Key(self.stage, self.family, self.case.id, config, donor, self.repeat, self.serial)

    @property
    def fresh(self) -> bool:
        """Whether both arms get new buffers and graphs, as every job that supports a claim must."""
        return self.stage in CONFIRM_STAGES

    @property
    def brief(self) -> bool:
        """Whether short, roughly calibrated samples will do, as they do to drop clear losers."""
        return self.stage == "coarse"

    @property
    def checked_repeatedly(self) -> bool:
        """Whether the results of many calls of `config` are checked, in order to catch races."""
        return self.stage in ("donor", "final", "confirm") and self.config != TORCH

    @property
    def seed(self) -> int:
        """The seed of the inputs. Each confirming repeat gets different ones."""
        return self.repeat + 1 if self.fresh else 0


@dataclass(frozen=True)
class Samples:
    """The times of one arm of a job, and what was learnt from checking its results."""

    samples_us: list[float]
    reps: int
    """How many calls each sample is the mean of."""
    host_bound: bool = False
    rel_l2: float = 0.0
    row_error: float = 0.0
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None
    launches: str | None = None
    """A hash of the call's Triton launches: their binaries, grids and scalar arguments."""
    checks: int = 1
    """How many separate calls had their results checked."""
    repeatable: bool | None = None
    """Whether those calls all gave the same bits. It is None if there was only one call."""


@dataclass(frozen=True)
class Reading:
    """One time of the reference workload, and what the sensors reported at that moment."""

    time_us: float
    sensed: Sensed = field(default_factory=Sensed)


@dataclass(frozen=True)
class Result:
    """What became of a job: the samples of its arms, or the failure and the arm that caused it."""

    status: Status
    reason: str | None = None
    culprit: Literal["config", "donor"] = "config"
    config: Samples | None = None
    donor: Samples | None = None
    compiled: int = 0
    """How many binaries the timing worker had to compile, because they were not in the cache."""
    after: Reading | None = None
    """A reading that was taken straight after the last sample, if the runner took one."""
    fatal: bool = False
    """Whether the failure may have damaged the worker, which must then be replaced."""
