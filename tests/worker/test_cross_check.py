"""What counts as agreement between two configs that have no reference."""

import pytest
import torch

from tunecamp.family import CrossChecked
from tunecamp.shapes import Problem, Shape
from tunecamp.worker.cross_check import CrossCheck, _is_rearranged
from tunecamp.worker.messages import Failure

VALUES = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
FIRST, OTHER = {"BLOCK": 1, "num_warps": 4}, {"BLOCK": 2, "num_warps": 4}


class Buffers(CrossChecked):
    """`out` starts as uninitialised memory might, and `x` overlaps itself."""

    updated = ("weights",)

    def inputs(self, problem, device):
        out = torch.full((128, 64), 3e30)
        out[::3] = torch.nan
        x = VALUES[:1].clone().expand(64, 64)
        index = torch.zeros(8, dtype=torch.int32)
        return {"x": x, "out": out, "index": index, "weights": VALUES.clone()}

    def launch(self, problem, tensors, config):
        raise AssertionError("the tests write the results themselves")


def writes(values, name="out"):
    return lambda tensors: tensors[name][: len(values)].copy_(values)


def outcome(reference, launch, config=OTHER):
    check = CrossCheck(Buffers(), Problem(Shape(M=1), "fp32"), torch.device("cpu"))
    check.refer_to(FIRST, reference)
    own = check.of(config)
    launch(tensors := own.tensors())
    try:
        own.verify(tensors)
    except Failure as failure:
        return failure.status
    return "another layout" if "lays out" in (own.remark or "") else own.remark or "agrees"


def with_wrong_tile():
    values = VALUES.clone()
    values[5, :8] = 0
    return values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (VALUES, "agrees"),
        (VALUES.bfloat16().float(), "agrees"),
        (VALUES * 1.05, "disagrees"),
        (with_wrong_tile(), "disagrees"),
        (VALUES[:63], "disagrees"),
        (VALUES[:0], "disagrees"),
        (torch.cat([VALUES, VALUES[:1]]), "disagrees"),
        (VALUES.T, "another layout"),
        (VALUES.view(32, 2, 64).sum(1), "another layout"),
        (VALUES.view(32, 2, 64).sum(1) + 0.1, "disagrees"),
    ],
)
def test_results_are_compared_where_either_config_wrote(values, expected):
    assert outcome(writes(VALUES), writes(values)) == expected


def test_a_missing_tail_is_not_taken_for_partial_sums_however_small_it_is():
    values = torch.cat([VALUES, VALUES[:1] * 1e-6])
    assert outcome(writes(values), writes(VALUES)) == "disagrees"


def test_partial_sums_that_are_all_zero_are_not_wrong():
    zeros = torch.zeros(4, 64)
    assert outcome(writes(zeros), writes(zeros[:2])) == "another layout"
    assert outcome(writes(zeros), writes(zeros[:0])) == "disagrees"
    assert outcome(writes(zeros), writes(zeros[:2] + 1)) == "disagrees"


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (VALUES - 1e-3 * VALUES.T, "agrees"),
        ((VALUES - 1e-3 * VALUES.T).nextafter(VALUES), "agrees"),
        ((VALUES - 1e-3 * VALUES.T)[:48], "disagrees"),
        (VALUES - 2e-3 * VALUES.T, "disagrees"),
    ],
)
def test_a_small_update_in_place_is_judged_by_its_own_size(weights, expected):
    step = writes(VALUES - 1e-3 * VALUES.T, "weights")
    assert outcome(step, writes(weights, "weights")) == expected


def test_a_reference_that_changes_nothing_says_so():
    nothing = writes(VALUES, "weights")
    assert outcome(nothing, nothing, FIRST) == "it changes no tensor"
    assert outcome(nothing, nothing) == outcome(writes(VALUES), writes(VALUES), FIRST) == "agrees"


def test_other_values_of_the_same_distribution_are_not_another_layout():
    ours, theirs = torch.randn(2, 1024, 1024, generator=torch.Generator().manual_seed(1))
    before = torch.zeros_like(ours)
    assert not _is_rearranged(before, ours, theirs)
    assert _is_rearranged(before, ours, ours.T.bfloat16().float())


def test_other_warps_cannot_excuse_another_layout():
    assert outcome(writes(VALUES), writes(VALUES.T), {**FIRST, "num_warps": 8}) == "disagrees"


def test_a_config_that_disagrees_with_itself_is_wrong():
    assert outcome(writes(VALUES), writes(VALUES * 2), FIRST) == "wrong_result"


def test_a_change_to_a_tensor_that_the_reference_only_reads_is_seen():
    def also_changes_x(tensors):
        writes(VALUES)(tensors)
        tensors["x"][0, 0] += 1

    assert outcome(writes(VALUES), also_changes_x) == "disagrees"


def test_indices_must_be_equal():
    indices = torch.arange(1000, 1008, dtype=torch.int32)
    assert outcome(writes(indices, "index"), writes(indices + 1, "index")) == "disagrees"


def test_resetting_restores_every_tensor():
    check = CrossCheck(Buffers(), Problem(Shape(M=1), "fp32"), torch.device("cpu"))
    tensors = check.tensors()
    tensors["x"][0].zero_()
    check.reset(tensors)
    assert torch.equal(tensors["x"][9], VALUES[0])
