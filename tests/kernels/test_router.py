"""Which kernels and configs a layer gets, and what the families tell the tuner."""

import itertools
import json
from pathlib import Path

import pytest

from tunecamp.family import Problem, Shape, Unsupported
from tunecamp.shapes import ConvShape
from tunecamp.tables import read_tables
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import standing_in
from tunecamp_kernels import FAMILIES, ROUTERS, configs, router
from tunecamp_kernels.conv import implicit_gemm
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.families.base import ConvFamily

HOPPER = Device("cuda", 90, 132, 232_448)
STARTER = Path(__file__).parents[2] / "campaigns/donors/portable"
each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


def conv(C, side, K, taps=3, **more):
    return ConvShape(1, C, side, side, K, taps, taps, ph=taps // 2, pw=taps // 2, **more)


def tables(folder, **families):
    for name, table in families.items():
        file = folder / "triton/conv" / name / "DEFAULT.json"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(table))
    return configs.Configs(read_tables(folder).tables)


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "route"),
    [
        (conv(64, 56, 64, 1), "nchw", "fp16", "1x1"),
        (conv(64, 56, 64), "nhwc", "fp16", "nhwc"),
        (conv(64, 56, 64), "nchw", "fp16", "cblocked"),
        (conv(3, 512, 128), "nchw", "fp16", "general"),
        (conv(128, 512, 3), "nchw", "fp16", "general"),
        (conv(64, 56, 64, 5), "nhwc", "fp16", "general"),
        (conv(64, 56, 64, groups=64), "nhwc", "fp16", "depthwise"),
        (conv(64, 56, 64, groups=16), "nchw", "fp16", "grouped"),
        (conv(64, 56, 64, 1, groups=4), "nhwc", "fp16", "grouped"),
        (conv(64, 56, 64, groups=2), "nhwc", "fp16", "nhwc"),
        (conv(512, 256, 512), "nhwc", "fp16", "winograd"),
        (conv(512, 256, 512), "nchw", "fp16", "winograd"),
        (conv(512, 128, 512), "nhwc", "fp16", "winograd"),
        # On an H100, Winograd was measured to be slower on these three.
        (conv(512, 256, 256), "nhwc", "fp16", "nhwc"),
        (ConvShape(128, 256, 14, 14, 256, 3, 3, ph=1, pw=1), "nchw", "fp16", "cblocked"),
        (ConvShape(128, 512, 7, 7, 512, 3, 3, ph=1, pw=1), "nchw", "fp16", "cblocked"),
        (conv(256, 256, 256), "nhwc", "fp16", "nhwc"),
        (conv(512, 256, 512), "nchw", "bf16", "cblocked"),
        (ConvShape(64, 256, 14, 14, 256, 3, 3, ph=1, pw=1), "nchw", "fp16", "cblocked"),
        (conv(512, 7, 512), "nhwc", "fp16", "nhwc"),
        (conv(512, 2048, 512), "nhwc", "fp16", "nhwc"),
    ],
)
def test_the_route_without_a_pin(shape, layout, dtype, route):
    assert router.eligible(Layer.of(shape, layout), dtype, HOPPER)[0] == route


def test_winograd_cannot_be_asked_for_in_bf16():
    problem = Problem(conv(512, 256, 512).shape, "bf16")
    with pytest.raises(Unsupported, match="must be one of cblocked, direct here"):
        ROUTERS[0].plan(problem, {"ROUTE": "winograd"}, HOPPER)


def test_a_routing_table_moves_only_its_own_keys(tmp_path):
    pinned, other = conv(64, 56, 64), conv(64, 57, 64)
    table = {
        "route_exact_only": True,
        "shapes": {pinned.key: {"BLOCK_M": 32}},
        "any": {"BLOCK_M": 16},
    }
    found = tables(tmp_path, conv_3x3_nchw=table)
    assert router.choose(Layer.of(pinned, "nchw"), "fp16", found, HOPPER) == (
        "direct",
        [{"BLOCK_M": 32}],
    )
    assert router.choose(Layer.of(other, "nchw"), "fp16", found, HOPPER)[0] == "cblocked"
    assert router.choose(Layer.of(pinned, "nhwc"), "fp16", found, HOPPER)[0] == "nhwc"


