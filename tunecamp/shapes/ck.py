"""The positional arguments of Composable Kernel's profiler.

Each operation numbers its dtypes and layouts in its own way. Everything here raises ValueError
with the reason why the line is skipped.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunecamp.shapes.conv import ConvShape
from tunecamp.shapes.listed import Listed, Op, gemm_shape
from tunecamp.shapes.text import integer, quoted


@dataclass(frozen=True)
class _Conv:
    op: Op
    dtypes: Mapping[int, str]
    layouts: Mapping[int, str]
    forms: Sequence[tuple[int, int]]
    """How many arguments come before the number of dimensions, and how many after the sizes."""


_DTYPES = {0: "fp32", 1: "fp16", 2: "bf16", 3: "int8"}
_LAYOUTS = {0: "gnhwc", 1: "nhwc", 2: "nchw", 3: "nchw"}
_CONVS = {
    # Later releases added an index type to the first, and split-K to the second.
    "grouped_conv_fwd": _Conv(
        "conv_fwd", {**_DTYPES, 4: "fp8", 5: "float8_e5m2"}, _LAYOUTS, [(7, 0), (6, 0)]
    ),
    "grouped_conv_bwd_data": _Conv(
        "conv_bwd_data", {0: "fp32", 1: "fp16", 2: "bf16"}, _LAYOUTS, [(6, 0), (6, 1)]
    ),
    "grouped_conv_bwd_weight": _Conv(
        "conv_bwd_weight",
        {0: "fp32", 1: "fp16", 2: "bf16", 4: "int8", 5: "bf16"},
        {0: "gnchw", 1: "gnhwc", 2: "nhwc", 3: "nchw", 4: "nchw"},
        [(6, 1)],
    ),
    "conv_fwd": _Conv("conv_fwd", _DTYPES, {0: "nchw", 1: "nhwc"}, [(6, 0)]),
    "conv_bwd_data": _Conv("conv_bwd_data", _DTYPES, {0: "nchw", 1: "nhwc"}, [(6, 0)]),
}
_GEMMS = ("gemm", "gemm_splitk", "gemm_universal", "batched_gemm")
_GEMM_FP8 = {"gemm": {4: "fp8"}, "gemm_universal": {7: "fp8"}}
_GEMM_LAYOUTS = {0: "nn", 1: "nt", 2: "tn", 3: "tt"}
_OPTIONS = re.compile(r"--instance \d+|--[a-z][\w-]*")

BARE_OPERATIONS = (*(name for name in _CONVS if name.startswith("grouped")), *_GEMMS)
"""Those that need no program before them. `conv_fwd` and numbers may well be a table's row."""


def read_profiler(words: Sequence[str]) -> list[Listed]:
    """`words` begins with the operation."""
    # CK Tile's versions of the convolutions take the same arguments.
    name, rest = words[0].removesuffix("_tile"), _OPTIONS.sub("", " ".join(words[1:])).split()
    if name not in (*_CONVS, *_GEMMS):
        raise ValueError(f"the profiler's operation {quoted(words[0])} is not supported")
    if rest[-1:] == ["all"]:  # every split-K value
        rest[-1] = "-1"
    args = [integer(word, f"argument {i}") for i, word in enumerate(rest, 2)]
    return [_conv(_CONVS[name], args) if name in _CONVS else _gemm(name, args)]


def _coded(code: int, meanings: Mapping[int, str], what: str) -> str:
    if code not in meanings:
        raise ValueError(f"{what} {code} is not supported")
    return meanings[code]


def _conv(operation: _Conv, args: list[int]) -> Listed:
    ndim, (groups, n, k, c, *spatial) = _sizes(operation, args)
    if ndim == 3:
        raise ValueError("3-D convolutions are not supported")
    if ndim == 1:  # exactly the 2-D convolution over an image of height 1
        heights = (1, 1, 1, 1, 0, 0)
        spatial = [size for pair in zip(heights, spatial, strict=True) for size in pair]
    r, s, h, w, sh, sw, dh, dw, ph, pw, *right = spatial
    if right != [ph, pw]:
        raise ValueError("the padding differs between the two sides")
    conv = ConvShape(n, c * groups, h, w, k * groups, r, s, sh, sw, ph, pw, dh, dw, groups)
    layout = _coded(args[1], operation.layouts, "layout")
    if groups == 1:
        layout = layout.removeprefix("g")
    return Listed(operation.op, conv.shape, _coded(args[0], operation.dtypes, "dtype"), layout)


def _sizes(operation: _Conv, args: list[int]) -> tuple[int, list[int]]:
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
    return Listed("gemm", shape, dtype, _coded(args[1], _GEMM_LAYOUTS, "layout"))
