"""What the interpreter cannot run: bf16, the patch path, graphs, and huge tensors."""

import pytest
import torch

from tunecamp.family import Problem
from tunecamp.shapes import ConvShape
from tunecamp_kernels import conv2d, reference
from tunecamp_kernels.conv import implicit_gemm
from tunecamp_kernels.conv.layer import Layer, memory_format
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import current_device
from tunecamp_kernels.families import BY_NAME

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning"),
]
LAYOUTS = ["nhwc", "nchw"]


def tensors(shape, layout, dtype="fp16"):
    torch.manual_seed(0)
    return BY_NAME["conv_general"].inputs(Problem(shape.shape, dtype, layout), "cuda").values()


def assert_near(result, right):
    """No pixel may be wrong, however many are right."""
    worst = (result - right).norm(dim=1).max()
    assert worst <= 2e-2 * right.norm(dim=1).square().mean().sqrt()


@pytest.mark.parametrize("fused", [False, True], ids=["bias", "residual"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "blocks", "splits"),
    [
        (ConvShape(3, 72, 99, 104, 136, 3, 3, ph=1, pw=1), (256, 128, 64), 1),
        (ConvShape(5, 200, 13, 24, 72, 3, 3, ph=1, pw=1), (64, 64, 64), 3),
        (ConvShape(2, 40, 45, 40, 24, 5, 3, ph=4, pw=1, dh=2), (128, 32, 32), 1),
        (ConvShape(2, 64, 37, 31, 264, 3, 3, 2, 2, 1, 1), (128, 256, 64), 1),
        (ConvShape(2, 96, 20, 16, 48, 3, 3, ph=1, pw=1, groups=2), (64, 32, 16), 1),
        (ConvShape(7, 136, 60, 44, 88, 1, 1), (128, 64, 128), 1),
        (ConvShape(2, 64, 23, 22, 64, 1, 1, 2, 3), (64, 64, 64), 1),
        (ConvShape(3, 136, 13, 11, 35, 3, 3, ph=1, pw=1), (64, 32, 128), 1),
        (ConvShape(2, 264, 24, 24, 4600, 3, 3, ph=1, pw=1), (128, 256, 64), 1),
        (ConvShape(9, 64, 56, 56, 256, 1, 1), (128, 128, 64), 1),
        (ConvShape(9, 24, 56, 56, 72, 1, 1), (64, 32, 32), 1),
    ],
    ids=[
        *("persistent", "split", "dilated", "strided", "grouped", "pointwise", "subsampled"),
        *("odd", "banded", "shallow", "small-tiles"),
    ],
)
def test_the_patch_path_is_right_at_every_edge(shape, blocks, splits, layout, fused):
    device = current_device()
    if not device.hopper:
        pytest.skip("needs a Hopper GPU")
    layer = Layer.of(shape, layout)._replace(activation="relu", residual=fused)
    tiles = Tiles(
        *blocks, SPLIT_K=splits, PATH="patch", PACK=int(not layer.pointwise), num_stages=4
    )
    assert implicit_gemm.fit(layer, tiles, device).tiles.PATH == "patch"
    x, w, y = tensors(shape, layout, "bf16")
    bias = torch.randn(shape.K, device="cuda").bfloat16()
    scale, residual = torch.randn(shape.K, device="cuda"), torch.randn_like(y)
    more = (scale, residual) if fused else ()
    implicit_gemm.plan(layer, tiles, device)(x, w, bias, y.fill_(torch.nan), *more)
    right = reference.convolution(x, w, shape)
    if fused:
        right = right * scale[:, None, None] + residual
    assert_near(y, (right + bias[:, None, None]).relu())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_graph_of_dependent_layers_sees_new_inputs_and_weights(layout):
    shape = ConvShape(1, 256, 14, 14, 256, 3, 3, ph=1, pw=1)
    x, w, _ = tensors(shape, layout)
    conv2d(x, w, padding=1)
    graph, y = torch.cuda.CUDAGraph(), x
    with torch.cuda.graph(graph):
        for _ in range(6):
            y = conv2d(y, w, padding=1)
    for _ in range(3):
        right = x.normal_()
        w.normal_(std=1 / 48)
        graph.replay()
        for _ in range(6):
            right = reference.convolution(right, w, shape)
        assert_near(y, right)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("C", "taps", "groups"), [(64, 3, 1), (66, 1, 1), (64, 3, 64)])
def test_the_last_rows_are_right_past_two_to_the_31_elements(layout, C, taps, groups):
    if torch.cuda.get_device_properties().total_memory < 32 << 30:
        pytest.skip("needs a GPU with 32 GiB")
    corner = ConvShape(1, C, 16, 5900, C, taps, taps, groups=groups)
    _, w, _ = tensors(corner, layout)
    size, order = (1, C, 5900, 5900), memory_format(layout)
    x = torch.empty(size, dtype=torch.float16, device="cuda", memory_format=order).normal_()
    y = conv2d(x, w, groups=groups)
    assert y.numel() > 2**31
    assert_near(y[:, :, -corner.P :], reference.convolution(x[:, :, -16:], w, corner))


def test_autocast_chooses_the_dtype():
    shape = ConvShape(2, 32, 9, 9, 16, 3, 3)
    x, w, _ = tensors(shape, "nchw", "fp32")
    with torch.autocast("cuda", torch.bfloat16):
        y = conv2d(x, w)
    assert y.dtype == torch.bfloat16
    assert_near(y, reference.convolution(x, w, shape))
