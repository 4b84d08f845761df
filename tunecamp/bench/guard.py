"""The quiet-machine guard: is the device as fast now as when its baseline was taken?

A *level* is one baseline. Most cards have one. A card whose idle speed is bimodal has two, and a
block of measurements counts only if the readings before and after it lie on the same level.
"""

from __future__ import annotations

import itertools
import secrets
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tunecamp.bench.interface import Reading, Rig
from tunecamp.bench.sensors import POWER_CAP
from tunecamp.errors import MachineError
from tunecamp.progress import Progress

SLOW = 1.5
_FAST = 1 / 1.35
_STABLE_SPREAD = 1.15
_BASELINE_READINGS = 16
_SPACING_S = 0.01
_PAUSE_S = 0.5
_FIRST_PAUSE_S = 0.02
_READING_LIFE_S = 0.25
_BUSY_UTILISATION = 30


@dataclass(frozen=True)
class Level:
    baseline_us: float
    clock_mhz: int | None
    provisional: bool
    """The first baseline may have been taken on a slow machine. Later ones had one to go by."""
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def ratio(self, reading: Reading) -> float:
        """The reading over the baseline, less whatever the card's own power cap explains."""
        ratio, sensed = reading.time_us / self.baseline_us, reading.sensed
        capped = POWER_CAP in sensed.throttle and not sensed.other_processes
        if capped and sensed.clock_mhz and self.clock_mhz and ratio > 1:
            return max(1.0, ratio * min(1.0, sensed.clock_mhz / self.clock_mhz))
        return ratio

    def holds(self, reading: Reading) -> bool:
        return _FAST < self.ratio(reading) < SLOW


@dataclass(frozen=True)
class Quiet:
    level: Level
    reading: Reading

    @property
    def ratio(self) -> float:
        return self.level.ratio(self.reading)


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep


class Guard:
    def __init__(
        self,
        rig: Rig,
        patience_s: float,
        on_void: Callable[[Level], None],
        progress: Progress,
        clock: Clock,
    ) -> None:
        """`on_void` is told of a level whose measurements must be made again."""
        self._rig = rig
        self._enforcing = rig.identity.backend != "cpu"
        self._patience_s = patience_s
        self._on_void = on_void
        self._progress = progress
        self._clock = clock
        self._levels: list[Level] = []
        """The current one is first."""
        self._recent: tuple[float, Quiet] | None = None

    def before(self) -> Quiet:
        """Waits until the machine is quiet, and raises MachineError if that takes too long."""
        if self._recent and self._clock.now() - self._recent[0] < _READING_LIFE_S:
            return self._recent[1]
        if not self._levels:
            self._await_idle_card()
            self._levels = [_level(self._spaced_readings(), provisional=True)]
        deadline, pause_s = self._clock.now() + self._patience_s, _FIRST_PAUSE_S
        while not self._settle(reading := self._rig.read()):
            if self._clock.now() >= deadline:
                self._adopt_slower_level(reading)
                deadline = self._clock.now() + self._patience_s
                continue
            self._clock.sleep(pause_s)
            if pause_s < _PAUSE_S <= 2 * pause_s:  # Most disturbances are over before this.
                self._progress.note(f"{self._complaint(reading)} Waiting for it to become quiet.")
            pause_s = min(2 * pause_s, _PAUSE_S)
        return Quiet(self._levels[0], reading)

    def after(self, before: Quiet, reading: Reading | None = None) -> tuple[Quiet, bool]:
        """The worse of a block's two readings, and whether the block counts."""
        after, self._recent = Quiet(before.level, reading or self._rig.read()), None
        counts = self._settle(after.reading) and self._levels[0] is before.level
        self._recent = (self._clock.now(), after) if counts else None
        return max(before, after, key=lambda quiet: quiet.ratio), counts

    def give_up(self, cause: str) -> MachineError:
        return MachineError(
            f"The {self._rig.identity.device} is not quiet. {cause}",
            "Stop whatever else uses it, then run the same command again; finished work is kept.",
        )

    def _settle(self, reading: Reading) -> bool:
        """Moves to the level that the reading lies on. False if the machine is busy."""
        current = self._levels[0]
        if not self._enforcing or current.holds(reading):
            return True
        faster = current.ratio(reading) < 1
        for level in self._levels[1:]:
            if level.holds(reading) and (faster or reading.sensed.other_processes == 0):
                self._levels.remove(level)
                self._levels.insert(0, level)
                return True
        if faster:
            self._reset_if_steadily_faster(current)
        return faster

    def _reset_if_steadily_faster(self, current: Level) -> None:
        readings = self._spaced_readings()
        if _quartiles(readings)[2] / current.baseline_us > _FAST:
            return
        self._levels.insert(0, _level(readings, provisional=False))
        if current.provisional:
            self._levels.remove(current)
            self._progress.note("The baseline was taken on a slow machine. Measuring again.")
            self._on_void(current)

    def _adopt_slower_level(self, reading: Reading) -> None:
        readings = self._spaced_readings()
        lower, _, upper = _quartiles(readings)
        alone = all(each.sensed.other_processes == 0 for each in readings)
        if not alone or upper / lower > _STABLE_SPREAD:
            raise self.give_up(f"{self._complaint(reading)} Waited {self._patience_s:g} s.")
        self._levels.insert(0, _level(readings, provisional=False))
        self._progress.note("The card is steadily slower, and alone. This is a new baseline.")

    def _await_idle_card(self) -> None:
        """A load that is already there would become part of the baseline, and never be seen."""
        if not self._enforcing:
            return
        deadline = self._clock.now() + max(self._patience_s, 3 * _PAUSE_S)
        for pauses in itertools.count():
            sensed = self._rig.sense()
            if not sensed.other_processes or (sensed.utilisation or 0) < _BUSY_UTILISATION:
                return
            cause = f"Another process keeps it {sensed.utilisation}% busy."
            if self._clock.now() >= deadline:
                raise self.give_up(f"{cause} Waited {self._patience_s:g} s.")
            if pauses == 2:  # Our own last worker stays listed for a moment after its end.
                self._progress.note("Another process is on the card. Waiting for it to be idle.")
            self._clock.sleep(_PAUSE_S)

    def _spaced_readings(self) -> list[Reading]:
        readings = []
        for _ in range(_BASELINE_READINGS):
            self._clock.sleep(_SPACING_S)
            readings.append(self._rig.read())
        return readings

    def _complaint(self, reading: Reading) -> str:
        others = reading.sensed.other_processes
        company = f", with {others} other process(es) on the card" if others else ""
        ratio = self._levels[0].ratio(reading)
        return f"The reference workload takes {ratio:.1f}× its usual time{company}."


def _quartiles(readings: list[Reading]) -> list[float]:
    return statistics.quantiles([reading.time_us for reading in readings], n=4)


def _level(readings: list[Reading], *, provisional: bool) -> Level:
    clocks = [reading.sensed.clock_mhz for reading in readings if reading.sensed.clock_mhz]
    return Level(_quartiles(readings)[0], max(clocks, default=None), provisional)
