import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from tables.samples import ANY, config, contents, conv_set, nested, save
from tunecamp.errors import InputError, MachineError
from tunecamp.tables.audit import read_manifest
from tunecamp.tables.emit import emit
from tunecamp.tables.manifest import Decision, manifest_bytes
from tunecamp.tables.output import write

TABLE = nested("conv_general", "sm_90")
ROUTES = nested("conv_3x3_nchw", "sm_90")


def version(block_m, routed=()):
    tuned = [Decision(f, ANY, "tuned", "", config(block_m)) for f in ("conv_1x1", "conv_general")]
    return emit(conv_set(), tuned, arch="sm_90", device="GPU", about={}, routed=routed)


def on_disk(emitted):
    return {**emitted.files, "manifest.json": manifest_bytes(emitted.manifest)}


@pytest.fixture
def out(tmp_path):
    write(version(1, routed=["conv_3x3_nchw"]), tmp_path / "out")
    return tmp_path / "out"


def test_a_second_emit_replaces_its_own_files_and_removes_only_its_stale_ones(out):
    save(out, {"README": b"mine", nested("own", "sm_90"): b"mine"})
    write(version(2), out)
    assert contents(out) == {
        **on_disk(version(2)),
        "README": b"mine",
        nested("own", "sm_90"): b"mine",
    }
    assert not (out / ROUTES).parent.exists()


def test_a_stale_table_that_was_edited_stays_even_with_force(out):
    save(out, {ROUTES: b"edited"})
    write(version(2), out, force=True)
    assert (out / ROUTES).read_bytes() == b"edited"


def test_another_gpus_tables_are_not_taken_for_stale_ones(out):
    before = contents(out)
    other = emit(conv_set(), [], arch="gfx1101", device="GPU", about={})
    with pytest.raises(InputError, match=r"another GPU, GPU \(sm_90\)"):
        write(other, out)
    write(other, out, force=True)
    assert contents(out) == before | on_disk(other)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({TABLE: b"edited"}, "edited after it was emitted"),
        ({"manifest.json": b'{"name": "a web app"}'}, "not a tunecamp manifest"),
    ],
)
def test_someone_elses_bytes_stop_everything_unless_forced(out, files, message):
    before = contents(save(out, files))
    with pytest.raises(InputError, match=message):
        write(version(2), out)
    assert contents(out) == before
    write(version(2), out, force=True)
    assert contents(out).items() >= on_disk(version(2)).items()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({TABLE: b"shipped"}, "not written by emit-tables"),
        ({"sm_90/triton": b""}, "where a folder is needed"),
        ({f"{TABLE}/inside": b""}, "is not a file"),
    ],
)
def test_a_first_emit_leaves_an_occupied_folder_untouched(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        write(version(1), save(tmp_path, files))
    assert contents(tmp_path) == files


@pytest.mark.posix
def test_a_link_cannot_lead_a_write_outside(tmp_path):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out" / "sm_90").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
    with pytest.raises(InputError, match="leads outside"):
        write(version(1), tmp_path / "out", force=True)
    assert contents(tmp_path) == {}


def test_an_old_manifest_cannot_lead_a_removal_outside(out):
    save(out.parent, {ROUTES: (out / ROUTES).read_bytes()})
    manifest = read_manifest(out / "manifest.json")
    manifest["tables"]["conv_3x3_nchw"]["path"] = f"../{ROUTES}"
    (out / "manifest.json").write_text(json.dumps(manifest))
    write(version(2), out)
    assert (out.parent / ROUTES).exists()


@pytest.mark.parametrize("syncs", range(4))
def test_a_full_disk_leaves_the_earlier_set_whole(out, monkeypatch, syncs):
    before, calls = contents(out), itertools.count()

    def fsync(_):
        if next(calls) == syncs:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(MachineError, match="No space"):
        write(version(2), out)
    assert {path: data for path, data in contents(out).items() if path[0] != "."} == before


@pytest.mark.slow
def test_a_kill_at_any_step_is_mended_by_any_later_emit(out, tmp_path, monkeypatch):
    """A copy of the folder before each change to it is what a kill at that moment would leave."""
    wrecks = []

    def copying(step):
        def copy_first(*arguments, **keywords):
            wrecks.append(shutil.copytree(out, tmp_path / f"wreck{len(wrecks)}"))
            return step(*arguments, **keywords)

        return copy_first

    monkeypatch.setattr(os, "fsync", lambda _: None)
    with monkeypatch.context() as patch:
        for owner, name in ((os, "fsync"), (Path, "replace"), (Path, "unlink")):
            patch.setattr(owner, name, copying(getattr(owner, name)))
        write(version(2), out)
    assert len(wrecks) > 10
    for wreck in wrecks:
        for block_m in (1, 2, 3):
            again = shutil.copytree(wreck, f"{wreck}-{block_m}")
            write(version(block_m), Path(again))
            assert contents(Path(again)) == on_disk(version(block_m))
