"""Reads the sensors of an AMD card through AMD SMI."""

import importlib
import re
from typing import Any

from tunecamp.devices.sensors import POWER_CAP, Sensed, Sensors, count_others, or_none

_UNSPECIFIED = "unspecified"
_AMD_POWER_LIMITS = 0xF  # These are the bits of the four power limits of the package.


class AmdSmiSensors(Sensors):
    def __init__(self, uuid: str) -> None:
        self._smi = smi = importlib.import_module("amdsmi")
        smi.amdsmi_init()
        cards = smi.amdsmi_get_processor_handles()
        self._card = _find(smi, cards, uuid) if len(cards) > 1 else cards[0]
        version = or_none(lambda: smi.amdsmi_get_gpu_driver_info(self._card)["driver_version"])
        self.driver = str(version or "unknown")

    def sense(self, own_processes: int) -> Sensed:
        smi, card = self._smi, self._card
        status = or_none(lambda: smi.amdsmi_get_gpu_metrics_info(card)["indep_throttle_status"])
        mhz = or_none(lambda: int(smi.amdsmi_get_clock_info(card, smi.AmdSmiClkType.GFX)["clk"]))
        processes = or_none(lambda: smi.amdsmi_get_gpu_process_list(card))
        busy = or_none(lambda: int(smi.amdsmi_get_gpu_activity(card)["gfx_activity"]))
        return Sensed(mhz, _amd_throttles(status), count_others(processes, own_processes), busy)


def _find(smi: Any, cards: list[Any], uuid: str) -> Any:
    """Finds the card or partition that `AmdDevice.uuid` names, and raises if there is none."""
    if place := re.fullmatch(r".*#(\d+)@(.*)", uuid):
        address = smi.amdsmi_get_gpu_device_bdf
        there = [card for card in cards if address(card).lower().startswith(f"{place[2]}.")]
        return sorted(there, key=address)[int(place[1])]
    # The bytes of HIP's UUID spell out a serial number. AMD SMI has the same number for a partition
    # only as its `hip_uuid`, which is missing before ROCm 6.4.
    serial = bytes.fromhex(uuid.replace("-", "")).decode().lower()

    def serials(card: Any) -> list[str | None]:
        return [
            or_none(lambda: smi.amdsmi_get_gpu_enumeration_info(card)["hip_uuid"]),
            or_none(lambda: smi.amdsmi_get_gpu_asic_info(card)["asic_serial"]),
        ]

    return next(c for c in cards if any(str(s).lower().endswith(serial) for s in serials(c)))


def _amd_throttles(status: object) -> list[str]:
    """Names the reasons for throttling.

    amdsmi gives a bit for each reason, or "N/A". Version 7.0 says only whether there is any reason.
    """
    if not isinstance(status, int) or not status:
        return []
    return [POWER_CAP if status is not True and status & _AMD_POWER_LIMITS else _UNSPECIFIED]
