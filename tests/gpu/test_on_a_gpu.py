"""Faults, the guard and the timers on a real device."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import torch

from support import PLUGINS, TUNECAMP, answer, tunecamp, wait_until, write_campaign
from tunecamp.bench import Bench
from tunecamp.campaign.file import Campaign
from tunecamp.cli.opening import local_machine
from tunecamp.jobs import Case, Job
from tunecamp.judge.stats import row_gain
from tunecamp.progress import Progress

pytestmark = pytest.mark.gpu

SLOW, FAST = {"BLOCK": 128, "FAULT": "none"}, {"BLOCK": 1024, "FAULT": "none"}
TABLES = {"add": {"shapes": {"M=4194304": SLOW, "M=2097152": SLOW}}}
HEALTHY = '[[space.add]]\nBLOCK = 1024\nFAULT = "none"\n'
LOAD = """
import sys, time, torch
a = torch.randn(8192, 8192, dtype=torch.half, device="cuda")
def work():
    for _ in range(20):
        a @ a
    torch.cuda.synchronize()
work()
print(time.time(), flush=True)
end = time.time() + float(sys.argv[1])
while time.time() < end:
    work()
print(time.time(), flush=True)
"""


def campaign(folder, more):
    return write_campaign(
        folder, PLUGINS / "triton_faults.py", TABLES, f'dtypes = ["fp16"]\n{more}'
    )


def rows(folder):
    return pd.read_parquet(folder / "records/trial/measurements.parquet").query("stage != 'torch'")


def load(seconds):
    command = [sys.executable, "-c", LOAD, str(seconds)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_planted_faults_are_blamed_and_none_is_shipped(tmp_path):
    path = campaign(tmp_path, "[timing]\ncompile_timeout_s = 6\n[rule]\ncontrols = 30")
    result = answer(tmp_path, "run", path)
    failed = rows(tmp_path).query("status != 'ok' and status != 'disturbed'")
    blamed = {(json.loads(row.config)["FAULT"], row.status) for row in failed.itertuples()}
    assert blamed == {
        ("wrong", "wrong_result"),
        ("illegal_access", "crashed"),
        ("endless_compile", "compile_timeout"),
        ("synchronises", "capture_failed"),
    }
    (table,) = (tmp_path / result["tables"]).rglob("DEFAULT.json")
    assert {c["FAULT"] for c in json.loads(table.read_text())["shapes"].values()} == {"none"}
    assert (result["tuned"], result["audit"]["ok"]) == (2, True)
    print(failed[["config", "status", "reason"]].to_string())


def test_nothing_counts_while_another_process_loads_the_card(tmp_path):
    path = campaign(tmp_path, f"[rule]\ncontrols = 700\n{HEALTHY}")
    journal = tmp_path / "records/trial/journal.jsonl"
    with subprocess.Popen(
        [*TUNECAMP, "run", path], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as run:
        wait_until(journal.exists)
        with load(3) as loader:
            began, ended = map(float, loader.stdout.read().split())
        said = run.stderr.read()
    print(said)
    assert run.returncode == 0, said
    assert "Waiting for it to become quiet" in said
    counted = rows(tmp_path).query("status != 'disturbed'")
    assert (counted["at"] < began).any() and (counted["at"] > ended).any()
    assert not counted["at"].between(began, ended).any()


def test_a_load_that_is_there_from_the_start_is_exit_3(tmp_path):
    path = campaign(tmp_path, f"[timing]\npatience_s = 1\n{HEALTHY}")
    with load(60) as loader:
        try:
            done = tunecamp(tmp_path, "sweep", path) if loader.stdout.readline() else None
        finally:
            loader.kill()
    assert done.returncode == 3, done.stderr
    assert "not quiet" in done.stderr
    assert answer(tmp_path, "status", path)["measurements"] == 0


@pytest.mark.parametrize(
    ("mode", "cache"), [("spin", "warm"), ("eager", "warm"), ("graph", "cold")]
)
def test_each_way_of_timing_sees_the_same_winner(tmp_path, mode, cache):
    file = Campaign.read(campaign(tmp_path, f'[timing]\nmode = "{mode}"\ncache = "{cache}"'))
    cases = [Case({"M": m}, "fp16", None, "", m, [], 0, 6 * m, 6 * m) for m in (2**21, 2**26)]
    with local_machine(file, None, Progress()) as machine:
        runner = machine.open(file.stacks([]))["main"]
        jobs = [Job("confirm", "add", case, FAST, SLOW, 8) for case in cases]
        measured = Bench({"main": runner}, 10, Progress()).measure("main", jobs, "")
    small, large = (measured[job.key] for job in jobs)
    print(mode, cache, [(r.time_us, r.reps, row_gain(r), r.host_bound) for r in (small, large)])
    assert (large.status, large.mode, large.cache, large.host_bound) == ("ok", mode, cache, False)
    assert row_gain(large) > 1.2
    assert small.host_bound == (mode == "eager")
    # The small case fits in the cache, so only a cold one holds it to the speed of memory.
    memory_us = 6 * 2**21 / runner.instrument.peak_bytes_per_s * 1e6
    if mode != "eager":
        assert (small.time_us > memory_us) == (cache == "cold")


def overlapping_times(folder, mode, spacing):
    """The time of a call of one launch and of two, each over that of one ordinary launch."""
    more = f'[timing]\nmode = "{mode}"\nspacing = "{spacing}"'
    file = Campaign.read(write_campaign(folder, PLUGINS / "overlapping.py", TABLES, more))
    case = Case({"M": 8000}, "fp32", None, "", 8000, [], 0, 0, 0)
    ordinary = {"EARLY": False, "LAUNCHES": 1}
    configs = [{"EARLY": True, "LAUNCHES": launches} for launches in (1, 2)]
    jobs = [Job("confirm", "overlapping", case, config, ordinary, 8) for config in configs]
    with local_machine(file, None, Progress()) as machine:
        runner = machine.open(file.stacks([]))["main"]
        measured = Bench({"main": runner}, 10, Progress()).measure("main", jobs, "")
    print(mode, spacing, [(row.time_us, row.donor_time_us) for row in measured.values()])
    assert {(row.status, row.spacing) for row in measured.values()} == {("ok", spacing)}
    return [1 / row_gain(measured[job.key]) for job in jobs]


@pytest.mark.parametrize("mode", ["graph", "spin"])
def test_a_call_does_not_overlap_itself_but_its_launches_still_do(tmp_path, mode):
    if torch.version.hip or torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs programmatic dependent launch")
    one, two = overlapping_times(tmp_path, mode, "apart")
    assert one == pytest.approx(1, abs=0.07)
    assert two < 1.4
    if mode == "graph":
        assert overlapping_times(tmp_path, mode, "back_to_back")[0] < 0.7
