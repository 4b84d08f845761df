"""The demo, from a wheel that is installed far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_demo_runs_from_a_wheel_in_any_folder(tmp_path):
    source, environment = tmp_path / "source", tmp_path / "env"
    for name in ("tunecamp", "kernels", "campaigns"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source],
        check=True,
        capture_output=True,
    )
    venv.create(environment)
    site = next(environment.glob("lib/*/site-packages"))
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
        assert {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {
            "tunecamp",
            "tunecamp_aiter",
            "tunecamp_engines",
            "tunecamp_kernels",
        }
    assert len(list(site.glob("tunecamp_kernels/tables/sm_90/triton/conv/*/DEFAULT.json"))) == 9
    # Lends the dependencies. A folder added this way does not bring its editable installs along.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    (folder := tmp_path / "a folder").mkdir()
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "PYTHONPATH": ""}
    command = [environment / "bin/python", "-m", "tunecamp", "run", "--json"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["arch"], result["audit"]["ok"], result["audit"]["entries"]) == (
        "cpu-interpreter",
        True,
        7,
    )
    assert result["statuses"].keys() == {"ok"}
    assert "Against torch: not measured" not in (folder / result["report"]).read_text()
    assert "<svg" in (folder / result["html"]).read_text()
    assert "predict nothing about a GPU" in (folder / result["report"]).read_text()
