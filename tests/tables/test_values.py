"""The types of parameters, and values that are lists and objects."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulation import Card, Simulation
from tables.samples import ANY, nested, single, styles, table
from tunecamp.campaign.audit import audit_with_records
from tunecamp.render.text import config_text
from tunecamp.tables import EntryId
from tunecamp.tables.audit import audit
from tunecamp.tables.emit import emit
from tunecamp.tables.manifest import Decision

PATH = nested("conv_1x1")


def audited(before, after):
    """The problems of an entry in which BLOCK was tuned too, without and with a manifest."""
    donor = single(PATH, {"any": {"BLOCK": 32, "P": before}})
    decision = Decision("conv_1x1", ANY, "tuned", "confirmed", {"BLOCK": 64, "P": after})
    result = emit(donor, [decision], arch="gfx1101", device="GPU", about={})
    assert result.tables.tables["conv_1x1"].entries[ANY]["P"] == after
    alone, declared = (audit(result.tables, donor, m).problems for m in (None, result.manifest))
    assert alone == declared
    return alone


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (1, 1.0, "P is 1.0, which is a float, where the donor has an integer"),
        (1, "1", 'P is "1", which is text, where the donor has an integer'),
        (1, True, "P is true, which is a boolean"),
        (1, [1], "P is [1], which is a list"),
        (True, 1, "where the donor has a boolean"),
        (0.5, 1, "where the donor has a float"),
        (".cg", 0, "where the donor has text"),
        ([1, 2], [1, 2.0], "P[1] is 2.0"),
        ([1, "a"], ["a", 1], 'P[0] is "a"'),
        ([1, 2], [1, 2, "3"], 'P[2] is "3"'),
        ([[1], [2]], [[1], [True]], "P[1][0] is true"),
        ({"a": [1]}, {"a": [1.5]}, "P.a[0] is 1.5"),
    ],
)
def test_a_parameter_of_another_type_is_a_problem(before, after, said):
    (problem,) = audited(before, after)
    assert (problem.kind, problem.entry) == ("parameter_type", ANY)
    assert said in problem.message


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, ".cg"),
        (128, None),
        ([1, None], [None, 2]),
        ([1, 2], [4, 8, 16]),
        ([], [1]),
        ([1, "a"], [2, "b"]),
        ({"a": 1}, {"a": 2, "b": "new"}),
    ],
)
def test_null_and_values_of_the_same_type_pass(before, after):
    assert audited(before, after) == []


def test_a_new_pin_and_a_new_parameter_are_held_against_the_donors_other_entries():
    donor, pin = single(PATH, {"M_LEQ_4": {"P": 1}, "any": {"Q": 1}}), EntryId("shapes", "M=9")
    decisions = [
        Decision("conv_1x1", ANY, "tuned", "", {"Q": 1, "P": "1"}),
        Decision("conv_1x1", pin, "added", "", {"P": 2.0}),
    ]
    result = emit(donor, decisions, arch="gfx1101", device="GPU", about={})
    found = audit(result.tables, donor, result.manifest).problems
    assert [(p.kind, p.entry) for p in found] == [("parameter_type", e) for e in (ANY, pin)]


def simulated(folder, space, suggested=()):
    """A finished campaign, with simulated timings, in which any TILE but 0 is twice as fast."""
    card = Card(
        lambda config, case, stack: 100 if config["TILE"] == 0 else 50,
        {"TILE": space},
        suggest=lambda shape: list(suggested),
    )
    made = Simulation(folder, card, {"shapes": {"M=100": {"TILE": 0}}}).run()
    return made.records, made.results().emitted()


def kinds(result):
    return [problem.kind for problem in result.problems]


@pytest.mark.slow
def test_only_records_can_confirm_a_value_of_another_type(tmp_path):
    records, result = simulated(tmp_path, [0, "auto"])
    assert b'"auto"' in result.tables.tables["sim"].data
    for manifest in (None, result.manifest):
        assert kinds(audit(result.tables, records.donor(), manifest)) == ["parameter_type"]
        assert audit_with_records(result.tables, records.donor(), records, manifest).audit.ok


@pytest.mark.slow
def test_records_do_not_excuse_a_value_that_their_space_lacks(tmp_path):
    records, result = simulated(tmp_path, [0], [{"TILE": 1.0}])
    checked = audit_with_records(result.tables, records.donor(), records, result.manifest)
    assert kinds(checked.audit) == ["parameter_type"]


@pytest.mark.slow
def test_records_do_not_excuse_a_value_that_was_retyped_afterwards(tmp_path):
    records, result = simulated(tmp_path, [0, 1])
    tuned = result.tables.tables["sim"]
    edited = single(tuned.path, tuned.data.replace(b'"TILE": 1', b'"TILE": 1.0'))
    assert "parameter_type" in kinds(audit_with_records(edited, records.donor(), records).audit)


numbers = st.lists(st.integers(0, 99), min_size=2, max_size=4)
containers = st.fixed_dictionaries(
    {
        "TILE": numbers,
        "NESTED": st.lists(numbers, min_size=2, max_size=3),
        "OPTIONS": st.fixed_dictionaries({"order": numbers, "on": st.booleans()}),
    }
)


@given(styles, containers, containers)
@pytest.mark.slow
def test_lists_and_objects_are_spliced_as_the_donors_writer_would_write_them(style, old, new):
    def body(config):
        return json.loads(json.dumps({"M_LEQ_4": old, "any": config}, sort_keys=True))

    assert table(PATH, style.dump(body(old))).splice({ANY: new}) == style.dump(body(new))


def test_a_list_on_one_line_stays_on_one_line_and_a_tuple_is_a_list():
    text = '{\n  "any": {\n    "TILE": [1,2],\n    "ORDER": null\n  }\n}\n'
    spliced = table(PATH, text.encode()).splice({ANY: {"TILE": (4, 8, 16), "ORDER": (0, 1)}})
    assert spliced.decode() == text.replace("[1,2]", "[4,8,16]").replace("null", "[0,1]")
    assert (
        table(PATH, text.encode()).splice({ANY: {"TILE": (1, 2), "ORDER": None}}) == text.encode()
    )


def test_a_list_in_other_bytes_is_reformatted_and_one_in_another_order_is_tuned():
    donor = single(PATH, b'{"any": {"TILE": [1, 2]}}')
    assert kinds(audit(single(PATH, b'{"any": {"TILE": [1,2]}}'), donor)) == ["reformatted"]
    swapped = audit(single(PATH, b'{"any": {"TILE": [2, 1]}}'), donor)
    assert (swapped.ok, swapped.total.tuned) == (True, 1)


def test_a_report_shows_lists_and_objects_as_one_word_of_json():
    config = json.loads('{"TILE": [[1, 2], [null]], "AS": {"dtype": "fp16"}, "num_warps": 4}')
    assert config_text(config) == 'TILE=[[1,2],[null]] AS={"dtype":"fp16"} num_warps=4'
