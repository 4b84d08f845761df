import json

import pytest

from tables.samples import (
    ANY,
    LARGE,
    MOE,
    OTHER,
    PIN,
    SMALL,
    config,
    conv_body,
    conv_set,
    encoded,
    nearest_body,
    routing_body,
    save,
    single,
)
from tunecamp.errors import InputError
from tunecamp.tables import EntryId, read_tables
from tunecamp.tables.audit import audit, read_manifest
from tunecamp.tables.emit import emit
from tunecamp.tables.manifest import Decision

ROUTING = "conv_3x3_nchw"
TEXT = encoded(conv_body())
USUAL_M = [2**power for power in range(13)]
# ROCm/aiter pull request 5246: tuned and inherited entries of gfx1101, then of gfx1150.
PUBLISHED = {
    "conv_1x1": [(2, 22), (11, 22)],
    "conv_3x3_cblocked": [(2, 32), (20, 9)],
    "conv_3x3_nhwc": [(0, 33), (16, 11)],
    "conv_general": [(0, 2), (0, 2)],
    "conv_prepack": [(2, 17), (12, 14)],
    "conv_wino_f4x3_input": [(5, 17), (14, 6)],
    "conv_wino_f4x3_output": [(3, 19), (12, 8)],
    "conv_wino_f4x3_gemm": [(2, 24), (12, 12)],
}


def edited(**bodies):
    return audit(conv_set("gfx1101", **bodies), conv_set())


def without(body, key):
    return {name: value for name, value in body.items() if name != key}


def places(findings):
    return [(f.kind, f.family, f.entry) for f in findings if f.kind != "routing"]


def kinds(findings):
    return [kind for kind, _, _ in places(findings)]


@pytest.mark.parametrize(
    ("column", "arch", "donor", "totals"),
    [(0, "gfx1101", "gfx1100", (182, 16, 166)), (1, "gfx1150", "gfx1151", (181, 97, 84))],
)
def test_the_published_counts_are_reproduced(data, column, arch, donor, totals):
    folder = data / "aiter-conv/nested"
    result = audit(read_tables(arch, folder), read_tables(donor, folder)).to_json()
    assert (result["ok"], result["byte_identical"]) == (True, True)
    assert (result["entries"], result["tuned"], result["inherited"]) == totals
    counts = {family: (c["tuned"], c["inherited"]) for family, c in result["families"].items()}
    assert counts == {family: columns[column] for family, columns in PUBLISHED.items()}


def test_every_real_table_is_clean_against_itself_and_known_damage_is_noted(data):
    notes = {}
    for file in [*(data / "tables").rglob("*.json"), *(data / "aiter-conv/flat").glob("*.json")]:
        tables = read_tables(file)
        result = audit(tables, tables)
        assert (result.ok, result.byte_identical, result.total.tuned) == (True, True, 0)
        notes[file.name] = [(note.kind, str(note.entry)) for note in result.notes]
    dead = [("unreachable_bucket", f"M_LEQ_{bound}") for bound in (8, 16, 32)]
    assert notes["gfx950-GEMM-A16W16-gated.json"] == dead
    assert [found for name, found in notes.items() if "L20Y" in name] == [[("m_gap", "M[2048]")]]


def test_the_json_is_as_documented():
    tables = conv_set(conv_1x1=None, conv_3x3_nchw=None, conv_general={"any": config(8)})
    donor = conv_set(conv_1x1=None, conv_3x3_nchw=None)
    assert audit(tables, donor).to_json() == {
        **{"ok": True, "byte_identical": True, "entries": 1, "tuned": 1, "inherited": 0},
        "families": {"conv_general": {"entries": 1, "tuned": 1, "inherited": 0}},
        **{"problems": [], "notes": []},
    }
    (problem,) = edited(conv_1x1=conv_body() | {"shapes_nhwc": {}}).to_json()["problems"]
    assert SMALL in problem.pop("message")
    assert problem == {
        "kind": "key_set",
        "family": "conv_1x1",
        "section": "shapes_nhwc",
        "key": SMALL,
    }


