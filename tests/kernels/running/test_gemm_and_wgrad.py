"""The GEMM and the weight gradient against torch in float64.

Sizes straddle the blocks and have every alignment from 1 to 8, so each mask is needed somewhere.
"""

import pytest
import torch

from tunecamp.family import Problem, Shape
from tunecamp.shapes import ConvShape
from tunecamp.worker.operators import TorchOperator
from tunecamp_kernels.device import current_device
from tunecamp_kernels.studies.gemm.family import Gemm
from tunecamp_kernels.studies.gemm.launch import ADDRESSES
from tunecamp_kernels.studies.wgrad import launch
from tunecamp_kernels.studies.wgrad.family import SPLIT_K, WeightGradient

GEMM, WGRAD = Gemm(), WeightGradient()
SMALL = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 16, "GROUP_SIZE_M": 2}
LAYERS = [
    ConvShape(2, 8, 7, 7, 36, 3, 3, ph=1, pw=1),
    ConvShape(3, 6, 9, 6, 10, 2, 3, sh=2, ph=3, pw=1, dw=2, groups=2),
    ConvShape(1, 36, 5, 11, 66, 1, 1, sw=3),
    ConvShape(5, 3, 3, 1, 3, 3, 1, groups=3),
]


def prepared(family, shape, device, dtype="fp16"):
    torch.manual_seed(0)
    problem = Problem(shape, dtype)
    tensors = dict(family.inputs(problem, device))
    tensors["out"].fill_(float("nan"))
    exact = {name: tensor.double() for name, tensor in tensors.items()}
    TorchOperator(family).launch(problem, exact, {})
    return problem, tensors, exact["out"]


def assert_right(family, shape, config, device, dtype="fp16"):
    problem, tensors, right = prepared(family, shape, device, dtype)
    family.launch(problem, tensors, config)
    bound = 2e-3 if dtype == "fp16" else 1e-2
    torch.testing.assert_close(tensors["out"].double(), right, atol=bound, rtol=bound)


@pytest.mark.parametrize("addresses", ADDRESSES)
@pytest.mark.parametrize(
    ("M", "N", "K", "splits"), [(1, 1, 1, 64), (35, 36, 50, 1), (3, 33, 80, 4), (1, 8, 131, "auto")]
)
def test_gemm_is_right_with_every_way_of_addressing(M, N, K, splits, addresses, device):
    config = {**SMALL, "NUM_KSPLIT": splits, "ADDRESSES": addresses}
    assert_right(GEMM, Shape(M=M, N=N, K=K), config, device)


def test_a_patch_config_runs_a_gemm_that_the_copy_engine_cannot_read(device):
    assert_right(GEMM, Shape(M=70, N=9, K=67), {"PATH": "patch", "num_stages": 6}, device)


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.shape.key)
def test_weight_gradient_and_its_reference_are_right(layer, device):
    assert_right(WGRAD, layer.shape, {"BLOCK_N": 32, "BLOCK_K": 32, "SPLIT_K": 2}, device)
    problem, tensors, right = prepared(WGRAD, layer.shape, device)
    torch.testing.assert_close(WGRAD.reference(problem, tensors), right.float())


@pytest.mark.parametrize("splits", SPLIT_K)
def test_weight_gradient_is_right_for_every_split(splits, device):
    # Seven steps: no split divides them, and from 8 there are more splits than steps.
    assert_right(WGRAD, LAYERS[0].shape, {"BLOCK_N": 128, "BLOCK_K": 16, "SPLIT_K": splits}, device)


def test_64_bit_offsets_give_the_same_results(device, monkeypatch):
    monkeypatch.setattr("tunecamp_kernels.conv.layer.needs_int64", lambda *elements: True)
    assert_right(GEMM, Shape(M=19, N=7, K=40), {**SMALL, "NUM_KSPLIT": 2}, device)
    assert_right(WGRAD, LAYERS[1].shape, {"SPLIT_K": 2}, device)


def skip_without(pipeline):
    if reason := launch.objection(launch.WgradTiles(PIPELINE=pipeline), current_device()):
        pytest.skip(reason)


@pytest.mark.parametrize("pipeline", ["ordinary", "specialised"])
def test_a_program_with_no_steps_stores_zeros(pipeline, device):
    skip_without(pipeline)
    problem, tensors, right = prepared(WGRAD, LAYERS[0].shape, device)
    tiles = launch.WgradTiles(PIPELINE=pipeline, num_stages=4)
    partials = torch.full((4, 36, 3, 3, 8), float("nan"), device=device)
    run = launch.partial(WGRAD.layer(problem), tiles, 4, current_device())
    run(tensors["x"], tensors["dy"], None, partials)
    assert not partials[2:].any()
    torch.testing.assert_close(
        partials.sum(0).permute(0, 3, 1, 2), right.float(), atol=1e-3, rtol=0
    )


needs_gpu = pytest.mark.gpu


@needs_gpu
@pytest.mark.parametrize("dtype", WGRAD.dtypes)
@pytest.mark.parametrize(
    ("pipeline", "load_warps", "stages"),
    [("ordinary", 4, 4), ("specialised", 4, 4), ("specialised", 8, 2)],
)
def test_both_pipelines_finish_on_a_gpu_for_every_split(
    pipeline, load_warps, stages, dtype, device
):
    skip_without(pipeline)
    config = {"PIPELINE": pipeline, "LOAD_WARPS": load_warps, "num_stages": stages}
    for shape in (*WGRAD.shapes, LAYERS[1].shape):
        for splits in SPLIT_K:
            assert_right(WGRAD, shape, {**config, "SPLIT_K": splits}, device, dtype)


@needs_gpu
@pytest.mark.parametrize("splits", [1, "auto"])
def test_gemm_is_right_on_the_patch_path(splits, device):
    config = {"PATH": "patch", "BLOCK_SIZE_M": 128, "NUM_KSPLIT": splits, "num_stages": 4}
    assert_right(GEMM, Shape(M=300, N=264, K=1096), config, device)
