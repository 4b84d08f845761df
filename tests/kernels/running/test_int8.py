"""The int8 families against torch's int64 convolution, bit for bit.

Channels have alignments from 1 to 16 and lie on both sides of 32, below which steps span taps.
"""

import pytest
import torch
from torch.nn import functional

from tunecamp.family import Problem, Unsupported
from tunecamp.shapes import ConvShape
from tunecamp_kernels.studies.int8 import FAMILIES

INT8, INT32, TWIN, _ = FAMILIES
CONFIG = {"BLOCK_M": 32, "BLOCK_N": 16, "BLOCK_K": 32}
each_shape = pytest.mark.parametrize(
    "shape",
    [
        ConvShape(2, 48, 5, 4, 20, 3, 3, ph=1, pw=1),
        ConvShape(1, 3, 11, 13, 7, 7, 7, 2, 2, 3, 3),
        ConvShape(3, 72, 3, 4, 16, 1, 1),
        ConvShape(1, 35, 7, 6, 3, 1, 1, 2, 3, 1, 0),
        ConvShape(1, 68, 6, 7, 6, 2, 3, 1, 2, 2, 1, 2, 1, groups=2),
        ConvShape(1, 24, 4, 5, 9, 3, 2, pw=1, dw=2, groups=3),
    ],
    ids=["3x3", "stem", "pointwise", "subsampled", "grouped", "folded"],
)


def prepared(family, shape, device):
    torch.manual_seed(0)
    problem = Problem(shape.shape, family.dtypes[0])
    return problem, family.inputs(problem, device)


def convolved(tensors, s, dtype):
    # Dilation is written into the filter, as torch has none for integers.
    x, w = tensors["x"].cpu().to(dtype), tensors["w"].cpu().to(dtype)
    spread = w.new_zeros(*w.shape[:2], (s.R - 1) * s.dh + 1, (s.S - 1) * s.dw + 1)
    spread[..., :: s.dh, :: s.dw] = w
    return functional.conv2d(x.contiguous(), spread, None, (s.sh, s.sw), (s.ph, s.pw), 1, s.groups)


@each_shape
@pytest.mark.parametrize(("family", "copy"), [(INT8, 16), (INT32, 8)], ids=["int8", "int32"])
def test_results_are_exact(device, family, copy, shape):
    problem, tensors = prepared(family, shape, device)
    right = convolved(tensors, shape, torch.int64)
    if family is INT8:
        right = (right * tensors["multiplier"].cpu()[:, None, None] + 2**31 >> 32).clamp(-128, 127)
    tensors["out"].copy_(~right)
    family.launch(problem, tensors, {**CONFIG, "COPY_ELEMENTS": copy})
    assert torch.equal(tensors["out"].cpu().long(), right)
    assert torch.equal(family.reference(problem, tensors).cpu(), right)


@each_shape
def test_the_twin_multiplies_fp16(device, shape):
    problem, tensors = prepared(TWIN, shape, device)
    TWIN.launch(problem, tensors, CONFIG)
    right = convolved(tensors, shape, torch.float32)
    assert (tensors["out"].cpu() - right).norm() <= 1e-3 * right.norm()


def test_halves_round_up_and_extremes_saturate(device):
    problem, tensors = prepared(INT8, ConvShape(1, 1, 1, 6, 1, 1, 1), device)
    tensors["x"][0, 0, 0] = torch.tensor([-128, -3, -1, 1, 3, 127])
    tensors["w"].fill_(6)
    tensors["multiplier"].fill_(2**30)
    INT8.launch(problem, tensors, CONFIG)
    assert tensors["out"].flatten().tolist() == [-128, -4, -1, 2, 5, 127]


def test_the_least_and_the_largest_multipliers_are_exact(device):
    problem, tensors = prepared(INT8, ConvShape(1, 1, 1, 64, 4, 1, 1), device)
    tensors["w"].fill_(-3)
    tensors["multiplier"].copy_(torch.tensor([0, 1, 2**30 + 1, 2**31 - 1]))
    INT8.launch(problem, tensors, CONFIG)
    assert torch.equal(tensors["out"].long(), INT8.reference(problem, tensors))


def test_a_sum_that_float32_would_round_is_exact(device):
    problem, tensors = prepared(INT32, ConvShape(1, 1101, 1, 1, 1, 1, 1), device)
    tensors["x"].fill_(127)
    tensors["w"].fill_(127)
    INT32.launch(problem, tensors, {"BLOCK_K": 256})
    assert tensors["out"].item() == INT32.reference(problem, tensors).item() == 1101 * 127**2


def test_what_cannot_be_exact_or_built_is_refused(device):
    with pytest.raises(ValueError, match="cannot overflow int32"):
        INT32.m(ConvShape(1, 2**17, 1, 1, 1, 1, 1).shape)
    problem, tensors = prepared(INT32, ConvShape(1, 4, 1, 1, 1, 1, 1), device)
    for name, value in (("COPY_ELEMENTS", 12), ("BLOCK_K", 16), ("PATH", "narrow")):
        with pytest.raises(Unsupported, match=f"{name} is {value!r}"):
            INT32.launch(problem, tensors, {name: value})
