"""torch's rules for the arguments of a convolution in one or two dimensions.

What torch refuses is refused with the same class of exception. Sizes may be symbolic.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from tunecamp_kernels.epilogue import ACTIVATIONS

DTYPES = {torch.float16: "fp16", torch.bfloat16: "bf16"}

Operand: TypeAlias = tuple[Sequence[int], torch.dtype, torch.device]
"""What the checks need of a tensor, in a form that can key a cache."""


def operand(tensor: torch.Tensor) -> Operand:
    return tensor.shape, tensor.dtype, tensor.device


def check_kinds(rank: int, x: object, w: object, bias: object, activation: str | None) -> None:
    if not (isinstance(x, torch.Tensor) and isinstance(w, torch.Tensor)):
        kinds = f"{type(x).__name__} and {type(w).__name__}"
        raise TypeError(f"the input and the weight must be tensors, not {kinds}")
    if not (bias is None or isinstance(bias, torch.Tensor)):
        raise TypeError(f"the bias must be a tensor or None, not {type(bias).__name__}")
    if w.dim() != rank + 2 or not rank < x.dim() <= rank + 2:
        raise RuntimeError(
            f"the input has {x.dim()} dimensions and the weight {w.dim()}; "
            f"they must have {rank + 1} or {rank + 2}, and {rank + 2}"
        )
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; use one of {', '.join(ACTIVATIONS)}")


def integer(name: str, value: Any, least: int) -> int:
    """Also takes NumPy's integers, and a tensor of one."""
    if type(value) is not int:
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} has {value!r} in place of an integer") from None
    if value < least:
        raise RuntimeError(f"{name} is {value}, and must be at least {least}")
    return value  # type: ignore[no-any-return]


def integers(name: str, value: object, rank: int, least: int) -> tuple[int, ...]:
    """One for each dimension."""
    if not isinstance(value, (tuple, list)):
        return (integer(name, value, least),) * rank
    if len(value) == 1:
        return (integer(name, value[0], least),) * rank
    if len(value) == rank == 2:
        return integer(name, value[0], least), integer(name, value[1], least)
    raise RuntimeError(f"{name} is {value!r}, and must be one integer, or one for each dimension")


def margins(
    padding: object, w: torch.Tensor, stride: Sequence[int], dilation: Sequence[int]
) -> tuple[int, ...]:
    """The padding before each dimension, then that after each. "same" puts an odd element last."""
    rank = len(stride)
    if not isinstance(padding, str):
        return integers("padding", padding, rank, 0) * 2
    if padding == "valid":
        return (0, 0) * rank
    if padding != "same":
        raise RuntimeError(f"padding is {padding!r}; use 'same', 'valid' or integers")
    if max(stride) > 1:
        raise RuntimeError(f"padding='same' needs stride 1, not {_sizes(stride)}")
    # To `torch.jit.trace`, a size is a tensor.
    totals = [step * (int(taps) - 1) for step, taps in zip(dilation, w.shape[2:], strict=True)]
    return (*[total // 2 for total in totals], *[total - total // 2 for total in totals])


def layout_of(x: torch.Tensor) -> str:
    """The layout of the result: `nhwc` if the strides of a 4-D input rise from C to W, H and N."""
    if x.dim() == 4:
        n, c, h, w = x.stride()
        _, C, H, W = x.shape
        if c > 0 and w >= c * C and h >= w * W and n >= h * H > c:
            return "nhwc"
    return "nchw"


def output_size(
    x: Operand,
    w: Operand,
    bias: Operand | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> tuple[int, ...]:
    """Raises unless the operands suit each other. `padding` is the result of `margins`."""
    _check_operands(x, w, bias, groups)
    (N, _, *image), (K, _, *taps), rank = x[0], w[0], len(stride)
    size = [
        (image[i] + padding[i] + padding[rank + i] - dilation[i] * (taps[i] - 1) - 1) // stride[i]
        + 1
        for i in range(rank)
    ]
    if any(side < 1 for side in size):
        raise RuntimeError(
            f"the filter of {_sizes(taps)} with dilation {_sizes(dilation)} is larger than "
            f"the input of {_sizes(image)} and its padding"
        )
    return N, K, *size


def _check_operands(x: Operand, w: Operand, bias: Operand | None, groups: int) -> None:
    (x_size, dtype, device), w_size = x, w[0]
    if dtype not in DTYPES:
        raise RuntimeError(f"the input is {dtype}, and must be torch.float16 or torch.bfloat16")
    for name, other in (("weight", w), ("bias", bias)):
        if other is not None and other[1] != dtype:
            raise RuntimeError(f"the {name} is {other[1]}, but the input is {dtype}")
        if other is not None and other[2] != device:
            raise RuntimeError(f"the {name} is on {other[2]}, but the input is on {device}")
    if any(size < 1 for size in w_size) or (any(size < 1 for size in x_size[2:]) and x_size[0] > 0):
        raise RuntimeError(f"only the batch may be empty, not {_sizes(x_size)} by {_sizes(w_size)}")
    K, C = w_size[:2]
    if K % groups:
        raise RuntimeError(f"groups is {groups}, and must divide the weight's {K} filters")
    if x_size[1] != C * groups:
        raise RuntimeError(
            f"a weight of {_sizes(w_size)} with groups={groups} needs {C * groups} input "
            f"channels, but the input has {x_size[1]}"
        )
    if bias is not None and bias[0] != (K,):
        raise RuntimeError(f"the bias has size {tuple(bias[0])}, and must have ({K},)")


def _sizes(sizes: Sequence[int]) -> str:
    return "×".join(map(str, sizes))
