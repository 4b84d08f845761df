import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

RUNNING = Path(__file__).parent / "running"
FILES = [RUNNING / "backend", *sorted(RUNNING.glob("test_*.py"))]
"""The back end's tests share a process, since Inductor takes long to start."""


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_kernels_are_right_under_the_interpreter(file):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file],
        env={**os.environ, "TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert " passed" in result.stdout
