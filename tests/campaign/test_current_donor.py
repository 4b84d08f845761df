"""The donor `kernels:current`, on a simulated card. All times are simulated."""

import json
import tomllib

import pytest

from simulation import DONOR, Card, SimulatedRunner, Simulation
from support import CPU_FAULTS, answer, snapshot, write_plugin
from tunecamp.campaign.route import route
from tunecamp.campaign.template import write_template
from tunecamp.errors import InputError
from tunecamp.report.explain import explain_shape
from tunecamp.shapes import Shape
from tunecamp.store.records import Records
from tunecamp.tables import EntryId

CAMPAIGN = """
kernels = "sim.py"
donor = "kernels:current"
shapes = "shapes.csv"
dtypes = ["fp16"]
[rule]
controls = 24
"""
HEURISTIC = """
Double.key = lambda self, shape: f"M={shape.M}"

def current_launches(problem):
    delay_ms = 1 if problem.shape.M < 10 else 4
    return [("double", problem, {"DELAY_MS": delay_ms, "FAULT": "none"})] * (problem.shape.M < 100)
"""
CONV = "N,C,H,W,K,R,S,dtype\n1,8,8,8,8,1,1,{}\n"


@pytest.fixture
def simulation(tmp_path, monkeypatch):
    def launches(runner, problems):
        same = {"family": runner.card.families[0], "config": DONOR}
        return [
            {**same, "key": Shape(p["shape"]).key, "problem": p, "variants": [p["dtype"]]}
            for p in problems
        ]

    monkeypatch.setattr(SimulatedRunner, "_current_launches", launches)
    made = Simulation(tmp_path, Card())
    made.path.write_text(CAMPAIGN)
    (tmp_path / "shapes.csv").write_text("M\n100\n")
    return made


def test_a_further_shape_gets_a_pin_and_the_earlier_ones_are_not_searched_again(simulation):
    before = simulation.run().rows("coarse", "final")
    (simulation.folder / "shapes.csv").write_text("M\n100\n100000\n")
    after = simulation.run().rows("coarse", "final")
    assert after[: len(before)] == before != after
    assert list(simulation.verdicts()) == ["M=100", "M=100000"]
    (table,) = simulation.results().emitted().tables.tables.values()
    assert list(table.entries) == [EntryId("shapes_fp16", key) for key in ("M=100", "M=100000")]


@pytest.mark.parametrize(
    ("launches", "cause"), [(None, "needs a function `current_launches`"), ([], "launch nothing")]
)
def test_kernels_that_name_no_launch_are_refused(simulation, monkeypatch, launches, cause):
    monkeypatch.setattr(SimulatedRunner, "_current_launches", lambda *_, **__: launches)
    with pytest.raises(InputError, match=cause):
        simulation.run()


def test_the_records_of_another_donor_are_left_alone(simulation):
    simulation.path.write_text(CAMPAIGN.replace("kernels:current", "kernels:default"))
    before = snapshot(simulation.run().records.folder)
    simulation.path.write_text(CAMPAIGN)
    with pytest.raises(InputError, match="measured against another donor"):
        simulation.run()
    assert snapshot(simulation.records.folder) == before


def test_a_base_and_routes_are_refused_and_a_shape_with_no_pin_is_explained(simulation):
    with pytest.raises(InputError, match="no pin for M=7, so the kernels choose"):
        explain_shape(simulation.run().results(), None, "M=7", None)
    with pytest.raises(InputError, match="keeps the kernels that it runs today"):
        simulation._stage(route, None)
    simulation.path.write_text(f'base = "old"{CAMPAIGN}')
    with pytest.raises(InputError, match="'base' cannot be set"):
        simulation.run()


@pytest.mark.parametrize("key", ["shapes", "dtypes"])
def test_the_donor_needs_shapes_and_dtypes(simulation, key):
    simulation.path.write_text(CAMPAIGN.replace(key, f"# {key}", 1))
    with pytest.raises(InputError, match=f"'{key}' must be set"):
        simulation.run()


@pytest.mark.parametrize(("listed", "tuned"), [("bf16", "bf16"), ("fp32", "fp16"), ("", "fp16")])
def test_init_takes_the_dtypes_that_the_bundled_kernels_have(tmp_path, monkeypatch, listed, tuned):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "layers.csv").write_text(CONV.format(listed))
    file = tmp_path / "new/model.toml"
    remarks = write_template(file, None, None, None, (), shapes=["layers.csv"])
    assert ("convolutions in fp32" in " ".join(remarks)) == (listed == "fp32")
    written = tomllib.loads(file.read_text())
    assert (written["donor"], written["dtypes"]) == ("kernels:current", [tuned])
    assert written["shapes"] == ["../layers.csv"]


