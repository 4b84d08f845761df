"""Runs a convolution. All that follows from sizes alone is worked out once for each layer."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
import triton

from tunecamp_kernels import configs, router
from tunecamp_kernels.arguments import DTYPES, Operand, operand, output_size
from tunecamp_kernels.conv import depthwise
from tunecamp_kernels.conv.layer import FusedRun, Layer, Run, laid_out, memory_format
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.device import INTERPRETER, Device, current_device
from tunecamp_kernels.line import launch as line

Compute: TypeAlias = Callable[[torch.Tensor, torch.Tensor, "torch.Tensor | None"], torch.Tensor]


def forward(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    layout: str,
    activation: str | None,
    tables: str | None,
) -> torch.Tensor:
    """A batch in one or two dimensions. `padding` is that before each, then that after each."""
    options = (stride, padding, dilation, groups, layout, activation, tables)
    return prepare(x, w, bias, *options)(x, w, bias)


def prepare(
    x: torch.Tensor,
    w: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    layout: str,
    activation: str | None,
    tables: str | None,
) -> Compute:
    """`forward` as a function of any operands with these sizes, strides, dtypes and devices."""
    return _prepare(
        *(operand(x), operand(w), None if bias is None else operand(bias)),
        *(tuple(stride), tuple(padding), tuple(dilation), groups, layout, w.is_contiguous()),
        *(activation, configs.named_tables(tables)),
    )


def check_device(device: torch.device) -> None:
    if not (device.type == "cuda" or triton.knobs.runtime.interpret):
        raise RuntimeError(
            f"the input is on {device}; move it to a GPU, or set TRITON_INTERPRET=1 "
            "before importing Triton"
        )


def plan_2d(
    layer: Layer, dtype: str, tables: str | None, device: Device, candidate: int = 0
) -> FusedRun:
    """`candidate` is an index into `router.candidates`. Past their end, the last one is taken."""
    candidates = router.candidates(layer, dtype, configs.load(tables, device.name), device)
    *_, (route, chosen) = itertools.islice(candidates, candidate + 1)
    return router.plan_route(route, layer, chosen, device)


def _plan_1d(layer: Layer, tables: str | None, device: Device) -> Run:
    if depthwise.serves(layer):
        # One channel would fill a sixteenth of a matrix product's step.
        return depthwise.plan_plain(layer, Stencil(), device)
    table = configs.tables_for(tables, device.name).get(line.FAMILY)
    entry = table.lookup(layer.shape.shape.key, layer.M, ()) if table else None
    return line.plan(layer, table.entries[entry] if table and entry else line.PORTABLE, device)


@functools.lru_cache(maxsize=4096)
def _prepare(
    x: Operand,
    w: Operand,
    bias: Operand | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    layout: str,
    w_contiguous: bool,
    activation: str | None,
    tables: str | None,
) -> Compute:
    """What is kept holds sizes and binaries, and never a tensor's values."""
    size = output_size(x, w, bias, stride, padding, dilation, groups)
    _, dtype, where = x
    check_device(where)
    gpu = where.index if where.type == "cuda" else -1  # A negative index selects no GPU.
    with torch.cuda.device(gpu):
        device = current_device()
    if device == INTERPRETER and dtype == torch.bfloat16:
        raise RuntimeError("Triton's interpreter multiplies bf16 wrongly; use torch.float16")
    strides = torch.empty(size, device="meta", memory_format=memory_format(layout)).stride()
    if size[0] == 0:
        return lambda x, w, bias: x.new_empty_strided(size, strides)

    def planar(values: Sequence[int], height: int = 1) -> tuple[int, int]:
        return values[0] if len(values) == 2 else height, values[-1]

    layer = Layer(
        *(size[0], w[0][1], *planar(x[0][2:]), size[1] // groups),
        *(*planar(w[0][2:]), *planar(size[2:])),
        *(*planar(stride), *planar(padding[: len(stride)], 0), *planar(dilation), groups),
        *("nchw", "nchw", "nchw", activation),
    )
    if len(stride) == 1:
        run = _plan_1d(layer, tables, device)
    else:
        layer = laid_out(layer, layout, w_contiguous)
        run = plan_2d(layer, DTYPES[dtype], tables, device)
    x_order, w_order = memory_format(layer.x_layout), memory_format(layer.w_layout)

    def compute(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if gpu >= 0 and gpu != torch._C._cuda_getDevice():
            with torch.cuda.device(gpu):
                return compute(x, w, bias)
        y = x.new_empty_strided(size, strides)
        run(dense(x, x_order), dense(w, w_order), None if bias is None else dense(bias), y)
        return y

    return compute


def dense(
    tensor: torch.Tensor, order: torch.memory_format = torch.contiguous_format
) -> torch.Tensor:
    """The kernels take dense tensors on 16-byte boundaries. Any other is copied."""
    ready = tensor.is_contiguous(memory_format=order) and tensor.data_ptr() % 16 == 0
    # A negated view keeps its sign in a flag, and not in its bytes.
    return tensor if ready and not tensor.is_neg() else tensor.clone(memory_format=order)
