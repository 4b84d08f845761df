"""An open AMD GPU."""

import torch

from tunecamp.devices.common.gpu import GpuDevice, loaded_version


class AmdDevice(GpuDevice):
    """An AMD GPU, which a ROCm build of torch drives through `torch.cuda`."""

    def runtime(self) -> str:
        if (version := loaded_version("libamdhip64", "hipRuntimeGetVersion")) is None:
            return f"HIP {torch.version.hip} (as built)"
        return f"HIP {version // 10**7}.{version // 10**5 % 100}.{version % 10**5}"

    def l2_bytes(self) -> int:
        """AMD's runtime reports only the L2 cache, and up to 256 MiB of cache lie behind that."""
        return max(super().l2_bytes(), 2**28)
