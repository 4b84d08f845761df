"""What a shape list holds, whichever format it came in."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from tunecamp.files import check_limit, quoted, write_atomically
from tunecamp.shapes.ops.conv import ConvShape
from tunecamp.shapes.problem import Shape

Op: TypeAlias = str
"""`conv_fwd`, `conv_bwd_data`, `conv_bwd_weight`, `gemm`, or the name of an added operator."""

_BACKWARD_OPS: tuple[Op, ...] = ("conv_bwd_data", "conv_bwd_weight")
CONV_OPS: tuple[Op, ...] = ("conv_fwd", *_BACKWARD_OPS)

MAX_SHAPES = 20_000
SHORTEN_LIST = "Keep the shapes that matter most, or split the list."
MAX_SIZE = 2**40
_SKIPPED_SAVED = 1_000

# No size may have one of these names, because they share a JSON object with the sizes.
NOT_SIZES = ("op", "dtype", "layout", "count", "label")
_DTYPE_SPELLINGS = {
    "fp16": ("f16", "float16", "half"),
    "bf16": ("bfp16", "bfloat16"),
    "fp32": ("f32", "float32", "float", "single"),
    "int8": ("i8", "s8"),
}
DTYPES = {word: name for name, words in _DTYPE_SPELLINGS.items() for word in (name, *words)}
"""The name for each spelling of the dtypes that every GPU has, which leaves out fp8."""
_DTYPE_AFFIXES = re.compile(r"^(?:(?:\w+(?:\.|::))+|__nv_|__hip_|(?:hip_|cuda_)?r_)|_[rt]$")
_LIBRARY_DTYPES = {"16f": "fp16", "16bf": "bf16", "32f": "fp32", "8i": "int8"}
# These match the spellings of fp8 once their punctuation is removed. Triton's are e4nv, e4b8, e5
# and e5b16, and AMD's bf8 is E5M2.
_FP8 = {
    "fp8": r"(fp8|f8|float8){1,2}|fp8w8a8|w8a8fp8",
    "float8_e4m3fn": r"(fp8|f8|float8|8f)?(e4m3(fn)?|e4nv)",
    "float8_e4m3fnuz": r"(fp8|f8|float8|8f)?(e4m3(fn)?uz|e4b8)|(fp8|f8|float8)fnuz",
    "float8_e5m2": r"(fp8|f8|float8|8f)?e5m2|(fp8|float8)e5|(bf8|bfp8|bfloat8){1,2}",
    "float8_e5m2fnuz": r"(fp8|f8|float8|8f)?(e5m2(fn)?uz|e5b16)|(bf8|bfp8|bfloat8)fnuz",
}


@dataclass(frozen=True)
class Listed:
    """One problem and how often it occurs. None stands for what the list does not say.

    A conv's shape is `ConvShape.shape`, and its sizes describe the forward problem in every
    direction. A GEMM's is M, N, K and, for a batch, B; its layout is `nn`, `nt`, `tn` or `tt`,
    where `t` marks a transposed row-major operand. With no `op`, the sizes are as the user named
    them. Raises ValueError for sizes or a count out of range.
    """

    op: Op | None
    shape: Shape
    dtype: str | None = None
    layout: str | None = None
    count: int = 1
    label: str | None = None

    def __post_init__(self) -> None:
        if self.count < 1:
            raise ValueError(f"the count is {self.count}, and must be at least 1")
        least = 1 if self.op == "gemm" else 0
        for name, size in self.shape.items():
            if name in NOT_SIZES:
                raise ValueError(f"a size cannot be named '{name}'")
            if not least <= size <= MAX_SIZE:
                raise ValueError(f"{name} is {size}, and must be from {least} to {MAX_SIZE:,}")

    def to_json(self) -> dict[str, object]:
        """The problem as `tunecamp shapes --json` prints it, with every default spelt out."""
        sizes: Mapping[str, int] = self.shape
        if self.op in CONV_OPS:
            sizes = asdict(ConvShape.of(self.shape))
        elif self.op == "gemm":
            sizes = {**self.shape, "B": self.shape.get("B", 1)}
        rest = {"dtype": self.dtype, "layout": self.layout, "count": self.count}
        return {"op": self.op, **sizes, **rest, **({"label": self.label} if self.label else {})}


@dataclass(frozen=True)
class Skipped:
    """A line that gave no shape. Lines count from 1; a captured call has line 0."""

    line: int
    reason: str


@dataclass
class ShapeList:
    """Distinct shapes in order of first appearance, each with the first label that it had."""

    shapes: list[Listed] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the reader assumed or ignored for the whole file, in printable characters."""

    def split_passes(self) -> tuple[list[Listed], list[Listed]]:
        """The shapes to measure, and the backward passes that are left out.

        A family computes one operation, so backward passes count only in a list of nothing else.
        """
        forward = [each for each in self.shapes if each.op not in _BACKWARD_OPS]
        backward = [each for each in self.shapes if each.op in _BACKWARD_OPS]
        return (forward, backward) if forward else (backward, [])

    def to_json(self) -> dict[str, object]:
        return {
            "shapes": [listed.to_json() for listed in self.shapes],
            "skipped": [asdict(skipped) for skipped in self.skipped],
        }

    def save(self, path: str | Path) -> None:
        """Writes the list as JSON, which `read_shapes` reads back."""
        # A long log's skipped lines could take the file past the reader's limits.
        document = replace(self, skipped=self.skipped[:_SKIPPED_SAVED]).to_json()
        write_atomically(Path(path), (json.dumps(document, indent=2) + "\n").encode())


def gather(found: Iterable[Listed | Skipped], source: str) -> ShapeList:
    """Makes a shape list, in which equal problems are merged and their counts summed."""
    first: dict[object, Listed] = {}
    counts: dict[object, int] = {}
    skipped = []
    for item in found:
        if isinstance(item, Skipped):
            skipped.append(item)
            continue
        problem = (item.op, item.shape, item.dtype, item.layout)
        first.setdefault(problem, item)
        counts[problem] = counts.get(problem, 0) + item.count
        check_limit(source, "shape list", len(first), MAX_SHAPES, "distinct shapes", SHORTEN_LIST)
    return ShapeList([replace(item, count=counts[key]) for key, item in first.items()], skipped)


def dtype_named(word: str) -> str:
    """tunecamp's name for a dtype in any library's spelling. Raises ValueError if it has none."""
    bare = _DTYPE_AFFIXES.sub("", word.lower())
    name = DTYPES.get(bare) or _LIBRARY_DTYPES.get(bare)
    joined = re.sub(r"[-_ ()]", "", bare)
    name = name or next((n for n, form in _FP8.items() if re.fullmatch(form, joined)), None)
    if name is None:
        raise ValueError(f"dtype {quoted(word)} is not one of {', '.join(_DTYPE_SPELLINGS)}, fp8")
    return name


def is_fp8(dtype: str | None) -> bool:
    return dtype in _FP8


def gemm_dtype(a: str, b: str, output: str | None = None) -> str:
    """The one dtype that describes a product. Raises ValueError if there is none.

    Products of 8-bit inputs are nearly always written in a wider type, so theirs may be any.
    """
    dtype = dtype_named(a)
    if dtype_named(b) != dtype:
        raise ValueError(f"operands of two dtypes, {quoted(a)} and {quoted(b)}, are not supported")
    if output is None or dtype == "int8" or is_fp8(dtype):
        return dtype
    with suppress(ValueError):
        if dtype_named(output) == dtype:
            return dtype
    raise ValueError(f"{dtype} inputs with {quoted(output)} output are not supported")
