import json

import pytest
from hypothesis import given

from tables.samples import (
    ANY,
    LARGE,
    MOE,
    OTHER,
    PIN,
    SMALL,
    config,
    conv_bodies,
    conv_body,
    conv_set,
    nearest_body,
    nested,
    routing_body,
    single,
    styles,
)
from tunecamp.errors import InputError
from tunecamp.tables import EntryId, read_tables
from tunecamp.tables.audit import audit
from tunecamp.tables.emit import emit, starter
from tunecamp.tables.manifest import Decision, declared, manifest_bytes

ROUTING = "conv_3x3_nchw"
ARMS = {"direct_us": 9.0, "packed_us": 10.0}
NEW_PIN = EntryId("shapes", OTHER)


def run(donor, *decisions, about=None, **options):
    """Emits, and holds every result to the audit."""
    result = emit(donor, decisions, arch="sm_90", device="A GPU", about=about or {}, **options)
    assert audit(result.tables, donor, result.manifest).problems == []
    return result


def statuses(result, family):
    return {e: (d.status, d.reason) for e, d in declared(result.manifest, family).items()}


@given(conv_bodies(), styles)
@pytest.mark.slow
def test_with_nothing_tuned_the_donor_comes_out_byte_for_byte(body, style):
    donor = single(nested("conv_1x1"), style.dump(body))
    kept = [Decision("conv_1x1", e, "inherited", "noise") for e in donor.tables["conv_1x1"].entries]
    assert run(donor, *kept).files == {nested("conv_1x1", "sm_90"): style.dump(body)}


def test_real_donors_come_out_byte_for_byte(data):
    for spec in ("nested/gfx1100", "nested/gfx1151", "flat/gfx1201", "flat/gfx942"):
        donor = read_tables(spec, base=data / "aiter-conv")
        mandatory = [t for t in donor.tables.values() if not t.optional]
        assert run(donor).files == {t.path.replace(donor.arch, "sm_90"): t.data for t in mandatory}


def test_one_tuned_entry_changes_one_number_and_other_families_are_copied():
    donor = conv_set()
    result = run(donor, Decision("conv_1x1", ANY, "tuned", "faster", config(8), {"gain": 1.2}))
    assert result.files == {
        nested("conv_1x1", "sm_90"): donor.tables["conv_1x1"].data.replace(b"512", b"8"),
        nested("conv_general", "sm_90"): donor.tables["conv_general"].data,
    }
    assert list(result.manifest["left_out"]) == [ROUTING]


def test_the_manifest_opens_with_the_kernels_and_accounts_for_every_entry():
    donor = conv_set()
    tuned = Decision("conv_1x1", PIN, "tuned", "faster", config(8), {"p95": float("nan")})
    about = {"kernels": "mine.py", "revision": "abc", "donor": {"revision": "def"}}
    manifest = json.loads(manifest_bytes(run(donor, tuned, about=about).manifest))
    assert list(manifest)[:2] == ["kernels", "revision"]
    assert (manifest["format"], manifest["donor"]["revision"]) == (1, "def")
    assert manifest["donor"]["digests"] == {f: t.digest for f, t in donor.tables.items()}
    claims = declared(manifest, "conv_1x1")
    assert list(claims) == list(donor.tables["conv_1x1"].entries)
    assert claims[PIN] == Decision("conv_1x1", PIN, "tuned", "faster", config(8), {"p95": None})
    assert (claims[ANY].status, claims[ANY].reason) == ("inherited", "not measured")


def test_a_winner_that_equals_the_donor_is_inherited():
    result = run(conv_set(), Decision("conv_1x1", ANY, "tuned", "same", config(512)))
    assert statuses(result, "conv_1x1")[ANY][0] == "inherited"


