"""Makes one shape from named values: a row of a sheet, a JSON object or a shape key.

Everything here raises ValueError with the reason why the entry is skipped.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from tunecamp.files import quoted
from tunecamp.readers.numbers import integer
from tunecamp.readers.shape_lists.fields import PAIRS, Fields, fields_of
from tunecamp.readers.text import by_spelling, fold
from tunecamp.shapes.listed import NOT_SIZES, Listed, Op, dtype_named, gemm_dtype
from tunecamp.shapes.ops import operators
from tunecamp.shapes.ops.conv import ConvShape, same_padding
from tunecamp.shapes.ops.gemm import GEMM_LAYOUTS, gemm_layout, gemm_shape
from tunecamp.shapes.problem import Shape

_OPS = by_spelling(
    conv_fwd="convfwd fwd forward fprop conv conv1d conv2d convolution",
    conv_bwd_data="convbwddata bwddata backwarddata bwd dgrad",
    conv_bwd_weight="convbwdweight bwdweight backwardweight backwardweights wrw wgrad",
    gemm="gemm matmul mm bmm linear",
)
_CONV_LAYOUTS = by_spelling(
    nchw="nchw ncl ncw channelsfirst contiguous", nhwc="nhwc nlc nwc channelslast", gnhwc="gnhwc"
)
_TRUTHS = by_spelling(true="1 t true y yes", false="0 n false f no")
_MAX_KEY_CHARS = 1_000
_KEY = re.compile(
    r"""["']?((?:[A-Za-z_]\w*\s*=\s*-?\d+\b[\s,;]*)+)((?:[A-Za-z][\w.]*\b\s*){0,2})["']?,?"""
)


class _Entry:
    """The values of one entry and the names of their columns, by field."""

    def __init__(self, fields: Fields, cells: Sequence[str], whole: Callable[[str], int]) -> None:
        self.names = {field: fields.names[i] for field, i in fields.positions.items()}
        self.values = {f: cells[i] if i < len(cells) else "" for f, i in fields.positions.items()}
        self._whole = whole

    def size(self, field: str, default: int = 1, part: str | None = None) -> int:
        """The field's whole number, or `default` if nothing gives that field.

        `part` is a piece of the field's text to read in place of all of it.
        """
        if field not in self.values:
            return default
        if not self.values[field]:
            # An empty cell is ambiguous: it may mean the default or, if merged, the value above.
            raise ValueError(f"{self.names[field]} is empty")
        try:
            return self._whole(self.values[field] if part is None else part)
        except ValueError as error:
            raise ValueError(f"{self.names[field]}: {error}") from None

    def sizes(self, field: str, count: int) -> list[int]:
        """The field's `count` sizes, written as `3x5`, as `(3, 5)` or as one number for all."""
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
        return _TRUTHS[word.lower()] == "true"


def read_entry(fields: Fields, cells: Sequence[str], whole: Callable[[str], int]) -> Listed:
    """The problem in one row or object. `whole` reads a whole number as the file spells it."""
    entry = _Entry(fields, cells, whole)
    if fields.kind == "key":
        listed = read_key(entry.values["key"])
    else:
        listed = {"conv": _conv, "gemm": _gemm, "sizes": _sizes}[fields.kind](entry)
    # If the operands' types are given, a column that is simply named dtype is the output's.
    dtype = _operand_dtype(entry) if entry.values.get("dtype_a") else entry.values.get("dtype")
    listed = _with_details(listed, entry.values.get("op"), dtype, entry.values.get("layout"))
    return replace(listed, count=entry.size("count"), label=entry.values.get("label") or None)


def match_key(text: str) -> re.Match[str] | None:
    """Matches a shape key. The groups are its sizes and the words that follow them."""
    return _KEY.fullmatch(text) if len(text) <= _MAX_KEY_CHARS else None


def read_key(text: str) -> Listed:
    """The problem in a key such as `M=64,N=128`, which a dtype and a layout may follow."""
    match = match_key(text)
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
    return _with_details(listed, None, words[0] if words else None, layout)


