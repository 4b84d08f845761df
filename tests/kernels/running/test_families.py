"""Every family against its reference.

Sizes straddle the blocks (3, 20, 35, 72 channels), have every alignment from 1 to 8, and include
images that are smaller than one tile, so that each mask is needed somewhere.
"""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tunecamp.family import EXACT, Problem
from tunecamp.shapes import ConvShape
from tunecamp.tables import read_tables
from tunecamp_kernels import FAMILIES, ROUTERS, reference
from tunecamp_kernels.conv import space_to_depth
from tunecamp_kernels.conv.tiles import PATHS
from tunecamp_kernels.device import current_device
from tunecamp_kernels.families import BY_NAME
from tunecamp_kernels.families.direct import GemmFamily
from tunecamp_kernels.families.groups import Depthwise, Grouped

each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


@st.composite
def shapes(draw, name):
    def one_of(*values):
        return draw(st.sampled_from(values))

    filter_ = {"conv_1x1": (1, 1), "conv_general": one_of((2, 3), (5, 5), (1, 4))}.get(name, (3, 3))
    if "depthwise" in name or "grouped" in name:
        filter_ = one_of((3, 3), (1, 1), (2, 3))
    plain = "wino" in name
    stride = (1, 1) if plain else one_of((1, 1), (2, 2), (1, 3))
    dilation = (1, 1) if plain else one_of((1, 1), (2, 1))
    padding = one_of((1, 1), (0, 0), (2, 1))
    groups = one_of(1, 1, 2) if name in ("conv_1x1", "conv_general", "conv_3x3_nhwc") else 1
    H, W = (
        max(1, (taps - 1) * spread + 1 - 2 * pad) + draw(st.integers(0, 7))
        for taps, spread, pad in zip(filter_, dilation, padding, strict=True)
    )
    C, K = one_of(35, 3, 16, 20, 72), one_of(20, 1, 3, 40)
    if "depthwise" in name:
        groups, C, K = one_of(10, 3), 1, one_of(1, 2)
    elif "grouped" in name:
        groups, C, K = one_of(4, 3), one_of(4, 3, 16), one_of(2, 1, 3)
    elif groups > 1:
        C = one_of(35, 40, 72)
    C, K = groups * C, groups * K
    return ConvShape(one_of(2, 1), C, H, W, K, *filter_, *stride, *padding, *dilation, groups).shape


def configs(family):
    if "depthwise" in family.name:
        return st.sampled_from([{}, {"TILE_H": 1, "TILE_W": 7, "BLOCK_C": 32, "num_warps": 2}])
    if not isinstance(family, GemmFamily):
        return st.sampled_from(family.suggest(None))
    return st.fixed_dictionaries(
        {
            "BLOCK_M": st.sampled_from([64, 32]),
            "BLOCK_N": st.sampled_from([32, 64]),
            "BLOCK_K": st.sampled_from([32, 128]),
            "GROUP_SIZE_M": st.sampled_from([2, 8]),
            "SPLIT_K": st.sampled_from([1] if "wino" in family.name else [1, 3]),
            "PATH": st.sampled_from(PATHS),
            "PACK": st.sampled_from([0, 1]),
        }
    )


def check(family, problem, config, device, bound=1e-3):
    torch.manual_seed(0)
    tensors = family.inputs(problem, device)
    before = {name: tensor.clone() for name, tensor in tensors.items() if name != "out"}
    tensors["out"].fill_(torch.nan)
    family.launch(problem, tensors, config)
    right = family.reference(problem, tensors)
    assert tensors["out"].shape == right.shape
    if family.tolerance == EXACT:
        assert torch.equal(tensors["out"], right)
    else:
        assert (tensors["out"] - right).norm() <= bound * right.norm()
    assert all(torch.equal(tensors[name], tensor) for name, tensor in before.items())


@each_family
@settings(max_examples=12)
@given(data=st.data())
def test_a_family_matches_its_reference_on_awkward_shapes(family, device, data):
    layout = data.draw(st.sampled_from(family.layouts or [None]))
    problem = Problem(data.draw(shapes(family.name)), "fp16", layout)
    check(family, problem, data.draw(configs(family)), device)


@pytest.mark.parametrize(
    "family",
    [family for family in FAMILIES if not isinstance(family, Depthwise | Grouped)],
    ids=lambda family: family.name,
)
def test_every_config_of_the_real_donors_runs_as_it_stands(family, device, data):
    donors = [*(data / "aiter-conv/nested").iterdir(), data / "aiter-conv/flat/gfx1201"]
    tables = [read_tables(donor).tables for donor in [*donors, data / "aiter-conv/flat/gfx942"]]
    distinct = {
        tuple(sorted(config.items()))
        for each in tables
        if family.name in each
        for config in each[family.name].entries.values()
    }
    assert distinct
    side = 1 if family.name == "conv_1x1" else 3
    shape = ConvShape(1, 24, 5, 6, 20, side, side).shape
    for config in sorted(distinct):
        check(family, Problem(shape, "fp16", None), dict(config), device)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_the_narrow_path_shifts_each_tap_into_place(device, layout):
    shape = ConvShape(2, 40, 9, 7, 3, 3, 2, ph=2, pw=1, dh=2).shape
    check(BY_NAME["conv_general"], Problem(shape, "fp16", layout), {"PATH": "narrow"}, device)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(
    "shape",
    [
        ConvShape(2, 3, 13, 12, 5, 7, 7, 2, 2, 3, 3),
        ConvShape(2, 3, 9, 14, 5, 4, 4, 4, 4),
        ConvShape(1, 5, 7, 8, 3, 3, 5, 1, 3, 2, 1),
    ],
    ids=["stem", "patches", "uneven"],
)
def test_space_to_depth_leaves_a_layer_with_the_same_result(device, shape, layout):
    family, problem = BY_NAME["conv_general"], Problem(shape.shape, "fp16", layout)
    layer, tensors = family.layer(problem), family.inputs(problem, device)
    assert space_to_depth.serves(layer)
    left = space_to_depth.packed(layer)
    x, w = (tensors["x"].new_full((n,), torch.nan) for n in (left.x_elements, left.w_elements))
    space_to_depth.plan_pack(layer, current_device())(tensors["x"], x, tensors["w"], w)
    row, column = left.row_elements, left.C - left.shared_channels
    x = x.as_strided((left.N, left.C, left.H, left.W), (left.H * row, 1, row, column))
    w = w.view(left.K, left.R, left.S, left.C).permute(0, 3, 1, 2)
    result, right = reference.convolution(x, w, left.shape), family.reference(problem, tensors)
    torch.testing.assert_close(result, right)


@pytest.mark.parametrize(("C", "K", "usual"), [(35, 20, "cblocked"), (3, 8, "general")])
def test_every_route_computes_the_whole_convolution(device, C, K, usual):
    (router,) = ROUTERS
    problem = Problem(ConvShape(2, C, 9, 6, K, 3, 3, ph=1, pw=1).shape, "fp16")
    routes = router.routes(problem)
    assert list(routes) == [usual, "direct", "winograd"]
    for route, stages in routes.items():
        config = {f"{name}.{k}": v for name, _ in stages for k, v in BY_NAME[name].default.items()}
        bound = 3e-3 if route == "winograd" else 1e-3
        check(router, problem, {"ROUTE": route, **config}, device, bound)
