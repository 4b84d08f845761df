"""Real worker processes that die, hang, lie and leak."""

import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest

from support import CPU_FAULTS, PLUGINS, SEGFAULT, alive, write_plugin
from tunecamp.adapters import Kernels
from tunecamp.bench import Bench
from tunecamp.errors import InputError, InternalError, MachineError
from tunecamp.jobs import Case, Job
from tunecamp.progress import Progress
from tunecamp.runners.local import RunnerSettings
from tunecamp.runners.machine import LocalMachine
from tunecamp.runners.process import WorkerError, WorkerLost
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Timing
from tunecamp.system import SYSTEM
from tunecamp.worker.messages import TARGETS

pytestmark = pytest.mark.slow

CASE = Case({"M": 64}, "fp32", None, "M=64", 64, [], 0.0, 4096.0, 4096)
GOOD = {"FAULT": "none"}


@contextmanager
def started(env, plugin=PLUGINS / "cpu_faults.py"):
    kernels = Kernels.locate(str(plugin), Path())
    settings = RunnerSettings(kernels, "cpu", Timing(launch_timeout_s=10), [])
    before = set(psutil.Process().children(recursive=True))
    with LocalMachine(settings, Progress()) as machine:
        yield machine.open({"main": Stack(env=env)})["main"]
        ours = set(psutil.Process().children(recursive=True)) - before
    assert ours and not any(alive(process.pid) for process in ours)


@pytest.fixture(scope="module")
def pid_file(tmp_path_factory):
    return tmp_path_factory.mktemp("pids") / "pids"


@pytest.fixture(scope="module")
def runner(pid_file):
    with started({"PID_FILE": str(pid_file), "MEMORY_CAP_MB": "200", "REALLY_WAIT": "1"}) as runner:
        yield runner


def measure(runner, configs, donor=GOOD):
    jobs = [
        Job("coarse", "double", CASE, config, donor, serial=n) for n, config in enumerate(configs)
    ]
    rows = Bench({"main": runner}, 0, Progress()).measure("main", jobs, "")
    return [rows[job.key] for job in jobs]


def test_a_job_is_dropped_only_if_it_may_be_and_a_long_wait_is_explained(runner, monkeypatch):
    abandoned, notes = [], []
    monkeypatch.setattr("tunecamp.runners.local._LONG_WAIT_S", 0.1)
    monkeypatch.setattr(runner._progress, "note", notes.append)

    class Pool:
        unavailable, abandon = None, abandoned.extend

        def submit(self, family, problem, config, compile):
            compiled = Future()
            if config["S"] is not None:
                threading.Timer(config["S"], compiled.set_result, [None]).start()
            return compiled

    monkeypatch.setattr(runner, "_pool", Pool())
    first, never, patient = (
        Job("coarse", "double", CASE, {"S": seconds}, wait_s=wait_s)
        for seconds, wait_s in ((0.5, 0.01), (None, 0.01), (1.5, None))
    )
    assert list(runner.compiled([never, patient, first])) == [first, patient]
    assert [compiled.done() for compiled in abandoned] == [False]
    (note,) = notes
    assert note.startswith('Waiting for the compiles of 1 job(s), such as double with {"S": 1.5}')


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("poison", "launch_error", "illegal memory access"),
        ("segfault", "crashed", f"died of {SEGFAULT}"),
        ("exit", "crashed", "exited with code 7: last words"),
        ("unheard", "launch_error", "Unheard: ptxas in x.ptx ran out of registers"),
        ("unsupported", "pruned", "not on this device"),
        ("uncapturable", "capture_failed", "allocates on first use"),
        pytest.param("greedy", "out_of_memory", "SIGKILL", marks=pytest.mark.posix),
        ("wrong", "wrong_result", "rel_l2"),
        ("scribble", "wrong_result", "changed its input 'x'"),
    ],
)
def test_only_the_faulty_candidate_is_blamed(runner, fault, status, reason):
    rows = measure(runner, [GOOD, {"FAULT": fault}, GOOD, GOOD, {"FAULT": "noisy"}])
    assert [row.status for row in rows] == ["ok", status, "ok", "ok", "ok"]
    assert reason in rows[1].reason
    assert rows[1].time_us is None


def test_a_hung_launch_that_ignores_sigterm_is_killed_with_its_child(runner, pid_file):
    hung, after = measure(runner, [{"FAULT": "hang"}, GOOD])
    assert (hung.status, hung.reason, after.status) == ("launch_timeout", "no answer in 10 s", "ok")
    assert not any(alive(int(pid)) for pid in pid_file.read_text().split())


