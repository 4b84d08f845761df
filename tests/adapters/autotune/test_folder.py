"""The capture folder's limit, its tidying, and its refusal of damaged files."""

import json
import shutil
import sys
import tomllib
from dataclasses import replace

import pytest

from tunecamp.adapters import Kernels
from tunecamp.adapters.autotune.folder import CapturedCall, CaptureFolder, OverLimit, ProcessLog
from tunecamp.errors import InputError

CALL = CapturedCall(
    "lib:kernel", "lib.kernel", "source", "n=1,key_id=7", {"values": {}, "dtypes": {}}
)


@pytest.fixture
def folder(tmp_path):
    name = "my 'calls' é" if sys.platform == "win32" else 'my "calls" é'
    made = CaptureFolder(tmp_path / name)
    made.create()
    return made


def test_equal_tensors_are_kept_once_and_none_passes_the_limit(folder):
    first = folder.save_tensor(memoryview(b"a" * 600), 1000)
    assert folder.save_tensor(memoryview(b"a" * 600), 1000) == first
    with pytest.raises(OverLimit):
        folder.save_tensor(memoryview(b"b" * 600), 1000)
    assert 600 <= folder.tensor_bytes() < 610


def test_unused_tensors_go_once_no_other_command_is_running(folder):
    used, unused = (folder.save_tensor(memoryview(data), 1000) for data in (b"a", b"b"))
    folder.save_call(replace(CALL, storages=[used]))
    assert folder.claim("other", CALL) and not folder.claim("other", CALL)
    folder.end_session("ours")
    assert folder.tensor_file(unused)
    folder.end_session("other")
    assert folder.tensor_file(used) and not folder.tensor_file(unused)


def test_a_new_source_of_a_kernel_replaces_all_its_calls(folder):
    for call in (CALL, replace(CALL, key="n=2,key_id=8")):
        folder.save_call(call)
    assert len(folder.calls()) == 2
    folder.save_call(edited := replace(CALL, source="edited"))
    assert folder.calls() == [edited]


def test_the_campaign_file_is_valid_and_keeps_the_users_edits(folder):
    folder.save_call(CALL)
    assert tomllib.loads(folder.campaign.read_text(encoding="utf-8"))["name"] == "my-calls-"
    folder.campaign.write_text("edited")
    folder.save_call(CALL)
    assert folder.campaign.read_text() == "edited"


@pytest.mark.parametrize(
    "name",
    ["campaign.toml", "shapes.json", "tensors/weights.pt", "tensors/.gitignore", "running/job"],
)
def test_a_folder_whose_own_files_a_capture_could_harm_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("*\n")
    with pytest.raises(InputError, match="was not written by `tunecamp capture`"):
        CaptureFolder(tmp_path).create()


def test_tidying_removes_no_file_that_the_user_put_among_the_tensors(folder):
    (notes := folder.path / "tensors/notes.txt").touch()
    folder.end_session("ours")
    assert notes.exists()


def test_a_capture_whose_tensors_were_removed_can_be_added_to(folder):
    folder.save_call(CALL)
    folder.save_log(f"{10**18}-0123abcd", ProcessLog(counts={"a b": 1}))
    shutil.rmtree(folder.path / "tensors")
    folder.create()
    assert folder.tensor_file(folder.save_tensor(memoryview(b"a"), 1000))


@pytest.mark.parametrize(
    "damage",
    [
        {"key": 7},
        {"key_parts": {}},
        {"storages": [None]},
        {"listed": [{"config": {}}]},
        {"arguments": {"tensors": {"x": {"storage": 0}}}},
        {"counts": {"a b": "1"}},
        {"card": {"name": "H100"}},
        {"launches": [{}]},
        {"shapes": [{"op": "gemm"}]},
    ],
    ids=str,
)
def test_a_damaged_field_is_refused_by_name(folder, damage):
    folder.save_call(CALL)
    folder.save_log("1-0", ProcessLog())
    (field,) = damage
    (file,) = folder.call_files() if hasattr(CALL, field) else folder.log_files()
    file.write_text(json.dumps(json.loads(file.read_text()) | damage))
    with pytest.raises(InputError, match=f"{file.name}: the file is damaged .'{field}"):
        folder.for_manifest()


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', '{"format": 1, "kernel": "a"}'])
def test_a_damaged_call_is_refused_by_name(folder, text):
    folder.save_call(CALL)
    folder.call_files()[0].write_text(text)
    with pytest.raises(InputError, match=r"7\.json"):
        folder.calls()


def test_a_call_can_name_only_a_whole_file_among_the_tensors(folder):
    saved = folder.save_tensor(memoryview(b"abc"), 1000)
    assert not folder.tensor_file({**saved, "bytes": 4})
    assert not folder.tensor_file({"file": f"../tensors/{saved['file']}", "bytes": 3})


def test_a_campaign_needs_captured_calls(folder):
    with pytest.raises(InputError, match="holds no captured calls"):
        Kernels.locate("autotune:.", folder.path)
