"""One shape from named values: a row of a sheet, a JSON object or a shape key.

Everything here raises ValueError with the reason why the entry is skipped.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tunecamp.shapes.conv import ConvShape
from tunecamp.shapes.fields import PAIRS, Fields, fields_of
from tunecamp.shapes.listed import (
    NOT_SIZES,
    Listed,
    Op,
    dtype_named,
    gemm_dtype,
    gemm_layout,
    gemm_shape,
)
from tunecamp.shapes.problem import Shape
from tunecamp.shapes.sheet import fold
from tunecamp.shapes.text import integer, quoted

_OP_SPELLINGS: dict[Op, str] = {
    "conv_fwd": "convfwd fwd forward fprop conv conv1d conv2d convolution",
    "conv_bwd_data": "convbwddata bwddata backwarddata bwd dgrad",
    "conv_bwd_weight": "convbwdweight bwdweight backwardweight backwardweights wrw wgrad",
    "gemm": "gemm matmul mm bmm linear",
}
_OPS = {word: op for op, words in _OP_SPELLINGS.items() for word in words.split()}
_CONV_LAYOUTS = {
    **dict.fromkeys(("nchw", "ncl", "ncw", "channelsfirst", "contiguous"), "nchw"),
    **dict.fromkeys(("nhwc", "nlc", "nwc", "channelslast"), "nhwc"),
    "gnhwc": "gnhwc",
}
_TRUTHS = {
    **dict.fromkeys(("1", "t", "true", "y", "yes"), True),
    **dict.fromkeys(("0", "n", "false", "f", "no"), False),
}
_MAX_KEY_CHARS = 1_000
_KEY = re.compile(
    r"""["']?((?:[A-Za-z_]\w*\s*=\s*-?\d+\b[\s,;]*)+)((?:[A-Za-z][\w.]*\b\s*){0,2})["']?,?"""
)


