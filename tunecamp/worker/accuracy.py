"""Compares one result with its reference, allowing for what the dtype of the result can hold."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch

from tunecamp.family import EXACT, Tolerance
from tunecamp.worker.messages import Failure

_CHUNK_ELEMENTS = 2**26
_HALVES = (torch.float16, torch.bfloat16)
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_INTEGERS = (*_SIGNED.values(), torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.bool)
_HUGE = 1e18
"""The square of any larger value is near the end of float32's range."""
_TINY = 1e-12
"""The squared errors of any smaller values are near the other end of float32's range."""
_LEAST_MASK = 5e3
"""The smallest usual mask is -1e4, and scores may have been added to it."""
_MASK_LEVELS = 4


class Errors(NamedTuple):
    """The two measures of error that a `Tolerance` bounds."""

    rel_l2: float
    """The norm of the error divided by the norm of the reference."""
    row: float
    """The largest norm of a row's error, over the root mean square of the reference's row norms."""


class Reference(Protocol):
    """The expected values of one result, and the way in which they are compared."""

    def verify(self, result: torch.Tensor) -> Errors:
        """Returns the errors of the result. Raises Failure if it is wrong."""

    def poison(self, output: torch.Tensor) -> None:
        """Fills the output with values that are wrong in every element."""

    def held(self) -> Sequence[torch.Tensor]:
        """Returns the tensors that `verify` compares with."""


def reference_for(
    name: str, values: torch.Tensor, dtype: torch.dtype, tolerance: Tolerance, row_dim: int
) -> Reference:
    """Chooses how to check the result `name`, whose dtype is `dtype`, against `values`.

    Raises ValueError if the values cannot serve as a reference.
    """
    if not (is_numeric(dtype) and is_numeric(values.dtype)):
        if values.element_size() != dtype.itemsize:
            raise ValueError(f"is {values.dtype}, and cannot be compared with packed {dtype}")
        return _SameBits(name, bits(values))
    values = computable(values)
    if values.is_floating_point() and bool(values.isnan().any()):
        raise ValueError("holds NaN, which cannot be told from an output that was never written")
    if tolerance != EXACT:
        return Approximate(name, values, dtype, tolerance, row_dim)
    if dtype not in _INTEGERS:
        return _Equal(name, _rounded(values, dtype) if _is_fp8(dtype) else values.to(_real(dtype)))
    if values.is_floating_point():
        return _Equal(name, _clamped(values.double(), dtype), slack=0.5)
    if not torch.equal(computable(values.to(dtype)).long(), values.long()):
        raise ValueError(f"holds integers that {dtype} cannot hold")
    return _Equal(name, values)


