"""Programs that were written against the release's Python names still run."""

import json
import subprocess
import sys

import pytest

from released.commands import STORED
from tunecamp.shapes import ConvShape, Problem, Shape
from tunecamp.shapes.lists import read_shapes
from tunecamp.tables import EntryId, read_tables
from tunecamp.tables.audit import audit, read_manifest

RELEASED = json.loads((STORED / "python-api.json").read_bytes())
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def today():
    script = STORED.parent / "describe_api.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def broken_calls(released, today):
    """Yields each way in which a call that the released signature took could now fail or differ."""
    by_name = {parameter["name"]: parameter for parameter in today}
    for position, old in enumerate(released):
        new = by_name.pop(old["name"], None)
        if new is None:
            yield f"{old['name']} is gone"
        elif new["kind"] not in (old["kind"], "POSITIONAL_OR_KEYWORD"):
            yield f"{old['name']} is passed in another way"
        elif old["kind"] in _POSITIONAL and today.index(new) != position:
            yield f"{old['name']} has moved"
        elif old["default"] not in (None, new["default"]):
            yield f"{old['name']} has another default"
    for name, new in by_name.items():
        if new["default"] is None and not new["kind"].startswith("VAR_"):
            yield f"{name} is new and required"


@pytest.mark.parametrize("name", RELEASED)
def test_a_public_name_keeps_its_members_and_signatures(today, name):
    old, new = RELEASED[name], today[name]
    for part in ("members", "bases", "calls"):
        assert set(old.get(part, ())) <= set(new.get(part, ()))
    assert set(new.get("abstract", ())) <= set(old.get("abstract", ()))
    for call, parameters in old.get("calls", {}).items():
        assert list(broken_calls(parameters, new["calls"][call])) == [], call


def test_a_program_reads_looks_up_splices_and_audits_tables():
    folder = STORED / "records/simulated"
    donor, tables = read_tables(folder / "donor"), read_tables(folder / "tables")
    table = tables.tables["sim"]
    assert table.entries[table.lookup("M=100", 100)] == {"TILE": 1}
    assert table.lookup("M=40", 40) == EntryId("M_LEQ_64") == ("M_LEQ_64", None)
    assert table.pinned(EntryId("shapes", "M=100")) == Shape(M=100)
    assert "any" not in json.loads(table.splice({EntryId("any"): None}))
    assert audit(tables, donor, read_manifest(folder / "tables/manifest.json")).ok
    assert {problem.kind for problem in audit(tables, donor).problems} == {"key_set"}


def test_a_program_reads_a_shape_list():
    (listed,) = read_shapes(STORED / "miopen.txt").shapes
    assert (listed.dtype, listed.count) == ("fp16", 1)
    assert listed.shape == ConvShape(N=1, C=64, H=56, W=56, K=64, R=3, S=3, ph=1, pw=1).shape
    assert str(Problem(Shape(M=8), "fp32", "rows")) == "M=8 fp32 rows"
