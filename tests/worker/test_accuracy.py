"""Results of every dtype, with infinities, and under a family's own tolerance."""

import math

import numpy as np
import pytest
import torch

from tunecamp.family import EXACT, Family, Problem, Shape, Tolerance, torch_dtype
from tunecamp.worker.check import Expectation
from tunecamp.worker.messages import Failure, PluginError

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint8, torch.uint16, torch.uint32, torch.uint64]


def noise(scale=1.0, seed=0):
    return scale * torch.randn(16, 64, generator=torch.Generator().manual_seed(seed))


def verdict(results, references, tolerance=None, inputs=None):
    """What the check says of a kernel that writes `results`. A tensor stands for `out` alone."""
    if isinstance(results, torch.Tensor):
        results, references = {"out": results}, {"out": references}

    class Given(Family):
        name, space, outputs = "given", (), tuple(results)

        def inputs(self, problem, device):
            given = {**{name: torch.empty_like(r) for name, r in results.items()}, **(inputs or {})}
            return {name: tensor.to(device) for name, tensor in given.items()}

        def launch(self, problem, tensors, config):
            for name, result in results.items():
                tensors[name].copy_(result)

        def reference(self, problem, tensors):
            return references

    family = Given()
    if tolerance is not None:
        family.tolerance = tolerance
    expectation = Expectation(family, Problem(Shape(M=1), "fp16"), DEVICE, 0)
    with pytest.raises(Failure):  # Whatever the dtype, an output that is never written must fail.
        expectation.verify(expectation.tensors())
    family.launch(None, tensors := expectation.tensors(), {})
    try:
        expectation.verify(tensors)
    except Failure as failure:
        return failure.reason
    return "ok"


def changed(tensor, value, at=(3, 5)):
    copy = tensor.clone()
    copy[at] = value
    return copy


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double])
@pytest.mark.parametrize("mask", [-math.inf, math.inf, "lowest"])
def test_masked_elements_must_match_and_hide_no_error_in_the_rest(dtype, mask):
    mask = torch.finfo(dtype).min if mask == "lowest" else mask
    reference = noise().double().masked_fill(torch.ones(16, 64).triu(9).bool(), mask)
    right = reference.to(dtype)
    assert verdict(right, reference) == "ok"
    assert "infinite or huge values" in verdict(changed(right, 0, (0, 60)), reference)
    assert "infinite or huge values" in verdict(changed(right, -mask, (0, 60)), reference)
    assert "infinity where the reference is finite" in verdict(changed(right, math.inf), reference)
    assert "of 'out' is" in verdict(changed(right, 9), reference)


CAUSAL, PADDING = torch.ones(16, 64).triu(9).bool(), torch.arange(64) >= 20
MASKED = {
    "filled": noise().masked_fill(CAUSAL, -1e9),
    "filled, beside large scores": noise(10).masked_fill(CAUSAL, -1e4),
    "added": noise() - 1e4 * CAUSAL,
    "added, and larger": noise() - 1e6 * CAUSAL,
    "added twice": noise() - 1e9 * CAUSAL - 1e9 * PADDING,
    "of two sizes": noise() - 1e9 * CAUSAL - 1e4 * PADDING,
    "beside infinities": (noise() - 1e9 * CAUSAL).masked_fill(PADDING, -math.inf),
}


@pytest.mark.parametrize("mask", MASKED)
def test_a_finite_mask_does_not_drown_the_other_errors(mask):
    reference = MASKED[mask]
    assert verdict(reference.bfloat16(), reference) == "ok"
    assert "of 'out' is" in verdict(changed(reference, 99), reference)


def test_large_values_that_are_no_mask_are_judged_by_their_norm():
    assert verdict(noise(1e5) + noise(100, seed=1), noise(1e5)) == "ok"


def test_tiny_values_are_checked_like_any_others():
    assert verdict(noise(1e-25), noise(1e-25)) == "ok"
    assert "of 'out' is" in verdict(noise(1e-25, seed=1), noise(1e-25))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float])
def test_an_exact_result_is_the_reference_rounded_to_its_dtype(dtype):
    reference = noise().double() / 3
    assert verdict(reference.to(dtype), reference, EXACT) == "ok"
    assert "1 of 1024" in verdict(changed(reference.to(dtype), 9), reference, EXACT)