class _Entry:
    """The values of one entry, by field."""

    def __init__(self, fields: Fields, cells: Sequence[str], whole: Callable[[str], int]) -> None:
        self.fields = fields
        self.values = {
            field: cells[i] if i < len(cells) else "" for field, i in fields.positions.items()
        }
        self._whole = whole

    def size(self, field: str, default: int = 1, part: str | None = None) -> int:
        if field not in self.values:
            return default
        name = self.fields.names[self.fields.positions[field]]
        if not self.values[field]:
            # A blank may mean the default or, under a merged cell, the value above.
            raise ValueError(f"{name} is empty")
        try:
            return self._whole(self.values[field] if part is None else part)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def sizes(self, field: str, count: int) -> list[int]:
        """From `3x5` or `(3, 5)`, or one number that stands for all `count`."""
        text = self.values[field]
        split = r"[xX×*,]" if text.startswith(("(", "[")) or ", " in text else r"[xX×*]"
        parts = re.split(split, text.strip("()[],"))
        if len(parts) not in (1, count):
            raise ValueError(f"{quoted(text)} is not {count} sizes")
        return [self.size(field, part=part.strip()) for part in parts] * (count // len(parts))

    def truth(self, field: str) -> bool:
        word = self.values.get(field, "0")
        if word.lower() not in _TRUTHS:
            raise ValueError(f"{quoted(word)} is neither true nor false")
        return _TRUTHS[word.lower()]

    def word(self, field: str) -> str | None:
        return self.values.get(field) or None


def read_entry(fields: Fields, cells: Sequence[str], whole: Callable[[str], int]) -> Listed:
    """`whole` reads a number as the file spells them."""
    entry = _Entry(fields, cells, whole)
    listed = {"conv": _conv, "gemm": _gemm, "key": _key, "sizes": _sizes}[fields.kind](entry)
    # Beside the types of the operands, a plain dtype is the output's.
    dtype = _operand_dtype(entry) if entry.word("dtype_a") else entry.word("dtype")
    listed = _described(listed, entry.word("op"), dtype, entry.word("layout"))
    return replace(listed, count=entry.size("count"), label=entry.word("label"))


def is_key(text: str) -> bool:
    return _match_key(text) is not None


def _match_key(text: str) -> re.Match[str] | None:
    return _KEY.fullmatch(text) if len(text) <= _MAX_KEY_CHARS else None


def read_key(text: str) -> Listed:
    """A key such as `M=64,N=128`, which a dtype and a layout may follow."""
    match = _match_key(text)
    if match is None:
        raise ValueError(f"{quoted(text)} is not a shape key such as M=64,N=128")
    shape = Shape.parse(",".join(re.findall(r"\w+\s*=\s*-?\d+", match[1])))
    listed = Listed(None, shape)
    if set("chwkrs") <= {name.lower() for name in shape}:
        fields = fields_of(list(shape), "conv")
        if not fields.ignored:
            listed = read_entry(fields, [str(size) for size in shape.values()], plain_whole)
    words = match[2].split()
    layout = words.pop() if len(words) == 2 or (words and fold(words[0]) in _CONV_LAYOUTS) else None
    return _described(listed, None, words[0] if words else None, layout)


def plain_whole(text: str) -> int:
    """A whole number as programs write it."""
    return integer(text.removesuffix(".0"), "the value")


def _described(listed: Listed, op: str | None, dtype: str | None, layout: str | None) -> Listed:
    if op is not None:
        named = _OPS.get(fold(op))
        if named is None or listed.op is None or (named == "gemm") != (listed.op == "gemm"):
            raise ValueError(f"the operation {quoted(op)} does not fit these sizes")
        listed = replace(listed, op=named)
    if dtype is not None:
        listed = replace(listed, dtype=_dtype(listed.op, dtype))
    return listed if layout is None else replace(listed, layout=_layout(listed.op, layout))


def _dtype(op: Op | None, word: str) -> str:
    try:
        return dtype_named(word)
    except ValueError:
        # A user's own family may take any dtype that torch has.
        name = word.lower().removeprefix("torch.")
        if op is None and re.fullmatch(r"bool|(float|u?int|complex)\d\w*", name):
            return name
        raise


def _operand_dtype(entry: _Entry) -> str | None:
    """The dtype of a GEMM's inputs, or None where they differ or have no name of ours."""
    a = entry.values["dtype_a"]
    try:
        return gemm_dtype(a, entry.word("dtype_b") or a)
    except ValueError:
        return None


def _layout(op: Op | None, word: str) -> str:
    if op is None:
        return word.lower()
    known = {name: name for name in ("nn", "nt", "tn", "tt")} if op == "gemm" else _CONV_LAYOUTS
    if fold(word) not in known:
        raise ValueError(f"layout {quoted(word)} is not {' or '.join(sorted({*known.values()}))}")
    return known[fold(word)]


def _key(entry: _Entry) -> Listed:
    return read_key(entry.values["key"])


def _sizes(entry: _Entry) -> Listed:
    sizes = {field: entry.size(field) for field in entry.values if field not in NOT_SIZES}
    if not sizes:
        raise ValueError("no size is given")
    return Listed(None, Shape(sizes))


def _gemm(entry: _Entry) -> Listed:
    m, n, k = entry.sizes("MNK", 3) if "MNK" in entry.values else map(entry.size, "MNK")
    layout = None
    if entry.values.keys() & {"trans_a", "trans_b"}:
        layout = gemm_layout(entry.truth("trans_a"), entry.truth("trans_b"))
    return Listed("gemm", gemm_shape(m, n, k, entry.size("B")), layout=layout)


def _conv(entry: _Entry) -> Listed:
    if entry.size("ndim") > 2 or entry.size("depth") > 1:
        raise ValueError("3-D convolutions are not supported")
    if entry.truth("transposed") or fold(entry.word("mode") or "").startswith("trans"):
        raise ValueError("transposed convolutions are not supported")
    named_padding = entry.values.get("pad", "").lower()
    if named_padding in ("same", "valid"):
        del entry.values["pad"]
    one_axis = "L" in entry.values and "H" not in entry.values and "image" not in entry.values
    sizes = _one_axis(entry) if one_axis else _two_axes(entry)
    if named_padding == "same":
        sizes |= _same_padding(sizes)
    conv = ConvShape(N=entry.size("N"), **_channels(entry), **sizes)
    if (entry.size("ph_end", conv.ph), entry.size("pw_end", conv.pw)) != (conv.ph, conv.pw):
        raise ValueError("the padding differs between the two sides")
    stated = entry.size("P", conv.P), entry.size("Q", conv.Q)
    if stated != (conv.P, conv.Q):
        raise ValueError(
            f"the output is given as {stated[0]}×{stated[1]}, but the sizes make {conv.P}×{conv.Q}"
        )
    return Listed("conv_fwd", conv.shape)


def _channels(entry: _Entry) -> dict[str, int]:
    c, k, groups = entry.size("C"), entry.size("K"), entry.size("groups")
    if entry.fields.scale_sim and "DP" in (entry.word("label") or ""):
        # SCALE-Sim runs a layer with DP in its name once for each channel: it is depthwise.
        return {"C": c, "K": c * k, "groups": c}
    scale = groups if entry.fields.per_group else 1
    return {"C": c * scale, "K": k * scale, "groups": groups}


def _two_axes(entry: _Entry) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for both, pair in PAIRS.items():
        if both in entry.values:
            sizes.update(zip(pair, entry.sizes(both, 2), strict=True))
        else:
            sizes.update({name: entry.size(name, 0 if both == "pad" else 1) for name in pair})
    return sizes


def _one_axis(entry: _Entry) -> dict[str, int]:
    """A 1-D convolution is exactly the 2-D one over an image of height 1."""
    sizes = _two_axes(entry)
    width = sizes["R"] if "R" in entry.values else sizes["S"]
    if {"R", "S"} <= entry.values.keys():
        raise ValueError("a 1-D convolution has one filter size, but R and S are both given")
    return sizes | {"H": 1, "W": entry.size("L"), "R": 1, "S": width, "sh": 1, "ph": 0, "dh": 1}


def _same_padding(sizes: Mapping[str, int]) -> dict[str, int]:
    """The padding that gives ceil(size / stride) outputs, as in TensorFlow and PyTorch."""
    padding = {}
    for pad, names in {"ph": ("H", "R", "sh", "dh"), "pw": ("W", "S", "sw", "dw")}.items():
        size, taps, stride, dilation = (sizes[name] for name in names)
        total = max(dilation * (taps - 1) - (size - 1) % max(stride, 1), 0)
        if total % 2:
            raise ValueError("'same' padding differs between the two sides for these sizes")
        padding[pad] = total // 2
    return padding
