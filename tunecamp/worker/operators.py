"""Lets torch's own operator stand in for a family's kernel, so that the two can be compared."""

from collections.abc import Mapping, MutableMapping

import torch

from tunecamp.family import Config, Family, Problem, Tensors, Unsupported
from tunecamp.shapes.ops import operators


class TorchOperator(Family):
    """A family with another family's tensors and reference, whose launch is a call of torch.

    It calls that family's `torch_operator(problem, tensors)` if there is one, and otherwise an
    operator from `tunecamp.shapes.ops`. A wrong choice fails the check against the reference.
    """

    def __init__(self, family: Family) -> None:
        self.name, self._family = family.name, family
        self._operator = getattr(family, "torch_operator", _run_known_operator)

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        return self._family.inputs(problem, device)

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        # cuDNN may time its algorithms here, so that a tuned kernel meets a tuned rival. The switch
        # is put back afterwards, or the family's reference would do so too on each new shape.
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            results = self._operator(problem, tensors)
        finally:
            torch.backends.cudnn.benchmark = before
        outputs = [name for name in self._family.outputs if name in tensors]
        if not isinstance(results, Mapping):
            results = dict.fromkeys(outputs[:1], results)
        # The results replace the output tensors, because a copy would add to torch's time.
        assert isinstance(tensors, MutableMapping)
        for name in outputs:
            if getattr(results.get(name), "shape", None) != tensors[name].shape:
                raise Unsupported(f"torch gives no tensor of the size of '{name}'")
            tensors[name] = results[name]

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor | Tensors:
        return self._family.reference(problem, tensors)


def _run_known_operator(problem: Problem, tensors: Tensors) -> torch.Tensor:
    """Runs the first known operator that fits the tensors."""
    for operator in operators().values():
        if (result := operator.run_torch(problem.shape, tensors)) is not None:
            return result
    raise Unsupported("torch's operator is not known; give the family a `torch_operator` method")
