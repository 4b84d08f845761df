"""The commands of docs/install.md, run by pip on tiny stand-ins for every distribution."""

import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"][
    "dependencies"
]
COMMANDS = dict(
    re.findall(r"^\| (.+?) \| `(pip .+?)`", (ROOT / "docs/install.md").read_text("utf-8"), re.M)
)
ROCM = ("2.13.0+rocm7.1", "triton-rocm", "3.7.1")
WINDOWS_ROCM = ("2.9.0a0+rocmsdk20251116", "triton-windows", "3.6.0.post25")
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
ON_WINDOWS = pytest.mark.windows


def write_wheel(folder, name, version, requires=()):
    """Every Triton has the same file, which says whose it is."""
    stem, folder_name = (
        f"{name.replace('-', '_')}-{version}",
        "triton" if "triton" in name else name,
    )
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files = {
        f"{folder_name}/__init__.py": f"{name} {version}",
        f"{stem}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/RECORD": "",
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


def after(folder, command, torch, triton_name=None, triton=None):
    """Runs the command where this torch and Triton are installed. Returns those that are then."""
    venv.create(folder / "env")
    paths = sysconfig.get_paths("venv", vars=dict.fromkeys(("base", "platbase"), folder / "env"))
    site = Path(paths["purelib"])
    own = [write_wheel(folder, triton_name, triton)] if triton else []
    requires = [f"{triton_name}=={triton}; platform_system == 'Linux'"] if triton else []
    for path in (*own, write_wheel(folder, "torch", torch, requires)):
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(site)

    (index := folder / "index").mkdir()
    wanted = list(map(Requirement, DEPENDENCIES))
    for each in wanted:
        write_wheel(index, each.name, "99")
    project = write_wheel(folder, "tunecamp", "0.1", DEPENDENCIES)
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", folder / "env"]
    for step in command.split(" && "):
        words = [project if word == "." else word for word in step.split()[1:]]
        done = subprocess.run(
            [*pip, *words, "--no-index", "--find-links", index, "--no-compile"],
            cwd=ROOT,
            env={**os.environ, "PIP_CONFIG_FILE": os.devnull, "PYTHONPATH": ""},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
    assert all((site / each.name).is_dir() for each in wanted if not each.marker)
    assert (site / "tunecamp").is_dir()
    return tuple((site / name / "__init__.py").read_text() for name in ("torch", "triton"))


def test_the_list_without_torch_has_every_other_dependency():
    lines = (ROOT / "requirements-no-torch.txt").read_text("utf-8").splitlines()
    others = [each for each in DEPENDENCIES if not each.startswith(("torch", "triton"))]
    assert [line for line in lines if not line.startswith("#")] == others


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "torch", "triton_name", "triton"),
    [
        pytest.param("Linux, NVIDIA", "2.8.0", "triton", "3.4.0", marks=ON_LINUX),
        pytest.param("Linux, ROCm", *ROCM, marks=ON_LINUX),
        pytest.param("Windows, ROCm", *WINDOWS_ROCM, marks=ON_WINDOWS),
        pytest.param(
            "Windows, NVIDIA", "2.8.0+cu128", "triton-windows", "3.4.0.post21", marks=ON_WINDOWS
        ),
    ],
)
def test_a_users_builds_are_left_alone(tmp_path, platform, torch, triton_name, triton):
    found = after(tmp_path, COMMANDS[platform], torch, triton_name, triton)
    assert found == (f"torch {torch}", f"{triton_name} {triton}")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="Triton has no wheels here")
def test_a_torch_that_brings_no_triton_gets_this_systems(tmp_path):
    triton = "triton-windows 99" if sys.platform == "win32" else "triton 99"
    assert after(tmp_path, COMMANDS["No GPU"], "2.13.0+cpu") == ("torch 2.13.0+cpu", triton)


@pytest.mark.slow
@ON_LINUX
def test_rocm_needs_its_own_command_because_the_plain_one_overwrites_its_triton(tmp_path):
    assert after(tmp_path, COMMANDS["No GPU"], *ROCM)[1] == "triton 99"
