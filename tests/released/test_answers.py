"""Commands keep the release's exit codes and JSON fields, and read its files to the same result."""

import pytest

from released.answers import check_answer, differences
from released.commands import OTHERS, commit_tables


@pytest.mark.parametrize("name", OTHERS)
def test_a_command_answers_as_the_release_did(folder, name):
    if "from-git.toml" in OTHERS[name].words:
        commit_tables(folder)
    check_answer(folder, name, OTHERS[name])


@pytest.mark.parametrize(
    ("today", "same_values", "expected"),
    [
        ({"rows": [{"gain": 1.5, "more": 1}], "notes": ["New", "words"], "more": 1}, True, []),
        ({"rows": [{"gain": 2.5}], "notes": ["Old"]}, False, []),
        ({"rows": [{"gain": 2.5}], "notes": ["Old"]}, True, [".rows[0].gain was 1.5, and is 2.5"]),
        ({"rows": [{}], "notes": ["Old"]}, False, [".rows[].gain is lost"]),
        ({"rows": [], "notes": ["Old"]}, False, [".rows is empty"]),
        ({"rows": [{"gain": 1.5}], "notes": [1]}, True, [".notes[] was 'Old', and is 1"]),
    ],
)
def test_the_comparison_allows_new_fields_and_wording_only(today, same_values, expected):
    released = {"rows": [{"gain": 1.5}], "notes": ["Old"]}
    assert list(differences(released, today, same_values)) == expected
