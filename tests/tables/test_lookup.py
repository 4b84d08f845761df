"""Look-up, against each loader's rule written out the slow and obvious way."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tables.samples import (
    ANY,
    LARGE,
    MOE,
    OTHER,
    PIN,
    SMALL,
    config,
    conv_body,
    nearest_body,
    nested,
    save,
    table,
)
from tunecamp.errors import InputError
from tunecamp.tables import EntryId, read_tables

CONV_BOUNDS = [2**power for power in range(2, 19)]
GEMM_BOUNDS = [1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
BOUNDS = [1, 2, 4, 31, 32, 64, 320, 512, 4096, 8192, 262144, 524288]
EDGES = sorted({bound + step for bound in BOUNDS for step in (-1, 0, 1)} - {0})
KEYS = ["any", *(f"M_{side}EQ_{bound}" for side in "LG" for bound in BOUNDS)]


def test_the_first_hit_wins_among_variants_pins_buckets_and_any():
    conv = table(nested("conv_1x1"), conv_body())
    assert conv.lookup(SMALL, 16, ["nhwc_fp16", "nhwc"]) == EntryId("shapes_nhwc", SMALL)
    assert conv.lookup(SMALL, 16, ["nchw"]) == PIN
    assert conv.lookup(LARGE, 16, ["nhwc"]) == EntryId("shapes", LARGE)
    assert conv.lookup(OTHER, 64) == EntryId("M_LEQ_64")
    assert conv.lookup(OTHER, 65) == EntryId("M_LEQ_1024")
    assert conv.lookup(OTHER, 1025) == ANY


def test_variants_are_tried_in_the_callers_order():
    conv = table(nested("conv_1x1"), {f"shapes_{v}": {SMALL: config()} for v in "ab"})
    assert conv.lookup(SMALL, 1, ["b", "a"]).section == "shapes_b"
    assert conv.lookup(SMALL, 1) is None


def test_entries_come_in_file_order_and_read_well():
    conv = table(nested("conv_1x1"), conv_body())
    pins = [f"shapes_nhwc[{SMALL}]", f"shapes[{SMALL}]", f"shapes[{LARGE}]"]
    assert [str(entry) for entry in conv.entries] == [*pins, "M_LEQ_1024", "M_LEQ_64", "any"]
    assert conv.metadata == {"_note": "by hand"}


@pytest.mark.parametrize(
    ("path", "bounds", "geq"),
    [
        (nested("conv_1x1"), CONV_BOUNDS, False),
        ("gfx942-CONV-WINO-F4X3-GEMM.json", CONV_BOUNDS, False),
        ("gfx942-GEMM-A16W16.json", GEMM_BOUNDS, True),
        ("gfx942-GEMM-A16W16-gated-N=8-K=8.json", [64, 128, 256, 512, 2048], True),
        ("gfx942-BATCHED_GEMM-AFP4WFP4.json", sorted([*GEMM_BOUNDS[1:], 320]), True),
        ("gfx942-FF-A16W16-fused.json", [4, 8, 64, 4096], True),
    ],
)
@given(keys=st.lists(st.sampled_from(KEYS), min_size=1, max_size=6, unique=True))
@pytest.mark.slow
def test_buckets_follow_the_loaders_walk(path, bounds, geq, keys):
    def walk(m):
        tried = [f"M_LEQ_{bound}" for bound in bounds if m <= bound]
        tried += [f"M_GEQ_{bound}" for bound in reversed(bounds) if geq and m >= bound]
        return next((EntryId(key) for key in [*tried, "any"] if key in keys), None)

    buckets = table(path, {key: {} for key in keys})
    for m in EDGES:
        assert buckets.lookup("", m) == walk(m)
    for entry in buckets.entries:
        served = [m for m in EDGES if walk(m) == entry]
        high = served[-1] if served and served[-1] != EDGES[-1] else None
        assert buckets.reach(entry) == ((served[0], high) if served else None)


@pytest.mark.parametrize(
    ("path", "reach"),
    [("gfx950-GEMM-A8W8.json", (1, 48)), ("gfx950-GEMM-A16W16-gated.json", None)],
)
def test_a_gemm_table_may_list_its_bounds_unless_its_kernel_passes_some(path, reach):
    gemm = table(path, {"M_BOUNDS": [48, 96], "M_LEQ_32": {}, "M_LEQ_48": {}, "any": {}})
    assert (gemm.reach(EntryId("M_LEQ_48")), gemm.reach(EntryId("M_LEQ_32"))) == (reach, None)


@pytest.mark.parametrize("bounds", [[8, 4], [0], ["4"], [[4]], 4, None])
def test_bounds_that_the_loader_cannot_walk_are_refused(bounds):
    with pytest.raises(InputError, match="M_BOUNDS must list"):
        table("gfx950-GEMM-A8W8.json", {"M_BOUNDS": bounds, "any": {}})


def test_a_gemm_table_is_known_by_its_keys_under_any_name(tmp_path):
    save(tmp_path, {"copy.json": {"M_GEQ_64": config(), "any": config()}})
    (copy,) = read_tables(tmp_path / "copy.json").tables.values()
    assert (copy.format, copy.lookup("", 64)) == ("aiter-gemm", EntryId("M_GEQ_64"))


@given(st.lists(st.integers(0, 40), min_size=1, max_size=8, unique=True))
def test_the_nearest_key_wins_and_file_order_decides_ties(keys):
    moe = table(MOE, {"triton_version": "3.5.0", **nearest_body(*keys)})
    for m in range(1, 45):
        assert moe.lookup("", m) == EntryId("M", str(min(keys, key=lambda k: abs(k - m))))


def test_a_real_unsorted_table_keeps_its_tie(data):
    (file,) = (data / "tables/vllm/fused_moe").glob("E=16,N=3200*")
    (moe,) = read_tables(file).tables.values()
    assert moe.lookup("", 640) == EntryId("M", "768")


def test_pins_and_nearest_entries_have_shapes_and_buckets_do_not():
    conv = table(nested("conv_1x1"), conv_body())
    assert conv.pinned(PIN).key == SMALL
    assert conv.pinned(ANY) is None
    assert conv.reach(PIN) is None
    assert table(MOE, nearest_body(8)).pinned(EntryId("M", "8")).key == "M=8,E=4,N=64"


def test_a_key_that_is_no_shape_is_named_with_its_line():
    conv = table(nested("conv_1x1"), {"any": config(), "shapes": {"N=one": config()}})
    with pytest.raises(InputError, match=r"DEFAULT.json, line 8: .*'N=one' is not NAME=NUMBER"):
        conv.pinned(EntryId("shapes", "N=one"))
