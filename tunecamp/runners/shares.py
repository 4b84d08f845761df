"""Decides which card of a fleet is due to run each job, and so which host compiles for it."""

from collections.abc import Iterable, Sequence

from tunecamp.jobs import Job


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


def share_out(jobs: Sequence[Job], cards: Sequence[str]) -> dict[str, list[Job]]:
    """Returns each card's jobs. One that asks for none of these cards goes where its case does."""
    assigned = assign_cards((job for job in jobs if job.card not in cards), cards)
    shares: dict[str, list[Job]] = {card: [] for card in cards}
    for job in jobs:
        bound_to = job.card if job.card in cards else None
        shares[bound_to or assigned[job.family, job.case.id]].append(job)
    return shares