def test_a_reference_in_fp8_does_not_loosen_a_familys_own_tolerance():
    reference = noise().to(torch.float8_e4m3fn)
    result = reference.clone()
    result.view(torch.uint8)[:, 0] += 1
    assert verdict(result, reference) == "ok"
    assert "rel_l2" in verdict(result, reference, Tolerance(1e-3, 5e-2))


def test_a_result_may_be_infinite_everywhere_or_overflow_its_dtype():
    empty = torch.full((4, 4), -math.inf)
    assert verdict(empty.half(), empty) == "ok"
    large = changed(noise(), 1e6)
    assert verdict(large.half(), large) == "ok"


@pytest.mark.parametrize("dtype", FP8, ids=str)
@pytest.mark.parametrize("rounded", [False, True], ids=["float reference", "fp8 reference"])
def test_rounding_to_fp8_is_no_error_but_a_wrong_scale_or_row_is(dtype, rounded):
    exact = noise()
    reference = exact.to(dtype) if rounded else exact
    assert verdict(exact.to(dtype), reference) == "ok"
    assert verdict((exact * (1 + noise(1e-3, seed=1))).to(dtype), reference) == "ok"
    assert verdict((exact * 1.25).to(dtype), reference) != "ok"
    assert verdict(changed(exact, 0, 3).to(dtype), reference) != "ok"


def test_fp8_may_saturate_at_the_end_of_its_range():
    reference = changed(noise(), 600)
    assert verdict(reference.clamp(max=448).to(torch.float8_e4m3fn), reference) == "ok"


@pytest.mark.parametrize("dtype", FP8 + INTEGERS + [torch.bool], ids=str)
def test_any_dtype_can_be_an_input(dtype):
    assert verdict(noise(), noise(), inputs={"x": noise().abs().to(dtype)}) == "ok"


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_must_be_equal_unless_the_family_has_a_tolerance(dtype):
    reference = noise(20).abs().round() + 40
    right, off_by_one = reference.to(dtype), changed(reference, reference[3, 5] + 1).to(dtype)
    for given in (reference, reference.long(), right):
        assert verdict(right, given) == "ok"
        assert verdict(off_by_one, given) == "1 of 1024 of 'out' differ, by at most 1"
        assert verdict(off_by_one, given, Tolerance()) == "ok"
        assert verdict(changed(reference, 0, 3).to(dtype), given, Tolerance()) != "ok"


def test_an_integer_may_round_either_way_from_a_tie_of_a_float_reference():
    reference = torch.tensor([0.5, 1.5, 2.4, 300.0])
    assert verdict(torch.tensor([1, 1, 2, 127], dtype=torch.int8), reference) == "ok"
    assert verdict(torch.tensor([1, 1, 3, 127], dtype=torch.int8), reference) != "ok"


def test_wide_integers_are_compared_without_rounding():
    reference = torch.tensor([2**62, 2**62 + 1])
    assert verdict(reference, reference) == "ok"
    assert verdict(reference.flip(0), reference).startswith("2 of 2")


def test_one_tolerance_does_not_loosen_the_indices_beside_float_results():
    values, indices = noise(), torch.arange(4096)
    references = {"values": values, "indices": indices}
    off = {"values": values * 1.05, "indices": changed(indices, 4001, 4000)}
    loose = Tolerance(0.1, 0.2)
    assert verdict(off | {"indices": indices}, references, loose) == "ok"
    assert "of 'indices' differ" in verdict(off, references, loose)
    assert verdict(off, references, {"values": loose, "indices": loose}) == "ok"
    assert "of 'values' differ" in verdict(off, references, {"values": EXACT, "indices": loose})


@pytest.mark.parametrize("convert", [np.asarray, lambda t: np.asarray(t.flip(0))[::-1]])
def test_a_reference_may_be_a_numpy_array(convert):
    assert verdict(noise().half(), convert(noise())) == "ok"
    assert verdict(noise(2).half(), convert(noise())) != "ok"


def test_a_reference_that_the_result_could_never_equal_is_the_plug_ins_error():
    with pytest.raises(PluginError, match=r"holds integers that torch\.int8 cannot hold"):
        verdict(torch.tensor([44], dtype=torch.int8), torch.tensor([300]))


def test_every_fp8_and_integer_dtype_can_name_a_problem():
    assert torch_dtype("fp8") == torch.float8_e4m3fn
    for dtype in FP8 + INTEGERS:
        assert torch_dtype(str(dtype).removeprefix("torch.")) == dtype
