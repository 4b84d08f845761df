"""Finds the loops in a kernel's control flow, and the hot loop, in which most of the time goes.

A backward branch does not always mean a loop, because compilers put the retry of a barrier after
the end of the kernel and jump back from there. A loop is therefore taken to be a strongly connected
set of instructions. Its inner loops are those that remain when the branches to its head are
removed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tunecamp.devices.listing import InstructionKind, Listing

_Edge: TypeAlias = tuple[int, int]

_IDLE_KINDS = ("control", "barrier", "wait")
_KINDS_OF_WORK: tuple[tuple[InstructionKind, ...], ...] = (("matrix",), ("global", "shared"))


@dataclass(frozen=True)
class Loop:
    """A loop of a kernel. An outermost loop has a `depth` of 1."""

    depth: int
    members: Sequence[int]
    """The indices of its instructions in the listing, including those of its inner loops."""


def find_loops(listing: Listing) -> list[Loop]:
    """Returns the loops in the order of their first instructions, except those that only wait."""
    edges = list(_edges(listing))
    loops = _nested(edges, edges, len(listing.instructions), 1)
    kinds = [instruction.kind for instruction in listing.instructions]
    working = (loop for loop in loops if any(kinds[i] not in _IDLE_KINDS for i in loop.members))
    return sorted(working, key=lambda loop: (loop.members[0], loop.depth))


def hot_loop(listing: Listing, loops: Sequence[Loop]) -> Loop | None:
    """Returns the deepest loop that has matrix instructions, else memory accesses, else any."""

    def count(loop: Loop, kinds: Sequence[InstructionKind]) -> int:
        return sum(listing.instructions[index].kind in kinds for index in loop.members)

    for kinds in _KINDS_OF_WORK:
        if ranks := {i: (x.depth, n) for i, x in enumerate(loops) if (n := count(x, kinds))}:
            return loops[max(ranks, key=ranks.__getitem__)]
    return max(loops, key=lambda loop: (loop.depth, len(loop.members)), default=None)


def _edges(listing: Listing) -> Iterator[_Edge]:
    size = len(listing.instructions)
    for index, instruction in enumerate(listing.instructions):
        following = [listing.labels.get(label, size) for label in instruction.targets]
        following += [index + 1] if instruction.falls_through else []
        yield from ((index, each) for each in following if each < size)


def _nested(edges: list[_Edge], every_edge: list[_Edge], size: int, depth: int) -> Iterator[Loop]:
    if not edges:
        return
    sources, targets = zip(*edges, strict=True)
    graph = coo_array(([1] * len(edges), (sources, targets)), shape=(size, size))
    component = connected_components(graph.tocsr(), connection="strong")[1].tolist()
    cycles: dict[int, list[_Edge]] = defaultdict(list)
    for source, target in edges:
        if component[source] == component[target]:
            cycles[component[source]].append((source, target))
    for inside in cycles.values():
        members = {source for source, _ in inside}
        entries = (b for a, b in every_edge if b in members and a not in members)
        head = min(entries, default=min(members))
        yield Loop(depth, sorted(members))
        inner = [edge for edge in inside if edge[1] != head]
        yield from _nested(inner, every_edge, size, depth + 1)
