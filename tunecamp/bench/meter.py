"""Turns jobs into rows: under the guard, through the plausibility gate, with the right blame."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tunecamp.bench.guard import Clock, Guard, Quiet
from tunecamp.bench.interface import Job, Outcome, Rig, Timed
from tunecamp.bench.plausibility import implausible
from tunecamp.bench.redact import without_paths
from tunecamp.progress import Progress
from tunecamp.store.row import Row
from tunecamp.store.state import StackState, config_id

_MAX_DISTURBANCES = 10
_IMPLAUSIBLE_ATTEMPTS = 3
_ACCIDENTS = ("launch_timeout", "launch_error", "crashed")


class Meter:
    def __init__(
        self,
        name: str,
        rig: Rig,
        patience_s: float,
        on_void: Callable[[str], None],
        progress: Progress,
        clock: Clock = Clock(),  # noqa: B008
    ) -> None:
        """`on_void` gets the id of a level whose rows must no longer count."""
        self.name = name
        self.rig = rig
        self._progress = progress
        self._guard = Guard(rig, patience_s, lambda level: on_void(level.id), progress, clock)
        self._setup = StackState(rig.identity, rig.instrument).setup
        self._failed_donors: dict[tuple[str, str, str], Outcome] = {}
        self._warned_of_host = False

    def measure(self, jobs: Sequence[Job]) -> Iterator[Row]:
        """One row for each job that the rig does not drop, after a `disturbed` row for each attempt
        that did not count."""
        ready = self.rig.compiled(jobs)
        if self.rig.instrument.mode == "eager":
            ready = iter(list(ready))  # Compilers would compete with the launches being timed.
        for job in ready:
            yield from self.rows(job)

    def rows(self, job: Job) -> Iterator[Row]:
        """As `measure`, for one job that has been compiled."""
        donor = (job.family, job.case.id, config_id(job.donor or {}))
        disturbances = implausible_attempts = 0
        doubted = False
        while True:
            failed_donor = self._failed_donors.get(donor) if job.donor is not None else None
            attempt = replace(job, donor=None) if failed_donor else job
            outcome, quiet, counts = self._attempt(attempt)
            if not counts:
                yield self._row(job, replace(outcome, status="disturbed"), quiet, failed_donor)
                if (disturbances := disturbances + 1) == _MAX_DISTURBANCES:
                    raise self._guard.give_up(
                        f"One measurement was disturbed {disturbances} times."
                    )
            elif outcome.status == "implausible":
                if (implausible_attempts := implausible_attempts + 1) == _IMPLAUSIBLE_ATTEMPTS:
                    break
            elif outcome.status in _ACCIDENTS and _blames_donor(job, outcome) and not doubted:
                doubted = True  # Replacing the donor waives every gain, so it must fail twice.
            elif outcome.status != "ok" and outcome.culprit == "donor":
                self._failed_donors[donor] = outcome
            else:
                break
        yield self._row(job, outcome, quiet, failed_donor)

    def _attempt(self, job: Job) -> tuple[Outcome, Quiet, bool]:
        before = self._guard.before()
        outcome = self.rig.vet(job) or self.rig.run(job)
        if outcome.config is None and outcome.status != "launch_timeout":
            return outcome, before, True
        quiet, counts = self._guard.after(before, outcome.after)
        for whose, timed in (("", outcome.config), ("the donor: ", outcome.donor)):
            if timed is None:
                continue
            reason = implausible(timed, job.case, self.rig.instrument, self.rig.identity.l2_bytes)
            if reason:
                return replace(outcome, status="implausible", reason=whose + reason), quiet, counts
        return outcome, quiet, counts

    def _row(self, job: Job, outcome: Outcome, quiet: Quiet, failed_donor: Outcome | None) -> Row:
        identity, instrument, sensed = self.rig.identity, self.rig.instrument, quiet.reading.sensed
        host_bound = any(timed.host_bound for timed in (outcome.config, outcome.donor) if timed)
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
            status=outcome.status,
            reason=outcome.reason and without_paths(outcome.reason),
            **_arm_columns("", outcome.config),
            checks=outcome.config.checks if outcome.config else None,
            repeatable=outcome.config.repeatable if outcome.config else None,
            rel_l2=outcome.config.rel_l2 if outcome.config else None,
            row_error=outcome.config.row_error if outcome.config else None,
            donor_status=failed_donor.status if failed_donor else "ok" if outcome.donor else None,
            donor_reason=without_paths(failed_donor.reason or "") if failed_donor else None,
            **_arm_columns("donor_", outcome.donor),
            mode=instrument.mode,
            cache=instrument.cache,
            spacing=instrument.spacing,
            host_bound=host_bound,
            compiled=outcome.compiled,
            quiet=quiet.ratio,
            level=quiet.level.id,
            baseline_us=quiet.level.baseline_us,
            clock_mhz=sensed.clock_mhz,
            throttle=",".join(sensed.throttle) or None,
            other_processes=sensed.other_processes,
            stack=self.name,
            setup=self._setup,
            card=identity.card,
            device=identity.device,
            python=identity.python,
            torch=identity.torch,
            triton=identity.triton,
            triton_distribution=identity.triton_distribution,
            runtime=identity.runtime,
            driver=identity.driver,
            os=identity.os,
            kernels_sha256=identity.kernels_sha256,
        )


def _blames_donor(job: Job, outcome: Outcome) -> bool:
    return outcome.culprit == "donor" or job.stage == "donor"


def _arm_columns(prefix: str, timed: Timed | None) -> dict[str, Any]:
    if timed is None:
        return {}
    # JSON has no NaN. Such a row is implausible, and its reason says what the timer gave.
    samples_us = [sample for sample in timed.samples_us if math.isfinite(sample)]
    columns = {
        "time_us": statistics.median(samples_us) if samples_us else None,
        "samples_us": samples_us,
        "reps": timed.reps,
        "registers": timed.registers,
        "spills": timed.spills,
        "shared_bytes": timed.shared_bytes,
        "launches": timed.launches,
    }
    return {prefix + name: value for name, value in columns.items()}
