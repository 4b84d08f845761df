"""Opens a worker's device, and describes the software of its stack."""

import importlib.metadata
import platform
from pathlib import Path

import torch
import triton

from tunecamp.devices import Backend, NoDevice, backends
from tunecamp.devices.common.device import Device
from tunecamp.worker.messages import Message


def open_device(name: str) -> tuple[Backend, Device]:
    """Opens the device that a value of `--device` names. Raises NoDevice if it is not there."""
    if name in backends():
        return backends()[name], backends()[name].open(0)
    for backend in backends().values():
        if backend.by_index and backend.is_installed():
            return backend, backend.open(int(name))
    raise NoDevice(f"torch {torch.__version__} sees no GPU")


def software() -> Message:
    """Returns the fields of `Identity` that describe the stack."""
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "triton_distribution": _triton_distribution(),
        "os": f"{platform.system()} {platform.release()}",
    }


def _triton_distribution() -> str:
    """Names the distribution that installed Triton, such as `triton-windows`, and its version."""
    site = Path(triton.__file__).parent.parent
    for record in sorted(site.glob("*triton*.dist-info")):
        distribution = importlib.metadata.Distribution.at(record)
        if "triton/__init__.py" in (distribution.read_text("RECORD") or ""):
            return f"{distribution.name} {distribution.version}"
    return "not installed from a wheel"
