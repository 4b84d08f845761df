"""The stored form of one measurement."""

from dataclasses import dataclass
from operator import attrgetter

from tunecamp.jobs import Key, Spacing, Stage, Status

_key_fields = attrgetter(*Key._fields)


@dataclass(slots=True, kw_only=True)
class Row:
    """One config measured on one problem, together with the donor's config if that runs.

    The fields are the columns of `measurements.parquet`, which docs/records.md describes.
    """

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
        """Whether either the config or the donor's config gave no valid time."""
        return self.status != "ok" or self.donor_status not in (None, "ok")

    @property
    def key(self) -> Key:
        """The key of the job that this row answers."""
        return Key(*_key_fields(self))
