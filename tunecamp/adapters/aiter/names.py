"""Where things lie in a checkout of AITER, and what AITER calls them."""

from pathlib import Path

from tunecamp.adapters import package_folder

SOURCE = "aiter/ops/triton"
CONV2D = f"{SOURCE}/conv/conv2d.py"
LOADER = f"{SOURCE}/utils/conv_config_utils.py"
FAMILIES_MODULE = "tunecamp_aiter"
"""The package that wraps a checkout's kernels as families. Only workers import it."""


def families_folder() -> Path:
    return package_folder(FAMILIES_MODULE)


def arch_name(arch: str) -> str:
    """AITER names tables as Triton names the target, which for NVIDIA is a bare number."""
    return arch.removeprefix("sm_")


def table_name(family: str) -> str:
    return family.upper().replace("_", "-")


def is_conv(family: str) -> bool:
    """Whether the table is one of the convolution tables, which are all that have families."""
    return family.startswith("conv_")
