"""The tensors of one call of a MoE layer, including those that depend on the config."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, cast

import torch

from tunecamp.family import Tensors
from tunecamp_engines.layer import Layer
from tunecamp_engines.operands import select
from tunecamp_engines.routing import REMOTE, other_experts

Scaled: TypeAlias = tuple[torch.Tensor, torch.Tensor | None]
"""An operand and, in FP8, its scales."""

RESULTS = ("first", "out")
_CACHEABLE_BYTES = 2**28
"""Weights up to this size may still be in the device's cache when their turn comes again."""


class Blocks(NamedTuple):
    """What `moe_align_block_size` returns. vLLM does not sort the tokens of a very small batch."""

    sorted_ids: torch.Tensor | None
    expert_ids: torch.Tensor
    padded_length: torch.Tensor


class LayerCall:
    """Wraps the tensors of one config's calls, and adds to them whatever that config needs.

    The additions are made in the first launch, which is never timed.

    With TMA in the second GEMM, the rows between the two GEMMs lie sorted and padded as the blocks
    do. `sorted_rows` is then their number, and otherwise it is None.
    """

    def __init__(self, layer: Layer, tensors: Tensors) -> None:
        self.layer = layer
        self.tensors = cast("dict[str, torch.Tensor]", tensors)

    def blocks(self, align: Callable[[], tuple[torch.Tensor | None, ...]]) -> Blocks:
        """The tokens' blocks, for which `align` is called only once."""
        tensors = self.tensors
        if "expert_ids" not in tensors:
            made = zip(Blocks._fields, align(), strict=True)
            tensors |= {name: tensor for name, tensor in made if tensor is not None}
        return Blocks(tensors.get("sorted_ids"), tensors["expert_ids"], tensors["padded_length"])

    def first_result(self, sorted_rows: int | None) -> torch.Tensor:
        """The buffer that the first GEMM writes, of shape (tokens, top_k, n) or (rows, 1, n)."""
        tensors = self.tensors
        if sorted_rows is None:
            return tensors["first"]
        if "sorted_first" not in tensors:
            shape = (sorted_rows, 1, self.layer.first_n)
            tensors["sorted_first"] = tensors["first"].new_full(shape, torch.nan)
        return tensors["sorted_first"]

    def separate_gemms(self) -> None:
        """Launches a one-element kernel where the engine runs the activation.

        SGLang's GEMMs use programmatic dependent launch. With nothing between them, the second
        one's blocks would take their places on the GPU while the first is still running, which
        they cannot do in service.
        """
        if "separator" not in self.tensors:
            self.tensors["separator"] = self.tensors["out"].new_empty(1)
        self.tensors["separator"].fill_(1)

    def second_input(self, sorted_rows: int | None) -> Scaled:
        """The activations that the second GEMM reads, and their scales."""
        tensors = self.tensors
        if sorted_rows is None:
            return tensors["hidden"], tensors.get("hidden_scale")
        if "sorted_hidden" not in tensors:
            rows = tensors["sorted_ids"][:sorted_rows].clamp(max=len(tensors["hidden"]) - 1)
            tensors["sorted_hidden"] = select(tensors["hidden"], rows)
            if self.layer.block_shape:
                tensors["sorted_hidden_scale"] = tensors["hidden_scale"][rows]
        scales = tensors.get("sorted_hidden_scale", tensors.get("hidden_scale"))
        return tensors["sorted_hidden"], scales

    def collect(self) -> None:
        """Puts sorted results in the tokens' order, and zeroes the rows of remote experts."""
        tensors = self.tensors
        if (result := tensors.get("sorted_first")) is not None:
            rows = tensors["sorted_ids"][: len(result)]
            real = rows < tensors["ids"].numel()
            tensors["first"].flatten(0, 1)[rows[real]] = result[real, 0]
            result.fill_(torch.nan)  # The next check must not find this launch's values.
        if self.layer.ep > 1:
            for name in RESULTS:
                tensors[name].masked_fill_(tensors["ids"][..., None] == REMOTE, 0)

    def with_other_experts(self, call: int) -> Tensors:
        """The tensors of a later call, which has results of its own and reads other weights."""
        tensors = dict(self.tensors)
        renamed, repeats = other_experts(tensors["ids"], self.layer.experts, call)
        tensors |= {name: renamed[tensors[name]] for name in ("ids", "expert_ids")}
        written = {*RESULTS, "sorted_first"} & tensors.keys()
        tensors |= {name: torch.empty_like(tensors[name]) for name in written}
        if repeats and tensors["w1"].nbytes + tensors["w2"].nbytes <= _CACHEABLE_BYTES:
            tensors |= {name: tensors[name].clone() for name in ("w1", "w2")}
        return tensors
