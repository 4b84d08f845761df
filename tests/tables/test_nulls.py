"""A null entry says that another backend serves its shapes."""

import copy
import json

import pytest

from support import answer
from tables.samples import (
    ANY,
    MOE,
    PIN,
    SMALL,
    config,
    conv_body,
    encoded,
    nearest_body,
    nested,
    save,
    single,
    table,
)
from tunecamp.errors import InputError
from tunecamp.tables import EntryId
from tunecamp.tables.audit import audit
from tunecamp.tables.emit import emit
from tunecamp.tables.manifest import Decision

CONV = nested("conv_1x1")
GEMM = "gfx942-GEMM-A16W16.json"
NEAREST = {"1": None, **nearest_body(16, 256), "4096": None}
# Each format's table, its null entry, and a look-up that must end there.
TABLES = {
    "pin": (CONV, {"shapes": {SMALL: None}, "any": config()}, PIN, (SMALL, 16)),
    "variant": (
        CONV,
        {"shapes_nhwc": {SMALL: None}, "shapes": {SMALL: config()}, "any": config()},
        EntryId("shapes_nhwc", SMALL),
        (SMALL, 16, ["nhwc"]),
    ),
    "bucket": (CONV, {"M_LEQ_64": None, "any": config()}, EntryId("M_LEQ_64"), ("", 64)),
    "any": (CONV, {"M_LEQ_64": config(), "any": None}, ANY, ("", 65)),
    "gemm": (GEMM, {"M_GEQ_512": None, "any": config()}, EntryId("M_GEQ_512"), ("", 512)),
    "vllm": (MOE, NEAREST, EntryId("M", "1"), ("", 8)),
    "sglang": (f"triton_3_5_1/{MOE}", NEAREST, EntryId("M", "4096"), ("", 3000)),
}
every_format = pytest.mark.parametrize(("path", "body", "null", "ask"), TABLES.values(), ids=TABLES)


def emitted(donor, decisions=(), base=None):
    return emit(donor, decisions, arch="gfx1101", device="New GPU", about={}, base=base)


def problems(result):
    return [(problem.kind, problem.entry) for problem in result.problems]


@every_format
def test_a_look_up_ends_at_a_null_entry(path, body, null, ask):
    read = table(path, body)
    assert read.lookup(*ask) == null
    assert read.is_null(null)
    assert dict(read.entries[null]) == {}
    assert copy.deepcopy(read).is_null(null)


@every_format
def test_null_entries_are_emitted_and_audited_as_inherited(path, body, null, ask):
    donor = single(path, body)
    ((family, original),) = donor.tables.items()
    tuned = next(entry for entry in original.entries if not original.is_null(entry))
    result = emitted(donor, [Decision(family, tuned, "tuned", "confirmed", config(7))])
    assert result.tables.tables[family].is_null(null)
    declared = result.manifest["tables"][family]["entries"]
    assert {item["status"] for item in declared if item["config"] is None} == {"inherited"}
    for manifest in (None, result.manifest):
        checked = audit(result.tables, donor, manifest)
        assert (problems(checked), checked.total.tuned, checked.byte_identical) == ([], 1, True)


@every_format
@pytest.mark.parametrize("replacement", [config(), {}])
def test_a_change_between_null_and_a_config_is_a_problem(path, body, null, ask, replacement):
    with_null = single(path, body)
    filled = single(path, table(path, body).splice({null: replacement}))
    assert problems(audit(filled, with_null)) == [("null_entry", null)]
    assert problems(audit(with_null, filled)) == [("null_entry", null)]


def test_a_manifest_does_not_excuse_that_change_unless_the_base_ships_it():
    donor, body = single(CONV, {"any": None}), {"any": config()}
    declared = emitted(donor, [Decision("conv_1x1", ANY, "tuned", "confirmed", config())])
    assert problems(audit(declared.tables, donor, declared.manifest)) == [("null_entry", ANY)]
    for old, base in ((donor, single(CONV, body)), (single(CONV, body), donor)):
        kept = emitted(old, base=base)
        checked = audit(kept.tables, old, kept.manifest)
        assert checked.ok
        assert [note.kind for note in checked.notes] == ["null_entry"]


def test_a_removed_null_entry_is_a_missing_key():
    rest = {key: value for key, value in NEAREST.items() if key != "1"}
    checked = audit(single(MOE, rest), single(MOE, NEAREST))
    assert problems(checked) == [("key_set", EntryId("M", "1"))]


@pytest.mark.parametrize(("m", "found"), [(64, []), (2000, [("null_entry", EntryId("M", "4096"))])])
def test_a_declared_key_may_not_take_shapes_from_a_null_neighbour(m, found):
    donor = single(MOE, NEAREST)
    (family,) = donor.tables
    result = emitted(donor, [Decision(family, EntryId("M", str(m)), "added", "", config())])
    assert problems(audit(result.tables, donor, result.manifest)) == found


def test_a_new_config_is_written_like_a_config_and_not_like_a_null_entry():
    body = {"16": {"B": 1, "A": 2}, "4096": None}
    spliced = table(MOE, body).splice({EntryId("M", m): {"A": 3, "B": 4} for m in ("8", "4096")})
    new = {"B": 4, "A": 3}
    assert spliced == encoded({"8": new, "16": body["16"], "4096": new})


def test_a_null_entry_can_be_copied_into_another_table():
    null = table(CONV, {"any": None}).entries[ANY]
    assert json.loads(table(CONV, conv_body()).splice({ANY: null})) == conv_body() | {"any": None}


def test_a_section_of_pins_cannot_be_null():
    with pytest.raises(InputError, match="shapes must map shapes to configs, but is null"):
        table(CONV, {"shapes": None, "any": config()})


@pytest.mark.slow
def test_the_command_passes_tables_that_keep_their_null_entries(tmp_path):
    name = "N=512,K=256,device_name=NVIDIA_{},dtype=fp8_w8a8_channelwise.json"
    save(tmp_path / "donor", {name.format("H100"): NEAREST})
    save(tmp_path / "tuned", {name.format("H200"): NEAREST | {"16": config(32)}})
    found = answer(tmp_path, "audit-donor", "tuned", "--donor", "donor")
    assert (found["ok"], found["tuned"], found["inherited"]) == (True, 1, 3)
