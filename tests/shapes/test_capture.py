from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional

from tunecamp.shapes import ConvShape, Shape
from tunecamp.shapes.capture import capture_shapes
from tunecamp.shapes.lists import Listed, read_shapes

pytestmark = pytest.mark.slow  # The first capture loads parts of torch that take seconds.

STEM = ConvShape(2, 4, 9, 11, 6, 3, 1, sh=2, sw=1, ph=1, pw=0, dh=1, dw=2, groups=2).shape


@pytest.fixture
def model():
    stem = nn.Conv2d(4, 6, (3, 1), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2)
    return nn.Sequential(stem, nn.Flatten(), nn.Linear(330, 7))


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_calls_are_counted_and_results_unchanged(model, mode, tmp_path):
    batch = torch.randn(2, 4, 9, 11)
    with mode(), capture_shapes() as found:
        outputs = [model(batch) for _ in range(3)]
    assert found.shapes == [
        Listed("conv_fwd", STEM, "fp32", "nchw", 3),
        Listed("gemm", Shape(M=2, N=7, K=330), "fp32", "nt", 3),
    ]
    assert torch.equal(outputs[0], model(batch))
    found.save(tmp_path / "shapes.json")
    assert read_shapes(tmp_path / "shapes.json").shapes == found.shapes


def test_only_gradients_that_are_computed_are_listed(model):
    with capture_shapes() as found:
        for needs_grad in (False, True):
            model(torch.randn(2, 4, 9, 11, requires_grad=needs_grad)).sum().backward()
    counts = {listed.op: listed.count for listed in found.shapes if listed.shape == STEM}
    assert counts == {"conv_fwd": 2, "conv_bwd_weight": 2, "conv_bwd_data": 1}


def test_dtype_and_layout_are_those_that_reach_the_kernel(model):
    batch = torch.randn(2, 4, 9, 11).to(memory_format=torch.channels_last)
    with capture_shapes() as found, torch.autocast("cpu", torch.bfloat16):
        model(batch)
    assert found.shapes[0] == Listed("conv_fwd", STEM, "bf16", "nhwc")


@pytest.mark.parametrize(
    ("batch", "order", "layout"),
    [
        (torch.randn(2, 1, 9, 11), torch.channels_last, "nhwc"),
        (torch.randn(2, 1, 9, 11), torch.contiguous_format, "nchw"),
        (torch.randn(2, 1, 9, 11).expand(2, 3, 9, 11), torch.contiguous_format, "nchw"),
    ],
)
def test_a_grey_image_has_the_layout_in_which_torch_runs_it(batch, order, layout):
    stem = nn.Conv2d(batch.shape[1], 8, 3).to(memory_format=order)
    with capture_shapes() as found:
        assert stem(batch).is_contiguous(memory_format=order)
    assert found.shapes[0].layout == layout


def test_functional_calls_on_meta_tensors():
    with torch.device("meta"), capture_shapes() as found:
        functional.conv1d(torch.empty(2, 3, 50), torch.empty(8, 3, 5), padding="same")
        torch.empty(4, 3, 5, 6) @ torch.empty(4, 3, 6, 7)
        torch.empty(5, 6) @ torch.empty(6)
    assert [listed.shape for listed in found.shapes] == [
        ConvShape(2, 3, 1, 50, 8, 1, 5, pw=2).shape,
        Shape(M=5, N=7, K=6, B=12),
        Shape(M=5, N=1, K=6),
    ]


def test_unsupported_calls_are_reported_even_if_the_block_fails():
    with pytest.raises(KeyError), capture_shapes() as found:
        for _ in range(2):
            functional.conv_transpose2d(torch.ones(1, 1, 3, 3), torch.ones(1, 1, 2, 2))
        functional.conv3d(torch.ones(1, 1, 3, 3, 3), torch.ones(1, 1, 2, 2, 2))
        torch.ones(2, 2).double() @ torch.ones(2, 2).double()
        functional.scaled_dot_product_attention(*[torch.ones(1, 1, 4, 8)] * 3)
        torch.addbmm(torch.ones(2, 2), torch.ones(3, 2, 2), torch.ones(3, 2, 2))
        raise KeyError
    assert found.shapes == []
    assert "addbmm" in found.skipped.pop().reason
    assert "attention" in found.skipped.pop().reason
    assert [skipped.reason for skipped in found.skipped] == [
        "transposed convolutions are not supported (calls: 2)",
        "3-D convolutions are not supported (calls: 1)",
        "dtype 'torch.float64' is not one of fp16, bf16, fp32, int8, fp8 (calls: 1)",
    ]


def test_a_product_in_fp8_keeps_its_variant():
    a, b = (torch.empty(rows, 32, dtype=torch.float8_e4m3fn, device="meta") for rows in (16, 64))
    scale = torch.ones((), device="meta")
    with capture_shapes() as found:
        torch._scaled_mm(a, b.t(), scale, scale, out_dtype=torch.bfloat16)
    assert found.shapes == [Listed("gemm", Shape(M=16, N=64, K=32), "float8_e4m3fn", "nt")]
