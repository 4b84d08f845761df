"""The backend for AMD's GPUs."""

from typing import Any

from tunecamp.devices import NONE_VISIBLE, Backend, CompileTarget, Traits
from tunecamp.devices.amd import amdgcn
from tunecamp.system import SYSTEM


class AmdBackend(Backend):
    name = "hip"
    traits = Traits(
        options=("waves_per_eu", "kpack", "matrix_instr_nonkdim"),
        targets={
            "gfx942": CompileTarget("hip", "gfx942", 64, 65_536, 304),
            "gfx950": CompileTarget("hip", "gfx950", 64, 163_840, 256),
            "gfx90a": CompileTarget("hip", "gfx90a", 64, 65_536, 104),
            "gfx1100": CompileTarget("hip", "gfx1100", 32, 65_536, 48),
            "gfx1101": CompileTarget("hip", "gfx1101", 32, 65_536, 30),
            "gfx1201": CompileTarget("hip", "gfx1201", 32, 65_536, 32),
        },
        models={
            "gfx942": r"MI300[AX]?|MI308X|MI325X?",
            "gfx950": r"MI35[05]X?",
            "gfx90a": r"MI210|MI250X?",
            "gfx1100": r"RX 7900|W7[89]00",
            "gfx1101": r"RX 7[78]00 XT|W7700",
            "gfx1201": r"RX 9070|R9700",
        },
        hiding_environment={"HIP_VISIBLE_DEVICES": NONE_VISIBLE},
    )
    vendor = "AMD"
    by_index = True
    device_class = f"{__name__}.device:AmdDevice"
    sensors_class = f"{__name__}.sensors:AmdSmiSensors"
    sensor_library = "amdsmi" if SYSTEM.is_linux else ""
    read_listing = staticmethod(amdgcn.read)

    def is_installed(self) -> bool:
        import torch

        return bool(torch.version.hip)

    def build_launcher(self, kernel: Any) -> None:
        """Up to Triton 3.6, each signature needs a C stub, which takes as long as a compile."""
        from triton.backends.amd.driver import HIPLauncher

        HIPLauncher(kernel.src, kernel.metadata)

    def disassemble(self, kernel: Any) -> tuple[str, str]:
        """Returns the assembly twice, because its own metadata lists the resources."""
        return kernel.asm["amdgcn"], kernel.asm["amdgcn"]


BACKEND = AmdBackend()
