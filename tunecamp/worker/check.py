"""Checks the results of a config against the independent reference of its family."""

import copy
from collections.abc import Mapping, Sequence

import torch

from tunecamp.family import EXACT, Config, Family, Tensors, Tolerance
from tunecamp.shapes import Problem
from tunecamp.worker.accuracy import Errors, Reference, bits, is_integer, reference_for
from tunecamp.worker.messages import Failure, PluginError, blamed_on


class Expectation:
    """The original tensors of one problem, and the results that a launch must produce from them.

    The outputs are poisoned, which means that they are filled with values that are wrong in every
    element. A kernel that leaves any part unwritten therefore fails.
    """

    in_place: bool
    """Whether a launch's results depend on what the launch before it left behind."""
    remark: str | None = None
    """What `verify` found, if the results were right but unusual."""

    def __init__(self, family: Family, problem: Problem, device: torch.device, seed: int) -> None:
        self._family, self.in_place = family, bool(family.updated)
        # Only the host's generator is seeded here. `torch.manual_seed` would also queue a call,
        # with a traceback, for each backend that is absent.
        torch.default_generator.manual_seed(seed)
        with blamed_on("inputs"):
            self._pristine = dict(family.inputs(problem, device))
            self._clones_exactly = _clones_exactly(list(self._pristine.values()))
        self._names = self._result_names()
        with blamed_on("reference"):
            # The reference of an in-place kernel may itself work in place.
            given = family.reference(problem, self.tensors() if family.updated else self._pristine)
        by_name = given if isinstance(given, Mapping) else {self._names[0]: given}
        self._references = {name: self._reference(name, by_name.get(name)) for name in self._names}
        for name, reference in self._references.items():
            if name not in family.updated:
                reference.poison(self._pristine[name])
        self._read_only = {
            name: bits(tensor)
            for name, tensor in self._pristine.items()
            if isinstance(tensor, torch.Tensor) and not self._may_change(tensor)
        }

    @property
    def size_bytes(self) -> int:
        tensors = [value for value in self._pristine.values() if isinstance(value, torch.Tensor)]
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors)

    @property
    def can_be_kept(self) -> bool:
        """Whether `checksums` covers all of the inputs. Other objects may hide tensors."""
        plain = (torch.Tensor, int, float, str, type(None))
        return all(isinstance(value, plain) for value in self._pristine.values())

    @property
    def held_bytes(self) -> int:
        """The memory that the inputs and the references take."""
        storages = (tensor.untyped_storage() for tensor in self._held())
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def checksums(self) -> list[int]:
        """Sums the bits of the inputs and of the references, with one wait for the device."""
        sums = [_checksum(tensor) for tensor in self._held()]
        # Some inputs may be on the host. The last sum is of a reference, which is on the device.
        return torch.stack([each.to(sums[-1].device) for each in sums]).tolist()

    def of(self, config: Config) -> "Expectation":
        """Returns what is expected of one config. With a reference, that is the same for all."""
        return self

    def tensors(self) -> Tensors:
        """Returns a copy of the tensors that keeps their strides, offsets and aliasing."""
        if self._clones_exactly:  # deepcopy spends far more of the host's time on each tensor.
            return {name: tensor.clone() for name, tensor in self._pristine.items()}
        with blamed_on("inputs"):
            return copy.deepcopy(self._pristine)

    def reset(self, tensors: Tensors) -> None:
        """Poisons the outputs again, and restores what is updated in place."""
        for name in self._names:
            if (tensor := tensors[name]).dtype == self._pristine[name].dtype:
                bits(tensor).copy_(bits(self._pristine[name]))

    def results(self, tensors: Tensors) -> list[torch.Tensor]:
        """Returns a view of the bits of each result."""
        return [bits(tensors[name]) for name in self._names]

    def verify(self, tensors: Tensors) -> Errors:
        """Returns the largest errors among the results. Raises Failure if any result is wrong."""
        for name in (*self._names, *self._read_only):
            if getattr(tensors.get(name), "shape", None) != self._pristine[name].shape:
                raise Failure("wrong_result", f"it removed or resized '{name}'")
        errors = [reference.verify(tensors[name]) for name, reference in self._references.items()]
        for name, before in self._read_only.items():
            if not torch.equal(bits(tensors[name]), before):
                raise Failure("wrong_result", f"it changed its input '{name}'")
        return Errors(max(each.rel_l2 for each in errors), max(each.row for each in errors))

    def _held(self) -> list[torch.Tensor]:
        inputs = [value for value in self._pristine.values() if isinstance(value, torch.Tensor)]
        return inputs + [tensor for each in self._references.values() for tensor in each.held()]

    def _result_names(self) -> list[str]:
        family = self._family
        names = [name for name in (*family.outputs, *family.updated) if name in self._pristine]
        if not names:
            raise PluginError("`inputs` gave none of the tensors named in `outputs` or `updated`")
        for name in names:
            if not isinstance(value := self._pristine[name], torch.Tensor):
                raise PluginError(f"`inputs` gave a {type(value).__name__} for the result '{name}'")
            if value.dim() > 1 and not -value.dim() <= family.row_dim < value.dim():
                raise PluginError(f"`row_dim` is {family.row_dim}, which '{name}' does not have")
        return list(dict.fromkeys(names))

    def _may_change(self, tensor: torch.Tensor) -> bool:
        storage = tensor.untyped_storage().data_ptr()
        written = (self._pristine.get(name) for name in (*self._names, *self._family.scratch))
        return any(
            isinstance(other, torch.Tensor) and other.untyped_storage().data_ptr() == storage
            for other in written
        )

    def _reference(self, name: str, given: object) -> Reference:
        result, where = self._pristine[name], f"the reference for '{name}'"
        if given is None:
            raise PluginError(f"{where} is missing")
        if not isinstance(given, torch.Tensor):
            if not (hasattr(given, "__array__") or isinstance(given, int | float)):
                raise PluginError(
                    f"{where} is a {type(given).__name__}; return a tensor or a NumPy array, or "
                    "a dict of them by name"
                )
            with blamed_on("reference"):  # torch cannot share an array with negative strides.
                given = torch.as_tensor(given.copy() if hasattr(given, "copy") else given)
        if given.shape != result.shape:
            raise PluginError(f"{where} is {tuple(given.shape)}, not {tuple(result.shape)}")
        address = given.untyped_storage().data_ptr()
        if given.numel() and address == result.untyped_storage().data_ptr():
            raise PluginError(f"{where} is that tensor itself; return a new one")
        try:
            values, tolerance = given.to(result.device), self._tolerance(name)
            return reference_for(name, values, result.dtype, tolerance, self._family.row_dim)
        except ValueError as error:
            raise PluginError(f"{where} {error}") from None

    def _tolerance(self, name: str) -> Tolerance:
        """Returns the tolerance of one result.

        Integers must be equal unless the family says otherwise.

        If a family also has floating-point results, its booleans and wide integers are taken to be
        indices or counts. A single tolerance for the whole family does not apply to those.
        """
        given, dtype = self._family.tolerance, self._pristine[name].dtype
        if isinstance(given, Mapping):
            return given.get(name, EXACT if is_integer(dtype) else Tolerance())
        if not is_integer(dtype):
            return given
        beside_floats = not all(is_integer(self._pristine[each].dtype) for each in self._names)
        counts = beside_floats and (dtype == torch.bool or dtype.itemsize >= 4)
        return EXACT if given is Family.tolerance or counts else given


def _clones_exactly(values: Sequence[object]) -> bool:
    """Whether `clone` copies every value exactly, as it does plain tensors that fill a storage."""
    tensors = [
        value
        for value in values
        if type(value) is torch.Tensor and (value.is_floating_point() or is_integer(value.dtype))
    ]
    return len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(values) and all(
        tensor.nbytes == tensor.untyped_storage().nbytes()
        and torch.empty_like(tensor, device="meta").stride() == tensor.stride()
        and not (tensor.requires_grad or vars(tensor))
        for tensor in tensors
    )


def _checksum(tensor: torch.Tensor) -> torch.Tensor:
    """Sums a tensor's memory in words of 64 bits, since torch would copy narrower ones first."""
    memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    in_words = len(memory) // 8 * 8
    return memory[:in_words].view(torch.int64).sum() + memory[in_words:].sum()
