"""Translates the dtype names of problems into torch's dtypes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp8": "float8_e4m3fn"}


def torch_dtype(name: str) -> torch.dtype:
    """Returns torch's dtype for fp16, bf16, fp32, fp8 (e4m3) or any of torch's own names."""
    import torch

    dtype = getattr(torch, _DTYPES.get(name, name), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"unknown dtype '{name}'")
    return dtype
