"""capture, run, exec and warm on the library in `library/`, under Triton's interpreter."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from support import answer, snapshot, tunecamp
from tunecamp.adapters.autotune.folder import CaptureFolder
from tunecamp.tables import read_tables

pytestmark = pytest.mark.slow

LIBRARY = Path(__file__).with_name("library")
TRAIN = ("--device", "cpu", "--", sys.executable, LIBRARY / "train.py")
TABLES = "records/calls/tables"
QUICK = "\n[timing]\nrounds = 2\n"


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def capture(folder, *words):
    """The summary of a capture, and the lines that its command printed."""
    done = tunecamp(folder, "capture", "--json", *words)
    assert done.returncode == 0, done.stderr
    printed = [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]
    return json.loads(done.stdout), printed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("autotune")


@pytest.fixture(scope="module")
def captured(folder):
    return capture(folder, *TRAIN, "--all")


@pytest.fixture(scope="module")
def tuned(folder, captured):
    with (folder / "calls/campaign.toml").open("a") as file:
        file.write(QUICK)
    return answer(folder, "run", "calls/campaign.toml", "--device", "cpu")


def edited_tables(folder, name, edit):
    """A copy of the tables with an edited manifest, in which no timing decides scale's BLOCK."""
    shutil.copytree(folder / TABLES, folder / name)
    (table,) = folder.glob(f"{name}/*/*.scale_kernel.*")
    table.write_text(re.sub(r'"BLOCK": \d+', '"BLOCK": 128', table.read_text()))
    manifest = json.loads((folder / name / "manifest.json").read_text())
    for entry in manifest["tables"]["toylib.ops.scale_kernel"]["entries"]:
        entry["config"]["BLOCK"] = 128
    edit(manifest)
    (folder / name / "manifest.json").write_text(json.dumps(manifest))
    return name