def is_integer(dtype: torch.dtype) -> bool:
    return dtype in _INTEGERS


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """Views a tensor as signed integers, which any device can compare and where NaN equals NaN."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.detach().view(_SIGNED[tensor.element_size()])


class _SameBits:
    """Compares bits, since torch has no arithmetic for dtypes that pack values into a byte."""

    def __init__(self, name: str, expected: torch.Tensor) -> None:
        self._name, self._expected = name, expected

    def verify(self, result: torch.Tensor) -> Errors:
        if wrong := int(torch.count_nonzero(bits(result) != self._expected)):
            raise _wrong(f"{wrong} of {result.numel()} of '{self._name}' differ")
        return Errors(0.0, 0.0)

    def poison(self, output: torch.Tensor) -> None:
        bits(output).copy_(~self._expected)

    def held(self) -> Sequence[torch.Tensor]:
        return [self._expected]


class _Equal:
    """Requires every element to be equal.

    A `slack` of one half allows rounding in either direction.
    """

    def __init__(self, name: str, expected: torch.Tensor, slack: float = 0.0) -> None:
        self._name, self._expected, self._slack = name, expected, slack

    def verify(self, result: torch.Tensor) -> Errors:
        actual, expected = computable(result), self._expected
        right = (actual.double() - expected).abs() <= self._slack if self._slack else None
        wrong = actual != expected if right is None else ~right
        if count := int(torch.count_nonzero(wrong)):
            most = float((actual[wrong].double() - expected[wrong].double()).abs().max())
            by = "and some hold NaN" if math.isnan(most) else f"by at most {most:.3g}"
            raise _wrong(f"{count} of {result.numel()} of '{self._name}' differ, {by}")
        return Errors(0.0, 0.0)

    def poison(self, output: torch.Tensor) -> None:
        _poison(output, self._expected)

    def held(self) -> Sequence[torch.Tensor]:
        return [self._expected]


class Approximate:
    """Bounds the norm of the error, both over the whole result and in its worst row.

    Both bounds are relative to the scale of the whole tensor, so that the near-zero outputs of a
    long reduction do not fail. The bound on rows catches a single wrong tile, which the other would
    average away.

    Two things are kept out of the norms. Infinities and the huge values of masks would drown every
    other error, so each of them is compared on its own. The rounding to fp8 or to an integer is not
    counted either, because it is not an error of the kernel.
    """

    def __init__(
        self, name: str, values: torch.Tensor, dtype: torch.dtype, bounds: Tolerance, row_dim: int
    ) -> None:
        self._name, self._dtype, self._bounds, self._row_dim = name, dtype, bounds, row_dim
        self._values = values
        self._extreme = _extremes(values, dtype)
        if self._extreme is not None:
            self._extreme_values = values[self._extreme].double()
            values = values.masked_fill(self._extreme, 0)
        wide = values.dtype in (torch.float64, torch.int32, torch.int64)
        tiny = values.is_floating_point() and not (values.abs() > _TINY).any()
        self._precision = torch.float64 if wide or tiny else torch.float32
        self._slacks: Sequence[torch.Tensor] | None = None
        self._total_has_slack = True
        if _is_fp8(dtype) or dtype in _INTEGERS:
            values = _clamped(values.to(self._precision), dtype)
            self._slacks = self._pieces_of(self._allow_for_rounding(values))
        self._pieces = self._pieces_of(values)
        self._rows = sum(piece.shape[:-1].numel() for piece in self._pieces)
        norms = (torch.linalg.vector_norm(piece.to(self._precision)) for piece in self._pieces)
        self._norm = math.hypot(*map(float, norms))

    def verify(self, result: torch.Tensor) -> Errors:
        name, bounds, result = self._name, self._bounds, computable(result)
        if self._extreme is not None:
            self._verify_extremes(result[self._extreme].double())
            result = result.masked_fill(self._extreme, 0)
        errors = self._errors(result)
        if not math.isfinite(errors.rel_l2):
            if bool(result.isnan().any()):
                raise _wrong(f"'{name}' holds NaN: unwritten, or computed so")
            if bool(result.isinf().any()):
                raise _wrong(f"'{name}' holds infinity where the reference is finite")
        if not errors.rel_l2 <= bounds.rel_l2:
            raise _wrong(f"rel_l2 of '{name}' is {errors.rel_l2:.3g}, over {bounds.rel_l2}")
        if not errors.row <= bounds.row:
            raise _wrong(f"a row of '{name}' is off by {errors.row:.3g}, over {bounds.row}")
        return errors

    def poison(self, output: torch.Tensor) -> None:
        _poison(output, self._values)

    def held(self) -> Sequence[torch.Tensor]:
        extremes = [] if self._extreme is None else [self._extreme, self._extreme_values]
        return [*self._pieces, *(self._slacks or ()), *extremes]

    def _allow_for_rounding(self, values: torch.Tensor) -> torch.Tensor:
        """Returns how far rounding to the result's dtype forces each element from the reference."""
        forced = (_rounded(values, self._dtype) - values).abs()
        if self._dtype in _INTEGERS or bool(forced.any()):
            return forced
        # The reference has itself been rounded, so a value near a tie may go either way. Any
        # element may then be one step off, but the default bound on the total error allows that
        # for only about a tenth of them. A family's own bound is kept as it is.
        limits = torch.finfo(self._dtype)
        if self._bounds == Tolerance():
            self._bounds = Tolerance(limits.eps / 4, self._bounds.row)
        self._total_has_slack = False
        return values.abs().clamp(min=limits.tiny).log2().floor().exp2() * limits.eps

    def _verify_extremes(self, actual: torch.Tensor) -> None:
        """Requires each huge value to be near the reference, unless it overflows or saturates."""
        expected = self._extreme_values
        held = _clamped(expected, self._dtype)
        near = (actual - held).abs() <= self._bounds.rel_l2 * held.abs()
        if not _is_fp8(self._dtype):  # Conversions to fp8 saturate even infinity.
            near &= expected.isfinite()
        overflowed = actual.isinf() & (actual.sign() == expected.sign()) & (held != expected)
        if wrong := int(torch.count_nonzero(~(near | overflowed))):
            raise _wrong(
                f"{wrong} of the {len(expected)} infinite or huge values of '{self._name}' differ"
            )

    def _errors(self, result: torch.Tensor) -> Errors:
        sums = []
        for index, piece in enumerate(self._pieces_of(result)):
            # The subtraction widens half-precision values by itself, which saves a copy.
            widened = piece if piece.dtype in _HALVES else piece.to(self._precision)
            error = excess = widened - self._pieces[index].to(self._precision)
            if self._slacks is not None:
                excess = (error.abs() - self._slacks[index]).clamp(min=0)
            row_errors = torch.linalg.vector_norm(excess, dim=-1)
            total = torch.linalg.vector_norm(row_errors if self._total_has_slack else error)
            sums.append(torch.stack([total, row_errors.max()]).tolist())
        error_norm = math.hypot(*(total for total, _ in sums))
        if self._norm == 0:
            return Errors(0.0, 0.0) if error_norm == 0 else Errors(math.inf, math.inf)
        row_norm = self._norm / math.sqrt(self._rows)
        return Errors(error_norm / self._norm, max(worst for _, worst in sums) / row_norm)

    def _pieces_of(self, tensor: torch.Tensor) -> Sequence[torch.Tensor]:
        """Splits a tensor into groups of whole rows that are small enough to limit temporaries."""
        if tensor.numel() == 0:
            return []
        rows = tensor.reshape(-1, 1) if tensor.dim() < 2 else tensor.movedim(self._row_dim, -1)
        if (count := math.ceil(rows.numel() / _CHUNK_ELEMENTS)) <= 1:
            return [rows]
        return rows.chunk(count, max(range(rows.dim() - 1), key=lambda dim: rows.shape[dim]))


