"""The backend for Triton's interpreter, which runs kernels on the CPU and compiles nothing."""

import os

from tunecamp.devices import Backend, Traits


class InterpreterBackend(Backend):
    name = "cpu"
    traits = Traits(
        real_times=False,
        refused_dtypes=("bf16",),
        most_flops=2e8,
        most_bytes=2**25,
        modes=("eager",),
        environment={"TRITON_INTERPRET": "1"},
    )
    device_class = f"{__name__}.device:InterpreterDevice"


def is_interpreting() -> bool:
    """Whether Triton interprets kernels in this process. Asking does not import Triton."""
    return bool(os.environ.get("TRITON_INTERPRET"))


BACKEND = InterpreterBackend()
