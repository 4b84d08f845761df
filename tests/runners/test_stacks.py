import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from simulation import Notes
from support import PLUGINS
from tunecamp.adapters import Kernels
from tunecamp.errors import InputError, MachineError
from tunecamp.progress import Progress
from tunecamp.runners.local import LocalRunner, RunnerSettings
from tunecamp.runners.machine import DeviceLock, LocalMachine
from tunecamp.runners.process import WorkerError
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Timing
from tunecamp.store.redact import without_paths

KERNELS = Kernels.locate(str(PLUGINS / "cpu_faults.py"), Path())


def open_stack(stack):
    with LocalMachine(RunnerSettings(KERNELS, "cpu", Timing(), []), Progress()) as machine:
        return machine.open({"other": stack})["other"].identity


@pytest.mark.slow
def test_a_stack_sees_tunecamp_but_none_of_the_coordinators_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(pytest.__file__).parent.parent))
    venv.create(tmp_path / "bare")
    with pytest.raises(InputError, match=r"'other' failed to start: .*No module named 'torch'"):
        open_stack(Stack(python=str(tmp_path / "bare/bin/python")))


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/false"])
@pytest.mark.slow
def test_an_interpreter_that_cannot_run_is_refused(python):
    with pytest.raises(InputError, match="'other' failed to start"):
        open_stack(Stack(python=python))


@pytest.mark.slow
def test_uv_builds_a_list_of_requirements_once(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "pebble-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("pebble.py", "SIZE = 3\n")
        wheel.writestr(
            "pebble-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: pebble\nVersion: 1.0\n"
        )
        wheel.writestr(
            "pebble-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("pebble-1.0.dist-info/RECORD", "")
    for name, value in {
        "TUNECAMP_CACHE_DIR": tmp_path / "c",
        "UV_CACHE_DIR": tmp_path / "uv",
        "UV_OFFLINE": 1,
    }.items():
        monkeypatch.setenv(name, str(value))
    local, notes = ["--no-index", f"--find-links {tmp_path}"], Notes()
    stack = Stack(requirements=[*local, "pebble==1.0"])
    python = stack.interpreter("built", notes)
    assert subprocess.check_output([python, "-c", "import pebble; print(pebble.SIZE)"]) == b"3\n"
    assert stack.interpreter("built", notes) == python
    assert notes.said.count("Building stack 'built'") == 1
    for _ in range(2):  # A failed build is not cached as a good one.
        with pytest.raises(InputError, match="uv could not build stack 'broken'"):
            Stack(requirements=[*local, "pebble==2.0"]).interpreter("broken", notes)


@pytest.mark.slow
def test_one_campaign_holds_a_device_and_a_dead_one_lets_go(tmp_path):
    card = f"test-{abs(hash(tmp_path))}"
    code = "from tunecamp.runners.machine import DeviceLock\n"
    code += f"lock = DeviceLock({card!r}); lock.acquire_or_raise(0); print(); input()"
    lock = DeviceLock(card)
    with subprocess.Popen([sys.executable, "-u", "-c", code], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(MachineError, match="Another campaign has been timing"):
            lock.acquire_or_raise(0.1)
        holder.kill()
    assert lock.acquire(5)
    lock.release()
    lock._path.unlink(missing_ok=True)


class ScriptedLauncher:
    """Stands for workers on a runtime that refuses some ways of timing."""

    forks, phases = False, None

    def __init__(self, refused):
        self.refused, self.started = refused, 0

    def start(self):
        self.started += 1
        return self

    def call(self, method, timeout_s, mode=None, **arguments):
        if mode in self.refused:
            raise WorkerError("RuntimeError", f"no {mode} in /home/someone/torch/graphs.py")
        answers = {"start": "sha", "resolution": 2.0, "separator_time": 0.8, "peak_bytes_per_s": 1}
        return answers[method]

    def kill(self):
        pass


def instrument(launcher, mode="auto"):
    settings = RunnerSettings(KERNELS, "0", Timing(mode=mode), [])
    return LocalRunner("main", launcher, settings, lambda runner: None, Progress()).instrument


@pytest.mark.parametrize(
    ("refused", "mode"), [([], "graph"), (["graph"], "spin"), (["graph", "spin"], "eager")]
)
def test_the_first_timing_mode_that_works_is_taken_each_in_a_new_process(refused, mode):
    launcher = ScriptedLauncher(refused)
    found = instrument(launcher)
    assert (found.mode, launcher.started) == (mode, len(refused) + 1)
    assert found.refused_modes == {each: f"no {each} in graphs.py" for each in refused}


def test_a_mode_that_was_asked_for_has_no_fallback():
    with pytest.raises(MachineError, match="cannot time on this device"):
        instrument(ScriptedLauncher(["spin"]), "spin")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("at /home/someone/k/conv.py:12 and '/tmp/a/b.ptx'", "at conv.py:12 and 'b.ptx'"),
        (r"in C:\Users\Some One\k\conv.py, line 3", "in conv.py, line 3"),
        (r"'C:\\Users\\someone\\conv.py'", "'conv.py'"),
        ("see https://example.org/a/b.html", "see https://example.org/a/b.html"),
        ("gcc -I/opt/env/include -L/home/o'brien/x y/lib", "gcc -Iinclude -Llib"),
        ("'/home/o'brien' in torchinductor_obrien", "'~' in torchinductor_USER"),
        ("x = a / b + c/d/e // 2", "x = a / b + c/d/e // 2"),
    ],
)
def test_messages_in_records_lose_their_folders(text, kept, monkeypatch):
    monkeypatch.setenv("HOME", "/home/o'brien")
    monkeypatch.setenv("LOGNAME", "obrien")
    assert without_paths(text) == kept
