"""Turns jobs into rows on one device, and measures again whatever cannot be trusted."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from tunecamp.bench.guard import Guard, GuardReading
from tunecamp.bench.plausibility import implausible
from tunecamp.jobs import Job, Result, Samples, config_id
from tunecamp.progress import Progress
from tunecamp.runners.interface import Clock, Runner
from tunecamp.store.redact import without_paths
from tunecamp.store.row import Row
from tunecamp.store.state import Identity, StackState

_MAX_DISTURBANCES = 10
_IMPLAUSIBLE_ATTEMPTS = 3
_MAY_BE_TRANSIENT = ("launch_timeout", "launch_error", "crashed")
_ARM_COLUMNS = ("reps", "registers", "spills", "shared_bytes", "launches")
_CHECK_COLUMNS = ("checks", "repeatable", "rel_l2", "row_error")
_IDENTITY_COLUMNS = [f.name for f in fields(Identity) if f.name in Row.__annotations__]
"""The fields of a runner's identity that each row also has, such as `card` and `triton`."""


class GuardedRunner:
    """Runs jobs on one runner, with a guard reading before and after each.

    A job is run again if the machine was disturbed or the time is implausible. If the donor's
    config fails, the candidate is timed alone, so that it is not blamed for that failure.
    """

    def __init__(
        self,
        name: str,
        runner: Runner,
        patience_s: float,
        on_void: Callable[[str], None],
        progress: Progress,
        clock: Clock = Clock(),  # noqa: B008
    ) -> None:
        """`on_void` is called with the id of each guard level whose rows must no longer count."""
        self.name = name
        self.runner = runner
        self._progress = progress
        self._guard = Guard(runner, patience_s, lambda level: on_void(level.id), progress, clock)
        self._setup = StackState(runner.identity, runner.instrument).setup
        self._failed_donors: dict[tuple[str, str, str], Result] = {}
        self._warned_of_host = False

    def measure(self, jobs: Sequence[Job]) -> Iterator[Row]:
        """Yields one row for each job that the runner does not drop.

        Before that row comes a `disturbed` row for each attempt that did not count.
        """
        ready = self.runner.compiled(jobs)
        if self.runner.instrument.mode == "eager":
            # Finish every compile first, or the compilers would compete for the CPU with the
            # launches being timed.
            ready = iter(list(ready))
        for job in ready:
            yield from self.rows(job)

    def rows(self, job: Job) -> Iterator[Row]:
        """Yields the rows of one job that has been compiled, as `measure` does."""
        donor = (job.family, job.case.id, config_id(job.donor or {}))
        disturbances = implausible_attempts = 0
        donor_retried = False
        while True:
            failed_donor = self._failed_donors.get(donor) if job.donor is not None else None
            attempt = replace(job, donor=None) if failed_donor else job
            result, reading, counts = self._attempt(attempt)
            if not counts:
                yield self._row(job, replace(result, status="disturbed"), reading, failed_donor)
                if (disturbances := disturbances + 1) == _MAX_DISTURBANCES:
                    cause = f"One measurement was disturbed {disturbances} times."
                    raise self._guard.give_up(cause)
            elif result.status == "implausible":
                if (implausible_attempts := implausible_attempts + 1) == _IMPLAUSIBLE_ATTEMPTS:
                    break
            elif not donor_retried and _donor_may_recover(job, result):
                # The replacement of a failed donor need not be any faster, so the donor must fail
                # twice.
                donor_retried = True
            elif result.status != "ok" and result.culprit == "donor":
                self._failed_donors[donor] = result
            else:
                break
        yield self._row(job, result, reading, failed_donor)

    def _attempt(self, job: Job) -> tuple[Result, GuardReading, bool]:
        """Runs the job once, and returns its result, the guard's reading, and whether it counts."""
        before = self._guard.before()
        result = self.runner.vet(job) or self.runner.run(job)
        if result.config is None and result.status != "launch_timeout":
            return result, before, True
        reading, counts = self._guard.after(before, result.after)
        instrument, l2_bytes = self.runner.instrument, self.runner.identity.l2_bytes
        for prefix, samples in (("", result.config), ("the donor: ", result.donor)):
            if samples is None:
                continue
            if reason := implausible(samples, job.case, instrument, l2_bytes):
                result = replace(result, status="implausible", reason=prefix + reason)
                break
        return result, reading, counts

    def _row(
        self, job: Job, result: Result, reading: GuardReading, failed_donor: Result | None
    ) -> Row:
        sensed = reading.reading.sensed
        host_bound = any(samples.host_bound for samples in (result.config, result.donor) if samples)
        if host_bound and not self._warned_of_host:
            self._warned_of_host = True
            self._progress.note(
                f"Stack '{self.name}' launches more slowly than the device runs, so short kernels "
                "are timed as the host's launch cost. Their rows are marked host_bound."
            )
        return Row(
            at=round(time.time(), 3),
            **job.key._asdict(),
            m=job.case.m,
            band=job.band,
            status=result.status,
            reason=result.reason and without_paths(result.reason),
            **_arm_columns("", result.config),
            **_copied(result.config, _CHECK_COLUMNS),
            donor_status=failed_donor.status if failed_donor else "ok" if result.donor else None,
            donor_reason=without_paths(failed_donor.reason or "") if failed_donor else None,
            **_arm_columns("donor_", result.donor),
            **_copied(self.runner.instrument, ("mode", "cache", "spacing")),
            host_bound=host_bound,
            compiled=result.compiled,
            quiet=reading.ratio,
            level=reading.level.id,
            baseline_us=reading.level.baseline_us,
            clock_mhz=sensed.clock_mhz,
            throttle=",".join(sensed.throttle) or None,
            other_processes=sensed.other_processes,
            stack=self.name,
            setup=self._setup,
            **_copied(self.runner.identity, _IDENTITY_COLUMNS),
        )


def _donor_may_recover(job: Job, result: Result) -> bool:
    blamed = result.culprit == "donor" or job.stage == "donor"
    return blamed and result.status in _MAY_BE_TRANSIENT


def _arm_columns(prefix: str, samples: Samples | None) -> dict[str, Any]:
    """The row's columns for the config's samples or, with the prefix `donor_`, for the donor's."""
    if samples is None:
        return {}
    # Samples that are not finite are left out, since JSON cannot hold them. Such a row is marked
    # implausible, and its reason says what the timer gave.
    samples_us = [sample for sample in samples.samples_us if math.isfinite(sample)]
    time_us = statistics.median(samples_us) if samples_us else None
    columns = {"time_us": time_us, "samples_us": samples_us, **_copied(samples, _ARM_COLUMNS)}
    return {prefix + name: value for name, value in columns.items()}


def _copied(source: object, names: Sequence[str]) -> dict[str, Any]:
    """The columns that hold attributes of the same names. They are empty if `source` is None."""
    return {name: source and getattr(source, name) for name in names}
