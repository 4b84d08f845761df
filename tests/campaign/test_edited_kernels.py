"""Kernels that are edited after tuning: commands warn, and `audit-donor --kernels` fails."""

import shutil

import pytest

from campaign.test_audit import edit
from support import answer, write_campaign, write_plugin
from tunecamp.campaign.source import mismatch_with
from tunecamp.errors import InputError
from tunecamp.store.records import Records

pytestmark = pytest.mark.slow

PLUG_IN = """
import cpu_faults
import library.kernels

FAMILIES = [cpu_faults.Double()]
"""
LIBRARY = "import triton\n\n\n@triton.jit\ndef kernel(x):\n    pass\n"
SETTINGS = """
[stacks.main]
env = { PYTHONPATH = "src" }
[timing]
rounds = 2
max_rounds = 2
[rule]
name = "plain"
repeats = 2
controls = 2
"""
RECORDS = "records/trial"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A plug-in that imports a neighbouring file, and a library's module that holds a kernel."""
    folder = tmp_path_factory.mktemp("tuned") / "checkout"
    (folder / "src/library").mkdir(parents=True)
    (folder / "src/library/kernels.py").write_text(LIBRARY)
    (folder / "mine.py").write_text(PLUG_IN)
    write_plugin(folder / "cpu_faults.py")
    table = {"shapes": {"M=4": {"DELAY_MS": 4, "FAULT": "none"}}}
    path = write_campaign(folder, "mine.py", {"double": table}, SETTINGS)
    answer(folder, "run", path, "--device", "cpu")
    return folder


@pytest.fixture
def checkout(tuned, tmp_path):
    return shutil.copytree(tuned, tmp_path / "elsewhere")


def append_comment(path):
    path.write_text(path.read_text() + "# An edit.\n")


def mismatch(checkout, *given):
    return mismatch_with(Records(checkout / RECORDS).state, [str(checkout / g) for g in given])


def test_the_measured_source_passes_wherever_it_lies_and_with_any_line_ends(checkout):
    for path in checkout.rglob("*.py"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert mismatch(checkout, "mine.py") is mismatch(checkout, ".") is None
    assert answer(checkout, "audit-donor", "--records", RECORDS, "--kernels", "mine.py")["ok"]
    assert not answer(checkout, "status")["kernels_changed"]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("mine.py", "mine.py"),
        ("cpu_faults.py", "cpu_faults.py"),
        ("src/library/kernels.py", "library.kernels"),
    ],
)
def test_an_edit_of_any_file_behind_the_hash_is_named(checkout, path, name):
    append_comment(checkout / path)
    for given in ("mine.py", "."):
        found = mismatch(checkout, given)
        assert (found.certain, f", in {name}." in found.message) == (True, True)


def test_after_an_edit_the_commands_warn_and_the_audit_fails(checkout):
    append_comment(checkout / "mine.py")
    for command in (["status"], ["emit-tables", "trial.toml"], ["report", "--records", RECORDS]):
        found = answer(checkout, *command)
        assert found["kernels_changed"]
        assert found["notes"][-1].startswith("The kernels' source has changed")
    assert "source has changed" in (checkout / RECORDS / "report.md").read_text()
    found = answer(checkout, "audit-donor", "--records", RECORDS, "--kernels", ".", code=1)
    assert [problem["kind"] for problem in found["problems"]] == ["kernels_mismatch"]


def test_a_library_that_cannot_be_found_is_not_taken_for_unchanged(checkout, tmp_path):
    moved = shutil.move(checkout / "src", tmp_path / "other checkout")
    assert "library.kernels, which was not found" in mismatch(checkout, "mine.py").message
    assert mismatch(checkout, "mine.py", moved) is None


def test_a_folder_without_the_kernels_is_refused(checkout):
    with pytest.raises(InputError, match=r"does not hold mine\.py"):
        mismatch(checkout, "src")


def test_records_without_a_list_of_files_say_that_a_library_cannot_be_checked(checkout):
    edit(checkout / RECORDS / "campaign.json", lambda state: state.pop("kernel_files"))
    assert "do not list the files" in mismatch(checkout, "mine.py").message
