"""Index arithmetic that every kernel shares."""

from __future__ import annotations

import math
from collections.abc import Sequence

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from tunecamp.family import Unsupported
from tunecamp_kernels.device import Device

_SHORT_FLOPS = 10**9
DIVIDEND_BITS = 30
TRITON_RELEASE = tuple(int(part) for part in triton.__version__.split(".")[:2])
OLDEST_KNOWN, NEWEST_KNOWN = (3, 6), (3, 9)
"""The releases against whose Gluon and launcher the package is tested."""
LAST_AXIS_FIRST = tl.constexpr(TRITON_RELEASE >= (3, 7))
"""Which axis of a tile neighbouring threads take, where the compiler sees no contiguous one.

Triton 3.7 takes the last axis, and earlier releases the first. An NCHW tile must have its pixels
there: otherwise each thread touches another cache line, which doubles some layers' time.
"""


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return cdiv(a, multiple) * multiple


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def shrunk(block: int, size: int, least: int = 16) -> int:
    """`block`, or less if that covers `size`. A matrix instruction takes no side under `least`."""
    return min(block, max(least, power_of_two(size)))


def checked_block(name: str, block: object, least: int = 16) -> int:
    if not isinstance(block, int) or block < least or block != power_of_two(block):
        raise Unsupported(f"{name} is {block!r}, and must be a power of two from {least} up")
    return block


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise Unsupported(f"{name} is {value!r}, and must be one of {', '.join(map(str, choices))}")


def fitting_stages(wanted: int, stage_bytes: int, device: Device) -> int:
    return max(1, min(wanted, device.shared_bytes // stage_bytes))


def alignment(*sizes: int) -> int:
    """The most 16-bit elements that one access can move without crossing any of `sizes`."""
    return math.gcd(8, *sizes)


def needs_int64(*elements: int) -> bool:
    """The margin covers the masked offsets of a tile that hangs over its tensor's end."""
    return max(elements) >= 2**30


def overlap_options(device: Device, next_flops: int = 0) -> dict[str, int]:
    """Launch options for a kernel that calls `await_inputs`.

    A successor that is admitted early takes whichever processors have room, and may end up doubled
    on half of them. That costs up to a fifth of its time, and saves half a microsecond, so it is
    not done if the successor's `next_flops` are many. A layer's last kernel expects its like.
    """
    if not device.overlaps_launches or TRITON_RELEASE < (3, 5):  # Its gdc_wait does not compile.
        return {"OVERLAP": 0}
    return {"OVERLAP": 2 if next_flops < _SHORT_FLOPS else 1, "launch_pdl": True}


@triton.jit
def await_inputs(OVERLAP: tl.constexpr):
    """Must precede a kernel's first access to global memory.

    With programmatic dependent launch, a kernel is scheduled and does its index arithmetic while
    its predecessor still runs. From OVERLAP 1 it waits here for that one's results, and from 2 it
    then admits its own successor.
    """
    if OVERLAP >= 1:
        gdc_wait()
    if OVERLAP >= 2:
        gdc_launch_dependents()


@triton.jit
def aligned(size, ALIGN: tl.constexpr):
    """`size`, a multiple of ALIGN, in a form from which the compiler can tell that it is.

    Triton's own specialisation knows only multiples of 16, and builds a binary for each pattern.
    """
    return size // ALIGN * ALIGN


@triton.jit
def index(value, INT64: tl.constexpr):
    """`value` in the type that offsets need. 64-bit arithmetic is slower, so it is optional."""
    if INT64:
        value = value.to(tl.int64)
    return value


def reciprocal(divisor: int) -> tuple[int, int]:
    """(factor, shift), such that n · factor >> shift is n // divisor for every n below 2³⁰.

    Rounding the factor up adds less than n / 2^shift to the quotient. That is under 1 / divisor,
    so it never reaches the next integer. A division would cost some twenty instructions a pixel.
    """
    shift = DIVIDEND_BITS + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor), shift


@triton.jit
def quotient(n, factor, shift):
    """n // divisor, from the divisor's `reciprocal`."""
    # Widened from unsigned halves, the product is one instruction.
    product = n.to(tl.uint32).to(tl.uint64) * factor.to(tl.uint32).to(tl.uint64)
    return (product >> shift.to(tl.uint64)).to(tl.int32)


def divider(divisor: int) -> int:
    """The divisor's `reciprocal` as one argument of a kernel, for `divide`."""
    factor, shift = reciprocal(divisor)
    return shift << 32 | factor


@triton.jit
def divide(n, divisor, by):
    """divmod(n, divisor), where `by` is the divisor's `divider`. A 32-bit `n` must be below 2³⁰.

    A kernel's true divisions are a chain of slow instructions before its first load. Four of them
    take longer than that load.
    """
    whole = n // divisor if n.dtype == tl.int64 else quotient(n, by, by >> 32)
    return whole, n - whole * divisor


@triton.jit
def within(position, size):
    """0 ≤ position < size in one comparison: without its sign, a negative position is huge."""
    return position.to(tl.uint32) < size.to(tl.uint32)


@triton.jit
def grouped_tile(tile, tiles_m, tiles_n, group_m):
    """Tile number to (row, column), walking down `group_m` rows before the next column.

    Programs that run together then share operands in L2.
    """
    first = tile // (group_m * tiles_n) * group_m
    rows = tl.minimum(tiles_m - first, group_m)
    within = tile - first * tiles_n
    return first + within % rows, within // rows


@triton.jit
def outer(vector, SECOND: tl.constexpr):
    """`vector` along the second or the first axis of a tile."""
    return vector[None, :] if SECOND else vector[:, None]
