"""Reads the sensors of an NVIDIA card through NVML."""

import importlib

from tunecamp.devices.sensors import POWER_CAP, Sensed, Sensors, count_others, or_none

_NVML_THROTTLES = {
    0x04: POWER_CAP,
    0x08: "hardware_slowdown",
    0x20: "thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}


class NvmlSensors(Sensors):
    def __init__(self, uuid: str) -> None:
        self._nvml = nvml = importlib.import_module("pynvml")
        nvml.nvmlInit()
        self._card = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        self.driver = str(nvml.nvmlSystemGetDriverVersion())

    def sense(self, own_processes: int) -> Sensed:
        nvml, card = self._nvml, self._card
        reasons = or_none(lambda: nvml.nvmlDeviceGetCurrentClocksEventReasons(card))
        if reasons is None:  # Older drivers have only this other name, which CUDA 14 is to drop.
            reasons = or_none(lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(card)) or 0
        processes = or_none(lambda: nvml.nvmlDeviceGetComputeRunningProcesses(card))
        return Sensed(
            clock_mhz=or_none(lambda: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM)),
            throttle=[name for bit, name in _NVML_THROTTLES.items() if reasons & bit],
            other_processes=count_others(processes, own_processes),
            utilisation=or_none(lambda: nvml.nvmlDeviceGetUtilizationRates(card).gpu),
        )
