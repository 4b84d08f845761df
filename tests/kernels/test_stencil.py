"""The stencil kernel's indices and masks, on the CPU, and the code that it compiles to."""

import re
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernels import emulated_gluon
from tunecamp.family import Unsupported
from tunecamp.shapes import ConvShape
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels import reference
from tunecamp_kernels.conv import depthwise, stencil, stencil_search
from tunecamp_kernels.conv.layer import Layer, memory_format
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.device import Device, current_device

WITHOUT_OVERLAP = Device("cuda", 80, 132, 232_448)
HOPPER = WITHOUT_OVERLAP._replace(arch=90)


def layer_of(C, side, taps, layout="nhwc", N=32, **more):
    pad = taps // 2
    return Layer.of(
        ConvShape(N, C, side, side, C, taps, taps, ph=pad, pw=pad, groups=C, **more), layout
    )


def launch_of(layer, config, compile=True):
    x = torch.empty(1024, dtype=torch.float16, device="meta")

    def call():
        depthwise.plan(layer, config, current_device())(x, x, x, x)

    (launch,) = replay(call, TARGETS["sm_90"], compile=compile)
    return launch


@pytest.mark.slow
@settings(max_examples=40)
@given(
    channels=st.sampled_from([(40, 1), (6, 1), (3, 1), (5, 2)]),
    filter_=st.sampled_from([(3, 3), (1, 1), (2, 5)]),
    geometry=st.sampled_from([(1, 1, 1, 1, 1, 1), (2, 2, 1, 2, 1, 1), (1, 3, 3, 0, 2, 1)]),
    size=st.tuples(st.sampled_from([3, 9]), st.sampled_from([8, 5, 6, 12])),
    tile=st.sampled_from([(2, 4, 2), (4, 1, 4), (7, 7, 1), (1, 2, 8)]),
    layout=st.sampled_from(["nhwc", "nchw"]),
    fused=st.booleans(),
    repeats=st.sampled_from([1, 2]),
)
def test_it_matches_the_reference(channels, filter_, geometry, size, tile, layout, fused, repeats):
    groups, multiplier = channels
    s = ConvShape(2, groups, *size, groups * multiplier, *filter_, *geometry, groups)
    torch.manual_seed(0)
    x, w, residual = (
        torch.randn(sides).half().contiguous(memory_format=memory_format(layout))
        for sides in ((2, s.C, s.H, s.W), (s.K, 1, s.R, s.S), (2, s.K, s.P, s.Q))
    )
    scale, bias, y = torch.randn(s.K), torch.randn(s.K), torch.full_like(residual, torch.nan)
    layer = Layer.of(s, layout)._replace(activation="relu6" if fused else None, residual=fused)
    config = Stencil(*tile, BLOCK_C=32, PREFETCH=2, REPEATS=repeats)
    with mock.patch.object(stencil, "Launcher", emulated_gluon.launcher):
        run = stencil.plan(layer, config, WITHOUT_OVERLAP)
    run(x, w, bias, y, *((scale, residual) if fused else ()))
    right = reference.convolution(x, w, s)
    if fused:
        right = (right * scale[:, None, None] + bias[:, None, None] + residual).clamp(0, 6)
    else:
        right += bias[:, None, None]
    torch.testing.assert_close(y.float(), right, rtol=2e-3, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "width"), [("nhwc", "v2.b32"), ("nchw", "v4.b32")])
def test_a_thread_moves_whole_vectors_and_waits_before_its_first_load(layout, width):
    launch = launch_of(layer_of(72, 56, 3, layout), Stencil(2, 8 if layout == "nchw" else 2, 4))
    ptx = launch.kernel.asm["ptx"]
    assert launch.kernel.name == "stencil_kernel"
    assert set(re.findall(r"st\.global\.(\S+)", ptx)) == {width}
    assert ptx.index("griddepcontrol.wait") < ptx.index("ld.global")


def test_images_of_other_sizes_share_a_binary():
    layers = [layer_of(72, 56, 3), layer_of(72, 75, 3, N=1)]
    assert len({launch_of(layer, Stencil(), compile=False).binary for layer in layers}) == 1


@pytest.mark.parametrize(
    ("layer", "config"),
    [
        (layer_of(8, 56, 13), Stencil()),
        (layer_of(64, 5900, 3, N=1), Stencil()),
        (layer_of(64, 56, 7), Stencil(VECTOR=8)),
    ],
    ids=["filter", "image", "tile"],
)
def test_the_plain_kernel_takes_what_is_too_large(layer, config):
    with mock.patch.object(depthwise, "plan_plain") as plain:
        assert depthwise.plan(layer, config, HOPPER) is plain.return_value


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("taps", [3, 5, 7, 9, 11])
def test_a_config_that_does_not_fit_a_filter_gives_way_to_one_that_does(taps, layout):
    layer, huge = layer_of(96, 56, taps, layout), Stencil(56, 56, 8)
    assert stencil_search.objection(layer, huge, HOPPER)
    assert stencil.fits(layer, stencil_search.adapted(layer, huge, HOPPER))


@pytest.mark.parametrize("config", [{"TILE_H": 0}, {"VECTOR": 3}, {"BLOCK_C": 24}])
def test_an_impossible_config_is_refused_by_name(config):
    with pytest.raises(Unsupported, match=next(iter(config))):
        Stencil.of(config)
