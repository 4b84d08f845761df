"""Files that a clone or a copy has lost are named, with the step that brings them back."""

import shutil
import subprocess

import pytest

from simulation import DONOR, Simulation
from support import tunecamp, write_donor
from tunecamp.errors import InputError
from tunecamp.files import read_bytes
from tunecamp.tables import read_tables

pytestmark = pytest.mark.slow

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'3f' * 32}\nsize 1234\n"
TABLE = "triton/test/{}/DEFAULT.json"


@pytest.fixture
def made(tmp_path):
    """A finished campaign with simulated timings. It tunes `sim`, and only copies `other`."""
    simulation = Simulation(tmp_path, more='base = "shipped"')
    write_donor(tmp_path, {"other": {"any": DONOR}})
    write_donor(tmp_path, {"other": {"any": DONOR}, "third": {"any": DONOR}}, "shipped")
    simulation.run().results().write_tables()
    return simulation


@pytest.mark.parametrize(
    ("role", "lost"), [("donor", f"old/{TABLE}"), ("base", f"shipped/{TABLE}")]
)
def test_a_lost_frozen_table_is_named_by_its_path(made, role, lost):
    (made.records.folder / role / lost.format("other")).unlink()
    with pytest.raises(InputError) as raised:
        getattr(made.records, role)()
    assert raised.value.cause.endswith(f"the frozen {role} has lost {lost.format('other')}.")


def test_without_a_manifest_the_plan_names_the_lost_table(made):
    shutil.rmtree(made.records.folder / "tables")
    (made.records.folder / "donor/old" / TABLE.format("sim")).unlink()
    with pytest.raises(InputError, match="donor has lost the table of sim"):
        made.records.donor()


def test_a_lost_folder_names_all_its_tables(made):
    shutil.rmtree(made.records.folder / "donor")
    with pytest.raises(InputError, match=r"has lost old/.*/other/.*, old/.*/sim/"):
        made.records.donor()


def test_an_edited_table_and_a_foreign_one_are_named(made):
    write_donor(made.records.folder / "donor", {"sim": {"any": DONOR}, "new": {"any": DONOR}})
    with pytest.raises(InputError, match=r"edited .* in old/.*/sim/.* has gained old/.*/new/"):
        made.records.donor()


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("records/trial/campaign.json", "status --records records/trial"),
        ("records/trial/tables/manifest.json", "audit-donor --records records/trial"),
        (f"records/trial/donor/old/{TABLE.format('sim')}", "audit-donor --records records/trial"),
        (f"old/{TABLE.format('sim')}", "audit-donor shipped --donor old"),
        ("shapes.csv", "shapes shapes.csv"),
    ],
)
def test_a_git_lfs_pointer_is_called_that(made, file, command):
    (made.folder / file).write_text(POINTER)
    done = tunecamp(made.folder, *command.split())
    assert done.returncode == 2
    assert f"{file}: this is a Git LFS pointer" in done.stderr.replace("\\", "/")
    assert "`git lfs pull`" in done.stderr


def test_a_pointer_in_a_git_revision_is_called_that(tmp_path):
    (write_donor(tmp_path, {"sim": {}}) / TABLE.format("sim")).write_text(POINTER)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Tables"]):
        subprocess.run(["git", *author, *words], cwd=tmp_path, check=True, capture_output=True)
    with pytest.raises(InputError, match=r"(?s)Git LFS pointer.*git lfs pull"):
        read_tables(f"{tmp_path}@HEAD:old")


def test_a_pointer_is_known_with_windows_line_ends_and_not_when_it_is_only_quoted(tmp_path):
    path = tmp_path / "list.txt"
    path.write_bytes(POINTER.replace("\n", "\r\n").encode())
    with pytest.raises(InputError, match="Git LFS pointer"):
        read_bytes(path, "shape list", 1000)
    path.write_bytes(f"# {POINTER}".encode())
    assert read_bytes(path, "shape list", 1000).startswith(b"# version")
