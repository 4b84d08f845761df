"""The correctness gate: a config's results against the family's independent reference."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence

import torch

from tunecamp.family import EXACT, Family, Tensors
from tunecamp.shapes import Problem
from tunecamp.worker.messages import Failure
from tunecamp.worker.plugin import PluginError

_CHUNK_ELEMENTS = 2**26
_HALVES = (torch.float16, torch.bfloat16)
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Expectation:
    """One problem's pristine tensors, and the results that a launch must give."""

    def __init__(self, family: Family, problem: Problem, device: torch.device, seed: int) -> None:
        self._family = family
        # torch.manual_seed would also queue a call, with a traceback, for each absent backend.
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        self._pristine = dict(family.inputs(problem, device))
        self._clones_exactly = _clones_exactly(list(self._pristine.values()))
        names = [name for name in (*family.outputs, *family.updated) if name in self._pristine]
        if not names:
            raise PluginError(
                f"{family.name}: `inputs` gave none of the tensors named in `outputs` or `updated`"
            )
        # The reference of an in-place kernel may itself work in place.
        results = family.reference(problem, self.tensors() if family.updated else self._pristine)
        self._references = dict(results) if isinstance(results, Mapping) else {names[0]: results}
        for name in names:
            self._validate_reference(name)
            if name not in family.updated:
                self._poison(name)
        self._names = names
        self._approximate = {
            name: Reference(self._references[name], family.row_dim)
            for name in names
            if family.tolerance != EXACT and self._pristine[name].is_floating_point()
        }
        self._read_only = {
            name: _bits(tensor)
            for name, tensor in self._pristine.items()
            if isinstance(tensor, torch.Tensor) and not self._may_change(tensor)
        }

    @property
    def size_bytes(self) -> int:
        tensors = [value for value in self._pristine.values() if isinstance(value, torch.Tensor)]
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors)

    def tensors(self) -> Tensors:
        """A private copy, with poisoned outputs, that keeps strides, offsets and aliasing."""
        if self._clones_exactly:  # deepcopy spends far more of the host's time on each tensor.
            return {name: tensor.clone() for name, tensor in self._pristine.items()}
        return copy.deepcopy(self._pristine)

    def verify(self, tensors: Tensors) -> tuple[float, float]:
        """The worst `rel_l2` and row error. Raises Failure if the results are wrong."""
        errors = [self._verify_result(name, tensors[name]) for name in self._names]
        for name, bits in self._read_only.items():
            if not torch.equal(_bits(tensors[name]), bits):
                raise Failure("wrong_result", f"it changed its input '{name}'")
        return max(error[0] for error in errors), max(error[1] for error in errors)

    def _may_change(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage().data_ptr()
        return any(
            self._pristine[name].untyped_storage().data_ptr() == storage
            for name in (*self._names, *self._family.scratch)
            if name in self._pristine
        )

    def _validate_reference(self, name: str) -> None:
        reference, result = self._references.get(name), self._pristine[name]
        where = f"{self._family.name}: the reference for '{name}'"
        if not isinstance(reference, torch.Tensor):
            raise PluginError(f"{where} is missing")
        if reference.shape != result.shape:
            raise PluginError(f"{where} is {tuple(reference.shape)}, not {tuple(result.shape)}")
        if reference.untyped_storage().data_ptr() == result.untyped_storage().data_ptr():
            raise PluginError(f"{where} is that tensor itself; return a new one")
        if not bool(reference.isfinite().all()):
            raise PluginError(f"{where} holds NaN or infinity")

    def _poison(self, name: str) -> None:
        output = self._pristine[name]
        if output.is_floating_point():
            output.fill_(math.nan)
        else:
            output.copy_(~self._references[name].to(output.dtype))  # Wrong in every element.

    def _verify_result(self, name: str, result: torch.Tensor) -> tuple[float, float]:
        reference, bounds = self._references[name], self._family.tolerance
        if name not in self._approximate:
            if wrong := int(torch.count_nonzero(result != reference)):
                raise Failure("wrong_result", f"{wrong} of {result.numel()} of '{name}' differ")
            return 0.0, 0.0
        rel_l2, row = self._approximate[name].errors(result)
        if math.isnan(rel_l2):
            raise Failure("wrong_result", f"'{name}' holds NaN: unwritten, or computed so")
        if rel_l2 >= bounds.rel_l2:
            raise Failure(
                "wrong_result", f"rel_l2 of '{name}' is {rel_l2:.3g}, over {bounds.rel_l2}"
            )
        if row >= bounds.row:
            raise Failure(
                "wrong_result", f"a row of '{name}' is off by {row:.3g}, over {bounds.row}"
            )
        return rel_l2, row


def _clones_exactly(values: Sequence[object]) -> bool:
    """Whether each is a bare tensor of a common dtype that fills a storage of its own."""
    tensors = [
        value
        for value in values
        if type(value) is torch.Tensor and (value.is_floating_point() or value.dtype in _INTEGERS)
    ]
    return len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(values) and all(
        tensor.nbytes == tensor.untyped_storage().nbytes()
        and torch.empty_like(tensor, device="meta").stride() == tensor.stride()
        and not (tensor.requires_grad or vars(tensor))
        for tensor in tensors
    )


class Reference:
    """A floating-point result's right values, made ready for many comparisons."""

    def __init__(self, values: torch.Tensor, row_dim: int) -> None:
        self._row_dim = row_dim
        self._precision = torch.float64 if values.dtype == torch.float64 else torch.float32
        self._pieces = self._pieces_of(values)
        self._rows = sum(piece.shape[:-1].numel() for piece in self._pieces)
        norms = (torch.linalg.vector_norm(piece.to(self._precision)) for piece in self._pieces)
        self._norm = math.hypot(*map(float, norms))

    def errors(self, result: torch.Tensor) -> tuple[float, float]:
        """The error norm over the reference's, and the worst row's over the rms row norm.

        Both are relative to the whole tensor's scale, so that near-zero outputs of a long reduction
        do not fail. The second catches one wrong tile, which the first would average away.
        """
        sums = []
        for piece, expected in zip(self._pieces_of(result), self._pieces, strict=True):
            # Subtracting widens these by itself, which spares a copy.
            widened = piece if piece.dtype in _HALVES else piece.to(self._precision)
            row_errors = torch.linalg.vector_norm(widened - expected.to(self._precision), dim=-1)
            total = torch.linalg.vector_norm(row_errors)
            sums.append(torch.stack([total, row_errors.max()]).tolist())
        error = math.hypot(*(total for total, _ in sums))
        if self._norm == 0:
            return (0.0, 0.0) if error == 0 else (math.inf, math.inf)
        row_norm = self._norm / math.sqrt(self._rows)
        return error / self._norm, max(worst for _, worst in sums) / row_norm

    def _pieces_of(self, tensor: torch.Tensor) -> Sequence[torch.Tensor]:
        """Whole rows along the last dimension, few enough that temporaries stay small."""
        rows = tensor.reshape(-1, 1) if tensor.dim() < 2 else tensor.movedim(self._row_dim, -1)
        if (count := math.ceil(rows.numel() / _CHUNK_ELEMENTS)) <= 1:
            return [rows]
        return rows.chunk(count, max(range(rows.dim() - 1), key=lambda dim: rows.shape[dim]))


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as integers, so that NaN equals itself."""
    integer = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(integer[tensor.element_size()]) if tensor.is_floating_point() else tensor
