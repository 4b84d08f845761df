"""Files that a reader has open. Windows really refuses to change them; elsewhere a mock does."""

import errno
import os
import sys
import threading
from contextlib import contextmanager

import pytest

from simulation import Simulation
from tunecamp import files
from tunecamp.errors import InputError, MachineError

CHANGES = {
    "replace": (lambda path: files.write_atomically(path, b"new"), b"new"),
    "remove": (files.remove_file, None),
    "remove its folder": (lambda path: files.remove_folder(path.parent), None),
}


@pytest.fixture
def path(tmp_path):
    files.write_atomically(tmp_path / "records/state.json", b"old")
    return tmp_path / "records/state.json"


@contextmanager
def held_open(path, monkeypatch):
    def refusing(real):
        def call(*names, **options):
            if not reader.closed and os.fspath(names[-1]) in (str(path), path.name):
                raise PermissionError(errno.EACCES, "Access is denied", os.fspath(names[-1]))
            return real(*names, **options)

        return call

    with path.open("rb") as reader:
        if sys.platform != "win32":
            for name in ("replace", "unlink"):
                monkeypatch.setattr(os, name, refusing(getattr(os, name)))
        yield reader


@pytest.mark.parametrize(("change", "contents"), CHANGES.values(), ids=CHANGES)
def test_a_brief_reader_is_waited_for(path, monkeypatch, change, contents):
    with held_open(path, monkeypatch) as reader:
        threading.Timer(0.1, reader.close).start()
        change(path)
        assert reader.closed
    assert (path.read_bytes() if path.exists() else None) == contents


@pytest.mark.parametrize("name", CHANGES)
def test_a_lasting_reader_is_blamed_and_the_file_is_kept(path, monkeypatch, name):
    monkeypatch.setattr(files, "_WRITE_PATIENCE_S", 0.05)
    with (
        held_open(path, monkeypatch),
        pytest.raises(MachineError) as refused,
        files.writing(path.parent),
    ):
        CHANGES[name][0](path)
    assert refused.value.cause.startswith(
        f"{path}: cannot write: another program has the file open"
    )
    assert refused.value.next_step.startswith("Close it")
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"old"


def test_compacting_waits_for_a_reader_of_the_journal(tmp_path, monkeypatch):
    records = Simulation(tmp_path).run().records
    (journal := records.folder / "journal.jsonl").touch()
    with held_open(journal, monkeypatch) as reader:
        threading.Timer(0.5, reader.close).start()
        records.measurements.compact()
    assert not journal.exists()


def test_a_folder_that_refuses_new_files_is_not_blamed_on_a_reader(path):
    with pytest.raises(InputError, match="Choose a folder"), files.writing(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path.with_name("new")))


def test_a_file_can_be_read_while_it_is_being_replaced(path):
    done = threading.Event()

    def write():
        try:
            for _ in range(10):
                files.write_atomically(path, b"new")
        finally:
            done.set()

    threading.Thread(target=write).start()
    while not done.wait(0.001):
        assert files.read_bytes(path, "state file", 3) in (b"old", b"new")
    assert path.read_bytes() == b"new"
