"""Works out which size each column of a sheet, or each member of a JSON object, stands for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tunecamp.files import quoted
from tunecamp.readers.text import by_spelling, fold

FieldKind: TypeAlias = Literal["conv", "gemm", "key", "sizes"]


def _per_axis(height: str, width: str, stems: str) -> dict[str, str]:
    """The spellings of a pair of fields, such as pad_h, h_pad and "vertical padding"."""
    axes = {height: ("h", "y", "height", "vertical"), width: ("w", "x", "width", "horizontal")}
    return {
        word: field
        for field, marks in axes.items()
        for mark in marks
        for stem in stems.split()
        for word in (stem + mark, mark + stem)
    }


_COMMON = by_spelling(
    op="op operation direction dir pass",
    dtype="dtype datatype precision",
    layout="layout memoryformat dataformat",
    count="count counts calls numcalls callcount occurrences frequency freq",
)
_CONV = {
    **by_spelling(
        N="n b batch batchsize bs mb minibatch",
        C="c ci cin ic inc inch inchannel inchannels inputchannel inputchannels channel channels",
        K="k co cout oc outc outch outchannel outchannels outputchannel outputchannels "
        "filters numfilter numfilters",
        H="h height",
        W="w width",
        L="l length lin inputlength",
        R="r y",
        S="s x",
        sh="u",
        sw="v",
        P="p",
        Q="q",
        groups="g group groups groupcount numgroups",
        image="hw imagesize inputsize",
        kernel="kernel kernelsize ksize filter filtersize rs",
        stride="stride strides",
        pad="pad pads padding",
        dilation="dilation dilations",
        ndim="ndim spatialdim",
        depth="di din ind inputd inputdepth kd kerneld fild",
        transposed="transposed",
        mode="mode",
    ),
    **_per_axis("H", "W", "i in input ifmap image"),
    **_per_axis("R", "S", "k f fil filter kernel kernelsize"),
    **_per_axis("sh", "sw", "s stride convstride"),
    **_per_axis("ph", "pw", "p pad padding leftpad leftp"),
    **_per_axis("ph_end", "pw_end", "rightpad rightp"),
    **_per_axis("dh", "dw", "d dil dilation"),
    **_per_axis("P", "Q", "o out output"),
}
# Among MIOpenDriver's flags, p and q are the padding and not the output's size.
_DRIVER_LETTERS = by_spelling(ph="p", pw="q", dh="l", dw="j")
_GEMM = by_spelling(
    M="m",
    N="n",
    K="k",
    MNK="mxnxk",
    B="b g batch batchsize batchcount",
    trans_a="transa transposea at",
    trans_b="transb transposeb bt",
)
_OPERAND_DTYPES = {
    "dtype_a": ("atype", "adtype", "dtypea", "indtype", "inputdtype", "intype", "inputtype"),
    "dtype_b": ("btype", "bdtype", "dtypeb"),
}
_KEY = by_spelling(key="key shape shapekey")
_LABELS = ("label", "layername", "layer", "name", "testname", "source", "model", "network", "shape")
_NEVER_SIZES = ("", "id", "index", "unnamed0", *_LABELS)

PAIRS = {
    "image": ("H", "W"),
    "kernel": ("R", "S"),
    "stride": ("sh", "sw"),
    "pad": ("ph", "pw"),
    "dilation": ("dh", "dw"),
}
"""Fields that give the height's and the width's value at once."""


@dataclass(frozen=True)
class Fields:
    """What a header's names mean. A field is a size such as `K`, or a detail such as `dtype`."""

    kind: FieldKind
    names: tuple[str, ...]
    positions: Mapping[str, int]
    """The position of each field among `names`."""

    @property
    def ignored(self) -> list[str]:
        """The names that stand for no field."""
        used = set(self.positions.values())
        return [name for i, name in enumerate(self.names) if fold(name) and i not in used]


def header_score(names: Sequence[str]) -> int:
    """How many sizes a row names, if it is the header of a conv, GEMM or key list; otherwise 0."""
    words = [_word(name) for name in names]
    kind = _kind(words)
    return 0 if kind == "sizes" else sum(word in _vocabulary(kind, words) for word in words)


