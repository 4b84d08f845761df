"""torch's own operator for a family's problem, on the family's tensors and under its check."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from contextlib import suppress

import torch
from torch.nn import functional

from tunecamp.family import Config, Family, Problem, Tensors, Unsupported
from tunecamp.shapes import ConvShape


class TorchOperator(Family):
    """Runs the family's `torch_operator(problem, tensors)`. Without one, it knows a convolution
    of `x` and `w` and a product of `a` and `b`; a wrong guess fails the check."""

    def __init__(self, family: Family) -> None:
        self.name, self._family = family.name, family
        self._operator = getattr(family, "torch_operator", _recognised)

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        return self._family.inputs(problem, device)

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        # A tuned kernel should meet a tuned cuDNN. Left on, this would also make the family's
        # reference time its algorithms on each new shape.
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            results = self._operator(problem, tensors)
        finally:
            torch.backends.cudnn.benchmark = before
        outputs = [name for name in self._family.outputs if name in tensors]
        if not isinstance(results, Mapping):
            results = dict.fromkeys(outputs[:1], results)
        # Results take the outputs' places. A copy into them would count against torch.
        assert isinstance(tensors, MutableMapping)
        for name in outputs:
            if getattr(results.get(name), "shape", None) != tensors[name].shape:
                raise Unsupported(f"torch gives no tensor of the size of '{name}'")
            tensors[name] = results[name]

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor | Tensors:
        return self._family.reference(problem, tensors)


def _convolution(problem: Problem, x: torch.Tensor, w: torch.Tensor) -> ConvShape | None:
    """A stage of a convolution has that convolution's shape, and tensors of other sizes."""
    with suppress(ValueError):
        s = ConvShape.of(problem.shape)
        if x.dim() == w.dim() in (3, 4) and x.shape[1] == w.shape[1] * s.groups == s.C:
            return s
    return None


def _recognised(problem: Problem, tensors: Tensors) -> torch.Tensor:
    x, w, a, b = (tensors.get(name) for name in "xwab")
    if x is not None and w is not None and (s := _convolution(problem, x, w)):
        if x.dim() == 3:
            return functional.conv1d(x, w, tensors.get("bias"), s.sw, s.pw, s.dw, s.groups)
        geometry = (s.sh, s.sw), (s.ph, s.pw), (s.dh, s.dw)
        return functional.conv2d(x, w, tensors.get("bias"), *geometry, s.groups)
    if a is not None and b is not None and a.dim() > 1 and b.shape[-2:-1] == a.shape[-1:]:
        return torch.matmul(a, b)
    raise Unsupported("torch's operator is not known; give the family a `torch_operator` method")
