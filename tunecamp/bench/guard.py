"""The quiet-machine guard, which checks that the device is as fast now as when it was idle.

A *reading* is the time of a fixed reference workload, and a *level* is a baseline for such
readings. Most cards have one level, but a card whose idle speed is bimodal has two. A measurement
counts only if the readings before and after it lie on the same level.
"""

import itertools
import secrets
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from tunecamp.errors import MachineError
from tunecamp.jobs import POWER_CAP, Reading
from tunecamp.progress import Progress
from tunecamp.runners.interface import Clock, Runner

SLOW = 1.5
"""A reading that takes this many times the baseline, or more, means that the machine is busy."""
_FAST = 1 / 1.35
"""Readings that are steadily under this share of the baseline call for a new baseline."""
_STABLE_SPREAD = 1.15
_BASELINE_READINGS = 16
_READING_GAP_S = 0.01
_LONGEST_PAUSE_S = 0.5
_FIRST_PAUSE_S = 0.02
_READING_LIFE_S = 0.25
"""For this long, the reading after one measurement also serves as the one before the next."""
_BUSY_UTILISATION = 30
_SLOWEST_IDLE_MODE = 2.5
"""Where other processes cannot be seen, a steady slowdown up to this is taken as the card's own."""


@dataclass(frozen=True)
class Level:
    """One baseline of the guard: the reference workload's time on the idle device."""

    baseline_us: float
    clock_mhz: int | None
    provisional: bool
    """True for the first baseline, which may have been taken while the machine was slow. Later
    baselines could be compared with an earlier one.
    """
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def ratio(self, reading: Reading) -> float:
        """The reading divided by the baseline, less any slowdown that the power cap explains."""
        ratio, sensed = reading.time_us / self.baseline_us, reading.sensed
        capped = POWER_CAP in sensed.throttle and not sensed.other_processes
        if capped and sensed.clock_mhz and self.clock_mhz and ratio > 1:
            return max(1.0, ratio * min(1.0, sensed.clock_mhz / self.clock_mhz))
        return ratio

    def holds(self, reading: Reading) -> bool:
        """Whether the reading lies on this level."""
        return _FAST < self.ratio(reading) < SLOW


@dataclass(frozen=True)
class GuardReading:
    """A reading, together with the level that it is judged against."""

    level: Level
    reading: Reading

    @property
    def ratio(self) -> float:
        return self.level.ratio(self.reading)


