"""Reads the positional arguments of Composable Kernel's profiler.

Each operation numbers its dtypes and layouts in its own way. Everything here raises ValueError with
the reason why the line is skipped.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunecamp.files import quoted
from tunecamp.readers.numbers import integer
from tunecamp.shapes.listed import Listed, Op
from tunecamp.shapes.ops.conv import ConvShape
from tunecamp.shapes.ops.gemm import GEMM_LAYOUTS, gemm_shape


@dataclass(frozen=True)
class _Operation:
    """How one of the profiler's convolutions lays out and numbers its arguments."""

    op: Op
    dtypes: Mapping[int, str]
    layouts: Mapping[int, str]
    forms: Sequence[tuple[int, int]]
    """How many arguments come before the number of dimensions, and how many after the sizes."""


_FLOATS = {0: "fp32", 1: "fp16", 2: "bf16"}
_DTYPES = {**_FLOATS, 3: "int8"}
_LAYOUTS = {0: "gnhwc", 1: "nhwc", 2: "nchw", 3: "nchw"}
_CONVS = {
    # Later releases added an index type to the forward pass, and split-K to backward-data.
    "grouped_conv_fwd": _Operation(
        "conv_fwd", {**_DTYPES, 4: "fp8", 5: "float8_e5m2"}, _LAYOUTS, [(7, 0), (6, 0)]
    ),
    "grouped_conv_bwd_data": _Operation("conv_bwd_data", _FLOATS, _LAYOUTS, [(6, 0), (6, 1)]),
    "grouped_conv_bwd_weight": _Operation(
        "conv_bwd_weight",
        {**_FLOATS, 4: "int8", 5: "bf16"},
        {0: "gnchw", 1: "gnhwc", 2: "nhwc", 3: "nchw", 4: "nchw"},
        [(6, 1)],
    ),
    "conv_fwd": _Operation("conv_fwd", _DTYPES, {0: "nchw", 1: "nhwc"}, [(6, 0)]),
    "conv_bwd_data": _Operation("conv_bwd_data", _DTYPES, {0: "nchw", 1: "nhwc"}, [(6, 0)]),
}
_GEMMS = ("gemm", "gemm_splitk", "gemm_universal", "batched_gemm")
_GEMM_FP8 = {"gemm": {4: "fp8"}, "gemm_universal": {7: "fp8"}}
_OPTIONS = re.compile(r"--instance \d+|--[a-z][\w-]*")

BARE_OPERATIONS = (*(name for name in _CONVS if name.startswith("grouped")), *_GEMMS)
"""The operations that are read without the program's name before them.

`conv_fwd` is not one of them, because that word and some numbers may well be a row of a table.
"""


def read_profiler(words: Sequence[str]) -> list[Listed]:
    """The problem in a profiler's arguments, the first of which names the operation."""
    # CK Tile's versions of the convolutions take the same arguments.
    name, rest = words[0].removesuffix("_tile"), _OPTIONS.sub("", " ".join(words[1:])).split()
    if name not in (*_CONVS, *_GEMMS):
        raise ValueError(f"the profiler's operation {quoted(words[0])} is not supported")
    if rest[-1:] == ["all"]:  # The profiler then tries every split-K value.
        rest[-1] = "-1"
    args = [integer(word, f"argument {i}") for i, word in enumerate(rest, 2)]
    return [_conv(_CONVS[name], args) if name in _CONVS else _gemm(name, args)]


def _coded(code: int, meanings: Mapping[int, str], what: str) -> str:
    """What a numbered dtype or layout stands for."""
    if code not in meanings:
        raise ValueError(f"{what} {code} is not supported")
    return meanings[code]


def _conv(operation: _Operation, args: list[int]) -> Listed:
    ndim, (groups, n, k, c, *spatial) = _sizes(operation, args)
    taps, image, stride, dilation, left, right = (
        spatial[i : i + ndim] for i in range(0, len(spatial), ndim)
    )
    if right != left and ndim < 3:
        raise ValueError("the padding differs between the two sides")
    axes = zip(image, taps, stride, left, dilation, strict=True)
    conv = ConvShape.from_axes(n, c * groups, k * groups, groups, *axes)
    layout = _coded(args[1], operation.layouts, "layout")
    if groups == 1:
        layout = layout.removeprefix("g")
    return Listed(operation.op, conv.shape, _coded(args[0], operation.dtypes, "dtype"), layout)


def _sizes(operation: _Operation, args: list[int]) -> tuple[int, list[int]]:
    """The number of dimensions, and the sizes that follow it."""
    for before, after in operation.forms:
        for ndim in (1, 2, 3):
            end = before + 5 + 6 * ndim
            if len(args) == end + after and args[before] == ndim:
                return ndim, args[before + 1 : end]
    raise ValueError(f"{len(args)} arguments do not fit any form of this operation")


def _gemm(name: str, args: list[int]) -> Listed:
    batched = name == "batched_gemm"
    if len(args) not in ((13, 16) if batched else range(12, 17)):
        raise ValueError(f"{len(args)} arguments do not fit any form of this operation")
    shape = gemm_shape(args[6], args[7], args[8], args[-1] if batched else 1)
    dtype = _coded(args[0], _DTYPES | _GEMM_FP8.get(name, {}), "dtype")
    return Listed("gemm", shape, dtype, _coded(args[1], dict(enumerate(GEMM_LAYOUTS)), "layout"))
