"""Checks the specialised pipeline's barriers in every order in which its two roles can run.

Its control flow depends only on the number of steps. So each role's real source is run as plain
Python, with stand-ins that list what it does, and all interleavings of the two lists are explored.
A copy counts as unfinished until it is awaited, which is the worst that the hardware may do.
"""

from collections import Counter
from types import FunctionType, SimpleNamespace
from unittest.mock import MagicMock

import pytest

from tunecamp_kernels.studies.wgrad import specialised


class Ring:
    def __init__(self, name, stage=None):
        self.id = (name, stage)

    def index(self, stage):
        return Ring(self.id[0], stage)

    def permute(self, order):
        return self


def traces(steps, stages):
    """The load role's events and the math role's. An event is a kind, a subject and a value."""
    events, started, groups, finished, fenced = [], [], [], [], []

    def wait_group(outstanding):
        while len(groups) > outstanding:
            finished.extend(groups.pop(0))

    def publish():
        events.extend(("ready", stage, None) for stage in finished[len(fenced) :])
        fenced[:] = finished

    def copy(stage, *_):
        started.append(stage.id)
        events.append(("write", stage.id, None))

    def commit_group():
        groups.append(started[:])
        started.clear()

    def arrive(barrier, pred=True):
        events.extend([("arrive", barrier.id, None)] if pred else [])

    def multiply(*operands, is_async):
        return operands[:2]

    def await_product(outstanding, deps):
        assert outstanding == 0
        events.extend(("read", operand.id, None) for operand in deps[0])
        return MagicMock()

    stand_ins = {
        "gl": MagicMock(maximum=max, num_warps=lambda: 4),
        "mbarrier": SimpleNamespace(
            wait=lambda barrier, parity: events.append(("wait", barrier.id, parity)), arrive=arrive
        ),
        "async_copy": SimpleNamespace(commit_group=commit_group, wait_group=wait_group),
        "_copy": copy,
        "_publish": publish,
        "warpgroup_mma": multiply,
        "warpgroup_mma_wait": await_product,
        **dict.fromkeys(("_indices", "x_tile", "dy_tile", "dw_tile"), lambda *_: (0, 0)),
        **dict.fromkeys(("_copy_layout", "taps", "await_inputs", "barrier"), lambda *_: None),
    }
    plan = MagicMock(stages=stages, block_m=64, block_n=64, block_k=64)
    ring, place = [Ring(name) for name in ("x", "dy", "full", "empty")], (0, 0, 0, 0, 0, steps)
    FunctionType(specialised._load.fn.__code__, stand_ins)(0, 0, ring, place, *[None] * 4, plan)
    assert not (started or groups), "a copy is still in flight when the role ends"
    loads = len(events)
    FunctionType(specialised._multiply.fn.__code__, stand_ins)(MagicMock(), ring, place, None, plan)
    return events[:loads], events[loads:]


def explore(load, math):
    """Fails if any schedule hangs, or touches a stage at the wrong time."""
    seen, todo = set(), [(0, 0)]
    while todo:
        if (state := todo.pop()) in seen:
            continue
        seen.add(state)
        i, j = state
        done = Counter(event[:2] for event in load[:i] + math[:j])
        moves = []
        for upcoming, after in ((load[i : i + 1], (i + 1, j)), (math[j : j + 1], (i, j + 1))):
            for kind, subject, parity in upcoming:
                # A wait passes while the barrier is in a phase of the other parity.
                if kind == "wait" and done["arrive", subject] % 2 == parity:
                    continue
                if kind == "write":
                    assert done["write", subject] == done["read", subject], "overwritten unread"
                if kind == "read":
                    assert done["ready", subject] == done["read", subject] + 1, "read too early"
                moves.append(after)
        assert moves or state == (len(load), len(math)), "hangs"
        todo += moves


@pytest.mark.parametrize("stages", [2, 3, 4, 6])
def test_no_schedule_hangs_or_races(stages):
    # Past two rounds of the ring, the parities repeat.
    for steps in range(2 * stages + 3):
        load, math = traces(steps, stages)
        assert sum(kind == "read" for kind, *_ in math) == 2 * steps
        explore(load, math)


def test_the_check_finds_a_lost_arrival_and_a_missing_wait():
    load, math = traces(5, 3)
    with pytest.raises(AssertionError, match="hangs"):
        explore(load[:-1], math)
    with pytest.raises(AssertionError, match="overwritten"):
        explore([event for event in load if event[0] != "wait"], math)
