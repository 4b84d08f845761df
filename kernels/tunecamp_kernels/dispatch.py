"""torch's machinery around a convolution: autocast, autograd, tracers and `torch.compile`."""

from __future__ import annotations

import functools
import marshal
import math
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from tunecamp_kernels.arguments import (
    check_kinds,
    integer,
    integers,
    layout_of,
    margins,
    operand,
    output_size,
)
from tunecamp_kernels.configs import named_tables
from tunecamp_kernels.conv.layer import memory_format
from tunecamp_kernels.forward import Compute, forward, prepare

_Geometry: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], int]
"""The stride, the padding before and after, the dilation and the number of groups."""

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_KEPT_CALLS = 4096
_CALLS: dict[Hashable, Compute] = {}
"""The plan of each eager call that has been checked."""
_AUTOGRAD_US = 50
"""What a gradient that passes through Python costs the host, for one layer."""


def convolve(
    rank: int,
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    stride: int | Sequence[int],
    padding: int | Sequence[int] | str,
    dilation: int | Sequence[int],
    groups: int,
    activation: str | None,
    tables: str | os.PathLike[str] | None,
) -> torch.Tensor:
    """Goes through the custom operator if torch has to see the call, and else to its plan.

    The dispatcher, and even checking the arguments, would cost more than a small layer's kernel.
    """
    eager = not torch.compiler.is_compiling() and _is_eager(x, w, bias)
    if not eager or x.dim() != rank + 2:
        check_kinds(rank, x, w, bias, activation)
        if x.dim() == rank + 1:
            options = (stride, padding, dilation, groups, activation, tables)
            return convolve(rank, x.unsqueeze(0), w, bias, *options).squeeze(0)
    device = "cuda" if x.is_cuda else "cpu"
    cast_to = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    # The activation's derivative needs the value before it, so it is not fused for a gradient.
    tracked = _needs_gradient(x, w, bias)
    given = (stride, padding, dilation, groups)

    if eager:
        key = _key(x, w, bias, cast_to, (rank, given, activation, tracked, named_tables(tables)))
        call = _CALLS.get(key)
        if call is None:
            check_kinds(rank, x, w, bias, activation)
            geometry = _geometry(rank, w, *given)
            call = _eager_call(x, w, bias, cast_to, geometry, activation, _folder(tables))
            _keep(key, call)
        y = call(x, w, bias)
        if not tracked:
            return y
    else:
        x, w, bias = _autocast(cast_to, x, w, bias)
        arguments = (x, w, bias, *_geometry(rank, w, *given), layout_of(x))
        if forward_ad._current_level >= 0 and any(map(_has_tangent, (x, w, bias))):
            raise NotImplementedError(f"conv{rank}d has no forward-mode derivative")
        if torch._C._are_functorch_transforms_active():
            apply = _OPERATORS[rank] if torch.compiler.is_compiling() else _Transformable.apply
            y = apply(*arguments, None, _folder(tables))
        elif tracked:
            y = _OPERATORS[rank](*arguments, None, _folder(tables))
        else:
            return _OPERATORS[rank](*arguments, activation, _folder(tables))
    return y if activation is None else getattr(torch.nn.functional, activation)(y)


def _geometry(
    rank: int, w: torch.Tensor, stride: object, padding: object, dilation: object, groups: object
) -> _Geometry:
    steps, spreads = integers("stride", stride, rank, 1), integers("dilation", dilation, rank, 1)
    return steps, margins(padding, w, steps, spreads), spreads, integer("groups", groups, 1)


def _folder(tables: str | os.PathLike[str] | None) -> str | None:
    return None if tables is None else os.fspath(tables)


def _key(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    cast_to: torch.dtype | None,
    options: tuple[Any, ...],
) -> Hashable:
    """All that the checks and the plan depend on, or None if an option is of an unusual type."""
    try:
        # Unlike the options themselves, their bytes tell 1.0 from 1, and are hashable for a list.
        # Version 2 is the last whose bytes do not depend on which objects are shared.
        spelled = marshal.dumps(options, 2)
    except ValueError:
        return None
    return (
        spelled,
        cast_to,
        (x.shape, x.stride(), x.dtype, x.device),
        (w.shape, w.stride(), w.dtype, w.device),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
    )


