"""vLLM's tables, such as `E=8,N=3584,device_name=NVIDIA_H200.json`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tunecamp.tables.formats import TableName
from tunecamp.tables.formats.nearest import NearestFormat

# vLLM 0.35.0 names these AMD cards by their PCI device id, which torch does not report. Each
# pattern therefore matches the names under which the cards with that id are sold.
_NAMED_BY_PCI_ID = {
    "AMD_Instinct_MI300X": "Instinct MI300X (VF|OAM)",
    "AMD_Instinct_MI325X": "Instinct MI325X? (VF|OAM)",
    "AMD_Radeon_RX7900XTX": "Radeon RX 7900( XTX| XT| GRE|M)",
    "AMD_Radeon_RX9070XT": "Radeon RX 9070( XT| GRE)?",
    "AMD_Radeon_R9700": "Radeon AI PRO (R9700S?|R9600D)",
    "AMD_Radeon_890M": "Radeon 8[89]0M( Graphics)?",
    "AMD_Radeon_8060S": "Radeon 80[456]0S( Graphics)?",
}


def platform_name(device: str) -> str:
    """The name that vLLM has for the GPU that torch calls `device`."""
    sold_as = device.replace("(TM)", "").removeprefix("AMD ")
    names = (name for name, cards in _NAMED_BY_PCI_ID.items() if re.fullmatch(cards, sold_as, re.I))
    return next(names, device)


class Vllm(NearestFormat):
    """The tables of vLLM's fused MoE, block GEMM and Mamba kernels."""

    name = "vllm"
    moe_dtypes = ("fp8_w8a8", "fp8_w8a16", "int8_w8a16", "int4_w4a16", "float32")

    def spell_device(self, name: TableName, device: str) -> str:
        """The fused MoE loader uses one name for every variant of the H200."""
        spelt = re.sub(r"[\s/]+", "_", platform_name(device))
        return "NVIDIA_H200" if "E" in name.sizes and "H200" in spelt.split("_") else spelt

    def shared_parameters(self, second: Mapping[str, Any]) -> Sequence[str]:
        """vLLM uses an entry of a `_down` table only if it asks for TMA."""
        return ("BLOCK_SIZE_M",) if second.get("USE_TMA") else ()

    def following(self, first: Mapping[str, Any]) -> dict[str, Any]:
        return {"USE_TMA": False}

    def allows_triton_version(self, kernel: str) -> bool:
        """Every loader but that of the block GEMM removes the key before it reads the others."""
        return kernel != "w8a8_block"


FORMAT = Vllm()