class Guard:
    """Watches one device. Call `before` and `after` around each measurement.

    Where times are not real, as under the interpreter, it only takes readings and never objects.
    """

    def __init__(
        self,
        runner: Runner,
        patience_s: float,
        on_void: Callable[[Level], None],
        progress: Progress,
        clock: Clock,
    ) -> None:
        """`on_void` is called with each level whose measurements must be made again."""
        self._runner = runner
        self._enforcing = runner.identity.traits.real_times
        self._patience_s = patience_s
        self._on_void = on_void
        self._progress = progress
        self._clock = clock
        self._levels: list[Level] = []
        """The levels that have been seen, with the current one first."""
        self._recent: tuple[float, GuardReading] | None = None

    def before(self) -> GuardReading:
        """Waits until the machine is quiet, and raises MachineError if that takes too long."""
        if self._recent and self._clock.now() - self._recent[0] < _READING_LIFE_S:
            return self._recent[1]
        if not self._levels:
            self._await_idle_card()
            self._levels = [_level_from(self._spaced_readings(), provisional=True)]
        deadline, pause_s = self._clock.now() + self._patience_s, _FIRST_PAUSE_S
        while not self._match_level(reading := self._runner.read()):
            if self._clock.now() >= deadline:
                self._adopt_slower_level(reading)
                deadline = self._clock.now() + self._patience_s
                continue
            self._clock.sleep(pause_s)
            # Most disturbances end before the pauses grow this long, and so go unreported.
            if pause_s < _LONGEST_PAUSE_S <= 2 * pause_s:
                self._progress.note(
                    f"{self._describe_slowdown(reading)} Waiting for it to become quiet."
                )
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        return GuardReading(self._levels[0], reading)

    def after(
        self, before: GuardReading, reading: Reading | None = None
    ) -> tuple[GuardReading, bool]:
        """Returns the worse of a measurement's two readings, and whether the measurement counts.

        A new reading is taken unless the caller has one already.
        """
        after, self._recent = GuardReading(before.level, reading or self._runner.read()), None
        counts = self._match_level(after.reading) and self._levels[0] is before.level
        self._recent = (self._clock.now(), after) if counts else None
        return max(before, after, key=lambda each: each.ratio), counts

    def give_up(self, cause: str) -> MachineError:
        """The error to raise when the machine does not become quiet."""
        return MachineError(
            f"The {self._runner.identity.device} is not quiet. {cause}",
            "Stop whatever else uses it, then run the same command again; finished work is kept.",
        )

    def _match_level(self, reading: Reading) -> bool:
        """Switches to the level that the reading lies on. Returns False if the machine is busy."""
        current = self._levels[0]
        if not self._enforcing or current.holds(reading):
            return True
        faster = current.ratio(reading) < 1
        for level in self._levels[1:]:
            if level.holds(reading) and (faster or not reading.sensed.other_processes):
                self._levels.remove(level)
                self._levels.insert(0, level)
                return True
        if faster:
            self._reset_if_steadily_faster(current)
        return faster

    def _reset_if_steadily_faster(self, current: Level) -> None:
        """Takes a new baseline if further readings confirm that the device has become faster."""
        readings = self._spaced_readings()
        if _quartiles(readings)[2] / current.baseline_us > _FAST:
            return
        self._levels.insert(0, _level_from(readings, provisional=False))
        if current.provisional:
            self._levels.remove(current)
            self._progress.note("The baseline was taken on a slow machine. Measuring again.")
            self._on_void(current)

    def _adopt_slower_level(self, reading: Reading) -> None:
        """Takes a slower baseline if the card is steady and seems ours alone, or else gives up."""
        readings = self._spaced_readings()
        if self._match_level(readings[-1]):
            return  # The slowdown ended while the readings were taken.
        lower, _, upper = _quartiles(readings)
        others = {each.sensed.other_processes for each in readings}
        if others == {0}:
            finding = "The card is steadily slower, and alone."
        elif others == {None} and self._may_be_an_idle_mode(lower):
            finding = (
                "The card is steadily slower. Other processes on it cannot be seen, so this is "
                "taken to be a second idle mode of its own."
            )
        else:
            finding = ""
        if not finding or upper / lower > _STABLE_SPREAD:
            raise self.give_up(f"{self._describe_slowdown(reading)} Waited {self._patience_s:g} s.")
        self._levels.insert(0, _level_from(readings, provisional=False))
        self._progress.note(f"{finding} This is a new baseline.")

    def _may_be_an_idle_mode(self, time_us: float) -> bool:
        """Whether the slowdown is moderate, and no sensor shows the card working while we rest."""
        if time_us > _SLOWEST_IDLE_MODE * min(level.baseline_us for level in self._levels):
            return False
        self._clock.sleep(3 * _LONGEST_PAUSE_S)  # Utilisation is a mean over up to a second.
        return (self._runner.sense().utilisation or 0) < _BUSY_UTILISATION

    def _await_idle_card(self) -> None:
        """Waits until no other process keeps the card busy, before the first baseline is taken.

        A load that is there from the start would become part of the baseline, and never be noticed.
        """
        if not self._enforcing:
            return
        deadline = self._clock.now() + max(self._patience_s, 3 * _LONGEST_PAUSE_S)
        for pauses in itertools.count():
            sensed = self._runner.sense()
            if not sensed.other_processes or (sensed.utilisation or 0) < _BUSY_UTILISATION:
                return
            cause = f"Another process keeps it {sensed.utilisation}% busy."
            if self._clock.now() >= deadline:
                raise self.give_up(f"{cause} Waited {self._patience_s:g} s.")
            # Say nothing at first, since our own last worker stays listed for a moment after it
            # ends.
            if pauses == 2:
                self._progress.note("Another process is on the card. Waiting for it to be idle.")
            self._clock.sleep(_LONGEST_PAUSE_S)

    def _spaced_readings(self) -> list[Reading]:
        readings = []
        for _ in range(_BASELINE_READINGS):
            self._clock.sleep(_READING_GAP_S)
            readings.append(self._runner.read())
        return readings

    def _describe_slowdown(self, reading: Reading) -> str:
        others = reading.sensed.other_processes
        clause = f", with {others} other process(es) on the card" if others else ""
        ratio = self._levels[0].ratio(reading)
        return f"The reference workload takes {ratio:.1f}× its usual time{clause}."


def _quartiles(readings: list[Reading]) -> list[float]:
    return statistics.quantiles([reading.time_us for reading in readings], n=4)


def _level_from(readings: list[Reading], *, provisional: bool) -> Level:
    """A level whose baseline is the lower quartile of the readings."""
    clocks = [reading.sensed.clock_mhz for reading in readings if reading.sensed.clock_mhz]
    return Level(_quartiles(readings)[0], max(clocks, default=None), provisional)
