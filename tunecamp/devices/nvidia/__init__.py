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
        # The numbers of processors are those of the H100, A100, A10, L40S, B200 and RTX 5090.
        targets={
            "sm_90": CompileTarget("cuda", 90, 32, 232_448, 132),
            "sm_80": CompileTarget("cuda", 80, 32, 166_912, 108),
            "sm_86": CompileTarget("cuda", 86, 32, 101_376, 72),
            "sm_89": CompileTarget("cuda", 89, 32, 101_376, 142),
            "sm_100": CompileTarget("cuda", 100, 32, 232_448, 148),
            "sm_103": CompileTarget("cuda", 103, 32, 232_448, 148),
            "sm_120": CompileTarget("cuda", 120, 32, 101_376, 170),
        },
        models={
            "sm_90": r"H100|H800|G?H200|H20",
            "sm_80": r"A100|A800|A30",
            "sm_86": r"A2|A10G?|A16|A40|RTX A\d+|RTX 30[5-9]0",
            "sm_89": r"L4|L20|L40S?|RTX 40[5-9]0|Ada",
            "sm_100": r"B100|G?B200",
            "sm_103": r"G?B300",
            "sm_120": r"RTX 50[5-9]0|RTX PRO \d+ Blackwell",
        },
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
