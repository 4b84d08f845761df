"""Checks a config of a family that has no reference, against the results of another config."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

import torch

from tunecamp.family import EXACT, Config, Family, Tensors, Tolerance, own_parameters
from tunecamp.shapes import Problem
from tunecamp.worker.accuracy import Errors, bits, computable, is_integer, is_numeric, reference_for
from tunecamp.worker.check import Expectation
from tunecamp.worker.messages import Failure, blamed_on

_TOLERANCE = Tolerance(rel_l2=2e-2, row=0.2)
"""This is looser than the default, since both results are rounded, and the rows of real data vary
far more in size than those of random data."""
_ROUNDINGS = 16
"""Atomic additions may move an updated value by this many steps of its dtype, in any order."""


class CrossCheck(Expectation):
    """Expects every tensor to end up as the reference config leaves it.

    Nothing says which tensors are outputs, so none is poisoned. Each starts with its real contents,
    and only the elements that one of the two configs changed are compared. The others may be
    uninitialised memory, whose huge values would drown any error.
    """

    in_place = True
    can_be_kept = False

    def __init__(self, family: Family, problem: Problem, device: torch.device) -> None:
        with blamed_on("inputs"):
            self._pristine = dict(family.inputs(problem, device))
        self._clones_exactly = False
        self._updated = family.updated
        self._reference_config: Config | None = None
        self._config: Config = {}
        self._expected: Tensors = {}
        self._names = []

    def refer_to(self, config: Config, launch: Callable[[Tensors], object]) -> None:
        """Makes `config` the reference. `launch` runs it, unless it is the reference already."""
        if config != self._reference_config:
            self._reference_config, self._expected = None, {}
            launch(after := self.tensors())
            before = self._pristine
            self._names = [n for n in before if not torch.equal(bits(after[n]), bits(before[n]))]
            self._expected = {**before, **{name: after[name] for name in self._names}}
            self._reference_config = config

    def of(self, config: Config) -> CrossCheck:
        own = copy.copy(self)
        own._config = config
        return own

    def reset(self, tensors: Tensors) -> None:
        # A view may overlap itself and cannot be copied into, so the storage is copied instead.
        for name, tensor in self._pristine.items():
            tensors[name].untyped_storage().copy_(tensor.untyped_storage())

    def verify(self, tensors: Tensors) -> Errors:
        """Returns the largest errors. Raises Failure if the config disagrees with the reference."""
        errors = [Errors(0.0, 0.0)]
        if not self._names and self._config == self._reference_config:
            self.remark = "it changes no tensor"
        for name, expected in self._expected.items():
            if torch.equal(bits(tensors[name]), bits(expected)):
                continue
            try:
                errors.append(_compare(name, self._pristine[name], expected, tensors[name]))
                if name in self._updated:
                    _compare_updates(name, self._pristine[name], expected, tensors[name])
            except Failure as failure:
                if self._config == self._reference_config:
                    raise Failure("wrong_result", f"it disagrees with itself: {failure}") from None
                # Triton's own options cannot change where a kernel puts its results.
                may_differ = own_parameters(self._config) != own_parameters(
                    self._reference_config or {}
                )
                if not (
                    may_differ and _is_rearranged(self._pristine[name], expected, tensors[name])
                ):
                    raise Failure("disagrees", failure.reason) from None
                self.remark = f"it lays out '{name}' in another way"
        return Errors(max(each.rel_l2 for each in errors), max(each.row for each in errors))


def _changed(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    return bits(before) != bits(after)


def _compare(
    name: str, before: torch.Tensor, expected: torch.Tensor, actual: torch.Tensor
) -> Errors:
    """Returns the errors in the changed elements, and raises Failure if they are too large."""
    dtype = expected.dtype
    # An int8 tensor holds quantised values. Other integers are indices, counts or packed bits.
    if not is_numeric(dtype) or (is_integer(dtype) and dtype != torch.int8):
        return reference_for(name, bits(expected), bits(expected).dtype, EXACT, -1).verify(
            bits(actual)
        )
    ignored = ~(_changed(before, expected) | _changed(before, actual))
    expected, actual = computable(expected), computable(actual)
    if not torch.equal(expected.isnan(), actual.isnan()):
        raise Failure("disagrees", f"'{name}' holds NaN in other places")
    ignored |= expected.isnan()
    reference = reference_for(name, expected.masked_fill(ignored, 0), dtype, _TOLERANCE, -1)
    return reference.verify(actual.masked_fill(ignored, 0))


def _compare_updates(
    name: str, before: torch.Tensor, expected: torch.Tensor, actual: torch.Tensor
) -> None:
    """Raises Failure if two changes in place differ, however small they are beside the values."""
    if not (expected.is_floating_point() and is_numeric(expected.dtype)):
        return
    changed = _changed(before, expected) | _changed(before, actual)
    wide = torch.float64 if expected.dtype == torch.float64 else torch.float32
    old, ours, theirs = (computable(each)[changed].to(wide) for each in (before, expected, actual))
    finite = (ours - old).isfinite()
    error, update, size = (float(each[finite].norm()) for each in (theirs - ours, ours - old, ours))
    if error > _TOLERANCE.rel_l2 * update + _ROUNDINGS * torch.finfo(expected.dtype).eps * size:
        raise Failure("disagrees", f"it changes '{name}' by other amounts")


def _is_rearranged(before: torch.Tensor, expected: torch.Tensor, actual: torch.Tensor) -> bool:
    """Whether two results are the same values in other places, or partial sums of one total."""
    if not is_numeric(expected.dtype):
        return False
    allowed = 0.0 if is_integer(expected.dtype) else _TOLERANCE.rel_l2
    in_ours, in_theirs = _changed(before, expected), _changed(before, actual)
    ours, theirs = computable(expected).double(), computable(actual).double()
    typical = float(ours[in_ours].square().mean().sqrt())
    if typical == 0 and in_theirs.any() and not theirs[in_theirs].any():
        return True  # Any number of partial sums may all be zero.
    moved = (in_ours | in_theirs) & ~((ours - theirs).abs() <= allowed * typical)
    # A value that is written over an equal one does not show as a change, hence the second test.
    if _same_values(ours[moved & in_ours], theirs[moved & in_theirs], allowed) or _same_values(
        ours[moved], theirs[moved], allowed
    ):
        return True
    # Partial sums differ in number, and also in the places that both configs write. A config that
    # merely leaves a part unwritten does not differ there.
    fewer, more = sorted((ours[in_ours], theirs[in_theirs]), key=len)
    shared = in_ours & in_theirs
    if not 0 < len(fewer) < 0.9 * len(more) or (shared.any() and not (moved & shared).any()):
        return False
    slack = allowed * float(more.norm())
    return math.isclose(float(fewer.sum()), float(more.sum()), rel_tol=allowed / 100, abs_tol=slack)


def _same_values(ours: torch.Tensor, theirs: torch.Tensor, allowed: float) -> bool:
    """Whether one list is the other in some order, to within this relative error."""
    if len(ours) != len(theirs) or not len(ours):
        return False
    norm = float(ours.norm())
    if not (ours.sort().values - theirs.sort().values).norm() <= allowed * norm:
        return False
    # Any two large samples of one distribution are close once they are sorted. But their sums then
    # differ by about their norm, and those of a rearrangement only by the norm of its errors.
    root, scale = math.sqrt(len(ours)), math.sqrt(len(ours)) / (norm or 1.0)
    return not allowed or all(
        abs(float(function(ours * scale).sum() - function(theirs * scale).sum())) <= allowed * root
        for function in (torch.positive, torch.abs, torch.sin, torch.cos)
    )
