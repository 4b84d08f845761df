"""The GEMM's and the weight gradient's launches, planned and compiled for GPUs that are absent."""

import re
from pathlib import Path

import pytest
import torch

from tunecamp.family import Problem, Shape, Unsupported
from tunecamp.shapes import ConvShape
from tunecamp.shapes.lists import read_shapes
from tunecamp.tables import read_tables
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels.studies.gemm.family import Gemm
from tunecamp_kernels.studies.products import split_count
from tunecamp_kernels.studies.wgrad.family import SPLIT_K, WeightGradient
from tunecamp_kernels.tiling import reciprocal

pytestmark = pytest.mark.slow

GEMM, WGRAD = Gemm(), WeightGradient()
STUDIES = Path(__file__).parents[2] / "campaigns" / "studies"
SQUARE, K36 = Shape(M=4096, N=4096, K=4096), WGRAD.shapes[1]
SPECIALISED = {"PIPELINE": "specialised", "SPLIT_K": 1, "num_stages": 4}


def launches(family, shape, config, target="sm_90", dtype="fp16", compile=True):
    problem = Problem(shape, dtype)
    tensors = family.inputs(problem, torch.device("meta"))
    return replay(lambda: family.launch(problem, tensors, config), TARGETS[target], compile=compile)


@pytest.mark.parametrize(
    ("target", "listing", "multiply"),
    [("sm_90", "ptx", r"\b(mul|mad)\.lo\.s32"), ("gfx942", "amdgcn", r"v_(mul_lo|mad_u64)_u32")],
)
def test_only_forced_addresses_are_multiplied_out_in_the_loop(target, listing, multiply):
    for addresses in ("once", "each_step", "forced"):
        config = {"ADDRESSES": addresses, "waves_per_eu": 2, "cache_modifier": ".cg"}
        (launch,) = launches(GEMM, SQUARE, config, target)
        blocks = re.split(r"\n(?:\$L__|\.L)BB", launch.kernel.asm[listing])
        # The loop is the block that ends by branching to its own label.
        (loop,) = [b for b in blocks if re.match(r"(\w+):.*(bra|s_cbranch)[^\n]*BB\1\b", b, re.S)]
        assert re.search("wgmma.mma_async|v_mfma", loop)
        assert bool(re.search(multiply, loop)) == (addresses == "forced")


def test_the_patch_path_is_the_conv_kernel_on_hopper_and_falls_back_elsewhere():
    config = {"PATH": "patch", "BLOCK_SIZE_M": 128, "num_stages": 6}
    for target, name in (("sm_90", "patch_kernel"), ("gfx942", "gemm_kernel")):
        (launch,) = launches(GEMM, SQUARE, config, target)
        assert launch.kernel.name == name
        assert launch.kernel.metadata.shared <= TARGETS[target].shared_bytes


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_the_ordinary_weight_gradient_compiles_with_its_sum(target):
    product, total = launches(WGRAD, K36, {"SPLIT_K": 4}, target, "bf16")
    assert (product.kernel.name, total.kernel.name) == ("wgrad_kernel", "_sum_kernel")
    assert re.search("wgmma|v_mfma", product.kernel.asm["ptx" if target == "sm_90" else "amdgcn"])


def test_load_warps_only_copy_and_math_warps_only_multiply():
    (launch,) = launches(WGRAD, K36, SPECIALISED, dtype="bf16")
    blocks = launch.kernel.asm["ptx"].split("\n$L__BB")
    (copying,) = [block for block in blocks if "cp.async.c" in block]
    (multiplying,) = [block for block in blocks if "wgmma.mma_async" in block]
    assert "wgmma" not in copying
    assert not re.search(r"cp\.async|ld\.global", multiplying)
    # x moves 16 bytes at a time, and rows of 36 filters allow 8.
    assert set(re.findall(r"cp\.async\.c.*\], (0x\w+)", copying)) == {"0x10", "0x8"}
    order = ("try_wait", "cp.async.c", "wait_group", "fence.proxy.async", "mbarrier.arrive")
    assert sorted(order, key=copying.index) == list(order)
    assert launch.kernel.metadata.num_warps == 8


def test_the_specialised_pipeline_compiles_for_odd_channels():
    shape = ConvShape(2, 6, 9, 9, 10, 3, 3, groups=2).shape
    (launch,) = launches(WGRAD, shape, {**SPECIALISED, "LOAD_WARPS": 8, "BLOCK_K": 16})
    assert all(part in launch.kernel.asm["ptx"] for part in ("ld.global", "st.shared", "wgmma"))


@pytest.mark.parametrize(
    ("family", "config", "target", "cause"),
    [
        (WGRAD, SPECIALISED, "gfx942", "needs sm_90"),
        (WGRAD, {**SPECIALISED, "num_stages": 1}, "sm_90", "at least 2 stages"),
        (WGRAD, {**SPECIALISED, "BLOCK_N": 256}, "sm_90", "at most 2,048 sums"),
        (WGRAD, {"SPLIT_K": 0}, "sm_90", "auto, or 1 to 64"),
        (GEMM, {"ADDRESSES": "twice"}, "sm_90", "once, each_step, forced"),
    ],
)
def test_a_config_that_cannot_run_is_refused_with_its_cause(family, config, target, cause):
    with pytest.raises(Unsupported, match=cause):
        launches(family, family.shapes[0], config, target, compile=False)


def test_each_family_refuses_the_others_shapes():
    with pytest.raises(ValueError, match="M, N and K"):
        GEMM.m(K36)
    with pytest.raises(ValueError, match="a convolution needs"):
        WGRAD.m(SQUARE)


def test_no_launched_split_is_without_a_step():
    for wanted in SPLIT_K:
        for steps in range(1, 200):
            count = split_count(wanted, 7, steps, 1000)
            assert (count - 1) * -(-steps // count) < steps
    assert split_count(64, 1, 128, 1000) == 64


def test_reciprocals_are_exact_up_to_the_largest_pixel():
    for divisor in (*range(1, 300), 2**15 + 1, 2**29 - 1):
        factor, shift = reciprocal(divisor)
        last = 2**30 // divisor * divisor
        assert factor < 2**31
        for n in (0, divisor - 1, divisor, last - 1, 2**30 - 1):
            assert n * factor >> shift == n // divisor


@pytest.mark.parametrize(
    ("study", "family", "format", "count"),
    [("gemm", GEMM, "aiter-gemm", 86), ("wgrad", WGRAD, "aiter-conv", 7)],
)
def test_the_starter_donor_serves_every_listed_shape(study, family, format, count):
    table = read_tables(STUDIES / study / "donors" / "portable").tables[family.name]
    shapes = {each.shape for each in read_shapes(STUDIES / study / "shapes.csv").shapes}
    assert (table.format, len(shapes)) == (format, count)
    for shape in shapes:
        config = table.entries[table.lookup(family.key(shape), family.m(shape))]
        assert launches(family, shape, config, compile=False)
