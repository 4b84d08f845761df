"""Instructions and loops, in small listings written for the purpose."""

import pytest

from tunecamp.devices.amd import BACKEND as AMD
from tunecamp.devices.nvidia import BACKEND as NVIDIA
from tunecamp.inspection.loops import find_loops, hot_loop


def sass(*lines):
    text = [x if x.endswith(":") else f"   /*{16 * i:04x}*/   {x} ;" for i, x in enumerate(lines)]
    return NVIDIA.read_listing("\n".join(text), "REG:255 STACK:24 SHARED:0 LOCAL:0")


def amdgcn(*lines):
    return AMD.read_listing("\n".join(lines), ".vgpr_count: 256\n.vgpr_spill_count: 7")


@pytest.mark.parametrize(
    ("read", "line", "kind", "load"),
    [
        (sass, "IMMA.16832.S8.S8 R4, R8, R2, R4", "matrix", None),
        (sass, "IMAD.WIDE R2, R3, R4, R6", "integer", None),
        (sass, "IMAD.MOV.U32 R2, RZ, RZ, R3", "other_vector", None),
        (sass, "I2F.RP R2, R3", "other_vector", None),
        (sass, "SHFL.BFLY PT, R2, R3, 0x1, 0x1f", "other_vector", None),
        (sass, "UIADD3 UR4, UR4, 0x1, URZ", "scalar", None),
        (sass, "@!P0 LDG.E.LTC128B.U16 R2, desc[UR4][R2.64]", "global", "2"),
        (sass, "LDG.E R2, desc[UR4][R2.64]", "global", "4"),
        (sass, "LDGSTS.E.64 [R3], desc[UR4][R2.64]", "global", "8"),
        (sass, "UTMALDG.4D [UR8], [UR4]", "global", "bulk"),
        (sass, "LDSM.16.MT88.2 R2, [R3]", "shared", "8"),
        (sass, "@!PT LDS RZ, [RZ]", "control", None),
        (sass, "LDGDEPBAR", "wait", None),
        (amdgcn, "v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23]", "matrix", None),
        (amdgcn, "v_mad_u64_u32 v[0:1], s[0:1], v2, v3, 0", "integer", None),
        (amdgcn, "v_cvt_u32_f32_e32 v0, v1", "other_vector", None),
        (amdgcn, "v_pk_fma_f16 v0, v1, v2, v3", "other_vector", None),
        (amdgcn, "s_load_dwordx2 s[2:3], s[0:1], 0x0", "scalar", None),
        (amdgcn, "buffer_load_dwordx3 v[0:2], v3, s[0:3], 0 offen", "global", "12"),
        (amdgcn, "buffer_load_d16_hi_b16 v0, v1, s[0:3], 0 offen", "global", "2"),
        (amdgcn, "global_load_lds_dwordx4 v[0:1], off", "global", "16"),
        (amdgcn, "global_load_ubyte v0, v[0:1], off", "global", "1"),
        (amdgcn, "ds_read2st64_b64 v[0:3], v4 offset1:4", "shared", "16"),
        (amdgcn, "ds_read_b64_tr_b16 v[0:1], v2", "shared", "8"),
        (amdgcn, "buffer_gl0_inv", "wait", None),
    ],
)
def test_an_instruction_s_kind_and_width(read, line, kind, load):
    [instruction] = read(line).instructions
    assert (instruction.kind, instruction.load) == (kind, load)


def test_resources_and_dual_issue():
    assert (sass().registers, sass().spills) == (255, 6)
    listing = amdgcn("v_dual_mov_b32 v0, v1 :: v_dual_and_b32 v2, 64, v0 ; remark", ".p2align 8")
    assert [each.kind for each in listing.instructions] == ["other_vector", "integer"]
    assert (listing.registers, listing.spills) == (256, 7)


def test_the_hot_loop_is_the_deepest_with_matrix_work_wherever_its_retry_lies():
    listing = sass(
        *(".L_x_0:", "HMMA.16816.F32 R0", "HMMA.16816.F32 R0"),
        *(".L_x_1:", "SYNCS.PHASECHK P0", "@!P0 BRA `(.L_x_3)"),
        *(".L_x_2:", "HMMA.16816.F32 R0", "@P1 BRA `(.L_x_1)"),
        *("STG.E [R2.64], R0", "@P2 BRA `(.L_x_0)", "EXIT"),
        *(".L_x_3:", "SYNCS.PHASECHK P0", "@!P0 BRA `(.L_x_3)", "BRA `(.L_x_2)"),
        *(".L_x_4:", "BRA `(.L_x_4)"),
    )
    outer, inner = find_loops(listing)
    assert (outer.depth, outer.members) == (1, [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11])
    assert (inner.depth, inner.members) == (2, [2, 3, 4, 5, 9, 10, 11])
    assert hot_loop(listing, [outer, inner]) is inner


def test_without_matrix_work_memory_decides_and_straight_code_has_no_loop():
    listing = amdgcn(
        *(".LBB0_1:", *["v_add_u32 v0, v0, v1"] * 5, "s_cbranch_scc1 .LBB0_1"),
        *(".LBB0_2:", "ds_read_b32 v0, v1", "s_cbranch_scc1 .LBB0_2", "s_endpgm"),
    )
    assert hot_loop(listing, find_loops(listing)).members == [6, 7]
    straight = amdgcn("s_branch .LBB0_2", ".LBB0_1:", "s_endpgm", ".LBB0_2:", "s_branch .LBB0_1")
    assert hot_loop(straight, find_loops(straight)) is None
