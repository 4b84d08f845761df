"""A MoE table and its `_down` table, and an engine's folder of tables as the engine reads it."""

import json

import pytest

from tunecamp.tables import EntryId, read_tables
from tunecamp.tables.audit import audit
from tunecamp.tables.pairs import join, joined, joined_as_read, split

SGLANG = "triton_3_6_0/E=4,N=8,device_name=NVIDIA_H200"
VLLM = "E=4,N=8,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128]"


def saved(folder, files):
    for name, entries in files.items():
        (path := folder / f"{name}.json").parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(entries))
    return read_tables(folder)


def heights(by_m, **more):
    return {m: {"BLOCK_SIZE_M": height, **more} for m, height in by_m.items()}


@pytest.mark.parametrize(
    ("name", "down", "overridden"),
    [
        (SGLANG, heights({1: 16, 64: 64}), []),
        (SGLANG, heights({1: 16, 64: 32}), ["64"]),
        (SGLANG, heights({1: 16, 32: 64}), ["32"]),  # They disagree only from M=17 to 32.
        (VLLM, heights({1: 16, 64: 32}, USE_TMA=True), ["64"]),
        (VLLM, heights({1: 16, 64: 32}, USE_TMA=False), []),
    ],
)
def test_the_audit_fails_a_pair_that_the_engine_would_override(tmp_path, name, down, overridden):
    tables = saved(tmp_path, {name: heights({1: 16, 64: 64}), f"{name}_down": down})
    problems = audit(tables, tables).problems
    assert [(p.kind, p.entry.key) for p in problems] == [("overridden", m) for m in overridden]


def test_a_pair_is_one_table_whose_configs_hold_both_entries(tmp_path):
    files = {SGLANG: heights({1: 16, 64: 64}), f"{SGLANG}_down": heights({8: 16}, USE_TMA=True)}
    (table,) = joined(saved(tmp_path, files)).tables.values()
    first, second = {"BLOCK_SIZE_M": 64}, {"BLOCK_SIZE_M": 16, "USE_TMA": True}
    assert table.entries[EntryId("M", "64")] == join(first, second)
    assert split(join(first, second)) == (first, second) and split(first) == (first, None)


@pytest.mark.parametrize("reads_down", [False, True])
def test_a_donors_down_table_counts_only_where_the_engine_reads_one(tmp_path, reads_down):
    pair = {VLLM: heights({1: 16}), f"{VLLM}_down": heights({1: 16}, USE_TMA=True)}
    library = saved(tmp_path / "here", pair if reads_down else {VLLM: heights({1: 64})})
    (table,) = joined_as_read(saved(tmp_path / "donor", pair), library).tables.values()
    second = pair[f"{VLLM}_down"][1] if reads_down else None
    assert split(table.entries[EntryId("M", "1")]) == ({"BLOCK_SIZE_M": 16}, second)


def test_each_table_comes_from_the_newest_triton_that_has_it(tmp_path):
    file = "E=4,N=8,device_name=NVIDIA_H200"
    names = [f"triton_3_9_0/{file}", f"triton_3_10_0/{file}", f"triton_3_2_0/{file}_down"]
    tables = saved(tmp_path, dict.fromkeys(names, heights({1: 16})))
    assert [table.path for table in tables.tables.values()] == [f"{n}.json" for n in names[1:]]


def test_vllms_two_names_for_one_h200_are_one_card(tmp_path):
    dense = "N=8,K=8,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128,128]"
    tables = saved(tmp_path, dict.fromkeys([VLLM, dense], heights({1: 16})))
    assert (tables.arch, len(tables.tables)) == ("NVIDIA_H200", 2)
