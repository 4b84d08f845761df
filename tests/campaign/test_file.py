"""Reading campaign files."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunecamp.campaign.file import Campaign, bundled, listed_shapes
from tunecamp.errors import InputError
from tunecamp.system import SYSTEM

LEAST = 'kernels = "k"\ndonor = "d"\n'
CLEAN = LEAST + 'families = ["a"]\n[rule]\nname = "plain"\nmin_gain = 2\n'


def read(folder, text):
    path = folder / "my campaign.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Campaign.read(path)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("[rule]", "[Rule]").replace("min_gain", "MIN_GAIN").replace("plain", "Plain"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, saved):
    campaign = read(tmp_path, saved)
    assert campaign.contents == read(tmp_path, CLEAN).contents
    assert (campaign.name, campaign.contents.rule.min_gain) == ("my-campaign", 2.0)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('kernels = "k"', "'donor' is missing"),
        (LEAST + "familes = []", "'familes' is not a known key.\nDid you mean 'families'?"),
        (
            LEAST + "[rule]\nmin_gian = 1",
            "'rule.min_gian' is not a known key.\nDid you mean 'min_gain'?",
        ),
        (LEAST + '[stacks.a]\npyton = "p"', "'stacks.a.pyton' is not a known key"),
        (LEAST + '[rule]\nname = "strikt"', "Did you mean 'strict'?"),
        (LEAST + '[rule]\nmin_gain = "5%"', "'rule.min_gain' must be a number, not '5%'"),
        (LEAST + "[rule]\nmin_gain = 0.05", "'rule.min_gain' must be at least 1.0"),
        (LEAST + "[rule]\nmin_gain = inf", "must be a finite number"),
        (LEAST + "[timing]\nrounds = 7", "'timing.rounds' must be even"),
        (LEAST + "[timing]\nrounds = true", "must be a whole number"),
        (LEAST + 'families = "a"', "'families' must be a list"),
        (LEAST + 'name = "../up"', "'name' must be letters"),
        (LEAST + 'arch = "a/b"', "'arch' must be letters"),
        (LEAST + 'Donor = "e"', "'Donor' is given twice"),
        (LEAST + "[rule", "not valid TOML"),
        pytest.param(LEAST + "a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param(LEAST + "#" * 2**20, "at most 1,048,576 bytes", id="large"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, said):
    with pytest.raises(InputError) as caught:
        read(tmp_path, text)
    assert said in str(caught.value)
    assert "my campaign.toml" in caught.value.cause


@pytest.mark.slow
@given(st.integers(0, len(CLEAN)), st.integers(0, 8), st.text('[]{}=".,\n\\ a1-', max_size=6))
def test_no_edit_gives_anything_but_a_campaign_or_a_clear_error(tmp_path_factory, at, cut, put):
    try:
        campaign = read(tmp_path_factory.getbasetemp(), CLEAN[:at] + put + CLEAN[at + cut :])
    except InputError as error:
        assert error.next_step
    else:
        assert isinstance(campaign.contents.kernels, str)


def test_calls_are_summed_and_backward_passes_count_only_in_a_list_of_nothing_else(tmp_path):
    (tmp_path / "step").write_text(
        "3 MIOpenDriver conv -n 1\nMIOpenDriver convfp16 -n 1 -F 1\nMIOpenDriver conv -n 2 -F 2\n"
    )
    (tmp_path / "wgrad").write_text("5 MIOpenDriver conv -n 3 -F 4\nMIOpenDriver pool -n 3\n")
    campaign = read(tmp_path, LEAST + 'shapes = ["step", "wgrad"]')
    assert [(shape.N, count) for shape, count in campaign.calls().items()] == [(1, 4), (3, 5)]
    backward, skipped = campaign.shape_notes()
    assert backward == "step: left out 3 of its shapes, which are backward passes."
    assert skipped.startswith("wgrad: skipped 1 of its lines") and "'pool'" in skipped


def test_what_a_shape_reader_assumed_reaches_the_user(tmp_path):
    (tmp_path / "net.csv").write_text("N,C,H,W,K,R,S\n1,2,8,8,4,3,3\n")
    note = "net.csv: No column gives the padding, so it is 0."
    campaign = read(tmp_path, LEAST + 'shapes = "net.csv"')
    assert campaign.shape_notes() == [note]
    told = []
    assert listed_shapes([tmp_path / "net.csv"], told.append) == campaign.shapes()
    assert told == [note]


def test_stacks_come_by_name_or_path_with_the_tuning_stack_first(tmp_path):
    python = tmp_path / "env" / SYSTEM.venv_python
    python.parent.mkdir(parents=True)
    if sys.platform == "win32":
        python.touch()
    else:
        python.symlink_to("/bin/sh")
    text = '[stacks.old]\npython = "env"\n[stacks.new]\nenv = { PYTHONPATH = "site" }'
    campaign = read(tmp_path, LEAST + text)
    stacks = campaign.stacks(None)
    assert list(stacks) == ["main", "old", "new"]
    assert (stacks["old"].python, stacks["new"].env) == (
        str(python),
        {"PYTHONPATH": str(tmp_path / "site")},
    )
    assert list(campaign.stacks(["new", os.fspath(python)])) == ["main", "new", str(python)]
    with pytest.raises(InputError, match="Did you mean 'old'"):
        campaign.stacks(["olde"])


@pytest.mark.parametrize("path", sorted(bundled("").glob("*.toml")), ids=lambda path: path.name)
def test_the_bundled_campaigns_name_kernels_and_donors_that_exist(path):
    campaign = Campaign.read(path)
    assert "conv_1x1" in campaign.donor().tables
    assert Path(campaign.kernels().path).is_file()
