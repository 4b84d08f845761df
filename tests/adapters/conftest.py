import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def try_configs():
    """A function that checks each (family, shape, layout, config), and returns the results."""

    def run(kernels, where, launches, dtype="fp16"):
        asked = [
            (family, {"shape": dict(shape), "dtype": dtype, "layout": layout}, config)
            for family, shape, layout, config in launches
        ]
        env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("try_configs.py"), str(kernels), where],
            input=json.dumps(asked),
            env={**env, "TRITON_INTERPRET": "1"} if where == "cpu" else env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def quick_settings():
    """Campaign settings under which the interpreter finishes in seconds."""
    return (
        "[search]\nfinalists = 1\nsample = 2\nrefine_steps = 0\n"
        "[timing]\nrounds = 2\nmax_rounds = 2\n"
        '[rule]\ncontrols = 2\nrepeats = 2\nfallback = "inherit"\n'
    )
