"""The product of an M×K and a K×N matrix, or of a batch of B such pairs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tunecamp.shapes.ops import Operator
from tunecamp.shapes.problem import Shape

if TYPE_CHECKING:
    from torch import Tensor


GEMM_LAYOUTS = ("nn", "nt", "tn", "tt")


def gemm_layout(transposed_a: bool, transposed_b: bool) -> str:
    """A GEMM's layout, such as `nt`, in which `t` marks a transposed operand."""
    return "nt"[transposed_a] + "nt"[transposed_b]


def gemm_shape(m: int, n: int, k: int, batch: int = 1) -> Shape:
    """A GEMM's shape, which names the batch size only if there is more than one product."""
    return Shape(M=m, N=n, K=k) if batch == 1 else Shape(M=m, N=n, K=k, B=batch)


class Gemm(Operator):
    """A product of the tensors `a` and `b`."""

    name = "gemm"

    def normalised(self, sizes: Mapping[str, int]) -> Shape:
        if sizes.keys() - {"B"} != {"M", "N", "K"}:
            raise ValueError("a GEMM has the sizes M, N, K and, for a batch, B")
        return Shape(sizes)

    def run_torch(self, shape: Shape, tensors: Mapping[str, Tensor]) -> Tensor | None:
        a, b = tensors.get("a"), tensors.get("b")
        if a is None or b is None or a.dim() < 2 or b.shape[-2:-1] != a.shape[-1:]:
            return None
        return a @ b


OPERATOR = Gemm()
