"""What the tests of whole campaigns share."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

PLUGINS = Path(__file__).parent / "plugins"
CPU_FAULTS = (PLUGINS / "cpu_faults.py").read_text(encoding="utf-8")
TUNECAMP = [sys.executable, "-m", "tunecamp"]
SIGKILL = 9
"""Windows has no `signal.SIGKILL`, so a test that had it as a parameter could not be collected."""
SEGFAULT = "an access violation (0xC0000005)" if sys.platform == "win32" else "SIGSEGV"
"""What a worker is said to have died of, if it read a null pointer."""


def write_plugin(path, source=CPU_FAULTS):
    """Writes a plug-in, and beside it the simulated clock that it imports."""
    path.write_text(source, encoding="utf-8")
    shutil.copy(PLUGINS / "simulated_clock.py", path.parent)
    return path


def write_donor(folder, tables, arch="old"):
    for family, table in tables.items():
        path = folder / arch / "triton/test" / family / "DEFAULT.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(table, indent=4) + "\n")
    return folder / arch


def write_campaign(folder, kernels, tables, more=""):
    write_donor(folder, tables)
    path = folder / "trial.toml"
    path.write_text(f'kernels = {json.dumps(str(kernels))}\ndonor = "old"\n{more}')
    return path


def tunecamp(folder, *words, env=None, timeout=400):
    return subprocess.run(
        [*TUNECAMP, *map(str, words)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def answer(folder, *words, code=0, env=None):
    """The JSON document of a command that must exit with `code`."""
    done = tunecamp(folder, *words, "--json", env=env)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def descriptors_in(ptx):
    """The parameters of a kernel that are tensor descriptors, and those that it prefetches."""
    declared = re.findall(r"\.param .*\.b8 (\w+)\[128\]", ptx)
    return declared, re.findall(r"address, (\w+); cvta.* prefetch\.tensormap", ptx)
