"""torch's own operator on a family's tensors."""

import pytest
import torch

from tunecamp.family import Family, Problem, Shape, Unsupported
from tunecamp.shapes import ConvShape
from tunecamp.worker.check import Expectation
from tunecamp.worker.operators import TorchOperator
from tunecamp_kernels.families import BY_NAME

CONV = ConvShape(2, 8, 9, 7, 6, 3, 2, sh=2, ph=1, dw=2, groups=2).shape


class Product(Family):
    name = "product"

    def inputs(self, problem, device):
        return {"a": torch.rand(3, 5), "b": torch.rand(4, 5).T, "out": torch.empty(3, 4)}

    def launch(self, problem, tensors, config):
        raise AssertionError("the family's own launch ran")

    def reference(self, problem, tensors):
        return (tensors["a"][:, :, None] * tensors["b"]).sum(1)


class Halves(Product):
    """Two outputs, and a tensor that is changed in place."""

    outputs, updated = ("low", "high"), ("total",)

    def inputs(self, problem, device):
        return {name: torch.rand(4) for name in ("x", "total", *self.outputs)}

    def reference(self, problem, tensors):
        return {"low": tensors["x"] - 1, "high": tensors["x"] + 1, "total": tensors["total"] * 2}

    def torch_operator(self, problem, tensors):
        assert torch.backends.cudnn.benchmark
        tensors["total"].mul_(2)
        return {"low": tensors["x"].sub(1), "high": tensors["x"].add(1)}


@pytest.mark.parametrize(
    ("family", "problem"),
    [
        (BY_NAME["conv_grouped_nhwc"], Problem(CONV, "fp16", "nhwc")),
        (BY_NAME["conv_grouped_nchw"], Problem(CONV, "fp16", "nchw")),
        (Product(), Problem(Shape(M=3, N=4, K=5), "fp32")),
        (Halves(), Problem(Shape(M=4), "fp32")),
    ],
)
def test_it_passes_the_family_s_own_check(family, problem):
    expectation = Expectation(family, problem, torch.device("cpu"), 0)
    tensors = expectation.tensors()
    TorchOperator(family).launch(problem, tensors, {})
    assert expectation.verify(tensors)[0] < 1e-3
    assert not torch.backends.cudnn.benchmark


@pytest.mark.parametrize("name", ["conv_3x3_cblocked", "conv_wino_f4x3_gemm"])
def test_a_family_with_other_tensors_is_told_what_to_add(name):
    family, shape = BY_NAME[name], ConvShape(1, 8, 4, 4, 8, 3, 3).shape
    problem = Problem(shape, "fp16")
    with pytest.raises(Unsupported, match="torch_operator"):
        TorchOperator(family).launch(problem, family.inputs(problem, torch.device("cpu")), {})
