"""What the conv1d and int8 studies claim of their compiled code, for GPUs that are absent."""

import re

import pytest
import torch

from tunecamp.family import Problem
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels.studies import conv1d, int8

pytestmark = pytest.mark.slow

CONV1D = conv1d.FAMILIES[0]
INT8, INT32, TWIN, _ = int8.FAMILIES


def launch(family, shape, config, target="sm_90", dtype=None, compile=True):
    problem = Problem(shape, dtype or family.dtypes[0])
    tensors = family.inputs(problem, torch.device("meta"))
    (only,) = replay(
        lambda: family.launch(problem, tensors, config), TARGETS[target], compile=compile
    )
    return only


def test_windows_are_loaded_as_vectors_and_shifted_within_a_thread():
    window, gather = (
        launch(CONV1D, CONV1D.shapes[0], {"PATH": path, "BLOCK_M": 64}).kernel.asm["ptx"]
        for path in ("window", "gather")
    )
    assert "ld.global.b16" in gather
    assert "ld.global.v4.b32" in window
    assert not re.search(r"ld\.global\.b16|st\.shared\S*\.b16|shfl\.sync\.bfly", window)
    assert "wgmma" in window
    assert window.index("griddepcontrol.wait") < window.index("ld.global")


def test_conv1d_compiles_for_amd_in_bf16():
    config = {"BLOCK_M": 64, "waves_per_eu": 2}
    code = launch(CONV1D, CONV1D.shapes[0], config, "gfx942", "bf16").kernel.asm["amdgcn"]
    assert "v_mfma" in code


def test_conv1d_shapes_with_one_filter_share_a_binary_unless_huge():
    shape = CONV1D.shapes[0]
    first, second, huge = (
        launch(CONV1D, each, {}, compile=False).binary
        for each in (shape, shape.replace(N=3, C=200, W=808, K=72), shape.replace(W=2**20))
    )
    assert first == second != huge


@pytest.mark.parametrize(("elements", "size"), [(8, "0x8"), (16, "0x10")])
def test_int8_copies_have_the_width_asked_for_on_hopper(elements, size):
    ptx = launch(INT8, INT8.shapes[2], {"COPY_ELEMENTS": elements}).kernel.asm["ptx"]
    assert set(re.findall(r"cp\.async\.c[ag]\S* \[.*?\], \[.*?\], (\w+)", ptx)) == {size}
    assert re.search(r"wgmma\S*s32\.s8\.s8", ptx)


@pytest.mark.parametrize(("elements", "load"), [(8, "dwordx2"), (16, "dwordx4")])
def test_int8_copies_have_the_width_asked_for_on_amd(elements, load):
    config = {"COPY_ELEMENTS": elements}
    code = launch(INT32, INT32.shapes[2], config, "gfx942").kernel.asm["amdgcn"]
    assert set(re.findall(r"(?:buffer|global)_load_(\w+)", code)) == {load}
    assert "v_mfma_i32" in code


def test_fp16_copies_16_bytes_with_either_limit():
    for elements in (8, 16):
        ptx = launch(TWIN, TWIN.shapes[2], {"COPY_ELEMENTS": elements}).kernel.asm["ptx"]
        assert "cp.async.cg" in ptx
        assert "cp.async.ca" not in ptx


@pytest.mark.parametrize("family", [INT8, INT32], ids=["int8", "int32"])
def test_the_patch_path_copies_pairs_and_multiplies_bytes(family):
    config = {"BLOCK_M": 128, "BLOCK_K": 128, "PATH": "patch", "num_stages": 4}
    kernel = launch(family, family.shapes[2], config).kernel
    assert set(re.findall(r"wgmma\.mma_async\S*k(\d+\.\S+)", kernel.asm["ptx"])) == {"32.s32.s8.s8"}
    *inputs, output = kernel.metadata.tensordesc_meta
    assert {each["elem_size"] * each["block_size"][-1] for each in inputs} == {128}
    assert output["elem_size"] == family.out_dtype.itemsize


@pytest.mark.parametrize(
    ("family", "sizes", "config", "target"),
    [
        (INT8, {"C": 24}, {}, "sm_90"),
        (INT8, {"K": 24}, {}, "sm_90"),
        (INT8, {}, {"COPY_ELEMENTS": 8}, "sm_90"),
        (INT8, {}, {}, "gfx942"),
        (TWIN, {}, {}, "sm_90"),
    ],
)
def test_where_the_patch_path_does_not_apply_it_becomes_gather(family, sizes, config, target):
    shape = family.shapes[2].replace(**sizes)
    asked, gather = (
        launch(family, shape, {**config, "PATH": path}, target, compile=False).binary
        for path in ("patch", "gather")
    )
    assert asked == gather


def test_a_patch_config_that_becomes_gather_keeps_only_the_stages_that_fit():
    config = {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 128, "PATH": "patch", "num_stages": 8}
    metadata = launch(INT8, INT8.shapes[2].replace(C=264), config).kernel.metadata
    assert (metadata.num_stages, metadata.shared <= TARGETS["sm_90"].shared_bytes) == (7, True)
