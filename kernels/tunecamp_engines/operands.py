"""Makes random operands, in 16 bits or in FP8 with their scales, and reads their exact values."""

import math
from collections.abc import Sequence

import torch

from tunecamp.family import Tensors
from tunecamp_engines.layer import Layer


def activations(
    name: str, rows: int, k: int, layer: Layer, fp8: torch.dtype, device: torch.device
) -> dict[str, torch.Tensor]:
    """The tensor `name` of shape (rows, k) and, in FP8, `<name>_scale`."""
    scales = (rows, math.ceil(k / layer.block_shape[1])) if layer.block_shape else (1,)
    return _operand(name, (rows, k), scales, 1.0, layer, fp8, device)


def weights(
    name: str, shape: Sequence[int], layer: Layer, fp8: torch.dtype, device: torch.device
) -> dict[str, torch.Tensor]:
    """The tensor `name` of shape (..., n, k) and, in FP8, `<name>_scale`."""
    blocks = zip(shape[-2:], layer.block_shape or (), strict=False)
    scales = (*shape[:-2], *(math.ceil(size / block) for size, block in blocks))
    return _operand(name, shape, scales, shape[-1] ** -0.5, layer, fp8, device)


def _operand(
    name: str,
    shape: Sequence[int],
    scale_shape: Sequence[int],
    deviation: float,
    layer: Layer,
    fp8: torch.dtype,
    device: torch.device,
) -> dict[str, torch.Tensor]:
    """The scales differ up to threefold, so a kernel that applies the wrong one fails its check."""
    values = torch.empty(shape, dtype=fp8 if layer.fp8 else layer.dtype, device=device)
    scales = torch.empty(scale_shape, dtype=torch.float32, device=device)
    if not values.is_meta:
        if layer.fp8:
            values.copy_(torch.randn(shape, dtype=layer.dtype, device=device))
            scales.uniform_(0.5 * deviation, 1.5 * deviation)
        else:
            values.normal_(0, deviation)
    return {name: values, f"{name}_scale": scales} if layer.fp8 else {name: values}


def select(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`tensor[index]`. It goes through bytes, because not every torch can index FP8."""
    return tensor.view(torch.uint8)[index].view(tensor.dtype)


def exact_activations(tensors: Tensors, name: str, layer: Layer) -> torch.Tensor:
    """The values that the activations stand for, in fp32."""
    values = tensors[name].float()
    if not layer.fp8:
        return values
    scales = tensors[f"{name}_scale"]
    if layer.block_shape:
        scales = scales.repeat_interleave(layer.block_shape[1], 1)[:, : values.shape[1]]
    return values * scales


def exact_weights(values: torch.Tensor, scales: torch.Tensor | None, layer: Layer) -> torch.Tensor:
    """The values that weights of shape (..., n, k) stand for, in fp32."""
    if scales is None:
        return values.float()
    if not layer.block_shape:
        return values.float().mul_(scales[..., None, None])
    (block_n, block_k), (n, k) = layer.block_shape, values.shape[-2:]
    by_column = scales.repeat_interleave(block_k, -1)[..., :k]
    return values.float().mul_(by_column.repeat_interleave(block_n, -2)[..., :n, :])
