"""The parts of Gluon that its releases have renamed, each under one name."""

from __future__ import annotations

from typing import Any

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import tma


def _newest(module: object, name: str, former_name: str) -> Any:
    """The new name is tried first, because the former one may remain only to raise an error."""
    return getattr(module, name, None) or getattr(module, former_name)


barrier = _newest(gl, "barrier", "thread_barrier")
"""In a warp-specialised kernel it joins only the warps of the role that calls it."""
async_load = _newest(async_copy, "async_load", "async_copy_global_to_shared")
tma_load = _newest(tma, "async_load", "async_copy_global_to_shared")
tma_store = _newest(tma, "async_store", "async_copy_shared_to_global")
