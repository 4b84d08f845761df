"""`conv1d` and `conv2d`."""

from __future__ import annotations

import os
from collections.abc import Sequence

import torch

from tunecamp_kernels.dispatch import convolve


def conv2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    tables: str | os.PathLike[str] | None = None,
) -> torch.Tensor:
    """`torch.nn.functional.conv2d` for fp16 and bf16, computed by Triton kernels.

    Args:
        input: [N, C, H, W] or [C, H, W], with any strides. The result is channels-last if the
            input is.
        weight: [K, C / groups, R, S], with any strides.
        activation: `relu`, `relu6`, `gelu`, `silu`, `hardswish`, `hardsigmoid` or `sigmoid`,
            applied after the bias.
        tables: one architecture's tables. The default is the environment variable
            `TUNECAMP_TABLES`, or else the tables that are shipped for the GPU.

    Gradients are computed by torch's own backward kernels.
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, activation, tables)


def conv1d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    tables: str | os.PathLike[str] | None = None,
) -> torch.Tensor:
    """`torch.nn.functional.conv1d` for fp16 and bf16, computed by a Triton kernel.

    Args:
        input: [N, C, L] or [C, L], with any strides. The result is contiguous.
        weight: [K, C / groups, S], with any strides.
        activation: `relu`, `relu6`, `gelu`, `silu`, `hardswish`, `hardsigmoid` or `sigmoid`,
            applied after the bias.
        tables: one architecture's tables, found as for `conv2d`. Without a `conv1d` table among
            them, a portable config runs.

    Gradients are computed by torch's own backward kernels.
    """
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, activation, tables)
