"""Measured comparisons, with real workers on the CPU."""

import itertools
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from support import answer, write_donor
from tunecamp.bench.local import Assignment
from tunecamp.bench.shared import SharedMachine
from tunecamp.compare.analysis import analyse
from tunecamp.compare.arm import Arm
from tunecamp.compare.ledger import Ledger
from tunecamp.compare.measure import measure
from tunecamp.compare.plan import plan, read_lists
from tunecamp.compare.side import Side
from tunecamp.compare.study import Study
from tunecamp.compare.venue import Venue
from tunecamp.errors import InputError, TunecampError
from tunecamp.progress import Progress

SOURCE = Path(__file__).with_name("paced.py").read_text(encoding="utf-8")
CAMPAIGN = """kernels = "paced.py"
donor = "old"
shapes = "shapes.csv"
[timing]
rounds = 4
[rule]
repeats = 2
controls = 4
[stacks.slow]
env = { PACE = "2" }
"""


def config(tile):
    return {"TILE": tile, "WASTE": 0, "FAULTY": False}


def project(folder, sizes):
    (folder / "paced.py").write_text(SOURCE, encoding="utf-8")
    (folder / "campaign.toml").write_text(CAMPAIGN)
    rows = [f"{m},{'small' if m < 5 else 'large'}" for m in sizes]
    (folder / "shapes.csv").write_text("\n".join(["M,label", *rows]))
    write_donor(folder, {"double": {"any": config(1)}})
    write_donor(folder, {"double": {"shapes": {"M=3": config(3)}, "M_LEQ_4": config(2)}}, "new")
    return folder


