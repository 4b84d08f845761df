"""The conv1d and int8 studies at their real sizes, which the interpreter is too slow for."""

import pytest
import torch

from tunecamp.family import Problem
from tunecamp.shapes import ConvShape
from tunecamp_kernels import conv1d
from tunecamp_kernels.studies.conv1d import Conv1d
from tunecamp_kernels.studies.int8 import ConvInt8, ConvInt8Int32

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("shape", Conv1d.shapes, ids=lambda shape: f"S={shape.S}")
def test_conv1d_in_a_graph_sees_new_inputs(shape, dtype):
    family, problem = Conv1d(), Problem(shape, dtype)
    tensors = family.inputs(problem, torch.device("cuda"))
    arguments = (tensors["x"], tensors["w"], None, shape.sw, shape.pw, 1, shape.get("groups", 1))
    conv1d(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = conv1d(*arguments)
    tensors["x"].normal_()
    graph.replay()
    right = family.reference(problem, tensors)
    assert (y - right).abs().max() <= 1e-2 * right.abs().max()


@pytest.mark.parametrize("elements", [8, 16])
@pytest.mark.parametrize("shape", ConvInt8.shapes, ids=lambda shape: f"C={shape.C}")
def test_int8_is_exact_with_either_copy(shape, elements):
    family, problem = ConvInt8(), Problem(shape, "int8")
    tensors = family.inputs(problem, torch.device("cuda"))
    family.launch(problem, tensors, {"BLOCK_K": 128, "COPY_ELEMENTS": elements, "num_stages": 4})
    assert torch.equal(tensors["out"].long(), family.reference(problem, tensors))


@pytest.mark.parametrize("family", [ConvInt8(), ConvInt8Int32()], ids=["int8", "int32"])
@pytest.mark.parametrize(
    ("shape", "blocks"),
    [
        (ConvShape(32, 64, 56, 56, 64, 3, 3, ph=1, pw=1), (128, 64, 128)),
        (ConvShape(3, 144, 13, 11, 80, 3, 3, 2, 2, 1, 1), (64, 128, 128)),
        (ConvShape(32, 512, 7, 7, 512, 3, 3, ph=1, pw=1), (64, 128, 256)),
        (ConvShape(2, 32, 9, 9, 32, 1, 1, groups=2), (64, 64, 128)),
    ],
    ids=["halo", "strided", "deep", "grouped"],
)
def test_int8_is_exact_on_the_patch_path(shape, blocks, family):
    problem = Problem(shape.shape, "int8")
    tensors = family.inputs(problem, torch.device("cuda"))
    config = dict(zip(("BLOCK_M", "BLOCK_N", "BLOCK_K"), blocks, strict=True))
    family.launch(problem, tensors, {**config, "PATH": "patch", "num_stages": 4})
    assert torch.equal(tensors["out"].long(), family.reference(problem, tensors))
