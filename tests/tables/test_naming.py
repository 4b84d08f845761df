"""A table is only of use under the name that its library asks for."""

import pytest

from tables.samples import MOE, config, conv_set, nearest_body, single
from tunecamp.errors import InputError
from tunecamp.tables import read_tables
from tunecamp.tables.coverage import coverage_notes
from tunecamp.tables.emit import emit, starter
from tunecamp.tables.naming import parse_name
from tunecamp.tables.output import write

BLOCK = "N=8,K=4,device_name=Old,dtype=fp8_w8a8,block_shape=[128,128].json"
DOWN = "E=4,N=8,device_name=Old,dtype=fp8_w8a8,block_shape=[128,128]_down.json"
SGLANG = "triton_3_1_0/E=4,N=8,device_name=,dtype=fp8_w8a8,block_shape=[128, 128]_down.json"
MAMBA = "headdim=64,dstate=128,device_name=Old,cache_dtype=float16.json"
LORA = "triton_3_1_0/lora_shrink,K=8,R=4,S=3,device=Old.json"


def emitted(path, device, arch="sm_90", **options):
    donor = single(path, nearest_body(1) if "device" in path else {"any": config()})
    return emit(donor, [], arch=arch, device=device, about={}, **options)


@pytest.mark.parametrize(
    ("path", "device", "expected"),
    [
        (MOE, "NVIDIA H200 NVL", "E=4,N=64,device_name=NVIDIA_H200.json"),
        (MOE, "NVIDIA GH200 480GB", "E=4,N=64,device_name=NVIDIA_GH200_480GB.json"),
        (MOE, "AMD Instinct MI250X / MI250", "E=4,N=64,device_name=AMD_Instinct_MI250X_MI250.json"),
        (MOE, "AMD Instinct MI300X VF", "E=4,N=64,device_name=AMD_Instinct_MI300X.json"),
        (MOE, "AMD Instinct MI355X VF", "E=4,N=64,device_name=AMD_Instinct_MI355X_VF.json"),
        (BLOCK, "Radeon RX 7900 XT", BLOCK.replace("Old", "AMD_Radeon_RX7900XTX")),
        (DOWN, "AMD Radeon AI PRO R9700", DOWN.replace("Old", "AMD_Radeon_R9700")),
        (MAMBA, "AMD Radeon(TM) 890M Graphics", MAMBA.replace("Old", "AMD_Radeon_890M")),
        (
            LORA,
            "AMD Instinct MI300X VF",
            LORA.replace("3_1", "3_5").replace("Old", "AMD_Instinct_MI300X_VF"),
        ),
        (MOE, "../../x", "E=4,N=64,device_name=.._.._x.json"),
        ("E=4,N=8,device_name=Old,dtype=bf16.json", "New", "E=4,N=8,device_name=New.json"),
        (BLOCK, "NVIDIA H200 NVL", BLOCK.replace("Old", "NVIDIA_H200_NVL")),
        (SGLANG, "A H200", SGLANG.replace("3_1", "3_5").replace("name=", "name=A_H200")),
        (MAMBA, "NVIDIA H200 NVL", MAMBA.replace("Old", "NVIDIA_H200_NVL")),
        (LORA, "A H200", LORA.replace("3_1", "3_5").replace("Old", "A_H200")),
        ("gemm/gfx942-GEMM-A16W16-gated.json", "", "gemm/sm_90-GEMM-A16W16-gated.json"),
        ("g/gluon/gemm/a_b/A-B-N=1-K=2.json", "", "sm_90/gluon/gemm/a_b/A-B-N=1-K=2.json"),
    ],
)
def test_a_table_is_written_where_its_library_looks(tmp_path, path, device, expected):
    result = emitted(path, device, triton_version="3.5.0+git1234")
    write(result, tmp_path)
    found = read_tables(tmp_path)
    assert list(found.files) == [expected]
    assert (found.arch, list(found.tables)) == (result.tables.arch, list(result.tables.tables))


@pytest.mark.parametrize(
    ("path", "device", "message"),
    [
        (MOE, "", "name is empty"),
        (SGLANG, " ", "name is empty"),
        (SGLANG, "AMD Instinct MI250X / MI250", "keeps the '/'"),
        (MOE, "..\\x", "keeps the"),
        (MOE, "A,dtype=float32", "would not be read"),
    ],
)
def test_a_device_that_gives_no_usable_name_is_refused(path, device, message):
    with pytest.raises(InputError, match=message):
        emitted(path, device)


@pytest.mark.parametrize("name", ["", "..", "../up", "/etc", "a\\b", "C:"])
def test_no_architecture_or_family_leads_out_of_the_folder(name):
    with pytest.raises(InputError, match="cannot be part of a table's path"):
        emit(conv_set(), [], arch=name, device="GPU", about={})
    with pytest.raises(InputError, match="cannot be part of a table's path"):
        starter({name: config()})


@pytest.mark.parametrize(
    ("path", "format", "kernel", "sizes", "dtype"),
    [
        (MAMBA, "vllm", "selective_state_update", {"headdim": 64, "dstate": 128}, None),
        (
            MAMBA.replace("float16", "float32"),
            *("vllm", "selective_state_update", {"headdim": 64, "dstate": 128}, "float32"),
        ),
        (LORA.partition("/")[2], "sglang", "lora_shrink", {"K": 8, "R": 4, "S": 3}, None),
    ],
)
def test_a_name_gives_the_kernel_and_what_it_fixes(path, format, kernel, sizes, dtype):
    name = parse_name(path)
    assert (name.format, name.arch, name.kernel) == (format, "Old", kernel)
    assert (name.sizes, name.dtype) == (sizes, dtype)


@pytest.mark.parametrize(
    ("version", "folder"),
    [
        ("3.10.1", "triton_3_10_1"),
        ("3.7.0rc1", "triton_3_7_0"),
        ("3.6.0+git123", "triton_3_6_0"),
        ("3.6.0+rocm7.1.0.git123", "triton_3_6_0"),
        ("3.4.0.post1", "triton_3_4_0"),
        ("3.8.0.dev20260101", "triton_3_8_0"),
        ("../unknown", "triton_3_1_0"),
        (None, "triton_3_1_0"),
    ],
)
def test_sglangs_folder_holds_only_numbers_which_its_loader_can_sort(version, folder):
    (path,) = emitted(SGLANG.replace("3_1_0", "3_1_0a0"), "GPU", triton_version=version).files
    assert path.partition("/")[0] == folder


@pytest.mark.parametrize(
    ("path", "warned"),
    [
        (f"triton_3_7_0/{MOE}", False),
        (f"triton_3_7_0rc1/{MOE}", True),
        (f"triton_3_6_0+git123/{MOE}", True),
        (LORA.replace("3_1_0", "3_7_0rc1"), False),  # That loader sorts the folders as text.
    ],
)
def test_a_folder_that_breaks_sglangs_search_is_warned_of(path, warned):
    (table,) = single(path, nearest_body(1)).tables.values()
    assert (table.format, table.path) == ("sglang", path)
    assert any("fails on the folder" in note.message for note in coverage_notes(table)) == warned