def fields_of(
    names: Sequence[str], kind: FieldKind | None = None, textual: Sequence[int] = ()
) -> Fields:
    """What the names mean. Raises ValueError if they leave a size out or give one twice.

    `kind` is otherwise recognised from the names. If the sizes have the user's own names, the
    columns at the positions in `textual` are remarks and not sizes.
    """
    words = [_word(name) for name in names]
    kind = kind or _kind(words)
    vocabulary = {**_COMMON, **_vocabulary(kind, words)}
    positions: dict[str, int] = {}
    for i, word in enumerate(words):
        field = vocabulary.get(word)
        if field is None and kind == "sizes" and word not in _NEVER_SIZES and i not in textual:
            field = _size_name(names[i])
        if field is not None:
            _assign(positions, field, i, names)
    labels = [words.index(word) for word in _LABELS if word in words and word not in vocabulary]
    if labels:
        positions["label"] = labels[0]
    for field, spellings in _OPERAND_DTYPES.items():
        given = [words.index(word) for word in spellings if word in words]
        if given and kind == "gemm" and (field == "dtype_a" or "dtype_a" in positions):
            positions[field] = given[0]
    fields = Fields(kind, tuple(names), positions)
    if kind == "conv":
        _check_conv(fields)
    return fields


def _word(name: str) -> str:
    """A folded name without its unit or remark, which "Filter width (S)" has in brackets."""
    return fold(re.sub(r"[(\[].*", "", name[:100]))


def _covered(fields: Sequence[str]) -> set[str]:
    """The sizes that these fields give. A 1-D convolution needs no second axis."""
    covered = {size for field in fields for size in PAIRS.get(field, (field,))}
    if "L" in covered and not covered & {"H", "W"}:
        covered |= {"H", "W", "R", "S"} if covered & {"R", "S"} else {"H", "W"}
    return covered


def _kind(words: Sequence[str]) -> FieldKind:
    conv = _covered([_CONV[word] for word in words if word in _CONV]) & set("CHWKRS")
    if len(conv) < 6 and ({"m", "n", "k"} <= set(words) or "mxnxk" in words):
        return "gemm"
    # With four of its six sizes, it is a list of convolutions that lacks a column. It must be
    # refused as that, and not be read as sizes with the user's own names.
    if len(conv) >= 4:
        return "conv"
    return "key" if any(word in _KEY for word in words) else "sizes"


def _vocabulary(kind: FieldKind, words: Sequence[str]) -> Mapping[str, str]:
    if kind == "conv":
        return {**_CONV, **_DRIVER_LETTERS} if set("yxuv") <= set(words) else _CONV
    return {"gemm": _GEMM, "key": _KEY, "sizes": {}}[kind]


def _size_name(name: str) -> str:
    size = re.sub(r"[\s-]+", "_", name)
    if not (size.isascii() and size.isidentifier()):
        raise ValueError(f"{quoted(name)} cannot be the name of a size")
    return size


def _assign(positions: dict[str, int], field: str, i: int, names: Sequence[str]) -> None:
    """Gives the field to column `i`. Raises ValueError if another column gives the same size."""
    for other, j in positions.items():
        if set(PAIRS.get(field, (field,))) & set(PAIRS.get(other, (other,))):
            if fold(names[i]) == fold(names[j]):
                raise ValueError(
                    f"the column {quoted(names[i])} is named twice (columns {j + 1} and {i + 1})"
                )
            raise ValueError(f"{quoted(names[j])} and {quoted(names[i])} both give {field}")
    positions[field] = i


def _check_conv(fields: Fields) -> None:
    covered = _covered(list(fields.positions))
    if missing := [size for size in "CHWKRS" if size not in covered]:
        raise ValueError(f"nothing gives the convolution's {', '.join(missing)}")
    # Ignoring a padding, a stride or a dilation would give a valid shape that is not the user's.
    for name in fields.ignored:
        only_3d_or_transposed = re.search(r"(pad|padding|stride|dilation)d$|outputpad", fold(name))
        if re.search(r"pad|strid|dilat", fold(name)) and not only_3d_or_transposed:
            raise ValueError(f"it is not clear which size {quoted(name)} gives")
