"""Divides jobs among the cards of a fleet.

The jobs of one case stay on one card, so that its reference result is computed only once.
"""

import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from tunecamp.jobs import Job
from tunecamp.runners.shares import share_out


class _JobGroup(NamedTuple):
    """Identifies the jobs that must run on the same card."""

    family: str
    case: str
    bound_to: str | None
    """The card that the jobs ask for, or None if any card may run them."""


class WorkQueues:
    """A queue of jobs for each card, with work stealing.

    A card that has finished its queue takes over a case that another card has not yet begun.
    """

    def __init__(self, jobs: Sequence[Job], cards: Sequence[str]) -> None:
        self._cards = cards
        self._lock = threading.Lock()
        self._groups: dict[_JobGroup, list[Job]] = {}
        self._queues = share_out(jobs, cards)
        for job in jobs:
            self._groups.setdefault(self._group_of(job), []).append(job)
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
