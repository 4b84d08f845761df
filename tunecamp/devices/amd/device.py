"""An open AMD GPU."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tunecamp.devices.amd.spans import checked
from tunecamp.devices.common import timers
from tunecamp.devices.common.gpu import GpuDevice, loaded_version


class AmdDevice(GpuDevice):
    """An AMD GPU, which a ROCm build of torch drives through `torch.cuda`."""

    spans = checked(timers.SPANS)

    def runtime(self) -> str:
        if (version := loaded_version("amdhip64", "hipRuntimeGetVersion")) is None:
            return f"HIP {torch.version.hip} (as built)"
        return f"HIP {version // 10**7}.{version // 10**5 % 100}.{version % 10**5}"

    def uuid(self) -> str:
        """HIP's UUID if that tells this device from all others, and otherwise where the device is.

        A card with no serial number has a null UUID, and the partitions of one card may share
        theirs. Such a device is named `HOST#N@ADDRESS`, where N counts the earlier devices at the
        same PCI address.
        """
        cards = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
        index, uuids = self.torch_device.index, [str(getattr(c, "uuid", "")) for c in cards]
        if uuids.count(uuids[index]) == 1 and not _is_null(uuids[index]):
            return uuids[index]
        addresses = [_pci_address(card) for card in cards]
        return f"{platform.node()}#{addresses[:index].count(addresses[index])}@{addresses[index]}"

    @contextmanager
    def for_references(self) -> Iterator[None]:
        """Has torch use its own convolutions, because MIOpen's fail in fp32 on several Radeons."""
        enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = enabled

    def l2_bytes(self) -> int:
        """AMD's runtime reports only the L2 cache, and up to 256 MiB of cache lie behind that."""
        return max(super().l2_bytes(), 2**28)


def _is_null(uuid: str) -> bool:
    """The bytes of HIP's UUID spell a serial number, for which "XX", zeros or ones stand in."""
    return len(set(bytes.fromhex(uuid.replace("-", "")).strip(b"\0"))) <= 1


def _pci_address(card: Any) -> str:
    """The address without its function number. It is empty before torch 2.8, which lacks it."""
    if not hasattr(card, "pci_bus_id"):
        return ""
    return f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}"