def _keep(key: Hashable, call: Compute) -> None:
    if len(_CALLS) >= _KEPT_CALLS:
        _CALLS.clear()
    if key is not None:
        _CALLS[key] = call


def _eager_call(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    cast_to: torch.dtype | None,
    geometry: _Geometry,
    activation: str | None,
    tables: str | None,
) -> Compute:
    """Checks a call, and returns all that is left to do for any other call with the same key."""
    tracked = _needs_gradient(x, w, bias)
    cast_x, cast_w, cast_bias = (_needs_cast(each, cast_to) for each in (x, w, bias))
    x, w, bias = _autocast(cast_to, x, w, bias)
    call = prepare(x, w, bias, *geometry, layout_of(x), None if tracked else activation, tables)
    if tracked:
        call = _tracking(call, x, w, geometry)
    if not (cast_x or cast_w or cast_bias):
        return call
    # A layer that is left to torch is cast here too, since torch would cache its cast weight.
    return lambda x, w, bias: call(
        x.to(dtype=cast_to) if cast_x else x,
        w.to(dtype=cast_to) if cast_w else w,
        bias.to(dtype=cast_to) if cast_bias and bias is not None else bias,
    )


def _tracking(compute: Compute, x: torch.Tensor, w: torch.Tensor, geometry: _Geometry) -> Compute:
    """`compute` for an eager call that needs a gradient.

    A training step of short layers waits for the host, where no faster kernel could repay the cost
    of autograd in Python. Such a layer is left to torch, whose backward pass needs no Python.
    """
    stride, padding, dilation, groups = geometry
    rank, order = len(stride), memory_format(layout_of(x))
    if padding[:rank] != padding[rank:] or not _is_short(x, w, stride):
        return lambda x, w, bias: _with_gradient(x, w, bias, compute, geometry)
    native, options = (
        (torch.conv1d, torch.conv2d)[rank - 1],
        (stride, padding[:rank], dilation, groups),
    )
    return lambda x, w, bias: native(x, w, bias, *options).contiguous(memory_format=order)


def _is_short(x: torch.Tensor, w: torch.Tensor, stride: Sequence[int]) -> bool:
    """By the rough rates of a large GPU. A depthwise layer has no use for its tensor cores."""
    pixels = x.numel() / x.shape[1] / math.prod(stride)
    flops, moved_bytes = 2 * pixels * w.numel(), 2 * (x.numel() + pixels * w.shape[0])
    kernel_us = flops / (1e7 if w.shape[1] == 1 else 6e8) + moved_bytes / 2.5e6
    return x.is_cuda and 0 < kernel_us < _AUTOGRAD_US


def _needs_gradient(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        x.requires_grad or w.requires_grad or (bias is not None and bias.requires_grad)
    )


def _needs_cast(tensor: torch.Tensor | None, cast_to: torch.dtype | None) -> bool:
    """Whether autocast to `cast_to` would change the tensor. None means that autocast is off."""
    if tensor is None or cast_to is None:
        return False
    return tensor.is_floating_point() and tensor.dtype not in (torch.float64, cast_to)


def _autocast(cast_to: torch.dtype | None, *tensors: Any) -> list[Any]:
    return [each.to(cast_to) if _needs_cast(each, cast_to) else each for each in tensors]


