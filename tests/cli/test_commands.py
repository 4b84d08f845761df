"""The real program, with real workers, on a stand-in kernel whose times are simulated."""

import getpass
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import pandas as pd
import psutil
import pytest

from support import (
    PLUGINS,
    SIGKILL,
    TUNECAMP,
    alive,
    answer,
    snapshot,
    tunecamp,
    wait_until,
    write_campaign,
    write_donor,
    write_plugin,
)

pytestmark = pytest.mark.slow

SLOW, FAST = {"DELAY_MS": 20, "FAULT": "none"}, {"DELAY_MS": 1, "FAULT": "none"}
TABLES = {"double": {"shapes": {"M=8": SLOW, "M=16": SLOW, "M=32": SLOW}, "any": SLOW}}
QUICK = """
[timing]
rounds = 4
max_rounds = 4
[rule]
controls = 6
fallback = "vote"
[[space.double]]
DELAY_MS = 1
FAULT = ["none", "wrong", "segfault"]
"""
CPU = ("--device", "cpu")


def campaign(folder, more=QUICK, tables=TABLES):
    return write_campaign(folder, PLUGINS / "cpu_faults.py", tables, more)


def shipped(folder):
    return json.loads(next(folder.rglob("cpu-interpreter/*/*/double/DEFAULT.json")).read_text())


