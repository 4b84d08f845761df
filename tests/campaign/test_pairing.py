"""Whether a torch and a Triton belong together, on packages that are laid out as pip does it."""

import os
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tunecamp.campaign.doctor import _INVENTORY
from tunecamp.campaign.pairing import OLDEST_TRITON, pairing_faults
from tunecamp.stack_program import ask_stack

HERE, ELSEWHERE = 'python_version >= "3"', 'platform_system == "Plan 9"'


def install(site, name, version, files, requires=()):
    record = site / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(parents=True)
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    (record / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *lines]))
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(text.encode())
    (record / "RECORD").write_text("".join(f"{p},sha256=x,{len(t)}\n" for p, t in files.items()))


def install_torch(site, requires, runtime):
    files = {
        "torch/__init__.py": "raise SystemExit('torch must not be imported')",
        "torch/version.py": f"__version__ = '2.11.0'\ncuda = hip = None\n{runtime} = '7.2'",
    }
    install(site, "torch", "2.11.0", files, ["filelock", "tritonclient==1.0", *requires])


def install_triton(site, name, version, backends=("amd", "nvidia")):
    files = {f"triton/backends/{backend}/compiler.py": "" for backend in backends}
    files["triton/__init__.py"] = f"__version__ = '{version.partition('+')[0][:5]}'"
    install(site, name, version, {**files, "triton/_C/libtriton.so": name})


def faults(*sites):
    """The path holds only the standard library and these folders."""
    program = (
        "sys.path[:] = [*sys.argv[2:], *(p for p in sys.path if 'site-packages' not in p)]; "
        "import runpy; runpy.run_path(sys.argv[1])['installed']()"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    arguments = _INVENTORY, *map(str, sites)
    found = ask_stack(sys.executable, environment, program, *arguments, timeout_s=60)
    return [" ".join(fault) for fault in pairing_faults(found)]


@pytest.mark.parametrize(
    ("requires", "runtime", "triton"),
    [
        ([f"triton==3.6.0; {HERE}"], "cuda", ("triton", "3.6.0")),
        ([f"triton-rocm~=3.8.0; {HERE}"], "hip", ("triton_rocm", "3.8.1")),
        (["triton==3.4.0+rocm7.1.0.gitf9e5bf54"], "hip", ("triton", "3.4.0+rocm7.1.0.gitf9e5bf54")),
        ([f"triton==3.6.0; {ELSEWHERE}"], "hip", ("triton-windows", "3.6.0.post25")),
        ([], "nothing", ("triton", "3.9.0")),
    ],
)
def test_a_pair_that_belongs_together_has_no_fault(tmp_path, requires, runtime, triton):
    install_torch(tmp_path, requires, runtime)
    install_triton(tmp_path, *triton)
    assert faults(tmp_path) == []


@pytest.mark.parametrize(
    ("requires", "tritons", "fault", "remedy"),
    [
        (
            "triton==3.6.0",
            [("triton", "3.9.0")],
            "torch 2.11.0 requires triton==3.6.0, and the stack has triton 3.9.0.",
            '`pip uninstall triton`, and then `pip install "triton==3.6.0"`',
        ),
        (
            "triton-rocm==3.6.0",
            [("triton", "3.6.0")],
            "requires triton-rocm==3.6.0, and the stack has triton 3.6.0.",
            '`pip install "triton-rocm==3.6.0"` with the package index that torch came from',
        ),
        (
            "triton==3.4.0+rocm7.1.0",
            [("triton", "3.4.0")],
            "requires triton==3.4.0+rocm7.1.0, and the stack has triton 3.4.0.",
            '`pip install "triton==3.4.0+rocm7.1.0"`',
        ),
        (
            "pytorch-triton-rocm==3.5.0",
            [("pytorch-triton-rocm", "3.5.0"), ("triton", "3.5.0")],
            "into the same folder, and triton 3.5.0 has overwritten the rest.",
            '`pip uninstall pytorch-triton-rocm triton`, and then `pip install "pytorch-',
        ),
        (
            f"triton==3.6.0; {ELSEWHERE}",
            [("triton-windows", "3.7.1.post27")],
            "goes with Triton 3.6, and the stack has 3.7.1.",
            "`pip uninstall triton-windows`, and then install one build of Triton 3.6 for this",
        ),
        ("triton-rocm==3.6.0", [], "has no Triton", 'Run `pip install "triton-rocm==3.6.0"`'),
        ("triton==3.2.0", [("triton", "3.2.0")], "3.2.0 is too old", "install a newer torch"),
        ("triton==3.2.0", [("triton", "3.4.0")], "requires triton==3.2.0", "a newer torch"),
        ("triton==3.6.0", [("triton", "3.6.0", ["nvidia"])], "for AMD's GPUs", "that has one"),
    ],
)
def test_each_fault_is_named_with_its_remedy(tmp_path, requires, tritons, fault, remedy):
    install_torch(tmp_path, [requires], "hip")
    for triton in tritons:
        install_triton(tmp_path, *triton)
    (found,) = faults(tmp_path)
    assert fault in found and remedy in found


def test_the_triton_that_would_be_imported_is_judged_even_if_no_wheel_installed_it(tmp_path):
    install_torch(tmp_path / "site", ["triton==3.6.0"], "cuda")
    install_triton(tmp_path / "site", "triton", "3.6.0")
    install_triton(tmp_path / "first", "triton", "3.8.0")
    (tmp_path / "first/triton-3.8.0.dist-info/RECORD").unlink()
    assert faults(tmp_path / "site", tmp_path / "first") == []
    assert "3.6, and the stack has 3.8.0" in faults(tmp_path / "first", tmp_path / "site")[0]


def test_a_triton_whose_files_went_with_another_is_to_be_uninstalled_first(tmp_path):
    install_torch(tmp_path, ["triton-rocm==3.6.0"], "hip")
    install_triton(tmp_path, "triton-rocm", "3.6.0")
    (tmp_path / "triton/__init__.py").unlink()
    (found,) = faults(tmp_path)
    assert "has no Triton" in found and "`pip uninstall triton-rocm`, and then" in found


def test_the_oldest_triton_is_the_one_that_the_package_admits():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    listed = map(Requirement, project["project"]["dependencies"])
    (triton,) = (each for each in listed if each.name == "triton")
    assert ">={}.{}".format(*OLDEST_TRITON) in map(str, triton.specifier)