@pytest.mark.parametrize(("fault", "status"), [("segfault", "crashed"), ("wrong", "wrong_result")])
def test_a_faulty_donor_is_not_the_candidates_fault(runner, fault, status):
    (row,) = measure(runner, [GOOD], donor={"FAULT": fault})
    assert (row.status, row.donor_status, row.donor_samples_us) == ("ok", status, None)
    assert row.time_us > 0


@pytest.mark.parametrize(("fault", "status"), [("segfault", "crashed"), ("poison", "launch_error")])
def test_a_fault_in_the_middle_of_the_rounds_is_blamed_on_the_arm_that_ran(runner, fault, status):
    runner.renew()
    late = {"FAULT": fault, "AFTER": 10, "DELAY_MS": 1}
    as_config, as_donor = (
        Job("final", "double", CASE, *arms, rounds=20) for arms in ((late, GOOD), (GOOD, late))
    )
    rows = Bench({"main": runner}, 0, Progress()).measure("main", [as_config, as_donor], "")
    assert (rows[as_config.key].status, rows[as_config.key].donor_status) == (status, None)
    assert (rows[as_donor.key].status, rows[as_donor.key].donor_status) == ("ok", status)


@pytest.mark.posix
def test_a_candidate_killed_for_the_memory_of_others_gets_a_fresh_worker(runner):
    rows = measure(runner, [{**GOOD, "LEAK": n} for n in range(25)])
    assert {row.status for row in rows} == {"ok"}


def test_a_worker_that_grows_is_replaced_before_the_cap(monkeypatch):
    # The allowance follows the machine's memory, which must not decide this test.
    monkeypatch.setattr("tunecamp.runners.local.allowed_growth_bytes", lambda: 300 * 2**20)
    with started({"MEMORY_CAP_MB": "500"}) as runner:
        attempts, run_once = [], runner._run_once
        monkeypatch.setattr(runner, "_run_once", lambda job: attempts.append(job) or run_once(job))
        rows = measure(runner, [{**GOOD, "LEAK": n} for n in range(60)])
    assert {row.status for row in rows} == {"ok"}
    assert len(attempts) == 60


def test_spawned_workers_behave_as_forked_ones_do(monkeypatch):
    monkeypatch.setenv("TUNECAMP_NO_FORK", "1")
    with started({}) as runner:
        assert not runner._launcher.forks
        rows = measure(runner, [{"FAULT": "segfault"}, GOOD])
    assert [(row.status, row.reason) for row in rows] == [
        ("crashed", f"the worker died of {SEGFAULT}"),
        ("ok", None),
    ]


def test_a_kernel_edited_while_it_is_measured_stops_the_run(tmp_path):
    plugin = write_plugin(tmp_path / "mine.py", "import helper\n" + CPU_FAULTS)
    (tmp_path / "helper.py").write_text("TILE = 1\n")
    with started({}, plugin) as runner:
        (tmp_path / "unrelated.py").touch()
        runner.renew()
        assert measure(runner, [GOOD])[0].kernels_sha256 == runner.identity.kernels_sha256
        (tmp_path / "helper.py").write_text("TILE = 22\n")
        runner.renew()
        with pytest.raises(InputError, match="edited while it was being measured"):
            measure(runner, [GOOD])
    assert "mine" not in sys.modules


def test_the_hash_covers_a_library_whose_kernel_the_plug_in_only_wraps(tmp_path):
    (library := tmp_path / "site/library").mkdir(parents=True)
    plugin = write_plugin(tmp_path / "mine.py", "import library.kernel\n" + CPU_FAULTS)
    source = "import triton\n@triton.jit\ndef kernel(x):\n    return x * 2\n"
    (library / "kernel.py").write_text(source)
    with started({"PYTHONPATH": str(library.parent)}, plugin) as runner:
        (library / "kernel.py").write_text(source.replace("2", "0.0"))
        runner.renew()
        with pytest.raises(InputError, match="edited while it was being measured"):
            measure(runner, [GOOD])


def test_a_library_that_imports_other_kernels_with_no_gpu_has_not_been_edited(tmp_path):
    (tmp_path / "fallback.py").write_text("")
    head = "import os\nif os.environ['CUDA_VISIBLE_DEVICES'] != '0':\n    import fallback\n"
    plugin = write_plugin(tmp_path / "mine.py", head + CPU_FAULTS)
    with started({"CUDA_VISIBLE_DEVICES": "0"}, plugin) as runner:
        compiler = runner._start("compile", target=asdict(TARGETS["sm_90"]))
        assert psutil.Process(compiler.pid).nice() == SYSTEM.lowered(psutil.Process().nice())
        runner.renew()
        assert measure(runner, [GOOD])[0].status == "ok"
        assert runner._sha256_by_role["compile"] != runner.identity.kernels_sha256


