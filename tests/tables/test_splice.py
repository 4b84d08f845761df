import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tables.samples import (
    ANY,
    MOE,
    PIN,
    SMALL,
    config,
    configs,
    conv_bodies,
    conv_body,
    encoded,
    nearest_body,
    nested,
    pin_keys,
    styles,
    table,
)
from tunecamp.errors import InputError
from tunecamp.tables import EntryId, Table, read_tables

PATH = nested("conv_1x1")
entries = st.just(ANY) | st.builds(EntryId, st.sampled_from(["shapes", "shapes_fp16"]), pin_keys)


def in_order_of(old, new):
    return {**{name: new[name] for name in old if name in new}, **new}


@given(conv_bodies(), styles, configs, st.data())
@pytest.mark.slow
def test_a_replaced_value_looks_as_if_the_donors_writer_had_saved_it(body, style, new, data):
    donor = table(PATH, style.dump(body))
    entry = data.draw(st.sampled_from(list(donor.entries)))
    holder = body if entry.key is None else body[entry.section]
    key = entry.key or entry.section
    holder[key] = in_order_of(holder[key], new)
    assert donor.splice({entry: new}) == style.dump(body)


@given(conv_bodies(), styles, st.dictionaries(entries, st.none() | configs, max_size=4))
@pytest.mark.slow
def test_added_and_dropped_pins_keep_the_style_and_every_other_value(body, style, changes):
    changes = {e: c for e, c in changes.items() if c is not None or e != ANY}
    donor = table(PATH, style.dump(body))
    spliced = table(PATH, donor.splice(changes))
    assert spliced.entries == {e: c for e, c in {**donor.entries, **changes}.items() if c}
    assert spliced.metadata == donor.metadata
    assert spliced.data == style.dump(spliced.document.value)


@given(conv_bodies(), styles)
@pytest.mark.slow
def test_equal_values_keep_their_bytes(body, style):
    donor = table(PATH, style.dump(body))
    backwards = {entry: dict(reversed(value.items())) for entry, value in donor.entries.items()}
    assert donor.splice(backwards) == donor.data


def test_irregular_text_survives_around_and_inside_a_changed_entry():
    text = b'\n{ "any" :{"a":1.50 ,\r\n  "b" :  2\t} ,\n\n"\\u005fnote": 1e3,"M_LEQ_4":{} }  '
    assert table(PATH, text).splice({ANY: {"b": 8, "a": 1.5}}) == text.replace(b" 2\t", b" 8\t")


def test_a_new_pin_imitates_one_line_neighbours():
    text = b'{\n  "shapes": {\n    "M=1": {"a": 1, "b": 2}\n  }\n}\n'
    spliced = table(PATH, text).splice({EntryId("shapes", "M=2"): {"b": 4, "a": 3}})
    assert spliced == text.replace(b"2}\n", b'2},\n    "M=2": {"a": 3, "b": 4}\n')


def test_true_is_not_the_same_value_as_one():
    assert table(PATH, b'{"any": {"a": 1}}').splice({ANY: {"a": True}}) == b'{"any": {"a": true}}'


@pytest.mark.parametrize(
    ("keys", "expected"), [((8, 32), (8, 16, 32)), ((32, 64), (16, 32, 64)), ((32, 8), (32, 8, 16))]
)
def test_a_new_m_keeps_a_sorted_table_sorted_and_never_moves_a_key(keys, expected):
    spliced = table(MOE, nearest_body(*keys)).splice({EntryId("M", "16"): config(16)})
    assert spliced == encoded(nearest_body(*expected))


@pytest.mark.parametrize(
    ("path", "body", "entry"),
    [
        ("gfx942-GEMM-A16W16.json", {"any": config()}, PIN),
        (MOE, nearest_body(1), ANY),
        (PATH, conv_body(), EntryId("_note")),
        (PATH, conv_body(), EntryId("other", SMALL)),
    ],
)
def test_an_entry_that_the_loader_would_not_read_is_refused(path, body, entry):
    with pytest.raises(InputError, match="cannot hold"):
        table(path, body).splice({entry: config()})


def test_a_table_with_a_repeated_key_is_read_but_not_spliced():
    repeated = table(PATH, b'{"any": {"a": 1}, "any": {"a": 2}}')
    assert (repeated.duplicates, repeated.entries) == ((ANY,), {ANY: {"a": 2}})
    with pytest.raises(InputError, match="written twice in any"):
        repeated.splice({ANY: {"a": 3}})


@pytest.mark.slow
def test_every_real_table_survives_a_splice_with_one_line_changed(data):
    files = [*(data / "tables").rglob("*.json"), *(data / "aiter-conv").rglob("*.json")]
    assert len(files) > 70
    for file in files:
        (donor,) = read_tables(file).tables.values()
        entry, old = list(donor.entries.items())[len(donor.entries) // 2]
        new = {**old, next(iter(old)): 4242}
        spliced = donor.splice({entry: new})
        lines = zip(donor.data.split(b"\n"), spliced.split(b"\n"), strict=True)
        ((before, after),) = [pair for pair in lines if pair[0] != pair[1]]
        assert after.replace(b"4242", json.dumps(next(iter(old.values()))).encode()) == before
        assert Table(donor.name, spliced).entries == {**donor.entries, entry: new}
