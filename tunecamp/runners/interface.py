"""The interface through which a campaign uses one stack on one device."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tunecamp.jobs import (
    Job,
    Reading,
    Result,
    Sensed,
)
from tunecamp.store.state import Identity, Instrument


class Runner(Protocol):
    """Runs jobs on one stack and one device. Tests implement it with simulated times."""

    @property
    def identity(self) -> Identity:
        """The software of the stack, and the device that it sees."""

    @property
    def instrument(self) -> Instrument:
        """How this runner times. It is calibrated on first use, while the device's lock is held."""

    def ask(self, question: str, **arguments: Any) -> Any:
        """Calls the method of `tunecamp.worker.describer.Describer` that is named `question`."""

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Starts compiling for all the jobs, and yields each one when its compile has ended.

        It starts at once, even if the iterator is never read. A job is left out only if its
        `wait_s` runs out.
        """

    def vet(self, job: Job) -> Result | None:
        """Returns a job's result if it is known without the device, as for a failed compile."""

    def run(self, job: Job) -> Result:
        """Checks and times a job on the device."""

    def read(self) -> Reading:
        """Times the reference workload, which shows whether the device is quiet."""

    def sense(self) -> Sensed:
        """Reads the sensors, without running anything on the device."""

    def renew(self) -> None:
        """Ends the timing worker, so that the next job runs in a new process."""


@dataclass(frozen=True)
class Clock:
    """The source of time for waits and budgets, which tests replace with a simulated one."""

    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
