"""The interface of a card's sensors: its clock, its throttling and the other processes on it.

The vendors' libraries do not open a GPU context. In a container they report the process ids of the
host, which match none of the container's, so other processes can be counted but not named.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

POWER_CAP = "power_cap"


@dataclass(frozen=True)
class Sensed:
    """What the vendor's library reports about a card. None means that the value is unknown."""

    clock_mhz: int | None = None
    throttle: Sequence[str] = field(default_factory=tuple)
    other_processes: int | None = None
    utilisation: int | None = None


def or_none(question: Callable[[], T]) -> T | None:
    """Returns None if the question raises, since each card and driver answers only some of them."""
    try:
        return question()
    except Exception:
        return None


def count_others(processes: list[Any] | None, own: int) -> int | None:
    """Counts the processes on a card that are not ours.

    If the list is too short to hold even our own, then processes are hidden from us and the count
    is unknown.
    """
    return None if processes is None or len(processes) < own else len(processes) - own


class Sensors:
    """The sensors of one card. This base class reports every value as unknown."""

    driver = "unknown"

    def sense(self, own_processes: int) -> Sensed:
        """Reads the sensors. `own_processes` is how many processes tunecamp has on the card."""
        return Sensed()
