import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from tables.samples import ANY, config, conv_body, conv_set, nested, save
from tunecamp.cli.audit import audit_donor
from tunecamp.errors import InputError
from tunecamp.tables.emit import emit
from tunecamp.tables.manifest import Decision
from tunecamp.tables.output import write

pytestmark = pytest.mark.slow

ARGUMENTS = ["out", "--donor", "donor"]


@pytest.fixture(autouse=True)
def _emitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "donor", conv_set().files)
    tuned = Decision("conv_1x1", ANY, "tuned", "faster", config(8))
    write(emit(conv_set(), [tuned], arch="sm_90", device="GPU", about={}), tmp_path / "out")


def invoke(*more):
    app = typer.Typer()
    app.command()(audit_donor)
    return CliRunner().invoke(app, [*ARGUMENTS, *more], catch_exceptions=False)


def replace_table(tmp_path, body):
    save(tmp_path / "out", {nested("conv_1x1", "sm_90"): body})


def test_a_passing_audit_shows_counts_and_notes():
    result = invoke("--manifest", "out/manifest.json")
    assert result.exit_code == 0
    assert ["conv_1x1", "6", "1", "5"] in [line.split() for line in result.stdout.splitlines()]
    assert "note optional_family in conv_3x3_nchw" in result.stdout
    assert result.stdout.endswith(
        "Audit passed: 1 entry changed, and 6 unchanged, byte for byte.\n"
    )


def test_an_added_entry_with_no_manifest_is_a_problem_that_names_the_manifest(tmp_path):
    body = json.loads((tmp_path / "out" / nested("conv_1x1", "sm_90")).read_text())
    replace_table(tmp_path, body | {"M_LEQ_8": body["any"]})
    assert "add --records or --manifest" in invoke().stdout
    assert "add --records" not in invoke("--manifest", "out/manifest.json").stdout


def test_problems_exit_1_with_one_json_document(tmp_path):
    replace_table(tmp_path, conv_body())
    result = invoke("--manifest", "out/manifest.json", "--json")
    assert result.exit_code == 1
    assert [p["kind"] for p in json.loads(result.stdout)["problems"]] == ["manifest_mismatch"]


def test_text_from_a_table_is_shown_and_never_obeyed(tmp_path):
    replace_table(tmp_path, conv_body() | {"[/bold]:smile:\x1b[2J\ud800": 1})
    assert r"[/bold]:smile:\x1b[2J\ud800 is 1" in invoke().stdout


def test_a_flood_of_one_problem_is_cut_short(tmp_path):
    replace_table(tmp_path, conv_body() | {f"key{number}": 1 for number in range(50)})
    assert "lists 30 more of this kind.\nAudit failed: 50 problems." in invoke().stdout
    assert invoke("--verbose").stdout.count("problem metadata in") == 50


def test_a_parameter_that_many_entries_add_is_noted_once(tmp_path):
    donor = conv_set()
    entries = donor.tables["conv_1x1"].entries
    wider = [Decision("conv_1x1", e, "tuned", "", {**c, "PATH": "x"}) for e, c in entries.items()]
    write(emit(donor, wider, arch="sm_90", device="GPU", about={}), tmp_path / "out")
    lines = [line for line in invoke().stdout.splitlines() if "parameters" in line]
    assert len(lines) == 1 and lines[0].endswith("each of 6 entries adds PATH.")
    notes = json.loads(invoke("--json").stdout)["notes"]
    assert sum(note["kind"] == "parameters" for note in notes) == 6


def test_bad_input_is_left_for_the_command_line_to_print():
    with pytest.raises(InputError, match=r"nowhere\.json: cannot read the manifest"):
        invoke("--manifest", "nowhere.json")


@pytest.mark.slow
def test_the_audit_imports_nothing_heavy():
    code = (
        "import sys; from tunecamp.cli.audit import audit_donor; audit_donor('out', 'donor');"
        "print(sorted({'torch', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).splitlines()[-1] == b"[]"
