"""Records the convolutions and matrix products that PyTorch code really runs.

Calls are seen at the dispatcher, below autocast and autograd. Dtypes are therefore those that
reach the kernels, and functional calls and backward passes count like modules' forward calls.
"""

from __future__ import annotations

import re
import runpy
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunecamp.shapes.listed import Listed, Op, ShapeList, Skipped, dtype_named, gemm_dtype
from tunecamp.shapes.ops.conv import ConvShape
from tunecamp.shapes.ops.gemm import gemm_layout, gemm_shape

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["capture_shapes"]

# The position of the first matrix among each product's arguments.
_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2"), 0),
    **dict.fromkeys(("addmm", "baddbmm"), 1),
}
_WITH_VECTOR = {"mv": 0, "addmv": 1}
# Autograd splits these operators into the ones that are recorded. Inference mode bypasses autograd,
# so there they arrive whole and the recorder splits them.
_COMPOSITE = re.compile(
    r"conv(_transpose)?[123]d|_convolution_mode|linear|(linalg_)?matmul|einsum|tensordot|inner"
    r"|linalg_multi_dot|(lstm|gru|rnn_tanh|rnn_relu)_cell"
)
_FUSED = re.compile(r"attention|transformer_encoder|^(lstm|gru)$|_rnn(_layer)?$|mm(_|$)")


@contextmanager
def capture_shapes() -> Iterator[ShapeList]:
    """Records this thread's calls. The list is filled when the block ends, however it ends.

    For example:

        with capture_shapes() as found:
            model(batch)
        found.save("shapes.json")
    """
    calls: Counter[Listed] = Counter()
    refused: Counter[str] = Counter()
    found = ShapeList()
    try:
        with operator_recorder(calls, refused):
            yield found
    finally:
        found.shapes += [replace(listed, count=count) for listed, count in calls.items()]
        found.skipped += [Skipped(0, f"{why} (calls: {n:,})") for why, n in refused.items()]


def run_script(saved: str, argv: list[str]) -> None:
    """Runs the script `argv` as Python itself would, and saves its shapes in the file `saved`."""
    sys.argv = argv
    sys.path[0] = str(Path(argv[0]).resolve().parent)
    with capture_shapes() as found, suppress(KeyboardInterrupt):
        try:
            runpy.run_path(argv[0], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
    found.save(saved)


def operator_recorder(calls: Counter[Listed], refused: Counter[str], compiles: bool = False) -> Any:
    """A torch dispatch mode that counts each problem in `calls`, and each refusal in `refused`.

    Under such a mode `torch.compile` normally runs its functions eagerly, or fails if it must not.
    With `compiles` it works as usual, and the operators that it generates code for are not seen.
    """
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return compiles

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            if getattr(func, "namespace", None) != "aten":
                return func(*args, **kwargs)
            name = func.overloadpacket.__name__.removesuffix("_")
            if _COMPOSITE.fullmatch(name) and not any(getattr(a, "is_nested", 0) for a in args):
                with self:
                    result = func.decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            result = func(*args, **kwargs)
            try:
                calls.update(_problems(name, args))
            except ValueError as error:
                refused[str(error)] += 1
            return result

    recorder: Any = Recorder
    return recorder()


def _problems(name: str, args: Sequence[Any]) -> list[Listed]:
    """The problems that one call of the operator `name` computes. Most operators have none."""
    if name in ("convolution", "_convolution"):
        return [_conv("conv_fwd", args[0], args[1], args[3:9])]
    if name == "convolution_backward":
        ops: tuple[Op, ...] = ("conv_bwd_data", "conv_bwd_weight")
        wanted = [op for op, needed in zip(ops, args[10], strict=False) if needed]
        return [_conv(op, args[1], args[2], args[4:10]) for op in wanted]
    if name in _PRODUCTS:
        return [_gemm(args[_PRODUCTS[name]], args[_PRODUCTS[name] + 1])]
    if name in _WITH_VECTOR:
        return [_gemm(args[_WITH_VECTOR[name]], args[_WITH_VECTOR[name] + 1][:, None])]
    if _FUSED.search(name):
        raise ValueError(f"the products inside {name} are not visible")
    return []


def _conv(op: Op, image: Tensor, weight: Tensor, settings: Sequence[Any]) -> Listed:
    stride, padding, dilation, transposed, _, groups = settings
    if transposed:
        raise ValueError("transposed convolutions are not supported")
    # A single stride, padding or dilation stands for every axis.
    steps = (cycle(sizes) for sizes in (stride, padding, dilation))
    sizes = zip(image.shape[2:], weight.shape[2:], *steps, strict=False)
    n, c, k, groups = map(int, (*image.shape[:2], weight.shape[0], groups))
    conv = ConvShape.from_axes(n, c, k, groups, *([int(size) for size in axis] for axis in sizes))
    # torch runs a 2-D convolution channels-last if either operand is.
    last = image.dim() == 4 and (_channels_last(image) or _channels_last(weight))
    return Listed(op, conv.shape, dtype_named(str(image.dtype)), "nhwc" if last else "nchw")


def _channels_last(tensor: Tensor) -> bool:
    """Whether torch takes the tensor as channels-last, which strides alone may leave open."""
    import torch
    from torch._prims_common import suggest_memory_format

    return suggest_memory_format(tensor) == torch.channels_last


def _gemm(a: Tensor, b: Tensor) -> Listed:
    import torch

    if a.layout != torch.strided or b.layout != torch.strided or a.is_nested or b.is_nested:
        raise ValueError("products of sparse or nested tensors are not supported")
    batch = int(a.shape[0]) if a.dim() == 3 else 1
    shape = gemm_shape(int(a.shape[-2]), int(b.shape[-1]), int(a.shape[-1]), batch)
    layout = gemm_layout(_transposed(a), _transposed(b))
    return Listed("gemm", shape, gemm_dtype(str(a.dtype), str(b.dtype)), layout)


def _transposed(matrix: Tensor) -> bool:
    return matrix.stride(-2) == 1 and matrix.stride(-1) != 1