def git(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()


def column(result, key):
    return [row[key] for row in result["rows"]]


@pytest.fixture(scope="module")
def revisions(tmp_path_factory):
    """The working tree is a tenth slower than HEAD from M=6 on. The command is run twice."""
    folder = project(tmp_path_factory.mktemp("revisions"), range(1, 9))
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(folder, *words)
    (folder / "paced.py").write_text(SOURCE.replace("FROM_M = 1000", "FROM_M = 6"), "utf-8")
    (folder / "study.toml").write_text(
        'campaign = "campaign.toml"\nbaseline = "revision=HEAD"\ncandidate = "name=mine"\n'
        'reference = "torch"\nband = "3%"\n'
    )
    words = ["compare", "study.toml", "--device", "cpu", "--records", "kept"]
    first = answer(folder, *words, "--fail-on-regression", code=1, env={"LAUNCH_LOG": "first.log"})
    second = answer(folder, *words, "--predicate", "M <= 5", env={"LAUNCH_LOG": "second.log"})
    return SimpleNamespace(folder=folder, first=first, second=second)


def test_two_revisions_differ_on_exactly_the_slowed_shapes(revisions):
    result = revisions.first
    assert column(result, "standing") == ["neutral"] * 5 + ["regressed"] * 3
    assert column(result, "speedup") == pytest.approx([1] * 5 + [1 / 1.1] * 3, rel=1e-3)
    assert all(low <= 1.001 and high >= 0.9 for low, high in column(result, "interval"))
    assert (result["verdict"], result["band_pct"], result["unit"]) == ("do not land", 3, "us")
    assert not any("the same source" in note for note in result["notes"])
    head = git(revisions.folder, "rev-parse", "HEAD")
    assert [arm["revision"] for arm in result["arms"].values()][:2] == [head, f"{head}-dirty"]
    assert [label["regressed"] for label in result["labels"]] == [0, 3]


def test_torch_is_timed_beside_both(revisions):
    last = revisions.first["rows"][-1]
    ratios = last["reference_over_baseline"], last["reference_over_candidate"]
    assert ratios == pytest.approx((200 / 700, 200 / 770), rel=1e-2)


def test_arms_in_different_processes_take_turns(revisions):
    launches = [line.split() for line in (revisions.folder / "first.log").read_text().splitlines()]
    pids = [pid for pid, m in launches if m == "8"]
    # Baseline, candidate and control, each anew for each repeat.
    assert len(set(pids)) == 3 * 2
    # Four rounds in alternating order change process at least four times.
    assert len(list(itertools.groupby(pids))) >= 2 * 3 * 4


def test_records_resume_and_hold_the_controls(revisions):
    assert not (revisions.folder / "second.log").exists()
    assert column(revisions.second, "speedup") == column(revisions.first, "speedup")
    assert column(revisions.second, "dispatch")[4:6] == ["dispatch-hit", "forced"]
    rows = pd.read_parquet(revisions.folder / "kept/measurements.parquet")
    assert dict(rows["stack"].value_counts()) == {"control": 18, "candidate": 16, "reference": 16}
    # The first shape is alone in its band, which still gets the rule's four controls.
    controls = {band: noise["controls"] for band, noise in revisions.first["noise"].items()}
    assert controls == {"100-500us": 4, ">=500us": 14}
    saved = (revisions.folder / "kept/result.json").read_text()
    assert json.loads(saved) == revisions.second
    assert str(revisions.folder) not in rows.to_csv() + saved


@pytest.fixture
def compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAUNCH_LOG", str(tmp_path / "launches.log"))

    def result(sizes, **arms):
        study = Study.read(project(tmp_path, sizes) / "campaign.toml", None).with_arms(arms, None)
        return analyse(measure(study, 0.02, None, "cpu", None, Progress()), 0.02, None)

    return result


def test_best_meets_best_and_fixed_parameters_are_not_tuned(compared):
    result = compared([2, 4], baseline="family=double WASTE=1 tune", candidate="route=once tune")
    for m, row in zip([2, 4], result["rows"], strict=True):
        assert row["configs"]["baseline"] == {**config(m), "WASTE": 1}
        assert row["configs"]["candidate"]["double.TILE"] == m
        assert row["speedup"] == pytest.approx(5 / 4, rel=1e-3)
    assert result["verdict"] == "land"


def test_a_comparison_in_which_nothing_was_measured_is_an_error(compared):
    with pytest.raises(TunecampError, match="not this size"):
        compared([99], baseline="default", candidate="TILE=4")


def test_a_comparison_with_no_shape_that_its_arms_serve_is_refused(compared):
    with pytest.raises(InputError, match=r"No shape can be compared.*has no bf16"):
        compared([2], baseline="dtype=bf16", candidate="TILE=4")


def test_failures_are_blamed_on_their_arm_and_the_rest_is_measured(compared):
    result = compared([1, 2, 3, 4, 99], baseline="default", candidate="FAULTY=true TILE=4")
    assert column(result, "standing") == ["failed"] * 3 + ["improved"]
    for row, status in zip(result["rows"], ["wrong_result", "crashed", "pruned"], strict=False):
        assert status in row["failure"]
    assert result["skipped"] == ["M=99 fp32: the baseline failed: pruned (not this size)"]
    assert result["verdict"] == "do not land" and "wrong_result" in result["reason"]


def test_a_revision_covers_a_library_that_is_installed_from_the_repository(tmp_path, monkeypatch):
    library = tmp_path / "src/library"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text("from library import built, gone\nfrom .k import FROM_M\n")
    (library / "gone.py").touch()
    (library / "k.py").write_text("FROM_M = 1000\n")
    (tmp_path / "tuning").mkdir()
    folder = project(tmp_path / "tuning", [1, 2])
    wrapper = SOURCE.replace("FROM_M = 1000", "FROM_M = __import__('library').FROM_M")
    (folder / "paced.py").write_text(wrapper, encoding="utf-8")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(tmp_path, *words)
    (library / "gone.py").rename(library / "built.py")
    (library / "__init__.py").write_text("FROM_M = 2\n")
    monkeypatch.setenv("PYTHONPATH", str(library.parent))
    monkeypatch.setenv("LAUNCH_LOG", str(tmp_path / "launches.log"))
    arms = {"baseline": "revision=HEAD", "candidate": "default"}
    study = Study.read(folder / "campaign.toml", None).with_arms(arms, None)
    result = analyse(measure(study, 0.02, None, "cpu", None, Progress()), 0.02, None)
    assert column(result, "standing") == ["neutral", "regressed"]
    assert "the same source" in result["notes"][0]  # The module that changed holds no kernel.


def test_another_stack_and_other_tables(compared):
    result = compared([3, 4, 5], baseline="stack=slow", candidate="tables=new")
    assert column(result, "speedup")[:2] == pytest.approx([2 * 6 / 4, 2 * 7 / 6], rel=1e-3)
    assert "no entry" in result["rows"][2]["failure"]


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    folder = project(tmp_path_factory.mktemp("planned"), [3])
    campaign = Study.read(folder / "campaign.toml", None).campaign
    assignment = Assignment(campaign.kernels(), "cpu", campaign.contents.timing, ())
    with SharedMachine(assignment, Progress()) as machine:
        venue = Venue.of(Arm.parse("default", folder), campaign, machine.scratch)
        rig = machine.shared_rig(venue.stack_name, venue.stack, venue.kernels)

        def trials(candidate, listed=()):
            arms = {
                "baseline": Arm.parse("default", folder),
                "candidate": Arm.parse(candidate, folder),
            }
            Venue.of(arms["candidate"], campaign, machine.scratch)
            return plan({r: Side(arm, rig, campaign) for r, arm in arms.items()}, listed).trials

        yield trials


def test_an_arm_may_have_its_own_dtype_and_equal_shapes_are_merged(planned, tmp_path):
    (tmp_path / "keys.txt").write_text("M=3\nM=3 fp32\nM=3 int8\n")
    [trial] = planned("dtype=FP16", read_lists([tmp_path / "keys.txt"])[0])
    assert [each.case.id for each in trial.entrants.values()] == ["M=3 fp32", "M=3 fp16"]
    assert trial.listed.count == 2
    assert planned("TILE=2")[0].name == "M=2 fp32"


@pytest.mark.parametrize(
    ("arm", "complaint"),
    [
        ("TILES=2", "Did you mean 'TILE'"),
        ("revison=HEAD", "Did you mean 'revision'"),
        ("family=doubel", "Did you mean 'double'"),
        ("route=thrice", "not among once, twice"),
        ("dtype=int8", "has no int8"),
        ("tables=nowhere", "nowhere"),
        ("stack=slwo", "Did you mean 'slow'"),
        ("revision=HEAD", "git"),
        ("tuned", "Did you mean 'tune'"),
        ("torch TILE=2", "torch has no config"),
        ("TILE=1 TILE=2", "given twice"),
        ("name='a", "never closed"),
        (" ", "is empty"),
    ],
)
def test_a_bad_arm_is_refused_before_anything_is_timed(planned, arm, complaint):
    with pytest.raises(InputError, match=complaint):
        planned(arm)


def test_an_arm_s_values_have_their_types():
    arm = Arm.parse(r"tables='C:\my tables' A=1,B=0.5 C=true D=None E=patch" + "\xa0tune", Path())
    assert arm.fixed == {"A": 1, "B": 0.5, "C": True, "D": None, "E": "patch"}
    assert (arm.tables, arm.tune) == (r"C:\my tables", True)


def test_records_never_go_into_somebody_s_folder(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="holds no comparison"), Ledger.opened(tmp_path, "apart"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