@pytest.mark.parametrize(
    ("family", "body", "kind", "entry"),
    [
        ("conv_1x1", None, "missing_family", None),
        ("conv_new", {"any": config()}, "extra_family", None),
        ("conv_1x1", without(conv_body(), "shapes_nhwc"), "section_set", ("shapes_nhwc", None)),
        ("conv_1x1", conv_body() | {"shapes_fp16": {}}, "section_set", ("shapes_fp16", None)),
        ("conv_1x1", conv_body() | {"M_LEQ_8": config()}, "section_set", ("M_LEQ_8", None)),
        ("conv_1x1", without(conv_body(), "any"), "section_set", ANY),
        ("conv_1x1", conv_body() | {"shapes": {SMALL: config()}}, "key_set", ("shapes", LARGE)),
        (
            "conv_1x1",
            conv_body() | {"shapes_nhwc": {SMALL: config(16), OTHER: config()}},
            *("key_set", ("shapes_nhwc", OTHER)),
        ),
        (
            ROUTING,
            without(routing_body(), "route_exact_only"),
            "route_flag",
            ("route_exact_only", None),
        ),
        (
            ROUTING,
            routing_body() | {"route_exact_only": 1},
            "route_flag",
            ("route_exact_only", None),
        ),
        ("conv_1x1", TEXT.replace(b'"any"', b'"any": {}, "any"'), "duplicate_key", ANY),
        (
            "conv_1x1",
            TEXT.replace(b'"shapes": {', f'"shapes": {{"{SMALL}": {{}},'.encode()),
            *("duplicate_key", PIN),
        ),
        ("conv_1x1", TEXT.replace(b'M": 32,', b'M": 32, "BLOCK_M": 8,'), "duplicate_key", PIN),
        ("conv_1x1", conv_body() | {"any": config(note="for GFX1101")}, "arch_name", ANY),
        ("conv_1x1", conv_body() | {"any": config(sm_90a=1)}, "arch_name", ANY),
        ("conv_1x1", TEXT.replace(b'M": 32', b'M":  32'), "reformatted", PIN),
        ("conv_1x1", TEXT.replace(b"512,\n", b"512,\r\n"), "reformatted", ANY),
        ("conv_general", {"any": dict(reversed(config().items()))}, "reformatted", ANY),
        ("conv_1x1", conv_body() | {"_note": "changed"}, "metadata", ("_note", None)),
        ("conv_1x1", without(conv_body(), "_note"), "metadata", ("_note", None)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_problem_is_named_by_family_and_key(family, body, kind, entry):
    result = edited(**{family: body})
    assert places(result.problems) == [(kind, family, entry)]
    assert not result.ok
    assert kind != "reformatted" or not result.byte_identical


@pytest.mark.parametrize(
    ("family", "body", "kind", "identical"),
    [
        (ROUTING, None, "optional_family", True),
        ("conv_1x1", conv_body() | {"any": config(SPLIT_K=2)}, "parameters", True),
        ("conv_1x1", conv_body() | {"any": config(None)}, "parameters", True),
        ("conv_1x1", TEXT.replace(b"\n", b"\r\n"), "line_ends", False),
        ("conv_1x1", b"\xef\xbb\xbf" + TEXT, "line_ends", False),
        ("conv_1x1", TEXT.decode().replace("\n", "\r\n").encode("utf-16"), "line_ends", False),
        ("conv_1x1", TEXT.rstrip(), "layout", False),
        ("conv_1x1", dict(reversed(conv_body().items())), "layout", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_harmless_difference_is_noted_once(family, body, kind, identical):
    result = edited(**{family: body})
    assert (result.ok, kinds(result.notes), result.byte_identical) == (True, [kind], identical)
    assert result.total.tuned == (kind == "parameters")


def test_a_routing_table_is_noted_with_the_keys_that_it_moves():
    (note,) = edited().notes
    assert (note.kind, note.family) == ("routing", ROUTING)
    assert f"2 keys: {SMALL}; {LARGE}" in note.message
    inexact = edited(conv_3x3_nchw=without(routing_body(), "route_exact_only"))
    assert "every eligible shape" in inexact.notes[0].message


@pytest.mark.parametrize("flag", [True, 1, "yes", "false", False, 0, "", None])
def test_the_route_flag_is_read_by_its_truth_as_aiter_does(flag):
    body = {"route_exact_only": flag, "shapes": {SMALL: config()}}
    tables = single("gfx1100-CONV-OWN.json", body)
    assert [note.kind for note in audit(tables, tables).notes] == ["routing" if flag else "m_gap"]
    assert all("every eligible" not in note.message for note in audit(tables, tables).notes)
    emitted = emit(tables, [], arch="sm_90", device="GPU", about={})
    assert list(emitted.manifest["left_out"]) == (["conv_own"] if flag else [])


def test_a_route_flag_in_other_letter_case_is_warned_of():
    tables = single("gfx1100-CONV-OWN.json", {"Route_Exact_Only": True, "any": config()})
    assert [note.kind for note in audit(tables, tables).notes] == ["unread"]


def test_an_architecture_that_the_donor_already_names_is_no_problem():
    tables = conv_set(conv_1x1=conv_body() | {"_note": "cloned from gfx1100"})
    assert audit(tables, tables).ok


def test_layouts_and_unnamed_files_can_be_compared(tmp_path):
    flat = single("gfx1201-CONV-1X1.json", conv_body())
    loose = read_tables(save(tmp_path, {"new.json": conv_body()}) / "new.json")
    for tables in (conv_set(conv_general=None, conv_3x3_nchw=None), loose):
        result = audit(tables, flat)
        assert (result.ok, result.total.inherited) == (True, 6)


def test_key_order_is_a_problem_where_it_decides_ties():
    result = audit(single(MOE, nearest_body(2, 4, 8)), single(MOE, nearest_body(2, 8, 4)))
    assert places(result.problems) == [("key_order", "fused_moe-E=4-N=64", ("M", "4"))]


@pytest.mark.parametrize(
    ("path", "before", "problems", "notes"),
    [
        (MOE, {"triton_version": "3.1.0"}, [], ["triton_version"]),
        (MOE, {}, [], ["triton_version"]),
        (f"triton_3_5_0/{MOE}", {}, ["metadata"], ["unread"]),
        (
            "N=8,K=8,device_name=A,dtype=fp8_w8a8,block_shape=[8,8].json",
            {},
            ["metadata"],
            ["unread"],
        ),
    ],
)
def test_a_triton_version_is_harmless_only_where_the_loader_removes_it(
    path, before, problems, notes
):
    body = nearest_body(*USUAL_M)
    result = audit(single(path, {"triton_version": "3.5.0"} | body), single(path, before | body))
    assert (kinds(result.problems), kinds(result.notes)) == (problems, notes)


@pytest.mark.parametrize(
    ("path", "keys", "kind", "words"),
    [
        ("a-CONV-1X1.json", ["M_LEQ_100", "any"], "unreachable_bucket", "only the bounds 4, 8,"),
        ("a-CONV-1X1.json", ["M_GEQ_64", "any"], "unreachable_bucket", "no M_GEQ"),
        ("a-GEMM-A16W16-gated.json", ["M_LEQ_8", "any"], "unreachable_bucket", "bounds 64, 128,"),
        ("a-GEMM-A.json", ["M_LEQ_8", "M_GEQ_8", "any"], "unreachable_bucket", "other entries"),
        ("a-GEMM-A.json", ["M_LEQ_8", "M_GEQ_64"], "m_gap", "M from 9 to 63"),
        (MOE, [2048, 4096], "m_gap", "M=2048 serves all M from 1 to 3072"),
        (MOE, [1, 4, 16], "m_gap", "M=16 serves all M from 11 up"),
        (MOE, [1, 4, 16, 2048, 4096], "m_gap", "M=16 serves all M from 11 to 1032"),
        ("a-CONV-1X1.json", ["m_leq_64", "any"], "unread", "passes over 'm_leq_64'"),
        ("a-CONV-1X1.json", ["Shapes ", "any"], "unread", "passes over 'Shapes '"),
        ("E=4,N=8,device_name=.json", USUAL_M, "unread", "device name is empty"),
        ("E=4,N=8,device_name=A,dtype=bf16.json", USUAL_M, "unread", "never puts dtype=bf16"),
    ],
)
def test_what_a_loader_never_uses_or_lacks_is_noted(path, keys, kind, words):
    tables = single(path, {str(key): config() for key in keys})
    result = audit(tables, tables)
    assert (result.ok, result.notes[0].kind) == (True, kind)
    assert words in result.notes[0].message


def test_a_pin_with_a_space_in_its_key_is_noted():
    tables = single("a-CONV-1X1.json", {"shapes": {"N=1, C=2": config()}, "any": config()})
    assert places(audit(tables, tables).notes) == [("unread", "conv_1x1", ("shapes", "N=1, C=2"))]


@pytest.fixture
def emitted():
    arms = {"direct_us": 9.0, "packed_us": 10.0}
    decisions = [
        Decision("conv_1x1", ANY, "tuned", "faster", config(8)),
        Decision("conv_general", PIN, "added", "asked for", config(8)),
        Decision(ROUTING, PIN, "inherited", "wins", None, arms),
        Decision(ROUTING, EntryId("shapes", LARGE), "dropped", "loses", None, arms),
    ]
    return emit(conv_set(), decisions, arch="sm_90", device="GPU", about={}, routed=[ROUTING])


def record(manifest, family, entry):
    records = manifest["tables"][family]["entries"]
    return next(item for item in records if (item["section"], item["key"]) == entry)


def test_a_change_of_structure_passes_only_with_the_manifest(emitted):
    declared = audit(emitted.tables, conv_set(), emitted.manifest)
    assert (declared.ok, kinds(declared.notes)) == (True, ["dropped_key", "extension"])
    assert kinds(audit(emitted.tables, conv_set()).problems) == ["key_set", "section_set"]


def test_a_dropped_route_needs_evidence(emitted):
    record(emitted.manifest, ROUTING, ("shapes", LARGE))["evidence"] = {}
    result = audit(emitted.tables, conv_set(), emitted.manifest)
    assert places(result.problems) == [("key_set", ROUTING, ("shapes", LARGE))]


@pytest.mark.parametrize(
    ("entry", "lie"),
    [(ANY, {"status": "inherited"}), (ANY, {"config": config(4)}), (PIN, {"status": "tuned"})],
)
def test_an_entry_must_be_what_the_manifest_declares(emitted, entry, lie):
    record(emitted.manifest, "conv_1x1", entry).update(lie)
    result = audit(emitted.tables, conv_set(), emitted.manifest)
    assert places(result.problems) == [("manifest_mismatch", "conv_1x1", entry)]


def test_the_manifest_must_cover_exactly_these_tables(emitted):
    tables = emitted.manifest["tables"]
    tables["conv_1x1"]["entries"].remove(record(emitted.manifest, "conv_1x1", PIN))
    tables["gone"] = tables.pop("conv_general")
    found = places(audit(emitted.tables, conv_set(), emitted.manifest).problems)
    assert [place[1:] for place in found if place[0] == "manifest_mismatch"] == [
        ("conv_1x1", PIN),
        ("conv_general", None),
        ("gone", None),
    ]


def test_the_donor_must_be_the_manifests_apart_from_line_ends(emitted):
    windows = conv_set(conv_1x1=TEXT.replace(b"\n", b"\r\n"))
    assert audit(emitted.tables, windows, emitted.manifest).ok
    other = conv_set(conv_1x1=conv_body() | {"any": config(2)})
    result = audit(emitted.tables, other, emitted.manifest)
    assert places(result.problems) == [("manifest_mismatch", "conv_1x1", None)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2.*\nUpgrade"),
        ('"format": 1', '"format": "1"', "no 'format' number"),
        ('"digests"', '"hashes"', "no 'donor' with 'digests'"),
        ('"entries"', '"rows"', "needs 'path', 'sha256' and 'entries'"),
        ('"status": "tuned"', '"status": []', "entry 6 of conv_1x1 is malformed"),
        ('"section": "M_LEQ_64"', '"section": "any"', "declares an entry twice"),
        ('"format": 1', '"format" 1', "line 1: not valid JSON"),
    ],
)
def test_a_malformed_manifest_is_bad_input(emitted, tmp_path, old, new, message):
    path = tmp_path / "manifest.json"
    path.write_text(json.dumps(emitted.manifest).replace(old, new))
    with pytest.raises(InputError, match=rf"manifest\.json.*{message}"):
        read_manifest(path)
