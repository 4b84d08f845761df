"""What the interpreter cannot run: bf16, the Gluon kernels, graphs, and huge tensors."""

import pytest
import torch

from tunecamp.family import torch_dtype
from tunecamp.shapes import ConvShape
from tunecamp_kernels import conv2d, gluon_support, reference
from tunecamp_kernels.conv import implicit_gemm, stencil
from tunecamp_kernels.conv.layer import Layer, memory_format
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import current_device

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning"),
]
on_hopper = pytest.mark.skipif(gluon_support.first_hopper() is None, reason="needs a Hopper GPU")
LAYOUTS = ["nhwc", "nchw"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tensors(shape, layout, dtype="fp16"):
    """The input, the weight and an output."""
    s, C = shape, shape.C // shape.groups
    options = {
        "dtype": torch_dtype(dtype),
        "device": "cuda",
        "memory_format": memory_format(layout),
    }
    sizes = (s.N, s.C, s.H, s.W), (s.K, C, s.R, s.S), (s.N, s.K, s.P, s.Q)
    x, w, y = (torch.empty(size, **options) for size in sizes)
    return x.normal_(), w.normal_(std=(C * s.R * s.S) ** -0.5), y


def assert_near(result, right):
    """No pixel may be wrong, however many are right."""
    worst = (result - right).norm(dim=1).max()
    assert worst <= 2e-2 * right.norm(dim=1).square().mean().sqrt()


def check_plan(plan, shape, layout, fused):
    """The second call has other tensors, and passes Triton's binder by."""
    run = plan(Layer.of(shape, layout)._replace(activation="relu", residual=fused))
    for x, w, y in [tensors(shape, layout, "bf16") for _ in range(2)]:
        bias = torch.randn(shape.K, device="cuda").bfloat16()
        scale, residual = torch.randn(shape.K, device="cuda"), torch.randn_like(y)
        run(x, w, bias, y.fill_(torch.nan), *((scale, residual) if fused else ()))
        right = reference.convolution(x, w, shape)
        if fused:
            right = right * scale[:, None, None] + residual
        assert_near(y, (right + bias[:, None, None]).relu())


def patches(*blocks, path="patch", splits=1, pack=1):
    return Tiles(*blocks, SPLIT_K=splits, PATH=path, PACK=pack, num_stages=4)


def padded(N, C, H, W, K, taps, stride=1, groups=1):
    return ConvShape(N, C, H, W, K, taps, taps, stride, stride, taps // 2, taps // 2, groups=groups)


PATCH_CASES = {
    "persistent": (padded(3, 72, 99, 104, 136, 3), patches(256, 128, 64)),
    "split": (padded(5, 200, 13, 24, 72, 3), patches(64, 64, 64, splits=3)),
    "dilated": (ConvShape(2, 40, 45, 40, 24, 5, 3, ph=4, pw=1, dh=2), patches(128, 32, 32)),
    "strided": (padded(2, 64, 37, 31, 264, 3, 2), patches(128, 256, 64)),
    "grouped": (padded(2, 96, 20, 16, 48, 3, groups=2), patches(64, 32, 16)),
    "pointwise": (padded(7, 136, 60, 44, 88, 1), patches(128, 64, 128, pack=0)),
    "subsampled": (ConvShape(2, 64, 23, 22, 64, 1, 1, 2, 3), patches(64, 64, 64)),
    "odd": (padded(3, 136, 13, 11, 35, 3), patches(64, 32, 128)),
    "banded": (padded(2, 264, 24, 24, 4600, 3), patches(128, 256, 64)),
    "shallow": (padded(9, 64, 56, 56, 256, 1), patches(128, 128, 64, pack=0)),
    "small-tiles": (padded(9, 24, 56, 56, 72, 1), patches(64, 32, 32, pack=0)),
    "kept-weights": (padded(19, 32, 58, 60, 72, 3), patches(128, 32, 32)),
    "pingpong": (padded(13, 136, 45, 56, 136, 3), patches(128, 128, 64, path="pingpong")),
    "pingpong-kept": (padded(33, 72, 54, 52, 192, 1), patches(256, 64, 64, path="pingpong")),
    "pingpong-odd": (padded(40, 64, 61, 59, 35, 3, 2), patches(128, 64, 64, path="pingpong")),
    "pingpong-few": (padded(1, 64, 14, 14, 64, 3), patches(128, 64, 64, path="pingpong")),
    "merged": (padded(9, 128, 56, 56, 128, 3, groups=32), patches(128, 32, 32)),
    "merged-strided": (padded(5, 48, 29, 31, 96, 3, 2, groups=12), patches(256, 16, 16)),
    "stem": (padded(5, 3, 223, 224, 64, 7, 2), patches(128, 64, 64, pack=2)),
    "patch-embedding": (ConvShape(3, 3, 130, 128, 96, 4, 4, 4, 4), patches(64, 128, 64, pack=2)),
}
STENCIL_CASES = {
    "3x3": (padded(3, 72, 37, 40, 72, 3, groups=72), Stencil(4, 2, 4, 128)),
    "7x7": (padded(2, 96, 30, 28, 96, 7, groups=96), Stencil(4, 4, 2, PREFETCH=2)),
    "one-tile": (padded(5, 200, 7, 7, 200, 5, groups=200), Stencil(7, 7, 1, 32)),
    "strided": (padded(3, 40, 33, 48, 40, 5, 2, groups=40), Stencil(2, 8, 1, num_warps=2)),
    "odd": (padded(2, 35, 19, 17, 35, 3, groups=35), Stencil(2, 2, 8)),
    "multiplier": (ConvShape(2, 12, 21, 22, 36, 3, 2, 1, 2, 2, 0, 2, 1, 12), Stencil()),
    "repeats": (padded(3, 64, 45, 24, 64, 3, groups=64), Stencil(2, 2, 8, REPEATS=3)),
}


@on_hopper
@pytest.mark.parametrize("fused", [False, True], ids=["bias", "residual"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", PATCH_CASES)
def test_the_patch_path_is_right_at_every_edge(name, layout, fused):
    (shape, tiles), device = PATCH_CASES[name], current_device()
    assert implicit_gemm.fit(Layer.of(shape, layout), tiles, device).tiles.PATH == tiles.PATH
    check_plan(lambda layer: implicit_gemm.plan(layer, tiles, device), shape, layout, fused)


@on_hopper
@pytest.mark.parametrize("fused", [False, True], ids=["bias", "residual"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", STENCIL_CASES)
def test_the_stencil_kernel_is_right_at_every_edge(name, layout, fused):
    shape, config = STENCIL_CASES[name]
    check_plan(lambda layer: stencil.plan(layer, config, current_device()), shape, layout, fused)


@on_hopper
def test_the_trial_for_unknown_releases_passes():
    assert gluon_support._run_trial() == ""


def test_a_repeated_call_follows_its_tensors_and_its_stream():
    shape = padded(2, 64, 28, 28, 64, 3)
    operands = [tensors(shape, "nhwc") for _ in range(3)]
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 2:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for x, w, _ in operands:
                torch.cuda._sleep(10**6)  # A launch on another stream would read the old values.
                y = conv2d(x.normal_(), w, padding=1)
                assert_near(y, reference.convolution(x, w, shape))


@pytest.mark.parametrize(("N", "by_torch"), [(1, True), (64, False)])
def test_a_short_layer_that_needs_a_gradient_is_left_to_torch(N, by_torch):
    shape = padded(N, 128, 56, 56, 128, 3)
    x, w, _ = tensors(shape, "nhwc")
    y = conv2d(x, w.requires_grad_(), padding=1)
    assert (y.grad_fn.name() == "ConvolutionBackward0") == by_torch
    assert_near(y.detach(), reference.convolution(x, w.detach(), shape))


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
