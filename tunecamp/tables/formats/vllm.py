"""vLLM's tables, such as `E=8,N=3584,device_name=NVIDIA_H200.json`."""

import re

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

    def allows_triton_version(self, kernel: str) -> bool:
        """Every loader but that of the block GEMM removes the key before it reads the others."""
        return kernel != "w8a8_block"


FORMAT = Vllm()
