"""Triton convolution kernels: `conv1d` and `conv2d` to call, and families for tunecamp to tune."""

from tunecamp_kernels.families import FAMILIES
from tunecamp_kernels.families.route import ROUTERS
from tunecamp_kernels.functional import conv1d, conv2d
from tunecamp_kernels.router import current_launches

__all__ = ["FAMILIES", "ROUTERS", "conv1d", "conv2d", "current_launches"]
