"""What campaigns ask of a stack on a device, and what they get back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from tunecamp.family import Config
from tunecamp.store.row import CONFIRM_STAGES, Key, Stage
from tunecamp.store.state import Case, Identity, Instrument, config_id
from tunecamp.worker.messages import Status


@dataclass(frozen=True)
class Job:
    """Check `config` on a case, then time it in `rounds` pairs with `donor`, or alone if None."""

    stage: Stage
    family: str
    case: Case
    config: Config
    donor: Config | None = None
    rounds: int = 2
    repeat: int = 0
    serial: int = 0
    band: str | None = None
    card: str | None = None
    """Among several devices, the one that must run the job, unless it is lost."""
    wait_s: float | None = None
    """How long the device may stand idle for this job's compile, once others of its batch are
    done. After that the job is dropped, and gets no row."""
    candidate: bool = False
    """Whether the worker must ask the family's `skip` before it launches `config`."""

    @cached_property
    def key(self) -> Key:
        config, donor = (
            config_id(self.config),
            None if self.donor is None else config_id(self.donor),
        )
        return Key(self.stage, self.family, self.case.id, config, donor, self.repeat, self.serial)

    @property
    def fresh(self) -> bool:
        """Whether both arms get new buffers and graphs, as whatever supports a claim must."""
        return self.stage in CONFIRM_STAGES


@dataclass(frozen=True)
class Timed:
    """One arm of a job that ran."""

    samples_us: list[float]
    reps: int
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
    """Whether those calls all gave the same bits. None if there was only one."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    culprit: Literal["config", "donor"] = "config"
    config: Timed | None = None
    donor: Timed | None = None
    compiled: int = 0
    """Binaries that the timing worker had to compile itself."""
    after: Reading | None = None
    """A reading from straight after the last sample, if the rig took one."""


@dataclass(frozen=True)
class Sensed:
    """What the vendor's library says of the card. None means unknown."""

    clock_mhz: int | None = None
    throttle: Sequence[str] = field(default_factory=tuple)
    other_processes: int | None = None
    utilisation: int | None = None


@dataclass(frozen=True)
class Reading:
    """The reference workload's time, and the card's state beside it."""

    time_us: float
    sensed: Sensed = Sensed()


class Rig(Protocol):
    """One stack on one device. Tests put simulated and recorded timings behind this."""

    @property
    def identity(self) -> Identity: ...

    @property
    def instrument(self) -> Instrument:
        """Calibrated on first use, under the device's lock."""

    def ask(self, question: str, **arguments: Any) -> Any:
        """Calls a method of `tunecamp.worker.runner.Runner` that describes the plug-in."""

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Starts compiling for all the jobs, and yields each once that is over, well or not.

        A local rig starts at once, whether or not the result is ever read. Only a job that passes
        its `wait_s` is left out.
        """

    def vet(self, job: Job) -> Outcome | None:
        """The failure that is known without using the device, if there is one."""

    def run(self, job: Job) -> Outcome: ...

    def read(self) -> Reading: ...

    def sense(self) -> Sensed:
        """Leaves the device idle."""

    def renew(self) -> None:
        """The next job runs in a new process."""