def plain_whole(text: str) -> int:
    """Reads a whole number as programs write it, with no digit grouping."""
    return integer(text.removesuffix(".0"), "the value")


def _with_details(listed: Listed, op: str | None, dtype: str | None, layout: str | None) -> Listed:
    """The problem with the operation, dtype and layout that the user's words name."""
    if op and fold(op) not in _OPS and (added := operators().get(op.lower())):
        listed = replace(listed, op=added.name, shape=added.normalised(listed.shape))
    elif op:
        named = _OPS.get(fold(op))
        if named is None or listed.op is None or (named == "gemm") != (listed.op == "gemm"):
            raise ValueError(f"the operation {quoted(op)} does not fit these sizes")
        listed = replace(listed, op=named)
    if dtype:
        listed = replace(listed, dtype=_dtype(listed.op, dtype))
    return replace(listed, layout=_layout(listed.op, layout)) if layout else listed


def _dtype(op: Op | None, word: str) -> str:
    try:
        return dtype_named(word)
    except ValueError:
        # A user's own family may take any dtype that torch has.
        name = word.lower().removeprefix("torch.")
        if op not in _OPS.values() and re.fullmatch(r"bool|(float|u?int|complex)\d\w*", name):
            return name
        raise


def _operand_dtype(entry: _Entry) -> str | None:
    """The dtype of a GEMM's inputs, or None where they differ or have no name of ours."""
    a = entry.values["dtype_a"]
    try:
        return gemm_dtype(a, entry.values.get("dtype_b") or a)
    except ValueError:
        return None


def _layout(op: Op | None, word: str) -> str:
    if op not in _OPS.values():
        return word.lower()
    known = {name: name for name in GEMM_LAYOUTS} if op == "gemm" else _CONV_LAYOUTS
    if fold(word) not in known:
        raise ValueError(f"layout {quoted(word)} is not {' or '.join(sorted({*known.values()}))}")
    return known[fold(word)]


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
    if entry.truth("transposed") or fold(entry.values.get("mode", "")).startswith("trans"):
        raise ValueError("transposed convolutions are not supported")
    sizes = _spatial_sizes(entry)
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
    """C, K and the number of groups, with C and K counting all groups together."""
    c, k, groups = entry.size("C"), entry.size("K"), entry.size("groups")
    # SCALE-Sim, which calls the input IFMAP, takes a layer with DP in its name to be depthwise.
    if fold(entry.names.get("H", "")).startswith("ifmap") and "DP" in entry.values.get("label", ""):
        return {"C": c, "K": c * k, "groups": c}
    # Composable Kernel's test lists, which have both these fields, count one group's channels.
    scale = groups if {"ndim", "ph_end"} <= entry.values.keys() else 1
    return {"C": c * scale, "K": k * scale, "groups": groups}


def _spatial_sizes(entry: _Entry) -> dict[str, int]:
    """The sizes of the image and the filter, and the strides, padding and dilations."""
    named_padding = entry.values.get("pad", "").lower()
    if named_padding in ("same", "valid"):
        del entry.values["pad"]
    sizes: dict[str, int] = {}
    for both, pair in PAIRS.items():
        if both in entry.values:
            sizes.update(zip(pair, entry.sizes(both, 2), strict=True))
        else:
            sizes.update({name: entry.size(name, 0 if both == "pad" else 1) for name in pair})
    if "L" in entry.values and not entry.values.keys() & {"H", "image"}:
        # A 1-D convolution is exactly the 2-D one over an image of height 1.
        if {"R", "S"} <= entry.values.keys():
            raise ValueError("a 1-D convolution has one filter size, but R and S are both given")
        width = sizes["R" if "R" in entry.values else "S"]
        sizes |= {"H": 1, "W": entry.size("L"), "R": 1, "S": width, "sh": 1, "ph": 0, "dh": 1}
    if named_padding == "same":
        for pad, axis in {"ph": ("H", "R", "sh", "dh"), "pw": ("W", "S", "sw", "dw")}.items():
            sizes[pad], odd = divmod(same_padding(*(sizes[name] for name in axis)), 2)
            if odd:
                raise ValueError("'same' padding differs between the two sides for these sizes")
    return sizes
