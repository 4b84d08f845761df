"""One measurement: a config on a problem, paired with the donor's config wherever that runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from tunecamp.worker.messages import Spacing, Status

Stage: TypeAlias = Literal[
    "donor", "coarse", "final", "limit", "pilot", "control", "confirm", "torch"
]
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
        "capture_failed",
    }
)
"""Statuses that say the config cannot serve the problem. The other failures say only that it could
not be measured."""

DONOR_INVALID = INVALID - {"compile_timeout"}
"""A donor's config that is only slow to compile may still be the fastest."""

UNSAFE: frozenset[Status] = frozenset({"wrong_result", "crashed", "launch_timeout"})
"""Statuses after which a config is trusted on no shape of its family."""


class Key(NamedTuple):
    """Equal for a job and the row that answers it."""

    stage: Stage
    family: str
    problem: str
    config: str
    donor_config: str | None
    repeat: int
    serial: int


@dataclass(slots=True, kw_only=True)
class Row:
    """The fields are the columns of `measurements.parquet`, described in docs/records.md."""

    number: int = 0
    at: float = 0.0
    stage: Stage
    family: str
    problem: str
    m: int
    config: str
    repeat: int = 0
    serial: int = 0
    band: str | None = None

    status: Status
    reason: str | None = None
    time_us: float | None = None
    samples_us: list[float] | None = None
    reps: int | None = None
    rel_l2: float | None = None
    row_error: float | None = None
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None
    launches: str | None = None
    checks: int | None = None
    repeatable: bool | None = None

    donor_config: str | None = None
    donor_status: Status | None = None
    donor_reason: str | None = None
    donor_time_us: float | None = None
    donor_samples_us: list[float] | None = None
    donor_reps: int | None = None
    donor_registers: int | None = None
    donor_spills: int | None = None
    donor_shared_bytes: int | None = None
    donor_launches: str | None = None

    mode: str
    cache: str
    spacing: Spacing = "back_to_back"
    host_bound: bool = False
    compiled: int = 0
    quiet: float | None = None
    level: str | None = None
    baseline_us: float | None = None
    clock_mhz: int | None = None
    throttle: str | None = None
    other_processes: int | None = None

    stack: str
    setup: str
    card: str
    device: str
    python: str
    torch: str
    triton: str
    triton_distribution: str
    runtime: str
    driver: str
    os: str
    kernels_sha256: str
    records_id: str | None = None

    @property
    def failed(self) -> bool:
        return self.status != "ok" or self.donor_status not in (None, "ok")

    @property
    def key(self) -> Key:
        return Key(
            self.stage,
            self.family,
            self.problem,
            self.config,
            self.donor_config,
            self.repeat,
            self.serial,
        )
