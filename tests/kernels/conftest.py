"""The tests in `running/` execute kernels: on a GPU, or under Triton's interpreter.

Triton reads TRITON_INTERPRET when kernels are imported, so one process cannot both compile and
interpret them. `test_interpreter.py` therefore runs that folder in processes of its own.
"""

import os

import pytest
import torch

from tunecamp.worker.interpreter_fix import fix_interpreter

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
collect_ignore = [] if INTERPRETING or torch.cuda.is_available() else ["running"]


@pytest.fixture(scope="session")
def device():
    if not (INTERPRETING or torch.cuda.is_available()):
        pytest.skip("needs a GPU, or TRITON_INTERPRET=1")
    fix_interpreter()
    return torch.device("cpu" if INTERPRETING else "cuda")
