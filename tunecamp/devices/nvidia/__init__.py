"""The backend for NVIDIA's GPUs."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tunecamp.devices import NONE_VISIBLE, Backend, CompileTarget, Traits
from tunecamp.devices.nvidia import sass
from tunecamp.devices.nvidia.counters import NsightCompute


class NvidiaBackend(Backend):
    name = "cuda"
    traits = Traits(
        grid_limits=(2**31 - 1, 65_535, 65_535),
        options=("maxnreg",),
        targets={"sm_90": CompileTarget("cuda", 90, 32, 232_448, 132)},
        hiding_environment={"CUDA_VISIBLE_DEVICES": NONE_VISIBLE},
        # Without this, asking whether there is a GPU starts CUDA, which no child could then use.
        fork_environment={"PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
    )
    vendor = "NVIDIA"
    by_index = True
    device_class = f"{__name__}.device:NvidiaDevice"
    sensors_class = f"{__name__}.sensors:NvmlSensors"
    sensor_library = "nvidia-ml-py"
    profiler = NsightCompute
    read_listing = staticmethod(sass.read)

    def is_installed(self) -> bool:
        import torch

        return bool(torch.version.cuda) and not torch.version.hip

    def build_driver(self) -> None:
        from triton.backends.nvidia.driver import CudaUtils

        CudaUtils()

    def build_launcher(self, kernel: Any) -> None:
        """Up to Triton 3.6, each signature needs a C stub, which takes as long as a compile."""
        from triton.backends.nvidia.driver import CudaLauncher

        CudaLauncher(kernel.src, kernel.metadata)

    def disassemble(self, kernel: Any) -> tuple[str, str]:
        """Reads the cubin, because PTX does not show registers, spills or the real instructions."""
        import triton

        with tempfile.TemporaryDirectory() as folder:
            cubin = Path(folder) / "kernel.cubin"
            cubin.write_bytes(kernel.asm["cubin"])
            tools = triton.knobs.nvidia
            assembly = _output(tools.nvdisasm.path, "--print-code", str(cubin))
            return assembly, _output(tools.cuobjdump.path, "--dump-resource-usage", str(cubin))


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


BACKEND = NvidiaBackend()
