"""Compares one result with its reference, by what the result's dtype can hold."""

from __future__ import annotations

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
"""The square of anything larger is near the end of float32's range."""
_LEAST_MASK, _MASK_OVER_REST = 1e4, 1e3


class Errors(NamedTuple):
    rel_l2: float
    """The error's norm over the reference's."""
    row: float
    """The worst row's error norm over the reference's root-mean-square row norm."""


class Reference(Protocol):
    def verify(self, result: torch.Tensor) -> Errors:
        """Raises Failure if the result is wrong."""

    def poison(self, output: torch.Tensor) -> None:
        """Fills the output with values that are wrong in every element."""


def reference_for(
    name: str, values: torch.Tensor, dtype: torch.dtype, tolerance: Tolerance, row_dim: int
) -> Reference:
    """The check of the output `name`, which has `dtype`. Raises ValueError for unusable values."""
    if not (_is_numeric(dtype) and _is_numeric(values.dtype)):
        if values.element_size() != dtype.itemsize:
            raise ValueError(f"is {values.dtype}, and cannot be compared with packed {dtype}")
        return _SameBits(name, bits(values))
    values = _computable(values)
    if values.is_floating_point() and bool(values.isnan().any()):
        raise ValueError("holds NaN, which cannot be told from an output that was never written")
    if tolerance != EXACT:
        return Approximate(name, values, dtype, tolerance, row_dim)
    if dtype not in _INTEGERS:
        return _Equal(name, _rounded(values, dtype) if _is_fp8(dtype) else values)
    if values.is_floating_point():
        return _Equal(name, _clamped(values.double(), dtype), slack=0.5)
    if not torch.equal(_computable(values.to(dtype)).long(), values.long()):
        raise ValueError(f"holds integers that {dtype} cannot hold")
    return _Equal(name, values)


def is_integer(dtype: torch.dtype) -> bool:
    return dtype in _INTEGERS


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as signed integers, which every device can compare, and in which NaN is itself."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.detach().view(_SIGNED[tensor.element_size()])


class _SameBits:
    """For dtypes that pack several values into a byte, and that torch cannot compute with."""

    def __init__(self, name: str, expected: torch.Tensor) -> None:
        self._name, self._expected = name, expected

    def verify(self, result: torch.Tensor) -> Errors:
        if wrong := int(torch.count_nonzero(bits(result) != self._expected)):
            raise _wrong(f"{wrong} of {result.numel()} of '{self._name}' differ")
        return Errors(0.0, 0.0)

    def poison(self, output: torch.Tensor) -> None:
        bits(output).copy_(~self._expected)


class _Equal:
    """Every element must be equal or, with a `slack` of a half, either nearest integer."""

    def __init__(self, name: str, expected: torch.Tensor, slack: float = 0.0) -> None:
        self._name, self._expected, self._slack = name, expected, slack

    def verify(self, result: torch.Tensor) -> Errors:
        actual, expected = _computable(result), self._expected
        right = (actual.double() - expected).abs() <= self._slack if self._slack else None
        wrong = actual != expected if right is None else ~right
        if count := int(torch.count_nonzero(wrong)):
            most = float((actual[wrong].double() - expected[wrong].double()).abs().max())
            by = "and some hold NaN" if math.isnan(most) else f"by at most {most:.3g}"
            raise _wrong(f"{count} of {result.numel()} of '{self._name}' differ, {by}")
        return Errors(0.0, 0.0)

    def poison(self, output: torch.Tensor) -> None:
        _poison(output, self._expected)


class Approximate:
    """Bounds the error's norm, over the whole result and in its worst row.

    Both are relative to the whole tensor's scale, so that near-zero outputs of a long reduction do
    not fail. The second catches one wrong tile, which the first would average away. Two things are
    kept out of the norms. Infinities and the huge values of masks would drown every other error, so
    each is compared on its own. And rounding to fp8 or an integer is no error of the kernel's.
    """

    def __init__(
        self, name: str, values: torch.Tensor, dtype: torch.dtype, bounds: Tolerance, row_dim: int
    ) -> None:
        self._name, self._dtype, self._bounds, self._row_dim = name, dtype, bounds, row_dim
        wide = values.dtype in (torch.float64, torch.int32, torch.int64)
        self._precision = torch.float64 if wide else torch.float32
        self._values = values
        self._extreme = _extremes(values, dtype)
        if self._extreme is not None:
            self._extreme_values = values[self._extreme].double()
            values = values.masked_fill(self._extreme, 0)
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
        name, bounds, result = self._name, self._bounds, _computable(result)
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

    def _allow_for_rounding(self, values: torch.Tensor) -> torch.Tensor:
        """For each element, how far from the reference the result's dtype forces it to be."""
        forced = (_rounded(values, self._dtype) - values).abs()
        if self._dtype in _INTEGERS or bool(forced.any()):
            return forced
        # The reference has been rounded itself, so a value near a tie may go either way. Any
        # element may then be one step off, but the bound on the total lets only about a tenth be.
        limits = torch.finfo(self._dtype)
        self._bounds = Tolerance(max(self._bounds.rel_l2, limits.eps / 4), self._bounds.row)
        self._total_has_slack = False
        return values.abs().clamp(min=limits.tiny).log2().floor().exp2() * limits.eps

    def _verify_extremes(self, actual: torch.Tensor) -> None:
        """Each must be near the reference, or what the reference overflows or saturates to."""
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
            # Subtracting widens these by itself, which spares a copy.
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
        """Whole rows along the last dimension, few enough that temporaries stay small."""
        if tensor.numel() == 0:
            return []
        rows = tensor.reshape(-1, 1) if tensor.dim() < 2 else tensor.movedim(self._row_dim, -1)
        if (count := math.ceil(rows.numel() / _CHUNK_ELEMENTS)) <= 1:
            return [rows]
        return rows.chunk(count, max(range(rows.dim() - 1), key=lambda dim: rows.shape[dim]))


def _extremes(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """Where the reference is infinite, at the end of the dtype's range, or a mask such as -1e9."""
    if not (values.is_floating_point() and dtype not in _INTEGERS and values.numel()):
        return None
    sizes = values.abs()
    if (top := float(sizes.max())) < _LEAST_MASK:
        return None
    limit = math.inf if _is_fp8(dtype) else min(_HUGE, torch.finfo(_real(dtype)).max)
    if top < limit and 0 < float(sizes.masked_fill(sizes == top, 0).max()) < top / _MASK_OVER_REST:
        limit = top
    return sizes >= limit if top >= limit else None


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


def _computable(tensor: torch.Tensor) -> torch.Tensor:
    """The same values in a dtype for which torch has arithmetic."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.detach().resolve_conj())
    if _is_fp8(tensor.dtype):
        return tensor.detach().float()
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    return tensor.detach()


def _rounded(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The nearest values that `dtype` holds, in the dtype that they came in."""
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


def _is_numeric(dtype: torch.dtype) -> bool:
    packed = str(dtype).startswith("torch.float4")
    return dtype in _INTEGERS or dtype.is_complex or (dtype.is_floating_point and not packed)


def _wrong(reason: str) -> Failure:
    return Failure("wrong_result", reason)
