import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PLUGINS

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def wheels():
    wheels = Path(os.environ.get("TUNECAMP_TEST_ENGINES") or ROOT / "build/engines")
    if not all(any(wheels.glob(f"{engine}-*.whl")) for engine in ("sglang", "vllm")):
        pytest.skip(f"{wheels} lacks the wheels of SGLang and vLLM, which `make engines` downloads")
    return wheels


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory, wheels):
    """A folder with both engines' real kernels, launchers, loaders and tables, among stand-ins.

    Under the interpreter, their times are simulated.
    """
    folder = tmp_path_factory.mktemp("engines")
    unpack = [sys.executable, ROOT / "benchmarks/engine_stand_ins.py", wheels, folder]
    subprocess.run(unpack, check=True)
    shutil.copy(PLUGINS / "simulated_clock.py", folder)
    for package in folder.glob("*/__init__.py"):
        package.write_text(f"import simulated_clock\n{package.read_text()}")
    return folder


@pytest.fixture(scope="session")
def with_engines(unpacked):
    """The environment variables of a process that can import the engines."""
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    path = os.pathsep.join(filter(None, [str(unpacked), *inherited]))
    # The engines put `torch.compile` on helpers that are never called here, which takes seconds.
    return {"PYTHONPATH": path, "TORCHDYNAMO_DISABLE": "1"}
