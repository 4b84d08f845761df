"""vLLM's tables, such as `E=8,N=3584,device_name=NVIDIA_H200.json`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tunecamp.tables.formats import TableName
from tunecamp.tables.formats.nearest import NearestFormat


class Vllm(NearestFormat):
    """The tables of vLLM's fused MoE, block GEMM and Mamba kernels."""

    name = "vllm"
    moe_dtypes = ("fp8_w8a8", "fp8_w8a16", "int8_w8a16", "int4_w4a16", "float32")

    def spell_device(self, name: TableName, device: str) -> str:
        """The fused MoE loader uses one name for every variant of the H200."""
        spelt = re.sub(r"[\s/]+", "_", device)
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