def test_a_worker_collects_its_garbage(tmp_path):
    plugin = write_plugin(tmp_path / "mine.py", "import gc\nassert gc.isenabled()\n" + CPU_FAULTS)
    with started({}, plugin) as runner:
        assert measure(runner, [GOOD])[0].status == "ok"


def test_an_error_in_the_reference_names_the_plug_ins_line(tmp_path):
    plugin = write_plugin(tmp_path / "mine.py", CPU_FAULTS.replace('["x"].double()', '["y"]'))
    with (
        started({}, plugin) as runner,
        pytest.raises(InputError, match=r"KeyError: 'y' .*mine.py, line \d+"),
    ):
        measure(runner, [GOOD])


@pytest.mark.parametrize(
    ("kind", "blame"),
    [
        ("OSError", MachineError),
        ("PermissionError", MachineError),
        ("PluginError", InputError),
        ("KeyError", InternalError),
    ],
)
def test_only_the_plug_ins_own_errors_are_blamed_on_the_kernels(runner, monkeypatch, kind, blame):
    def answer(*_):
        raise WorkerError(kind, "it failed")

    monkeypatch.setattr(runner._prepared_worker(), "answer", answer)
    with pytest.raises(blame, match="it failed"):
        runner.run(Job("coarse", "double", CASE, GOOD))


def test_each_phase_starts_its_own_deadline(runner, monkeypatch):
    monkeypatch.setattr(runner, "_timing", Timing(launch_timeout_s=1))
    slow = {**GOOD, "DELAY_MS": 100}
    assert runner.run(Job("final", "double", CASE, slow, slow, rounds=8)).status == "ok"
    stuck = runner.run(Job("final", "double", CASE, GOOD, {**GOOD, "DELAY_MS": 5000}))
    assert (stuck.status, stuck.culprit) == ("launch_timeout", "donor")


def test_a_job_brings_its_reading_and_a_failure_leaves_no_answer_behind(runner):
    assert runner.run(Job("coarse", "double", CASE, {"FAULT": "wrong"})).status == "wrong_result"
    assert runner.ask("families")[0]["name"] == "double"
    assert runner.run(Job("coarse", "double", CASE, GOOD)).after.time_us > 0


def test_a_worker_that_dies_between_jobs_blames_no_earlier_phase(runner):
    runner.run(Job("coarse", "double", CASE, GOOD, GOOD))
    worker = runner._worker
    psutil.Process(worker.pid).terminate()
    with pytest.raises(WorkerLost) as lost:
        worker.call("reading", 10)
    runner.renew()
    assert lost.value.phase == ""


def test_a_new_process_is_told_each_arms_last_time(runner, monkeypatch):
    job = Job("confirm", "double", CASE, {**GOOD, "DELAY_MS": 3}, GOOD)
    first, posted = runner.run(job), []
    runner.renew()
    worker = runner._prepared_worker()
    post = worker.post
    monkeypatch.setattr(
        worker, "post", lambda *requests: (posted.extend(requests), post(*requests))
    )
    runner.run(job)
    times_us = {"config": max(first.config.samples_us), "donor": max(first.donor.samples_us)}
    assert posted[0]["expected_us"] == times_us


def test_a_job_stands_if_the_worker_is_lost_in_the_reading_after_it(runner, monkeypatch):
    worker = runner._prepared_worker()
    post = worker.post
    monkeypatch.setattr(worker, "post", lambda job, reading: post(job, {"call": "absent"}))
    outcome = runner.run(Job("coarse", "double", CASE, GOOD))
    assert (outcome.status, outcome.after, alive(worker.pid)) == ("ok", None, False)
    assert runner.read().time_us > 0


@pytest.mark.parametrize(
    ("objection", "status", "questions"), [("", "ok", 1), ("not here", "pruned", 3)]
)
def test_later_repeats_do_not_ask_skip_about_a_config_that_it_allowed(
    runner, tmp_path, objection, status, questions
):
    config = GOOD | {"ASKED": str(tmp_path / "asked"), "OBJECTION": objection}
    for repeat in range(3):
        runner.renew()
        job = Job("confirm", "double", CASE, config, GOOD, repeat=repeat, candidate=True)
        assert runner.run(job).status == status
    assert (tmp_path / "asked").read_text() == "." * questions
