"""Turns the rewritten nodes into Inductor's intermediate form.

Each kernel becomes a plain Python call in the generated code, which writes to a buffer that
Inductor allocates and reuses. Its arguments are tensors and literals, so that the code can come
from Inductor's cache in another process.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.lowering import lowerings
from torch._inductor.select_algorithm import extern_kernels

from tunecamp_kernels.backend import folding, group_norm, runtime
from tunecamp_kernels.backend.matching import NCHW, NHWC, Axes, Match
from tunecamp_kernels.configs import named_tables
from tunecamp_kernels.tiling import round_up

aten, prims = torch.ops.aten, torch.ops.prims
_require: Any = ir.ExternKernel
_NAMES: dict[Callable[..., None], str] = {
    runtime.convolve: "tunecamp_convolve",
    folding.fold: "tunecamp_fold",
    group_norm.statistics: "tunecamp_group_statistics",
}
for _function, _name in _NAMES.items():
    setattr(extern_kernels, _name, _function)  # Generated code imports this namespace.


class _Call(ir.ExternKernelOut):
    """`function(*arguments, out=buffer)`, where tensors and literals may come in any order."""

    def __init__(self, function: Callable[..., None], layout: Any, *arguments: object) -> None:
        tensors = [each for each in arguments if isinstance(each, ir.IRNode)]
        super().__init__(layout, tensors, python_kernel_name=f"extern_kernels.{_NAMES[function]}")
        self._literals = [None if isinstance(each, ir.IRNode) else repr(each) for each in arguments]

    def codegen_args(self) -> list[str]:
        tensors = iter(super().codegen_args())
        return [literal or next(tensors) for literal in self._literals]


def convolution(
    match: Match, packs: bool, row: int, x: Any, w: Any, bias: Any, folded: Any, residual: Any
) -> Any:
    """With `folded`, the scale and the bias are in its `row`.

    With `packs` the weight is passed in whatever order it has, for the kernels to pack.
    """
    size = [each.node.expr if isinstance(each, torch.SymInt) else each for each in match.size]
    N, K, P, Q = size
    if match.linear:
        # Stored in the order in which it is computed, the matrix is already a channels-last image.
        x = _boxed(_contiguous(_require.realize_input(x)))
        x = _to_nchw(lowerings[aten.view](x, [N, P, Q, x.get_size()[1]]), NHWC)
        w = lowerings[aten.view](w, [*w.get_size(), 1, 1])
    scale = None
    if folded is not None:
        rows = lowerings[aten.slice](lowerings[aten.select](folded, 0, row), 1, 0, K)
        scale, bias = (lowerings[aten.select](rows, 0, i) for i in (0, 1))
    if residual is not None:
        residual = _channels_last(_to_nchw(residual, match.residual_axes))
    layout = ir.FixedLayout(x.get_device(), x.get_dtype(), size, [P * Q * K, 1, Q * K, K])
    call = _Call(
        *(runtime.convolve, layout, _channels_last(x)),
        _require.realize_input(w) if packs else _channels_last(w),
        *(_contiguous(scale), _contiguous(bias), residual),
        *(tuple(match.geometry), match.activation, named_tables(), match.candidate),
    )
    return _permuted(ir.TensorBox.create(call), match.axes)


def fold(channels: tuple[int, ...], eps: float, *vectors: Any) -> Any:
    device = next(vector for vector in vectors if vector is not None).get_device()
    layout = ir.FixedLayout(device, torch.float32, folded_size(channels))
    call = _Call(folding.fold, layout, channels, eps, *map(_contiguous, vectors))
    return ir.TensorBox.create(call)


def folded_size(channels: Sequence[int]) -> list[Any]:
    """Every row starts on a 16-byte boundary."""
    return [len(channels), 2, round_up(max(channels), 4)]


def normalise_groups(groups: int, eps: float, x: Any, added: Any, weight: Any, bias: Any) -> Any:
    """The group norm of `x`, or of `x + added` if `added` is an [N, C, 1, 1] and not None."""
    (N, C, _, _), dtype = x.get_size(), x.get_dtype()
    x = _channels_last(x)
    layout = ir.FixedLayout(x.get_device(), torch.float32, [N, 2, C])
    operands = (x, _contiguous(weight), _contiguous(bias), groups, eps, _contiguous(added))
    both = ir.TensorBox.create(_Call(group_norm.statistics, layout, *operands))
    scale, shift = (
        lowerings[aten.view](lowerings[aten.select](both, 1, i), [N, C, 1, 1]) for i in (0, 1)
    )
    convert = lowerings[prims.convert_element_type]
    wide = convert(_boxed(x), torch.float32)
    return convert(lowerings[aten.add](lowerings[aten.mul](wide, scale), shift), dtype)


def _to_nchw(tensor: Any, axes: Axes) -> Any:
    return _permuted(tensor, tuple(axes.index(axis) for axis in NCHW))


def _permuted(tensor: Any, axes: Axes) -> Any:
    return tensor if axes == NCHW else lowerings[aten.permute](tensor, list(axes))


def _boxed(tensor: Any) -> Any:
    return tensor if isinstance(tensor, ir.TensorBox) else ir.TensorBox(tensor)


def _channels_last(tensor: Any) -> Any:
    tensor.realize()  # Otherwise each layer that reads it would get a copy of its own.
    _, C, H, W = tensor.get_size()
    return _require.require_exact_strides(tensor, [H * W * C, 1, W * C, C])


def _contiguous(tensor: Any) -> Any:
    return None if tensor is None else _require.require_contiguous(tensor)
