"""Starting, watching and ending workers works alike on every system, and no wait is endless."""

import _thread
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import filelock
import psutil
import pytest

from support import SEGFAULT, alive, wait_until
from tunecamp.errors import MachineError
from tunecamp.progress import Progress
from tunecamp.runners import stacks
from tunecamp.runners.launcher import Launcher
from tunecamp.runners.pool import CompilePool
from tunecamp.runners.process import WorkerLost
from tunecamp.runners.reaper import Reaper
from tunecamp.shapes import Problem, Shape
from tunecamp.store.digest import short_hash
from tunecamp.system import SYSTEM
from tunecamp.worker import forkserver
from tunecamp.worker.messages import STILL_RUNNING

WORKER = str(Path(__file__).with_name("scripted_worker.py"))
WINDOWS = sys.platform == "win32"
COORDINATOR = """
import os, sys, time
from tunecamp.runners import launcher, reaper
launcher.BOOT, it = sys.argv[1], reaper.Reaper()
worker = launcher.Launcher(sys.executable, os.environ, it).start()
print(os.getpid(), worker.call("pid", 60), worker.call("start_child", 60), flush=True)
worker.call("hang", 600)
"""
KILLED_WHILE_STARTING = """
import os, subprocess, sys, time
from tunecamp.system import SYSTEM, windows
sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
SYSTEM.start_group(sleep)
own = subprocess.Popen(sleep, stdout=subprocess.DEVNULL)
def before_the_job(pid):
    print(os.getpid(), pid, own.pid, flush=True)
    time.sleep(600)
windows.JobObject = before_the_job
SYSTEM.start_group(sleep)
"""


@pytest.fixture
def launcher(monkeypatch):
    monkeypatch.setenv("TUNECAMP_NO_FORK", "1")
    monkeypatch.setattr("tunecamp.runners.launcher.BOOT", WORKER)
    with closing(Reaper()) as reaper, closing(Launcher(sys.executable, os.environ, reaper)) as it:
        yield it
    assert not reaper.scratch.exists()


def ended(*pids):
    return wait_until(lambda: not any(map(alive, pids)), 20)


def test_a_crash_is_named_and_leaves_no_orphan(launcher):
    worker = launcher.start()
    child = worker.call("start_child", 60)
    with pytest.raises(WorkerLost, match=re.escape(f"died of {SEGFAULT}")):
        worker.call("crash", 60)
    assert ended(child)


def test_a_request_that_overfills_the_pipe_of_a_hung_worker_still_times_out(launcher):
    worker = launcher.start()
    pids = worker.call("pid", 60), worker.call("start_child", 60)
    worker.post({"call": "hang"})
    with pytest.raises(WorkerLost, match=r"no answer in 0\.2 s$"):
        worker.call("pid", 0.2, padding="x" * 2**21)
    assert ended(*pids)


def test_ctrl_c_is_heard_during_a_long_wait_for_a_worker(launcher):
    worker, started = launcher.start(), time.monotonic()
    # Like Ctrl-C on Windows, this only sets a flag, and wakes no thread that is waiting.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, _thread.interrupt_main).start()
            worker.call("hang", 60)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - started < 30


def test_a_worker_that_cannot_be_killed_is_reported_and_left_behind(launcher, monkeypatch):
    worker = launcher.start()
    with monkeypatch.context() as patch:
        patch.setattr(SYSTEM, "kill_tree", lambda pid: None)
        patch.setattr("tunecamp.runners.reaper.END_TIMEOUT_S", 0.1)
        with pytest.raises(WorkerLost, match="could not be killed") as lost:
            worker.call("hang", 0.1)
    assert lost.value.timed_out and alive(worker.pid)
    SYSTEM.kill_tree(worker.pid)
    assert launcher.start().call("pid", 60)


@pytest.mark.posix
def test_the_fork_server_stops_waiting_for_a_child_that_does_not_end():
    with subprocess.Popen([sys.executable, WORKER], stdin=subprocess.PIPE) as child:
        assert forkserver._exit_code(child.pid, 0.05) == STILL_RUNNING
        os.kill(child.pid, 9)
        assert forkserver._exit_code(child.pid, 20) == -9


def test_killing_the_coordinator_ends_its_workers_and_removes_their_files(tmp_path):
    env = {**os.environ, "TUNECAMP_NO_FORK": "1", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", COORDINATOR, WORKER]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        coordinator, *others = map(int, process.stdout.readline().split())
        assert len(others) == 2 and list(tmp_path.glob("tunecamp-*/*.log"))
        psutil.Process(coordinator).kill()
    assert ended(*others)
    wait_until(lambda: not list(tmp_path.iterdir()), 20)


@pytest.mark.windows
def test_a_worker_that_has_no_job_yet_ends_with_the_coordinator_but_other_children_do_not():
    command = [sys.executable, "-c", KILLED_WHILE_STARTING]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        coordinator, suspended, other = map(int, process.stdout.readline().split())
        psutil.Process(coordinator).kill()
    assert ended(suspended) and alive(other)
    psutil.Process(other).kill()


@pytest.mark.parametrize("running", [False, True])
def test_the_interpreter_itself_gets_the_lower_priority(launcher, running):
    worker, own = launcher.start(), psutil.Process().nice()
    if running:
        worker.call("pid", 60)
    worker.lower_priority()
    expected = psutil.BELOW_NORMAL_PRIORITY_CLASS if WINDOWS else min(own + 10, 19)
    assert psutil.Process(worker.call("pid", 60)).nice() == expected


def test_a_compile_worker_is_replaced_when_it_has_grown(launcher, monkeypatch):
    monkeypatch.setattr("tunecamp.runners.pool._MAX_GROWTH_BYTES", 40 * 2**20)
    problem = Problem(Shape(M=1), "fp16")
    with closing(CompilePool(launcher.start, 1, 60)) as pool:
        small, large, after = (
            pool.submit("any", problem, {"MIB": size}, compile=False).result(60).reason
            for size in (1, 80, 2)
        )
    assert small == large != after


def test_waiting_for_another_commands_build_of_a_stack_has_a_deadline(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNECAMP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stacks, "_BUILD_TIMEOUT_S", 0.1)
    (tmp_path / "stacks").mkdir()
    with (
        filelock.FileLock(tmp_path / f"stacks/{short_hash(sys.executable, ['triton'])}.lock"),
        pytest.raises(MachineError, match="Another command has been building stack 'next'"),
    ):
        stacks.Stack(requirements=["triton"]).interpreter("next", Progress())


def test_building_a_stack_has_a_deadline(monkeypatch):
    monkeypatch.setattr(stacks.shutil, "which", lambda *_: sys.executable)
    monkeypatch.setattr(stacks, "_BUILD_TIMEOUT_S", 0.2)
    started = time.monotonic()
    with pytest.raises(MachineError, match=r"did not build stack 'next' in 0\.2 s"):
        stacks._uv("next", "-c", "import time; time.sleep(60)")
    assert time.monotonic() - started < 30
