"""Compiles real launches for GPUs that are absent, and reads the code that comes out."""

import re

import pytest
import torch

from tunecamp.family import Problem
from tunecamp.shapes import ConvShape
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels import FAMILIES
from tunecamp_kernels.conv import implicit_gemm
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import current_device
from tunecamp_kernels.families import BY_NAME

pytestmark = pytest.mark.slow

ARCHITECTURES = ["sm_90", "gfx942", "gfx1101"]
PATCH = {"PATH": "patch", "BLOCK_M": 256, "BLOCK_N": 128, "BLOCK_K": 64, "num_stages": 4}


def conv(C, side, K, taps=3, **more):
    return ConvShape(1, C, side, side, K, taps, taps, ph=taps // 2, pw=taps // 2, **more)


def launches(name, shape, config, layout=None, target="sm_90", dtype="fp16", compile=True):
    family, problem = BY_NAME[name], Problem(shape.shape, dtype, layout)
    tensors = family.inputs(problem, torch.device("meta"))
    return replay(lambda: family.launch(problem, tensors, config), TARGETS[target], compile=compile)


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_family_compiles_with_an_amd_option_in_its_config(family, target):
    groups = 64 if "depthwise" in family.name else 4 if "grouped" in family.name else 1
    shape = conv(64, 16, 64, 1 if family.name == "conv_1x1" else 3, groups=groups)
    config = {**family.default, "waves_per_eu": 2}
    launch = launches(family.name, shape, config, target=target, dtype=family.dtypes[-1])[-1]
    assert launch.kernel.metadata.shared <= TARGETS[target].shared_bytes
    if "GROUP_SIZE_M" in config:
        assembly = launch.kernel.asm["ptx" if target == "sm_90" else "amdgcn"]
        assert re.search("wgmma|v_mfma|v_wmma", assembly)


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_the_kernels_around_the_product_compile(target):
    packed = launches("conv_general", conv(64, 8, 64), {"PACK": 1, "SPLIT_K": 2}, "nchw", target)
    narrow = launches("conv_general", conv(64, 8, 3), {"PATH": "narrow"}, "nhwc", target)
    merged = launches("conv_grouped_nhwc", conv(64, 8, 64, groups=16), {}, "nhwc", target)
    assert [launch.kernel.name for launch in packed + narrow + merged] == [
        *("_pack_kernel", "_gather_kernel", "_sum_kernel"),
        *("_gather_kernel", "_add_taps_kernel", "_pack_kernel", "_gather_kernel"),
    ]


@pytest.mark.slow
def test_a_first_layer_reaches_the_patch_path_by_space_to_depth():
    config = {**PATCH, "BLOCK_M": 128, "PACK": 2}
    found = launches("conv_general", conv(3, 224, 64, 7, sh=2, sw=2), config, "nchw")
    assert [launch.kernel.name for launch in found] == ["_space_to_depth_kernel", "patch_kernel"]


@pytest.mark.parametrize(
    ("name", "shape", "layout"),
    [("conv_3x3_nhwc", conv(72, 9, 40), None), ("conv_1x1", conv(72, 12, 40, 1), "nchw")],
)
def test_gathered_loads_are_pipelined_and_16_bytes_wide(name, shape, layout):
    (launch,) = launches(name, shape, {"num_stages": 4}, layout)
    ptx = launch.kernel.asm["ptx"]
    assert "cp.async.cg" in ptx
    assert not re.search(r"cp\.async\.ca|ld\.global", ptx)
    assert ptx.index("griddepcontrol.wait") < ptx.index("cp.async.cg")


@pytest.mark.parametrize(
    ("name", "shape", "layout"),
    [
        ("conv_3x3_nhwc", conv(128, 256, 128), None),
        ("conv_3x3_cblocked", conv(128, 255, 128, sh=2, sw=2), None),
        ("conv_wino_f4x3_gemm", conv(256, 256, 256), "nchw"),
    ],
)
def test_the_patch_path_has_warp_roles_and_fits(name, shape, layout):
    (launch,) = launches(name, shape, PATCH, layout)
    ptx = launch.kernel.asm["ptx"]
    assert all(part in ptx for part in ("setmaxnreg", "cp.async.bulk.tensor.5d", "wgmma"))
    assert launch.kernel.metadata.shared <= TARGETS["sm_90"].shared_bytes
    assert launch.grid[0] <= TARGETS["sm_90"].processors


@pytest.mark.parametrize(("K", "fetched"), [(128, True), (126, False)])
def test_the_patch_path_fetches_a_residual_whose_rows_are_aligned(K, fetched):
    layer = Layer.of(conv(64, 256, K, 1), "nhwc")._replace(activation="relu", residual=True)
    x = torch.empty(1024, dtype=torch.float16, device="meta")

    def call():
        device = current_device()
        implicit_gemm.plan(layer, Tiles.of(PATCH, device), device)(x, x, None, x, None, x)

    (launch,) = replay(call, TARGETS["sm_90"], compile=True)
    assert launch.kernel.name == "patch_kernel"
    assert ("ld.global" not in launch.kernel.asm["ptx"]) == fetched
    assert launch.kernel.metadata.shared <= TARGETS["sm_90"].shared_bytes


def test_a_hopper_config_falls_back_on_another_gpu():
    (launch,) = launches("conv_3x3_nhwc", conv(32, 64, 16), PATCH, target="gfx942")
    assert launch.kernel.name == "_gather_kernel"
    assert launch.kernel.metadata.shared <= TARGETS["gfx942"].shared_bytes


def test_shapes_share_a_binary():
    shapes = [conv(64, 56, 64), conv(512, 7, 256), conv(128, 33, 72, sh=2, sw=2)]
    found = {launches("conv_3x3_nhwc", s, {}, compile=False)[0].binary for s in shapes}
    assert len(found) == 1


@pytest.mark.parametrize(
    ("name", "shape", "config", "layout"),
    [
        ("conv_general", conv(32, 2**16, 3), {"PATH": "narrow"}, "nhwc"),
        ("conv_general", conv(32, 2**16, 32), {"PACK": 1}, "nchw"),
    ],
    ids=["narrow", "packed"],
)
def test_a_plane_of_two_to_the_32_pixels_is_never_counted_in_32_bits(name, shape, config, layout):
    for launch in launches(name, shape, config, layout):
        products = re.findall(r"arith\.muli %(\w+), %(\w+) : i32", launch.kernel.asm["ttir"])
        assert not {("P", "Q"), ("H", "W")} & set(products)
        assert re.search(r"arith\.muli .* : i64", launch.kernel.asm["ttir"])


def test_a_huge_layer_gets_its_own_binary_and_one_grid_axis():
    (small,), (huge,) = (
        launches("conv_3x3_nhwc", conv(64, side, 64), {}, compile=False) for side in (64, 8192)
    )
    assert huge.binary != small.binary
    assert huge.grid == (8192**2 // 64,)
