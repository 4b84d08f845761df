"""Whole campaigns of kernels that are launched in the ways that real libraries launch them.

They run on a GPU if there is one, and otherwise under the interpreter.
"""

import json

import pytest
import torch

from support import PLUGINS, answer, tunecamp, write_campaign

pytestmark = pytest.mark.slow

ON_GPU = torch.cuda.is_available()
DEVICE, PIN = ("0", "M=16777216") if ON_GPU else ("cpu", "M=1024")
SLOW = {
    "popping": {"BLOCK": 16},
    "half_deaf": {"BLOCK": 16, "num_warps": 4},
    "remembering": {"BLOCK": 16},
    "tiled": {"TILE": [2, 8], "SUM": "triton.language.float32", "num_warps": 4, "num_stages": 3},
}
SETTINGS = """
[timing]
rounds = 2
max_rounds = 2
[rule]
name = "plain"
repeats = 2
controls = 2
min_gain = 2.0
"""


def campaign(folder, *families):
    tables = {family: {"shapes": {PIN: SLOW[family]}} for family in families}
    return write_campaign(folder, PLUGINS / "habits.py", tables, SETTINGS)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The shipped config of each family, and the campaign's notes."""
    folder = tmp_path_factory.mktemp("habits")
    result = answer(folder, "run", campaign(folder, *SLOW), "--device", DEVICE)
    assert result["audit"]["ok"]
    paths = (folder / result["tables"]).rglob("DEFAULT.json")
    shipped = {path.parent.name: json.loads(path.read_text())["shapes"][PIN] for path in paths}
    return shipped, "\n".join(result["notes"])


def test_a_launcher_may_empty_its_config(finished):
    assert finished[0]["popping"] == {"BLOCK": 1024}


def test_tuples_and_dtypes_are_tuned_and_stored(finished):
    assert finished[0]["tiled"] == SLOW["tiled"] | {"TILE": [16, 64]}


def test_a_parameter_that_launch_drops_is_named_and_keeps_the_donors_value(finished):
    shipped, notes = finished
    assert shipped["half_deaf"] == {"BLOCK": 1024, "num_warps": 4}
    assert "In half_deaf, configs that differ only in num_warps ran the same binary" in notes


def test_a_wrapper_that_keeps_its_first_launch_is_named_and_the_others_are_not(finished):
    shipped, notes = finished
    assert shipped["remembering"] == SLOW["remembering"]
    assert f"For remembering shapes[{PIN}], the other configs ran the same binary" in notes
    assert notes.count("ran the same binary") == 2


def test_a_campaign_in_which_no_config_reaches_the_kernel_fails(tmp_path):
    done = tunecamp(tmp_path, "sweep", campaign(tmp_path, "remembering"), "--device", DEVICE)
    assert done.returncode == 1
    assert "Nothing could be tuned" in done.stderr
