"""A GPU that torch drives through `torch.cuda`, as it does both NVIDIA's and AMD's."""

import ctypes
from abc import abstractmethod
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from typing import Any

import torch
import triton

from tunecamp.devices import NoDevice
from tunecamp.devices.common import calibration, cards, timers
from tunecamp.devices.common.device import Call, Device, ToData
from tunecamp.system import SYSTEM


class GpuDevice(Device):
    """Creating one makes it the current GPU of the process, and opens a context on it."""

    spans = timers.SPANS
    error_phrases = ("CUDA error", "HIP error")
    arch_prefix = ""
    """What goes before Triton's name for the architecture to give the name in tables."""

    def __init__(self, index: int) -> None:
        if not torch.cuda.is_available():
            raise NoDevice(f"torch {torch.__version__} sees no GPU")
        if index >= torch.cuda.device_count():
            raise NoDevice(f"torch {torch.__version__} sees no GPU {index}")
        torch.cuda.set_device(index)
        # References must be exact in fp32, and these settings would allow ten-bit mantissas.
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.zeros(1, device="cuda")
        super().__init__(torch.device("cuda", index))

    @abstractmethod
    def runtime(self) -> str:
        """Names the runtime that is loaded, which need not be the one that torch was built with."""

    def uuid(self) -> str:
        """Returns a text that no other device has, by which the sensors find this one."""
        return str(torch.cuda.get_device_properties(self.torch_device).uuid)

    def identify(self) -> dict[str, Any]:
        device = self.torch_device
        properties = torch.cuda.get_device_properties(device)
        target = cards.compile_target(device.index)
        return {
            "runtime": self.runtime(),
            "device": properties.name,
            "arch": f"{self.arch_prefix}{target.arch}",
            "uuid": self.uuid(),
            "memory_bytes": self.memory_bytes(),
            "l2_bytes": self.l2_bytes(),
            "target": asdict(target),
        }

    def launcher_class(self) -> Any:
        launcher_class = triton.runtime.driver.active.launcher_cls
        real_init = launcher_class.__init__

        # A launcher is told the hash of its binary only when it is created, so it is kept then.
        def init(launcher: Any, source: Any, metadata: Any, *args: Any, **kwargs: Any) -> None:
            real_init(launcher, source, metadata, *args, **kwargs)
            launcher.tunecamp_binary = getattr(metadata, "hash", None)

        launcher_class.__init__ = init
        return launcher_class

    def describe_launch(self, launcher: Any, args: Any, kwargs: Any, plain: ToData) -> object:
        # A launcher takes the three sizes of the grid, the stream, the function and then the rest.
        binary = getattr(launcher, "tunecamp_binary", None) or args[4]
        return binary, args[:3], plain(args[5:])

    def memory_bytes(self) -> int:
        return int(torch.cuda.get_device_properties(self.torch_device).total_memory)

    def l2_bytes(self) -> int:
        properties = torch.cuda.get_device_properties(self.torch_device)
        return int(getattr(properties, "L2_cache_size", 2**27))

    def seed(self, seed: int) -> None:
        torch.cuda.manual_seed(seed)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def release_memory(self) -> None:
        """Empties torch's cache once its unused blocks take up a quarter of the GPU's memory.

        The blocks of earlier problems have other sizes, so they only pile up. So does whatever a
        launch allocates while it is captured. That memory lies in the private pool of its graph,
        which torch never reuses and will not free in the middle of a later capture.
        """
        stats = torch.cuda.memory_stats_as_nested_dict()  # The flat `memory_stats` is slower.
        reserved, used = stats["reserved_bytes"]["all"], stats["allocated_bytes"]["all"]
        if reserved["current"] - used["current"] > self.memory_bytes() // 4:
            torch.cuda.empty_cache()

    def profiled(self) -> AbstractContextManager[object]:
        return torch.cuda.profiler.profile()

    def separator(self) -> Call:
        return timers.separator(self.torch_device)

    def separator_us(self, mode: str) -> float:
        return calibration.separator_us(self, mode)

    def peak_flops(self, dtype: str) -> float | None:
        return calibration.peak_flops(self, dtype)

    def peak_bytes_per_s(self) -> float:
        return calibration.peak_bytes_per_s(self)


def loaded_version(library: str, function: str) -> int | None:
    """Asks a library that this process has loaded for its version. None means that this failed.

    `library` is how its file's name begins, apart from the `lib` that it has on Linux.
    """
    with suppress(OSError, AttributeError):
        for path in SYSTEM.loaded_libraries():
            if path.name.lower().removeprefix("lib").startswith(library):
                version = ctypes.c_int()
                if getattr(ctypes.CDLL(str(path)), function)(ctypes.byref(version)) == 0:
                    return version.value
    return None