def test_a_follow_up_keeps_what_the_base_ships():
    body = conv_body() | {"any": config(1), "M_LEQ_64": config(2), "M_LEQ_8": config(3)}
    del body["M_LEQ_1024"], body["shapes_nhwc"]
    routes = routing_body() | {"shapes": {OTHER: config()}}
    base = conv_set(
        "sm_90", conv_1x1=body, conv_3x3_nchw=routes, conv_general=None, own={"any": {}}
    )
    result = run(
        conv_set(),
        Decision("conv_1x1", ANY, "inherited", "within noise"),
        Decision("conv_1x1", EntryId("M_LEQ_64"), "tuned", "faster", config(7)),
        base=base,
    )
    tables = result.tables.tables
    assert tables["conv_1x1"].data == base.tables["conv_1x1"].data.replace(b'M": 2,', b'M": 7,')
    assert tables[ROUTING].data == base.tables[ROUTING].data
    assert tables["conv_general"].data == conv_set().tables["conv_general"].data
    found = statuses(result, "conv_1x1")
    assert found[ANY] == ("tuned", "kept from base")
    assert found[EntryId("M_LEQ_64")] == ("tuned", "faster")
    assert found[EntryId("M_LEQ_8")] == ("added", "kept from base")
    assert found[EntryId("M_LEQ_1024")] == ("dropped", "kept from base")


def test_routing_pins_only_measured_winners_and_is_always_exact():
    third = EntryId("shapes", "N=9")
    body = {"shapes": {SMALL: config(), LARGE: config(), "N=9": config()}, "any": config()}
    donor = conv_set(conv_3x3_nchw=body)
    result = run(
        donor,
        Decision(ROUTING, PIN, "inherited", "wins", None, ARMS),
        Decision(ROUTING, EntryId("shapes", LARGE), "dropped", "loses", None, ARMS),
        Decision(ROUTING, NEW_PIN, "added", "wins", config(8), ARMS),
        Decision(ROUTING, EntryId("shapes", "N=10"), "dropped", "loses", None, ARMS),
        routed=[ROUTING],
    )
    routing = result.tables.tables[ROUTING]
    assert list(routing.entries) == [PIN, NEW_PIN, ANY]
    assert routing.metadata == {"route_exact_only": True}
    assert statuses(result, ROUTING)[third] == ("dropped", "not measured")
    assert statuses(result, ROUTING)[EntryId("shapes", "N=10")] == ("dropped", "loses")
    later = run(donor, base=result.tables)
    assert later.files == result.files


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (nested("conv_1x1"), nested(ROUTING, "sm_90")),
        ("gfx942-CONV-1X1.json", "sm_90-CONV-3X3-NCHW.json"),
        ("conv/gfx942-CONV-1X1.json", "conv/sm_90-CONV-3X3-NCHW.json"),
    ],
)
def test_a_routing_table_that_the_donor_lacks_is_made_in_its_layout(path, expected):
    winner = Decision(ROUTING, PIN, "added", "wins", config(), ARMS)
    files = run(single(path, conv_body()), winner, routed=[ROUTING]).files
    assert json.loads(files[expected]) == {"shapes": {SMALL: config()}, "route_exact_only": True}


def test_a_family_without_a_donor_starts_from_its_default():
    result = run(starter({"softmax": config()}), Decision("softmax", PIN, "added", "", config(8)))
    assert result.tables.tables["softmax"].entries == {ANY: config(), PIN: config(8)}


def test_vllms_triton_version_is_updated_only_with_the_values():
    donor = single(MOE, {"triton_version": "3.1.0", **nearest_body(1, 2)})
    tuned = Decision("fused_moe-E=4-N=64", EntryId("M", "2"), "tuned", "faster", config(8))
    for decisions, version in (([], "3.1.0"), ([tuned], "3.5.0")):
        (text,) = run(donor, *decisions, triton_version="3.5.0").files.values()
        assert json.loads(text)["triton_version"] == version


@pytest.mark.parametrize(
    ("decisions", "error", "message"),
    [
        ([("conv_1x2", ANY, "tuned", "", config())], InputError, "Did you mean 'conv_1x1'"),
        ([("conv_1x1", NEW_PIN, "tuned", "", config())], InputError, "has no entry"),
        ([("conv_1x1", PIN, "tuned", "", config(m)) for m in (1, 2)], InputError, "two problems"),
        ([("conv_1x1", PIN, "dropped")], ValueError, "does not route"),
        ([("conv_1x1", PIN, "tuned")], ValueError, "has no config"),
        ([("conv_1x1", PIN, "kept")], ValueError, "unknown status"),
    ],
)
def test_decisions_that_do_not_fit_the_donor_are_refused(decisions, error, message):
    with pytest.raises(error, match=message):
        run(conv_set(), *(Decision(*fields) for fields in decisions))
