"""An adapter is one added folder, or one entry point, and needs no edit to the core."""

import json
import shutil
from pathlib import Path

import pytest

import tunecamp as package
from support import PLUGINS, answer, tunecamp, write_donor

pytestmark = pytest.mark.slow

TOY = Path(__file__).with_name("toy")
BRIEF = '[timing]\nrounds = 2\nmax_rounds = 2\n[rule]\nname = "plain"\nrepeats = 2\ncontrols = 2\n'


@pytest.fixture
def library(tmp_path):
    write_donor(tmp_path / "toybox", {"scale": {"shapes": {"M=8": {"DELAY_MS": 8}}}})
    (tmp_path / "toybox/scale.txt").write_text("3")
    return tmp_path / "toybox"


def test_an_added_folder_takes_a_library_from_init_to_the_audit(tmp_path, library):
    # `python -m` imports from the working folder first, so the commands run this copy.
    shutil.copytree(Path(package.__file__).parent, tmp_path / "tunecamp")
    added = shutil.copytree(TOY, tmp_path / "tunecamp/adapters/toy")
    shutil.copy(PLUGINS / "simulated_clock.py", added)
    answer(tmp_path, "init", "toy.toml", "--donor", "toybox/old")
    text = (tmp_path / "toy.toml").read_text()
    assert 'kernels = "toy:toybox"' in text
    (tmp_path / "toy.toml").write_text(text + BRIEF)

    result = answer(tmp_path, "run", "toy.toml", "--device", "cpu")
    assert (result["tuned"], result["audit"]["ok"], result["kernels"]["name"]) == (1, True, "toy")
    (table,) = (tmp_path / result["tables"] / "toy-cpu-interpreter").rglob("*.json")
    assert json.loads(table.read_text())["shapes"] == {"M=8": {"DELAY_MS": 1}}
    report = (tmp_path / result["report"]).read_text()
    assert "Edits for Toybox" in report and "to the list of cards" in report
    assert "serves all 1 entries" in tunecamp(tmp_path, "emit-tables", "toy.toml").stderr
    assert tunecamp(tmp_path, "toy-version").stdout == "Toybox 1.0\n"

    audit = ("audit-donor", "--records", "records/toy", "--kernels", "toybox")
    assert answer(tmp_path, *audit)["ok"]
    (library / "scale.txt").write_text("4")
    assert answer(tmp_path, *audit, code=1)["problems"][0]["kind"] == "kernels_mismatch"


def test_another_distribution_adds_an_adapter_through_an_entry_point(tmp_path, library):
    init = ("init", "toy.toml", "--kernels", "toy:toybox")
    assert "neither a module's name nor" in answer(tmp_path, *init, code=2)["error"]
    shutil.copytree(TOY, tmp_path / "toybox_tuning")
    (metadata := tmp_path / "toybox_tuning-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: toybox_tuning\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tunecamp.adapters]\ntoy = toybox_tuning:ADAPTER\n")
    assert answer(tmp_path, *init)["campaign"] == "toy.toml"


@pytest.mark.parametrize(
    ("target", "cause"), [("gone:ADAPTER", "No module named 'gone'"), ("twin:ADAPTER", "is taken")]
)
def test_an_entry_point_that_cannot_be_used_is_named(tmp_path, target, cause):
    (tmp_path / "twin.py").write_text("class ADAPTER:\n    name = 'aiter'\n")
    (metadata := tmp_path / "stale-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: stale\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[tunecamp.adapters]\nstale = {target}\n")
    error = answer(tmp_path, "init", code=2)["error"]
    assert target in error and cause in error