def test_init_refuses_a_list_with_no_convolution_for_the_bundled_kernels(tmp_path):
    (shapes := tmp_path / "layers.csv").write_text("M,N,K\n1,2,3\n")
    with pytest.raises(InputError, match="no convolution"):
        write_template(tmp_path / "model.toml", None, None, None, (), shapes=[str(shapes)])
    assert not (tmp_path / "model.toml").exists()


@pytest.mark.slow
def test_a_listed_layer_gets_pins_only_in_the_families_that_run_it(tmp_path):
    def entries(more, shapes="layers.csv"):
        (tmp_path / "pins.toml").write_text(
            f'kernels = "tunecamp_kernels"\ndonor = "kernels:default"\nshapes = "{shapes}"\n'
            f'pin_shapes = true\n{more}\n[rule]\nfallback = "inherit"\n'
        )
        work = answer(tmp_path, "sweep", "pins.toml", "--dry-run", "--card", "NVIDIA H200")
        return {name: f["entries"] - 1 for name, f in work["families"].items() if f["entries"] > 1}

    (tmp_path / "layers.csv").write_text("N,C,H,W,K,R,S\n1,64,8,8,64,1,1\n1,64,8,8,64,3,3\n")
    reached = ("conv_1x1", "conv_3x3_nhwc", "conv_3x3_cblocked", "conv_prepack", "conv_3x3_nchw")
    assert entries("") == dict.fromkeys(reached, 1)
    (tmp_path / "pixel.csv").write_text("N,C,H,W,K,R,S\n8,64,1,1,16,1,1\n")
    assert entries('layouts = ["nchw"]', "pixel.csv") == {"conv_1x1": 1}
    assert entries('families = ["conv_general"]') == {"conv_general": 2}


@pytest.mark.slow
def test_each_launch_gets_one_pin_and_one_case_whatever_its_own_shape_and_layout(tmp_path):
    """The first layer has two kernels. The second has one pixel, so it runs channels-last."""
    (tmp_path / "layers.csv").write_text("N,C,H,W,K,R,S\n1,64,8,8,64,3,3\n8,64,1,1,16,1,1\n")
    answer(tmp_path, "init", "model.toml", "--shapes", "layers.csv")
    (file := tmp_path / "model.toml").write_text(file.read_text().replace('["nhwc"]', '["nchw"]'))
    work = answer(tmp_path, "run", "model.toml", "--dry-run", "--card", "NVIDIA H200")
    planned = {name: (f["entries"], f["cases"]) for name, f in work["families"].items()}
    assert planned == dict.fromkeys(("conv_1x1", "conv_3x3_cblocked", "conv_prepack"), (1, 1))


@pytest.mark.slow
def test_gains_are_over_the_programs_own_heuristic(tmp_path):
    write_plugin(tmp_path / "sim.py", CPU_FAULTS + HEURISTIC)
    (tmp_path / "shapes.csv").write_text("M,N\n4,8\n40,8\n400,8\n")
    (tmp_path / "own.toml").write_text(CAMPAIGN.replace("fp16", "fp32"))
    result = answer(tmp_path, "run", "own.toml", "--device", "cpu")
    assert (result["entries"], result["tuned"], result["compared_with"]) == (2, 1, "library")
    assert result["audit"]["ok"]
    assert {note["kind"] for note in result["audit"]["notes"]} == {"caveat"}
    (table,) = (tmp_path / result["tables"]).rglob("DEFAULT.json")
    pins = json.loads(table.read_text())["shapes"]
    assert {key: config["DELAY_MS"] for key, config in pins.items()} == {"M=4": 1, "M=40": 1}
    rows = Records(tmp_path / "records/own").measurements.rows(())
    assert {row.problem for row in rows} == {"M=4,N=8 fp32", "M=40,N=8 fp32"}

    # A shape that has no pin is compared with the heuristic too, and not with the default config.
    (tmp_path / "other.csv").write_text("M,N\n50,8\n")
    words = ("own.toml", "--candidate", "DELAY_MS=2", "--shapes", "other.csv", "--device", "cpu")
    assert answer(tmp_path, "compare", *words)["geomean"] == pytest.approx(2, rel=0.05)