def follow(folder, document, *more):
    return answer(folder, *shlex.split(document["next"])[1:], *more)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Each command in turn, as the one before it names it. The other stack only claims to have
    another Triton."""
    folder = tmp_path_factory.mktemp("finished")
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(
        "import triton\ntriton.__version__ = '9.9.9'\nprint('hello')"
    )
    path = campaign(folder, QUICK + '[stacks.other]\nenv = { PYTHONPATH = "site" }')
    documents = [answer(folder, "sweep", path.name, *CPU)]
    early = tunecamp(folder, "emit-tables", path.name)
    documents.append(follow(folder, documents[-1]))
    documents.append(follow(folder, documents[-1]))
    documents.append(follow(folder, documents[-1]))
    return folder, documents, early


def test_each_command_names_the_next_and_the_last_is_a_passing_audit(finished):
    folder, (swept, confirmed, emitted, audited), _ = finished
    assert [d["next_stage"] for d in (swept, confirmed, emitted)] == [
        "confirm",
        "emit-tables",
        "audit-donor",
    ]
    assert (swept["pending"], confirmed["tuned"], audited["tuned"], audited["ok"]) == (
        3,
        4,
        4,
        True,
    )
    assert swept["statuses"].keys() == {"ok", "wrong_result", "crashed"}
    assert confirmed["stacks"]["other"]["identity"]["triton"] == "9.9.9"
    assert shipped(folder / "records") == {
        "shapes": dict.fromkeys(TABLES["double"]["shapes"], FAST),
        "any": FAST,
    }


def test_a_run_ends_on_one_screen(finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "copy")
    done = tunecamp(folder, "run", "trial.toml", *CPU, env={"COLUMNS": "80"})
    lines = done.stdout.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 80, done.stdout
    assert "a config gave a wrong result or crashed" in done.stdout, done.stderr
    assert "Audit passed: 4 entries changed, and 0 unchanged, byte for byte." in lines
    assert lines[-1] == "Next: tunecamp explain --records records/trial"


def test_emitting_before_confirming_is_exit_2(finished):
    early = finished[2]
    assert early.returncode == 2
    assert (
        "records/trial: `confirm` has not finished" in early.stderr
        and "tunecamp confirm" in early.stderr
    )


def test_records_hold_no_path_host_or_user(finished):
    records = finished[0] / "records/trial"
    texts = [path.read_text() for path in records.rglob("*.json")]
    text = "".join([*texts, pd.read_parquet(records / "measurements.parquet").to_csv()])
    for secret in (
        finished[0],
        PLUGINS,
        sys.prefix,
        f"/{getpass.getuser()}",
        f'"{socket.gethostname()}"',
    ):
        assert str(secret) not in text


def test_a_reviewer_needs_only_the_records_and_no_torch(finished, tmp_path):
    shutil.copytree(finished[0] / "records/trial", tmp_path / "r")
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    env = {"PYTHONPATH": str(tmp_path)}

    def ask(*words):
        return answer(tmp_path, *words, "--records", "r", env=env)

    assert ask("status")["next_stage"] == "audit-donor"
    assert ask("emit-tables", "--out", "out", "--rule", "plain", "--min-gain", "1000")["tuned"] == 0
    assert shipped(tmp_path / "out") == TABLES["double"]
    assert ask("emit-tables", "--fallback", "inherit")["tuned"] == 3
    assert ask("report")["tuned"] == 3  # It describes the tables that were emitted.
    assert "| double | 4 | 3 | 1 |" in (tmp_path / "r/report.md").read_text()
    (entry,) = ask("explain", "--entry", "M=16")["entries"]
    assert (entry["reason"], entry["config"], list(entry["stacks"])) == (
        "confirmed",
        FAST,
        ["main", "other"],
    )
    assert {failure["status"] for failure in entry["failures"]} == {"wrong_result", "crashed"}
    for key, section, after in (("M=16", "shapes[M=16]", FAST), ("M=17", "any", SLOW)):
        (found,) = ask("explain", "--shape", key)["lookups"]
        assert (found["entry"], found["before"], found["after"]) == (section, SLOW, after)


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["status"], "4 tuned and 0 inherited"),
        (["status", "--verbose"], "Gains by stack"),
        (["explain"], "voted"),
        (["explain", "--entry", "shapes[M=8]"], "died of SIGSEGV"),
        (["explain", "--entry", "any"], "voted for it: shapes[M=8]"),
        (["explain", "--shape", "M=9"], "after   DELAY_MS=1"),
    ],
)
def test_the_terminal_gets_the_same_in_words(finished, words, shown):
    done = tunecamp(finished[0], *words, env={"COLUMNS": "150"})
    assert (done.returncode, shown in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (('donor = "old"', 'donor = "gone"'), ["trial.toml", "gone"]),
        (("controls", "contols"), ["trial.toml", "rule.contols", "Did you mean 'controls'?"]),
        (("[rule]", "[rule"), ["trial.toml", "line 7"]),
        (("cpu_faults.py", "nowhere.py"), ["trial.toml", "nowhere.py", "Check the path"]),
        (("[timing]", 'families = ["doubel"]\n[timing]'), ["trial.toml", "Did you mean 'double'?"]),
        (("DELAY_MS", "DELAY"), ["trial.toml", "space.double", "Did you mean 'DELAY_MS'?"]),
        (('donor = "old"', 'donor = "broken"'), ["DEFAULT.json", "line 1"]),
    ],
)
def test_bad_input_is_exit_2_and_writes_nothing(tmp_path, edit, said):
    path = campaign(tmp_path)
    next(write_donor(tmp_path, TABLES, "broken").rglob("*.json")).write_text('{"any": {,}}')
    path.write_text(path.read_text().replace(*edit))
    before = snapshot(tmp_path)
    done = tunecamp(tmp_path, "sweep", path.name, *CPU)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (2, "", False), done.stderr
    assert all(words in done.stderr for words in said), done.stderr
    assert snapshot(tmp_path) == before and not (tmp_path / "records").exists()


def test_a_campaign_with_no_gpu_is_exit_3_and_names_the_torch_build(tmp_path):
    import torch

    error = answer(tmp_path, "run", campaign(tmp_path), code=3, env={"CUDA_VISIBLE_DEVICES": ""})
    assert torch.__version__ in error["error"] and "--device cpu" in error["next_step"]


def journal_lines(folder):
    try:
        return (folder / "records/trial/journal.jsonl").read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []


def stop(folder, path, when, how, env=None):
    """Starts `run`, signals its process group as a terminal would, and sees everything end."""
    command = [*TUNECAMP, "run", path, *CPU]
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, **(env or {})},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        family = psutil.Process(process.pid)
        wait_until(lambda: when(family))
        children = family.children(recursive=True)
        os.killpg(process.pid, how)
        said = process.stderr.read()
    wait_until(lambda: not any(alive(child.pid) for child in children), 20)
    assert children and "Traceback" not in said
    return process.returncode, said


@pytest.mark.posix
def test_killed_or_interrupted_at_any_stage_the_same_command_resumes(tmp_path):
    path, kept = campaign(tmp_path), set()

    def after(stage, count):
        return lambda _: (
            sum(f'"stage": "{stage}"'.encode() in line for line in journal_lines(tmp_path)) >= count
        )

    for when, how in (
        (lambda family: len(family.children()) >= 2, SIGKILL),
        (after("coarse", 2), SIGKILL),
        (after("final", 1), signal.SIGINT),
        (after("confirm", 2), SIGKILL),
        (after("confirm", 5), signal.SIGINT),
    ):
        code, said = stop(tmp_path, path, when, how, {"REALLY_WAIT": "1"})
        assert code == -how if how == SIGKILL else (code, "resumes" in said) == (130, True)
        kept |= {(row["number"], row["at"]) for row in map(json.loads, journal_lines(tmp_path))}
    assert answer(tmp_path, "run", path, *CPU)["audit"]["tuned"] == 4
    rows = pd.read_parquet(tmp_path / "records/trial/measurements.parquet")
    assert kept <= set(zip(rows.number, rows["at"], strict=True))
    assert not rows.duplicated(["stage", "problem", "config", "repeat", "serial"]).any()


@pytest.mark.posix
@pytest.mark.parametrize("how", [SIGKILL, signal.SIGINT])
def test_not_even_a_hung_worker_or_its_child_outlives_the_command(tmp_path, how):
    path, pids = (
        campaign(tmp_path, QUICK.replace('"wrong", "segfault"', '"hang"')),
        tmp_path / "pids",
    )
    (tmp_path / "tmp").mkdir()
    env = {"PID_FILE": str(pids), "TMPDIR": str(tmp_path / "tmp")}
    stop(tmp_path, path, lambda _: pids.exists() and pids.read_text().endswith("\n"), how, env)
    assert not any(alive(int(pid)) for pid in pids.read_text().split())
    assert not list((tmp_path / "tmp").glob("tunecamp-*"))


def test_init_writes_a_file_that_works_from_its_own_folder_and_overwrites_nothing(tmp_path):
    write_donor(tmp_path, TABLES)
    write_plugin(tmp_path / "mine.py")
    words = ("init", "sub/first.toml", "--donor", "old", "--kernels", "mine.py")
    assert answer(tmp_path, *words)["next"] == "tunecamp run sub/first.toml"
    assert answer(tmp_path / "sub", "sweep", "first.toml", *CPU)["entries"] == 4
    assert "already exists" in answer(tmp_path, *words, code=2)["error"]
    assert "nowhere" in answer(tmp_path, "init", "--donor", "nowhere", code=2)["error"]
    assert not (tmp_path / "campaign.toml").exists()


def test_rank_donors_puts_the_fastest_that_works_first(tmp_path):
    path = campaign(tmp_path)
    write_donor(tmp_path, {"double": {"any": {**SLOW, "DELAY_MS": 4}}}, "better")
    write_donor(
        tmp_path, {"double": {"shapes": {"M=64": {**FAST, "FAULT": "wrong"}}, "any": FAST}}, "risky"
    )
    better, own, risky = answer(tmp_path, "rank-donors", path, "risky", "better", *CPU)["donors"]
    assert (better["donor"], risky["donor"], own["cases"]) == ("better", "risky", 3)
    assert risky["gain"] > better["gain"] > own["gain"]
    assert "M=64 fp32: wrong_result" in risky["failures"][0]


def test_doctor_measures_the_timer_and_names_a_stack_that_fails(tmp_path):
    found = answer(tmp_path, "doctor", "--stacks", "/no/such/python", *CPU, code=1)
    assert {check["name"]: check["level"] for check in found["checks"]} == {
        "stack main": "ok",
        "timer main": "ok",
        "noise main": "ok",
        "stack /no/such/python": "failed",
    }
    assert found["stacks"]["main"]["resolution_us"] > 0


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tunecamp", "--help"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "audit-donor" in done.stdout and "typer" in imported
    assert imported.isdisjoint({"torch", "triton", "pandas", "pyarrow", "numpy", "scipy"})


def test_a_dry_run_counts_the_work_and_writes_nothing(tmp_path, finished):
    work = answer(tmp_path, "run", campaign(tmp_path), "--dry-run", *CPU)
    assert work["families"]["double"]["trials"] == finished[1][0]["stages"]["coarse"] == 9
    assert work["sweep_s"] > 0 and not (tmp_path / "records").exists()


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        ('python = "no/such/python"', "no/such/python"),
        ('env = { PYTHONPATH = "broken" }', "this Triton is broken"),
        ('env = { UNRELATED = "1" }', "are the same software"),
    ],
)
def test_a_dry_run_finds_the_faults_of_the_other_stacks(tmp_path, stack, message):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/triton.py").write_text("raise ImportError('this Triton is broken')")
    path = campaign(tmp_path)
    path.write_text(f"{path.read_text()}\n[stacks.other]\n{stack}\n")
    error = answer(tmp_path, "run", path, "--dry-run", *CPU, code=2)["error"]
    assert "'other'" in error and message in error


def test_the_bundled_router_is_timed_through_each_of_its_routes(tmp_path):
    key = "N=1,C=16,H=4,W=4,K=16,R=3,S=3,sh=1,sw=1,ph=1,pw=1,dh=1,dw=1"
    tiles = {"BLOCK_M": 16, "BLOCK_N": 16, "BLOCK_K": 16}
    tables = {
        "conv_3x3_cblocked": {"any": tiles},
        "conv_3x3_nchw": {"route_exact_only": True, "shapes": {key: tiles}},
    }
    more = 'base = "now"\n[timing]\nrounds = 2\nmax_rounds = 2\n[rule]\ncontrols = 2\nrepeats = 2'
    write_donor(tmp_path, {"conv_3x3_cblocked": tables["conv_3x3_cblocked"]}, "now")
    result = answer(
        tmp_path, "route", write_campaign(tmp_path, "tunecamp_kernels", tables, more), *CPU
    )
    (routed,) = result["routing"]
    assert [(each["today"], each["route"]) for each in routed["routes"]] == [
        ("cblocked", "direct"),
        ("cblocked", "winograd"),
    ]
    assert list(result["statuses"]) == ["ok"]
    follow(tmp_path, follow(tmp_path, result))
    table = json.loads(
        next((tmp_path / "records").rglob("cpu-interpreter/*/*/conv_3x3_nchw/*.json")).read_text()
    )
    assert (key in table["shapes"]) == routed["pinned"]
