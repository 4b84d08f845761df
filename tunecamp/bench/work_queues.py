"""Divides jobs among the cards of a fleet.

The jobs of one case stay on one card, so that its reference result is computed only once.
"""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tunecamp.jobs import Job


class _JobGroup(NamedTuple):
    """Identifies the jobs that must run on the same card."""

    family: str
    case: str
    bound_to: str | None
    """The card that the jobs ask for, or None if any card may run them."""


def assign_cards(jobs: Iterable[Job], cards: Sequence[str]) -> dict[tuple[str, str], str]:
    """Chooses a card for each family and case, so that the cards get about equally many jobs.

    Each card gets consecutive cases. Those tend to need the same binaries, which fewer hosts then
    have to compile.
    """
    sizes: dict[tuple[str, str], int] = {}
    for job in jobs:
        sizes[job.family, job.case.id] = sizes.get((job.family, job.case.id), 0) + 1
    total, before, assigned = sum(sizes.values()), 0, {}
    for case, size in sizes.items():
        assigned[case] = cards[(2 * before + size) * len(cards) // (2 * total)]
        before += size
    return assigned


class WorkQueues:
    """A queue of jobs for each card, with work stealing.

    A card that has finished its queue takes over a case that another card has not yet begun.
    """

    def __init__(self, jobs: Sequence[Job], cards: Sequence[str]) -> None:
        self._cards = cards
        self._lock = threading.Lock()
        self._groups: dict[_JobGroup, list[Job]] = {}
        self._queues: dict[str, list[Job]] = {card: [] for card in cards}
        assigned = assign_cards((job for job in jobs if job.card not in cards), cards)
        for job in jobs:
            group = self._group_of(job)
            self._groups.setdefault(group, []).append(job)
            self._queues[group.bound_to or assigned[group.family, group.case]].append(job)
        self._owners = {
            self._group_of(queue[0]): card for card, queue in self._queues.items() if queue
        }
        groups = (dict.fromkeys(map(self._group_of, queue)) for queue in self._queues.values())
        self._movable = [deque(each for each in own if each.bound_to is None) for own in groups]

    def of(self, card: str) -> list[Job]:
        """The jobs that were first assigned to the card. It must `claim` each before running it."""
        return self._queues[card]

    def claim(self, job: Job, card: str) -> bool:
        """Reserves the job's case for the card, and returns False if another card has taken it."""
        with self._lock:
            return self._owners.setdefault(self._group_of(job), card) == card

    def take_over(self, card: str) -> list[Job]:
        """Takes a free case from the end of a long queue, if there is one, and returns its jobs."""
        with self._lock:
            while movable := max(self._movable, key=len):
                if (group := movable.pop()) not in self._owners:
                    self._owners[group] = card
                    return self._groups[group]
        return []

    def _group_of(self, job: Job) -> _JobGroup:
        return _JobGroup(job.family, job.case.id, job.card if job.card in self._cards else None)
