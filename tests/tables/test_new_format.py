"""A new format of table is one added file, with no edit anywhere else."""

import sys

import pytest

from tables.samples import config, contents, encoded, save
from tunecamp.extensions import extensions
from tunecamp.tables import EntryId, formats, read_tables
from tunecamp.tables.audit import audit, read_manifest
from tunecamp.tables.emit import emit
from tunecamp.tables.manifest import Decision
from tunecamp.tables.output import write

TOY = '''
"""Files named `toys/<kernel>.<arch>.json`, in which `from_<n>` serves M from n upwards."""

import re

from tunecamp.tables.entry import EntryId
from tunecamp.tables.formats import TableFormat, TableName, path_word


class Toy(TableFormat):
    name = "toy"
    folders = ("toys",)

    def parse_path(self, parts):
        if match := re.fullmatch(r"toys/(\\w+)\\.([\\w-]+)\\.json", "/".join(parts[-2:])):
            return TableName(match[0], self.name, arch=match[2], family=match[1], kernel=match[1])

    def path_for(self, name, arch, device, triton_version):
        return f"toys/{name.kernel}.{path_word(arch)}.json"

    def entry_at(self, key):
        return EntryId(key) if re.fullmatch(r"from_[0-9]+", key) else None

    def starts(self, entries, bounds):
        return [(1, None), *sorted((int(entry.section[5:]), entry) for entry in entries)]

    def loader_warnings(self, name, metadata):
        return [(f"The toy loader fails on '{key}'.", EntryId(key)) for key in metadata]


FORMAT = Toy()
'''
BODY = {"from_1": config(16), "from_100": config(32), "note": "by hand"}
LARGE = EntryId("from_100")


@pytest.fixture
def donor(tmp_path, monkeypatch):
    """Adds the toy format's file to the package, and reads a table through it."""
    added = save(tmp_path / "formats", {"toy.py": TOY.encode()})
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(added)])
    extensions.cache_clear()
    save(tmp_path / "library", {"toys/add.old.json": BODY, "toys/add.other.json": BODY})
    yield read_tables(tmp_path / "library" / "old")
    del sys.modules[f"{formats.__name__}.toy"]
    extensions.cache_clear()


def test_it_is_read_and_looked_up(donor):
    (table,) = donor.tables.values()
    assert (donor.arch, table.family, table.format) == ("old", "add", "toy")
    assert [table.lookup("", m) for m in (1, 99, 100)] == [EntryId("from_1")] * 2 + [LARGE]
    assert table.reach(LARGE) == (100, None)


def test_it_is_emitted_and_audited(donor, tmp_path):
    tuned = Decision("add", LARGE, "tuned", config=config(64))
    manifest = write(emit(donor, [tuned], arch="new", device="GPU", about={}), tmp_path / "out")
    assert contents(tmp_path / "out/toys") == {
        "add.new.json": encoded(BODY | {"from_100": config(64)})
    }
    result = audit(read_tables(tmp_path / "out"), donor, read_manifest(manifest))
    assert (result.ok, result.total.tuned, result.total.inherited) == (True, 1, 1)
    assert [note.message for note in result.notes] == ["The toy loader fails on 'note'."]


def test_its_audit_finds_a_lost_entry(donor, tmp_path):
    save(tmp_path / "new", {"toys/add.new.json": {"from_100": config(32), "note": "by hand"}})
    result = audit(read_tables(tmp_path / "new"), donor)
    assert [(p.kind, p.entry) for p in result.problems] == [("section_set", EntryId("from_1"))]
    assert "Nothing serves M from 1 to 99" in result.notes[0].message
