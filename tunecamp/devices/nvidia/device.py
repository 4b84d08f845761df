"""An open NVIDIA GPU."""

import torch

from tunecamp.devices.common.gpu import GpuDevice, loaded_version


class NvidiaDevice(GpuDevice):
    """An NVIDIA GPU."""

    arch_prefix = "sm_"
    compile_errors = ("PTXASError",)

    def runtime(self) -> str:
        if (version := loaded_version("cudart", "cudaRuntimeGetVersion")) is None:
            return f"CUDA {torch.version.cuda} (as built)"
        return f"CUDA {version // 1000}.{version % 1000 // 10}"