def test_a_pin_is_final_and_a_bucket_is_adapted(tmp_path):
    shape, slow = conv(2048, 7, 512, 1), Tiles(256, 128, 32).config
    found = tables(tmp_path, conv_1x1={"shapes": {shape.key: slow}, "any": slow})

    def config(shape, device=HOPPER):
        return found.find("conv_1x1", Problem(shape.shape, "fp16", "nhwc"), device)

    assert config(shape) == slow
    assert config(conv(2048, 6, 512, 1))["BLOCK_M"] <= 64
    assert config(conv(2048, 7, 512, 1, groups=2))["BLOCK_M"] <= 64
    assert config(conv(2048, 6, 512, 1), Device("hip", "gfx942", 304, 65_536)) == slow


@each_family
def test_the_starter_donor_holds_the_portable_configs(family):
    table = read_tables(STARTER).tables[family.name]
    for entry, config in table.entries.items():
        m = family.m(table.pinned(entry)) if entry.key else table.reach(entry)[1] or 1 << 30
        assert config == configs.portable(family.name, m)
        assert not entry.key or family.key(Shape.parse(entry.key)) == entry.key


@each_family
def test_resizing_gives_a_shape_within_the_bucket(family):
    for shape, m in itertools.product(family.shapes, (4, 100, 65_536)):
        assert 0.6 * m <= family.m(family.resize(shape, m)) <= m


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@each_family
def test_every_problem_has_suggestions_that_the_family_would_not_skip(family, target):
    with standing_in(TARGETS[target]):
        for shape, layout in itertools.product(family.shapes, family.layouts or [None]):
            problem = Problem(shape, "fp16", layout)
            suggestions = family.suggest(problem)
            assert len(suggestions) >= 3
            assert [family.skip(problem, c) for c in suggestions] == [None] * len(suggestions)


@each_family
def test_a_family_refuses_a_shape_that_it_does_not_serve(family):
    with pytest.raises(ValueError, match="needs"):
        family.m(Shape(M=64, N=64, K=64))


def test_a_campaign_and_conv2d_give_a_grouped_layer_the_same_pin_of_its_own(tmp_path):
    family = next(family for family in FAMILIES if family.name == "conv_3x3_nhwc")
    shapes = {16: conv(64, 56, 64), 32: conv(64, 56, 64, groups=2)}
    pins = {family.key(s.shape): Tiles(BLOCK_N=n).config for n, s in shapes.items()}
    found = tables(tmp_path, conv_3x3_nhwc={"shapes": pins})
    for block_n, shape in shapes.items():
        assert router.choose(Layer.of(shape, "nhwc"), "fp16", found, HOPPER)[1] == [
            Tiles(BLOCK_N=block_n).config
        ]


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("groups", [64, 16, 4])
@pytest.mark.parametrize("taps", [1, 3, 5])
def test_only_the_family_that_runs_a_depthwise_or_small_group_layer_tunes_it(taps, groups, layout):
    shape = conv(64, 14, 64, taps, groups=groups)
    layer = Layer.of(shape, layout)
    ((read, _),) = router.stages(router.eligible(layer, "fp16", HOPPER)[0], layer, "fp16")
    tuning = [
        family.name
        for family in FAMILIES
        if isinstance(family, ConvFamily)
        and layout in (family.layouts or [layout])
        and family.accepts(shape)
    ]
    assert tuning == [read]


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(("C", "side", "stride"), [(256, 56, 2), (512, 28, 2), (512, 14, 1)])
def test_small_groups_without_a_table_take_the_patch_path(C, side, stride, layout):
    shape = ConvShape(32, C, side, side, C, 3, 3, stride, stride, 1, 1, groups=32)
    _, (config,) = router.choose(Layer.of(shape, layout), "fp16", configs.Configs({}), HOPPER)
    assert Tiles.of(config, HOPPER).reads_patches


