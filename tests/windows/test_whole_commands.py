"""Whole commands with real workers, for a user whose folders have spaces and accents."""

import json
import os
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import psutil
import pytest

from support import PLUGINS, TUNECAMP, alive, answer, tunecamp, wait_until
from tunecamp.runners.launcher import Launcher
from tunecamp.runners.pool import CompilePool
from tunecamp.runners.reaper import Reaper
from tunecamp.shapes import Problem, Shape
from tunecamp.worker.messages import TARGETS

pytestmark = [pytest.mark.slow, pytest.mark.windows]

TESTS = Path(__file__).parents[1]
NAME = "Zoë Dvořák"
"""The second word cannot be written in the code page of Western Europe."""


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / NAME
    (folder / "temp").mkdir(parents=True)
    monkeypatch.setenv("USERPROFILE", str(folder))
    monkeypatch.setenv("TEMP", str(folder / "temp"))
    for name in ("TMPDIR", "TRITON_HOME", "TRITON_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    return folder


def stored_rows(records):
    """The rows in the journal, and those that the end of a stage has moved out of it."""
    found = set()
    with suppress(FileNotFoundError, PermissionError):
        lines = (records / "journal.jsonl").read_bytes().split(b"\n")[:-1]
        found |= {(row["number"], row["at"]) for row in map(json.loads, lines)}
    with suppress(FileNotFoundError, PermissionError):
        rows = pd.read_parquet(records / "measurements.parquet")
        found |= set(zip(rows.number, rows["at"], strict=True))
    return found


def test_the_demo_keeps_a_second_run_out_and_resumes_after_it_is_killed(home):
    records = home / "mes résultats"
    words = ("run", "--device", "cpu", "--records", str(records))
    with subprocess.Popen([*TUNECAMP, *words], cwd=home) as first:
        try:
            wait_until(lambda: first.poll() is not None or len(stored_rows(records)) >= 3, 300)
            # The run is held in its sweep, so that it is not killed while it starts a process,
            # which Wine would leave half made. The process that was started is only a launcher.
            for interpreter in psutil.Process(first.pid).children():
                interpreter.suspend()
            second = answer(home, *words, code=3)
            assert first.poll() is None
            family = psutil.Process(first.pid).children(recursive=True)
        finally:
            first.kill()
    assert second["error"] == f"{records}: another tunecamp command is writing these records."
    wait_until(lambda: not any(alive(process.pid) for process in family), 30)
    assert family and not list(home.glob("temp/tunecamp-*/"))

    kept = stored_rows(records)
    result = answer(home, *words)
    assert (result["audit"]["ok"], result["audit"]["entries"]) == (True, 7)
    assert result["statuses"].keys() == {"ok"}
    assert kept and kept < stored_rows(records)
    rows = pd.read_parquet(records / "measurements.parquet")
    assert not rows.duplicated(["stage", "family", "problem", "config", "repeat", "serial"]).any()
    assert "<svg" in Path(result["html"]).read_text(encoding="utf-8")
    # A reviewer on another system must find the same bytes under the same paths.
    manifest = (records / "tables/manifest.json").read_bytes()
    assert b"\r" not in manifest
    assert not any("\\" in table["path"] for table in json.loads(manifest)["tables"].values())


def test_a_captured_call_is_tuned_and_then_served(home, monkeypatch):
    library = TESTS / "adapters/autotune/library"
    monkeypatch.setenv("PYTHONPATH", str(library))
    command = ("--device", "cpu", "--", sys.executable, library / "small.py")
    captured = tunecamp(home, "capture", "--json", "--no-shapes", *command)
    assert captured.returncode == 0, captured.stderr
    (key,) = json.loads(captured.stdout)["keys"]
    assert (key["kernel"], key["problem"]) == ("toylib.ops.scale_kernel", None)

    with (home / "calls/campaign.toml").open("a") as file:
        file.write("\n[timing]\nrounds = 2\nmax_rounds = 2\n")
    assert answer(home, "run", "calls/campaign.toml", "--device", "cpu")["audit"]["ok"]

    served = tunecamp(
        home, "exec", "--tables", "records/calls/tables", "--on-miss", "error", *command
    )
    assert served.returncode == 0 and "Warning" not in served.stderr, served.stderr


@pytest.mark.parametrize(("target", "binary"), [("gfx1101", "hsaco"), ("sm_90", "cubin")])
def test_a_compile_worker_sees_no_gpu_and_fills_the_cache(home, monkeypatch, target, binary):
    # NVIDIA's assembler cannot open a path that the code page cannot spell.
    (temp := home.with_name("Zoë")).mkdir()
    monkeypatch.setenv("TEMP", str(temp))
    # A child shows the environment as Windows has it, which `os.environ` does not.
    (plugin := home / "kernels.py").write_text(
        "import subprocess\n"
        "print(__file__, flush=True)\n"
        "subprocess.run('set CUDA_VISIBLE&set HIP_VISIBLE', shell=True)\n"
        + (PLUGINS / "triton_faults.py").read_text()
    )
    with closing(Reaper()) as reaper, closing(Launcher(sys.executable, os.environ, reaper)) as it:
        worker, kernels = it.start(), {"module": "mine", "path": str(plugin)}
        worker.call("start", 300, role="compile", kernels=kernels, target=asdict(TARGETS[target]))
        with closing(CompilePool(lambda: worker, 1, 300)) as pool:
            trial = ("add", Problem(Shape(M=1024), "fp16"), {"BLOCK": 128, "FAULT": "none"})
            assert pool.submit(*trial, compile=True).result() is None
        log = next(reaper.scratch.glob("*.log")).read_text(encoding="utf-8")
    assert list(home.glob(f".triton/cache/*/add.{binary}"))
    assert str(plugin) in log
    assert "CUDA_VISIBLE_DEVICES=-1" in log and "HIP_VISIBLE_DEVICES=-1" in log
