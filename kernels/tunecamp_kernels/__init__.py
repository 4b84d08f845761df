"""Triton convolution kernels: `conv1d` and `conv2d` to call, and families for tunecamp to tune."""

from tunecamp_kernels.families import FAMILIES
from tunecamp_kernels.families.route import ROUTERS
from tunecamp_kernels.functional import conv1d, conv2d
from tunecamp_kernels.router import current_launches as current_launches

# `current_launches` is left out, since it is wrong for a plug-in that takes only some families.
__all__ = ["FAMILIES", "ROUTERS", "conv1d", "conv2d"]