@pytest.mark.parametrize(
    ("shape", "paths"),
    [
        (conv(256, 56, 64, 1), {"gather", "patch"}),
        (conv(96, 56, 96, 7, groups=96), {None}),
    ],
)
def test_the_first_candidates_for_a_layer_cover_its_paths(shape, paths):
    layer, shipped = Layer.of(shape, "nhwc"), configs.load(None, "sm_90")
    with standing_in(TARGETS["sm_90"]):
        offered = list(router.candidates(layer, "fp16", shipped, HOPPER))
    assert offered[0] == router.choose(layer, "fp16", shipped, HOPPER)
    assert len({json.dumps(each, sort_keys=True) for each in offered}) == len(offered) >= 6
    assert {config.get("PATH") for _, (config,) in offered[:3]} >= paths


@pytest.mark.parametrize(("C", "side", "K"), [(64, 28, 24), (64, 112, 64), (256, 7, 64)])
def test_no_two_candidates_are_one_kernel_once_they_are_fitted_to_the_layer(C, side, K):
    shape = ConvShape(32, C, side, side, K, 3, 3, ph=1, pw=1)
    layer, shipped = Layer.of(shape, "nhwc"), configs.load(None, "sm_90")
    with standing_in(TARGETS["sm_90"]):
        offered = [config for _, (config,) in router.candidates(layer, "fp16", shipped, HOPPER)]
        fitted = {implicit_gemm.fit(layer, Tiles.of(each, HOPPER), HOPPER) for each in offered}
    assert len(fitted) == len(offered) > 1


def test_a_route_of_several_kernels_has_no_other_candidates():
    layer, shipped = Layer.of(conv(512, 256, 512), "nhwc"), configs.load(None, "sm_90")
    assert [route for route, _ in router.candidates(layer, "fp16", shipped, HOPPER)] == ["winograd"]


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "families"),
    [
        (conv(256, 56, 64, 1).shape, None, "bf16", ["conv_1x1"]),
        (conv(64, 56, 64).shape, "nhwc", "fp16", ["conv_3x3_nhwc"]),
        (conv(64, 56, 64).shape, "nchw", "fp16", ["conv_prepack", "conv_3x3_cblocked"]),
        (conv(96, 56, 96, 7, groups=96).shape, "nhwc", "fp16", ["conv_depthwise_nhwc"]),
        (conv(512, 256, 512).shape, "nhwc", "bf16", ["conv_3x3_nhwc"]),
        (
            *(conv(512, 256, 512).shape, "nhwc", "fp16"),
            ["conv_wino_f4x3_input", "conv_wino_f4x3_gemm", "conv_wino_f4x3_output"],
        ),
        (conv(64, 56, 64).shape, "nhwc", "fp32", []),
        (Shape(M=64, N=64, K=64), "nhwc", "fp16", []),
    ],
)
def test_a_layer_is_tuned_only_in_the_families_that_run_it(shape, layout, dtype, families):
    with standing_in(TARGETS["sm_90"]):
        launches = router.current_launches(Problem(shape, dtype, layout))
    assert [name for name, *_ in launches] == families


def test_a_table_of_pins_leaves_every_other_layer_to_the_shipped_tables(tmp_path):
    pinned, other, own = conv(96, 20, 96, 1), conv(256, 56, 64, 1), Tiles(16, 16, 16).config
    tables(tmp_path, conv_1x1={"shapes_nhwc_fp16": {pinned.key: own}})
    mine, shipped = configs.load(str(tmp_path), "sm_90"), configs.load(None, "sm_90")

    def chosen(found, shape, dtype="fp16"):
        return router.choose(Layer.of(shape, "nhwc"), dtype, found, HOPPER)[1]

    assert chosen(mine, pinned) == [own] != chosen(shipped, pinned)
    assert chosen(mine, pinned, "bf16") == chosen(shipped, pinned, "bf16")
    assert chosen(mine, other) == chosen(shipped, other) != chosen(configs.Configs(), other)
