"""Measured comparisons, with real workers on the CPU."""

import itertools
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from support import answer, write_donor, write_plugin
from tunecamp.compare.analysis import analyse
from tunecamp.compare.arm import Arm
from tunecamp.compare.environment import ArmEnvironment
from tunecamp.compare.loaded_arm import LoadedArm
from tunecamp.compare.measure import measure
from tunecamp.compare.plan import plan, read_lists
from tunecamp.compare.records import open_store
from tunecamp.compare.spec import ComparisonSpec
from tunecamp.errors import InputError, TunecampError
from tunecamp.progress import Progress
from tunecamp.runners.local import RunnerSettings
from tunecamp.runners.shared import SharedMachine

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
    """Writes a plug-in, a campaign file, a shape list and two sets of tables into the folder."""
    write_plugin(folder / "paced.py", SOURCE)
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
    """Runs `compare` twice on a working tree that is a tenth slower than HEAD from M=6 on."""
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_torch_is_timed_beside_both(revisions):
    last = revisions.first["rows"][-1]
    ratios = last["reference_over_baseline"], last["reference_over_candidate"]
    assert ratios == pytest.approx((200 / 700, 200 / 770), rel=1e-2)


@pytest.mark.slow
def test_arms_in_different_processes_take_turns(revisions):
    launches = [line.split() for line in (revisions.folder / "first.log").read_text().splitlines()]
    pids = [pid for pid, m in launches if m == "8"]
    # The baseline, the candidate and the control each get a new process for each repeat.
    assert len(set(pids)) == 3 * 2
    # Four rounds in alternating order change process at least four times.
    assert len(list(itertools.groupby(pids))) >= 2 * 3 * 4


@pytest.mark.slow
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
def compare_arms(tmp_path, monkeypatch):
    """A function that compares the arms on shapes with these values of M."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAUNCH_LOG", str(tmp_path / "launches.log"))

    def result(sizes, **arms):
        spec = ComparisonSpec.read(project(tmp_path, sizes) / "campaign.toml", None).with_arms(
            arms, None
        )
        return analyse(measure(spec, 0.02, None, "cpu", None, Progress()), 0.02, None)

    return result


@pytest.mark.slow
def test_both_arms_can_be_tuned_and_fixed_parameters_keep_their_values(compare_arms):
    result = compare_arms(
        [2, 4], baseline="family=double WASTE=1 tune", candidate="route=once tune"
    )
    for m, row in zip([2, 4], result["rows"], strict=True):
        assert row["configs"]["baseline"] == {**config(m), "WASTE": 1}
        assert row["configs"]["candidate"]["double.TILE"] == m
        assert row["speedup"] == pytest.approx(5 / 4, rel=1e-3)
    assert result["verdict"] == "land"


@pytest.mark.slow
def test_a_comparison_in_which_nothing_was_measured_is_an_error(compare_arms):
    with pytest.raises(TunecampError, match="not this size"):
        compare_arms([99], baseline="default", candidate="TILE=4")


@pytest.mark.slow
def test_a_comparison_with_no_shape_that_its_arms_serve_is_refused(compare_arms):
    with pytest.raises(InputError, match=r"No shape can be compared.*has no bf16"):
        compare_arms([2], baseline="dtype=bf16", candidate="TILE=4")


@pytest.mark.slow
def test_failures_are_blamed_on_their_arm_and_the_rest_is_measured(compare_arms):
    result = compare_arms([1, 2, 3, 4, 99], baseline="default", candidate="FAULTY=true TILE=4")
    assert column(result, "standing") == ["failed"] * 3 + ["improved"]
    for row, status in zip(result["rows"], ["wrong_result", "crashed", "pruned"], strict=False):
        assert status in row["failure"]
    assert result["skipped"] == ["M=99 fp32: the baseline failed: pruned (not this size)"]
    assert result["verdict"] == "do not land" and "wrong_result" in result["reason"]


@pytest.mark.slow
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
    spec = ComparisonSpec.read(folder / "campaign.toml", None).with_arms(arms, None)
    result = analyse(measure(spec, 0.02, None, "cpu", None, Progress()), 0.02, None)
    assert column(result, "standing") == ["neutral", "regressed"]
    assert "the same source" in result["notes"][0]  # The module that changed holds no kernel.


@pytest.mark.slow
def test_another_stack_and_other_tables(compare_arms):
    result = compare_arms([3, 4, 5], baseline="stack=slow", candidate="tables=new")
    assert column(result, "speedup")[:2] == pytest.approx([2 * 6 / 4, 2 * 7 / 6], rel=1e-3)
    assert "no entry" in result["rows"][2]["failure"]


@pytest.fixture(scope="module")
def plan_shapes(tmp_path_factory):
    """A function that plans a comparison of a candidate with the default, and times nothing."""
    folder = project(tmp_path_factory.mktemp("planned"), [3])
    campaign = ComparisonSpec.read(folder / "campaign.toml", None).campaign
    settings = RunnerSettings(campaign.kernels(), "cpu", campaign.contents.timing, ())
    with SharedMachine(settings, Progress()) as machine:
        environment = ArmEnvironment.of(Arm.parse("default", folder), campaign, machine.scratch)
        runner = machine.shared_runner(
            environment.stack_name, environment.stack, environment.kernels
        )

        def shapes(candidate, listed=()):
            arms = {
                "baseline": Arm.parse("default", folder),
                "candidate": Arm.parse(candidate, folder),
            }
            ArmEnvironment.of(arms["candidate"], campaign, machine.scratch)
            return plan(
                {r: LoadedArm(arm, runner, campaign) for r, arm in arms.items()}, listed
            ).shapes

        yield shapes


@pytest.mark.slow
def test_an_arm_may_have_its_own_dtype_and_equal_shapes_are_merged(plan_shapes, tmp_path):
    (tmp_path / "keys.txt").write_text("M=3\nM=3 fp32\nM=3 int8\n")
    [shape] = plan_shapes("dtype=FP16", read_lists([tmp_path / "keys.txt"])[0])
    assert [each.case.id for each in shape.calls.values()] == ["M=3 fp32", "M=3 fp16"]
    assert shape.listed.count == 2
    assert plan_shapes("TILE=2")[0].name == "M=2 fp32"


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
@pytest.mark.slow
def test_a_bad_arm_is_refused_before_anything_is_timed(plan_shapes, arm, complaint):
    with pytest.raises(InputError, match=complaint):
        plan_shapes(arm)


def test_an_arm_s_values_have_their_types():
    arm = Arm.parse(r"tables='C:\my tables' A=1,B=0.5 C=true D=None E=patch" + "\xa0tune", Path())
    assert arm.fixed == {"A": 1, "B": 0.5, "C": True, "D": None, "E": "patch"}
    assert (arm.tables, arm.tune) == (r"C:\my tables", True)


def test_records_are_refused_a_folder_that_holds_other_files(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="holds no comparison"), open_store(tmp_path, "apart"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