def _has_tangent(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _is_eager(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Whether there are data to run on, and no tracer, transform or subclass must see the call."""
    return (
        type(x) in _PLAIN
        and type(w) in _PLAIN
        and (bias is None or type(bias) in _PLAIN)
        and not x.is_meta
        and not is_in_torch_dispatch_mode()
        and not torch._C._is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def _size_only(
    x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None, *arguments: Any
) -> torch.Tensor:
    *geometry, layout, _, _ = arguments
    size = output_size(operand(x), operand(w), None if bias is None else operand(bias), *geometry)
    return torch.empty(size, dtype=x.dtype, device=x.device, memory_format=memory_format(layout))


def _gradients(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """Those of the input, the weight and the bias."""
    x, w = ctx.saved_tensors
    stride, padding, dilation, groups = ctx.geometry
    rank, wanted = len(stride), ctx.needs_input_grad[:3]
    padded = x
    if padding[:rank] != padding[rank:]:
        # torch's kernels pad both ends alike, so what the far end has more joins the input.
        more = [side for i in reversed(range(rank)) for side in (0, padding[rank + i] - padding[i])]
        padded = torch.nn.functional.pad(x, more)
    grad_x, grad_w, grad_bias = _CONVOLUTION_BACKWARD(
        *(grad, padded, w, w.shape[:1], stride, padding[:rank], dilation),
        *(False, (0,) * rank, groups, wanted),
    )
    if wanted[0] and padded is not x:
        grad_x = grad_x[tuple(map(slice, x.shape))]
    return (
        grad_x if wanted[0] else None,
        grad_w if wanted[1] else None,
        grad_bias if wanted[2] else None,
    )


class _Differentiable(torch.autograd.Function):
    """A convolution that `compute` performs, with the gradients of torch's own."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        w: torch.Tensor,
        bias: torch.Tensor | None,
        compute: Compute,
        geometry: Sequence[Any],
    ) -> torch.Tensor:
        ctx.save_for_backward(x, w)
        ctx.geometry = geometry
        return compute(x, w, bias)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *_gradients(ctx, grad), None, None


class _Transformable(torch.autograd.Function):
    """The operator for `torch.func`, which cannot use a custom operator's own derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: torch.Tensor, *arguments: Any) -> Any:
        return _OPERATORS[x.dim() - 2](x, *arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        x, w, _, *ctx.geometry, _, _, _ = inputs
        ctx.save_for_backward(x, w)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *_gradients(ctx, grad), *(None,) * 7


def _define(name: str) -> Callable[..., torch.Tensor]:
    """Registers an operator piece by piece.

    The wrappers of `torch.library.custom_op` cost the host more than all the rest of a call.
    """
    schema = torch.library.infer_schema(forward, mutates_args=(), op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
    operator = getattr(torch.ops.tunecamp, name).default

    def at_autograd(
        keys: Any, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None, *options: Any
    ) -> Any:
        below = keys & torch._C._after_ADInplaceOrView_keyset

        def compute(*operands: torch.Tensor | None) -> Any:
            if below.highestPriorityTypeId() in _DEVICE_KEYS:
                return forward(*operands, *options)  # type: ignore[arg-type]
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(below, *operands, *options)

        if not _needs_gradient(x, w, bias):
            return compute(x, w, bias)
        *geometry, _, activation, _ = options
        if activation is not None:
            raise NotImplementedError("a fused activation has no derivative; apply it afterwards")
        return _Differentiable.apply(x, w, bias, compute, geometry)  # type: ignore[no-untyped-call]

    def at_autocast(device: str, *arguments: Any) -> Any:
        """For a traced or exported program, which calls the operator with no `convolve` first."""
        operands = _autocast(torch.get_autocast_dtype(device), *arguments[:3])
        with torch.autocast(device, enabled=False):
            return operator(*operands, *arguments[3:])

    for device in ("cuda", "cpu"):
        _LIBRARY.impl(name, functools.partial(at_autocast, device), f"Autocast{device.upper()}")  # type: ignore[no-untyped-call]
    _LIBRARY.impl(name, forward, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    _LIBRARY.impl(name, at_autograd, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
    torch.library.register_fake(operator, _size_only, lib=_LIBRARY)
    return operator  # type: ignore[no-any-return]


_with_gradient: Callable[..., torch.Tensor] = super(torch.autograd.Function, _Differentiable).apply
"""`_Differentiable.apply` without its preparations for `torch.func`, for eager calls."""
_CONVOLUTION_BACKWARD = torch.ops.aten.convolution_backward.default
_DEVICE_KEYS = (torch._C.DispatchKey.CUDA, torch._C.DispatchKey.CPU)
"""With one of these next, the dispatcher would only convert the arguments again for `forward`."""
_LIBRARY = torch.library.Library("tunecamp", "FRAGMENT")  # type: ignore[no-untyped-call]
_OPERATORS = {1: _define("conv1d"), 2: _define("conv2d")}