@pytest.fixture(scope="module")
def served(folder, tuned):
    def on_a_gpu(manifest):
        manifest["device"], manifest["stacks"]["main"]["backend"] = "NVIDIA H100", "cuda"

    def edited(manifest):
        manifest["library"]["kernels"]["toylib.ops.scale_kernel"]["source"] = "0" * 16

    edits = {"same": lambda manifest: None, "gpu": on_a_gpu, "edited": edited}
    copies = [edited_tables(folder, name, edit) for name, edit in edits.items()]
    done = subprocess.run(
        [sys.executable, LIBRARY / "serve.py", *copies],
        cwd=folder,
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    return lines(done)[0]


def test_capturing_counts_both_processes_and_both_passes_and_times_nothing(captured):
    summary, ranks = captured
    assert [rank["benchmarks"] for rank in ranks] == [0, 0]
    scale = [key for key in summary["keys"] if key["kernel"] == "toylib.ops.scale_kernel"]
    # The library's pruning allows four of its five configs.
    assert sorted((key["calls"], key["configs"]) for key in scale) == [(2, 4), (6, 4)]
    assert not any("negate" in key["kernel"] for key in summary["keys"])


def test_a_kernel_that_cannot_be_replayed_is_named_with_its_cause(captured, tuned):
    (key,) = (key for key in captured[0]["keys"] if key["problem"])
    assert "own_kernel" in key["kernel"] and "defined in the script" in key["problem"]
    assert any("own_kernel" in note and key["problem"] in note for note in tuned["notes"])


def test_a_keys_largest_call_is_kept(folder, captured):
    (file,) = folder.glob("calls/calls/toylib.ops.sum_kernel/*.json")
    assert json.loads(file.read_text())["arguments"]["tensors"]["x"]["shape"] == [512]


def test_matrix_products_are_captured_too(folder, captured):
    (shape,) = json.loads((folder / "calls/shapes.json").read_text())["shapes"]
    assert (shape["M"], shape["N"], shape["K"], shape["count"]) == (4, 2, 8, 2)


def test_the_campaign_passes_its_audit_and_names_what_does_not_ship(folder, tuned):
    assert tuned["ok"] and tuned["reasons"] == {"fastest_listed": 5, "no_trusted_config": 2}
    report = (folder / tuned["report"]).read_text(encoding="utf-8").replace("\\", "")
    assert "disagree with the majority, and do not ship: BLOCK=256" in report
    assert "no majority of its configs agree" in report
    assert "cannot see a fault that most configs share" in report
    # Its configs differ in layout, so none is called wrong, but the weaker check is pointed out.
    (note,) = (note for note in tuned["notes"] if "partial_kernel" in note)
    assert "no layout of the results has a majority" in note and "do not ship" not in note


def test_the_records_alone_explain_the_choice_and_raise_no_false_alarm(folder, tuned):
    """The working folder holds `calls`, as the capture itself does, and must not pass for it."""
    records = ("--records", "records/calls")
    assert not answer(folder, "status", *records)["kernels_changed"]
    entries = answer(folder, "explain", *records)["entries"]
    chosen = next(each for each in entries if each["reason"] == "fastest_listed")
    shown = tunecamp(folder, "explain", *records, "--entry", chosen["entry"]).stdout
    assert "\nconfig      BLOCK=" in shown and "old config" not in shown


def test_no_captured_value_or_path_enters_the_records(folder, tuned):
    secret = 1234.5677490234375  # What train.py fills one tensor with.
    assert any(struct.pack("f", secret) * 4 in data for data in snapshot(folder / "calls").values())
    for path, data in snapshot(folder / "records").items():
        for private in (struct.pack("f", secret), b"1234.56", os.fsencode(LIBRARY)):
            assert private not in data, path


def test_every_process_is_served_the_same_configs_with_no_benchmark(folder, tuned):
    ranks = lines(tunecamp(folder, "exec", "--tables", TABLES, "--on-miss", "error", *TRAIN))
    expected = {"benchmarks": 0, "subclass_runs": 1}
    for name, table in read_tables(folder / TABLES).tables.items():
        blocks = [config["BLOCK"] for config in table.entries.values()]
        if blocks and (kernel := name.rpartition(".")[2]):
            assert ranks[0][kernel] in blocks and (kernel != "scale_kernel" or 256 not in blocks)
            expected[kernel] = ranks[0][kernel]
    assert sorted(ranks, key=str) == [{"rank": rank, **expected} for rank in (0, 1)]


def test_apply_imports_only_triton_and_reaches_kernels_that_exist_already(served):
    assert served["imported"] == []
    assert served["hit"] == {"block": 128, "benchmarks": 0, "warnings": []}


def test_by_default_the_library_tunes_what_misses_with_one_warning(served):
    (warning,) = served["autotune"]["warnings"]
    assert "no entry for n=64" in warning and served["autotune"]["benchmarks"] == 4


def test_a_miss_can_be_an_error(served):
    assert "toylib.ops:scale_kernel: they have no entry for n=64" in served["error"]["error"]


def test_the_nearest_key_serves_only_if_the_librarys_pruning_allows_its_config(served):
    assert served["nearest"] == {"block": 128, "benchmarks": 0, "warnings": []}
    assert served["nearest_pruned"]["block"] == 32 and served["nearest_pruned"]["warnings"]


def test_tables_for_another_card_or_source_are_not_applied(served):
    assert "tuned on NVIDIA H100" in served["other_card"]["warnings"][0]
    assert served["other_card"]["benchmarks"] == 4
    assert "another source" in served["other_source"]["error"]


@pytest.mark.parametrize("heuristic", ['args["bias"] is not None', 'args["BLOCK"] == 0'])
def test_tables_are_not_applied_after_a_heuristic_is_edited(folder, tuned, tmp_path, heuristic):
    source = shutil.copytree(LIBRARY / "toylib", tmp_path / "toylib") / "ops.py"
    source.write_text(source.read_text().replace(heuristic, f"{heuristic} and True"))
    script = shutil.copy(LIBRARY / "small.py", tmp_path)
    options = ("--tables", TABLES, "--on-miss", "error", "--device", "cpu")
    done = tunecamp(folder, "exec", *options, "--", sys.executable, script)
    assert done.returncode == 1 and "tuned for another source of it" in done.stderr


def test_misses_become_the_next_capture(folder, served):
    (file,) = folder.glob("misses/calls/*/*.json")
    assert json.loads(file.read_text())["key"].startswith("n=300,")
    assert (folder / "misses/campaign.toml").is_file()


def test_a_launch_that_follows_a_served_config_is_noted_for_warming(folder, served):
    launches = CaptureFolder(folder / "misses").for_manifest()["launches"]
    (launch,) = (each for each in launches if each["kernel"] == "toylib.ops:negate_kernel")
    assert launch["arguments"]["kwargs"]["BLOCK"] == 128


def test_after_warming_a_gpu_compiles_nothing(folder, served):
    cache = {"TRITON_CACHE_DIR": str(folder / "cache")}
    found = cache | {"PYTHONPATH": os.pathsep.join([str(LIBRARY), *sys.path])}
    summary = answer(folder, "warm", "--tables", "gpu", "--target", "sm_90", env=found)
    assert summary["compiled"] >= 6 and summary["failed"] == []
    assert {each["kernel"].partition(":")[2] for each in summary["skipped"]} == {
        "own_kernel",
        "block_size_kernel",
    }
    script = (sys.executable, LIBRARY / "mock_card.py", "NVIDIA H100", LIBRARY / "small.py")
    done = tunecamp(
        folder, "exec", "--tables", "gpu", "--on-miss", "error", "--", *script, env=cache
    )
    assert lines(done) == [{"compiled": 0, "launched": 2}]


def test_capturing_again_adds_to_the_folder_and_the_same_records_take_it(tmp_path):
    script = tmp_path / "script.py"
    shutil.copytree(LIBRARY / "toylib", tmp_path / "toylib")
    run = ("run", "calls/campaign.toml", "--device", "cpu")
    calls = ["total(x)", "add_(x, x); ops.scale(x.repeat(999)[:64], 2.0)"]
    for count, call in zip((1, 3), calls, strict=True):
        script.write_text(f"import torch; from toylib import ops; x = torch.ones(64); ops.{call}")
        options = ("--no-shapes", "--limit", "0.0001", "--device", "cpu")
        summary, _ = capture(tmp_path, *options, "--", sys.executable, script)
        assert len(summary["keys"]) == count
        if count == 1:
            assert answer(tmp_path, *run)["tuned"] == 1
    assert "would pass the limit" in summary["keys"][2]["problem"]
    source = tmp_path / "toylib/ops.py"
    source.write_text(source.read_text().replace("tl.store(partials +", "tl.store(0 + partials +"))
    tuned = answer(tmp_path, *run)
    assert tuned["ok"] and (tuned["tuned"], tuned["dropped"]) == (1, 2)
    assert any("its source has changed since it was captured" in note for note in tuned["notes"])


def test_a_new_or_larger_call_is_not_taken_for_an_edit_of_the_kernels(tmp_path):
    shutil.copytree(LIBRARY / "toylib", tmp_path / "toylib")
    campaign = ("calls/campaign.toml", "--device", "cpu")
    audit = ("audit-donor", "--records", "records/calls", "--kernels", "calls")

    def capture_of(calls):
        code = f"import torch; from toylib import ops; {calls}"
        capture(tmp_path, "--no-shapes", "--device", "cpu", "--", sys.executable, "-c", code)

    capture_of("ops.mean(torch.ones(8))")
    answer(tmp_path, "run", *campaign)
    capture_of("ops.mean(torch.ones(64)); ops.total(torch.ones(64))")
    status = answer(tmp_path, "status", campaign[0])
    assert not status["kernels_changed"] and answer(tmp_path, *audit)["ok"]
    said = [
        status["notes"][-1],
        answer(tmp_path, "confirm", *campaign, code=2)["error"],
        tunecamp(tmp_path, "run", *campaign).stderr,
    ]
    assert all("the captured calls have changed" in s and "source" not in s for s in said), said

    source = tmp_path / "toylib/ops.py"
    source.write_text(source.read_text().replace("tl.store(partials +", "tl.store(0 + partials +"))
    capture_of("ops.total(torch.ones(64))")
    assert answer(tmp_path, "status", campaign[0])["kernels_changed"]
    assert answer(tmp_path, *audit, code=1)["problems"][0]["kind"] == "kernels_mismatch"


def test_exec_passes_on_the_exit_status_and_runs_the_environments_own_startup_file(folder, tuned):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text("STATUS = 7")
    code = "import sitecustomize, sys; sys.exit(sitecustomize.STATUS)"
    env = {"PYTHONPATH": os.pathsep.join([str(folder / "site"), *sys.path])}
    done = tunecamp(folder, "exec", "--tables", TABLES, "--", sys.executable, "-c", code, env=env)
    assert done.returncode == 7, done.stderr


@pytest.mark.parametrize("on_miss", ["autotune", "nearest"])
def test_a_miss_of_a_tuner_with_tritons_own_timer_runs_with_no_gpu(folder, tuned, on_miss):
    code = (
        "import torch, triton; from toylib import ops; x = torch.ones(64); "
        "tuner = triton.autotune(ops.blocks(32, 64), key=['n'])(ops.negate_kernel); "
        "tuner[ops.grid(64)](x, x, 64); print(x.sum().item())"
    )
    env = {"PYTHONPATH": os.pathsep.join([str(LIBRARY), *sys.path]), "CUDA_VISIBLE_DEVICES": ""}
    options = ("--tables", TABLES, "--device", "cpu", "--on-miss", on_miss)
    done = tunecamp(folder, "exec", *options, "--", sys.executable, "-c", code, env=env)
    assert lines(done) == [-64.0] and "takes the first config" in done.stderr


def test_exec_says_so_when_no_process_was_served(folder, tuned):
    done = tunecamp(folder, "exec", "--tables", TABLES, "--", sys.executable, "-I", "-c", "pass")
    assert done.returncode == 0 and "the tables were not used" in done.stderr


def test_the_tables_of_exec_come_before_those_that_the_script_applies(folder, tuned):
    code = "import tunecamp; tunecamp.apply('no-such-tables')"
    done = tunecamp(folder, "exec", "--tables", TABLES, "--", sys.executable, "-c", code)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_process_that_imported_triton_before_the_startup_file_is_served(folder, tuned):
    # With -S the startup file runs only when it is imported, as it would after a .pth file.
    code = "import triton, sitecustomize"
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = ("--", sys.executable, "-S", "-c", code)
    done = tunecamp(folder, "exec", "--tables", TABLES, *command, env=env)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_damaged_manifest_is_refused_before_the_command_runs(folder, tuned):
    def damage(manifest):
        (key,) = manifest["library"]["kernels"]["toylib.ops.sum_kernel"]["keys"].values()
        del key["dtypes"]

    tables = edited_tables(folder, "damaged", damage)
    done = tunecamp(folder, "exec", "--tables", tables, "--", sys.executable, "-c", "print(1)")
    assert (done.returncode, done.stdout) == (2, "") and "dtypes' is missing" in done.stderr


def test_an_earlier_capture_does_not_pass_for_a_command_that_saw_nothing(folder, captured):
    done = tunecamp(folder, "capture", "--", sys.executable, "-c", "pass")
    assert done.returncode == 2 and "No autotuned kernel" in done.stderr


def test_a_process_that_is_killed_keeps_every_shape_that_it_computed(tmp_path):
    code = (
        "import os, torch; x = torch.ones(4, 4); x @ x; x[:2] @ x; x[:3] @ x; "
        "os.kill(os.getpid(), 15)"
    )
    assert capture(tmp_path, "--", sys.executable, "-c", code)[0]["shapes"] == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("capture", "--", sys.executable, "-c", "pass"), "No autotuned kernel"),
        (("capture", "--", sys.executable, "-c", "exit(3)"), "exit status 3"),
        (("capture", "--", "no-such-program"), "cannot start it"),
        (("capture", "--limit", "0", "--", "true"), "--limit cannot be 0"),
        (("exec", "--tables", ".", "--", "true"), "no manifest.json"),
        (("exec", "--tables", ".", "--on-miss", "neerest", "--", "true"), "'nearest'?"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, words, message):
    done = tunecamp(tmp_path, *words)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_a_second_capture_of_convolutions_names_the_campaign_that_exists(tmp_path):
    program = "import torch; torch.conv2d(torch.ones(1, 8, 3, 3), torch.ones(8, 8, 1, 1))"
    words = ("capture", "--device", "cpu", "--", sys.executable, "-c", program)
    init = ("init", "model.toml", "--shapes", "calls/shapes.json")
    assert f"Next: tunecamp {' '.join(init)}" in tunecamp(tmp_path, *words).stdout
    answer(tmp_path, *init)
    assert "Next: tunecamp run model.toml" in tunecamp(tmp_path, *words).stdout