def _extremes(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """Finds values that are infinite, at the end of the dtype's range, or masks such as -1e9.

    A mask shows as a level of nearly equal, large values, far above all the rest. Masks that were
    added together make several levels. A lone large value may be chance, so it needs a wider gap.
    """
    if not (values.is_floating_point() and dtype not in _INTEGERS and values.numel()):
        return None
    sizes = values.abs()
    if float(sizes.max()) < _LEAST_MASK:
        return None
    limit = math.inf if _is_fp8(dtype) else min(_HUGE, torch.finfo(_real(dtype)).max)
    extreme = above = sizes >= min(limit, torch.finfo(sizes.dtype).max)
    top = float(sizes.masked_fill(above, 0).max())
    for _ in range(_MASK_LEVELS):
        if top < _LEAST_MASK:
            break
        level = (sizes >= 0.9 * top) & ~above
        above = above | level
        gap = 32 if torch.count_nonzero(level) > 1 else 1000
        if 0 < (rest := float(sizes.masked_fill(above, 0).max())) < top / gap:
            extreme = above
        top = rest
    return extreme if extreme.any() else None


def _poison(output: torch.Tensor, expected: torch.Tensor) -> None:
    if output.dtype == torch.bool:
        output.copy_(expected < 0.5)
    elif output.dtype in _INTEGERS:
        # With its top bit flipped, each value is half the range away from the right one.
        right = _rounded(expected, output.dtype) if expected.is_floating_point() else expected
        signed = bits(right.to(output.dtype))
        bits(output).copy_(signed ^ torch.iinfo(signed.dtype).min)
    else:
        output.detach().fill_(math.nan)


def computable(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the same values in a dtype for which torch has arithmetic."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.detach().resolve_conj())
    if _is_fp8(tensor.dtype):
        return tensor.detach().float()
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    return tensor.detach()


def _rounded(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Rounds to the nearest values that `dtype` holds, without converting to `dtype`."""
    if dtype in _INTEGERS:
        return _clamped(values, dtype).round()
    held = _clamped(values.float(), dtype).to(dtype).float()
    return torch.where(values.isinf() & _has_infinity(dtype), values.float(), held)


def _clamped(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bool:
        return values.clamp(0, 1)
    limits = torch.iinfo(dtype) if dtype in _INTEGERS else torch.finfo(_real(dtype))
    return values.clamp(float(limits.min), float(limits.max))


def _has_infinity(dtype: torch.dtype) -> bool:
    return bool(torch.tensor(math.inf).to(dtype).float().isinf())


def _real(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype


def _is_fp8(dtype: torch.dtype) -> bool:
    return str(dtype).startswith("torch.float8")


def is_numeric(dtype: torch.dtype) -> bool:
    packed = str(dtype).startswith("torch.float4")
    return dtype in _INTEGERS or dtype.is_complex or (dtype.is_floating_point and not packed)


def _wrong(reason: str) -> Failure:
    return Failure("wrong_result", reason)
