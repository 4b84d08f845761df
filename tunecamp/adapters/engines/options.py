"""The `[options]` of an engine's campaign file, which describe one GPU's share of a model."""

import json
from dataclasses import dataclass, field, fields
from typing import Literal

from tunecamp.errors import InputError

MAX_SIZE = 2**20

_COMMENTS = {
    "experts": "E in the table's name, with any fused shared experts",
    "intermediate_size": "N in the table's name",
    "top_k": "with any fused shared experts",
    "shared_experts": "how many are fused into the layer",
    "ep": "how many GPUs the experts are divided among",
    "dense": "[N, K] of each block-FP8 linear layer",
    "dense_block_shape": "the engine makes only the MoE layer's blocks smaller",
}


@dataclass(frozen=True)
class ModelOptions:
    """docs/campaign-file.md describes each key."""

    experts: int
    intermediate_size: int
    hidden_size: int
    top_k: int
    dtype: Literal["bf16", "fp16"] = "bf16"
    shared_experts: int = 0
    ep: int = 1
    gated: bool = True
    fp8: bool = False
    block_shape: list[int] = field(default_factory=list)
    dense: list[list[int]] = field(default_factory=list)
    dense_block_shape: list[int] = field(default_factory=list)
    batch_sizes: list[int] = field(default_factory=list)
    any_release: bool = False

    def check(self) -> None:
        """Raises InputError if the options describe no layer that the engines can run."""
        sizes = {
            **{key: [getattr(self, key)] for key in ("experts", "intermediate_size", "top_k")},
            "hidden_size": [self.hidden_size],
            "ep": [self.ep],
            "dense": [size for sizes in self.dense for size in sizes],
            "batch_sizes": self.batch_sizes,
        }
        for key, values in sizes.items():
            _require(all(1 <= v <= MAX_SIZE for v in values), key, f"be from 1 to {MAX_SIZE:,}")
        shared, block = self.shared_experts, self.block_shape
        fewer = 0 <= shared < min(self.top_k, self.experts)
        _require(fewer, "shared_experts", "be fewer than `top_k` and `experts`, and not negative")
        routed = (self.experts - shared) * self.ep
        _require(self.top_k - shared <= routed, "top_k", "not exceed the number of experts")
        for key, sides in (("block_shape", block), ("dense_block_shape", self.dense_block_shape)):
            _require(not sides or is_block_shape(sides), key, "be two powers of 2, from 32")
        _require(self.fp8 or not block, "block_shape", "come with `fp8 = true`")
        _require(bool(block) or not self.dense, "dense", "come with a `block_shape`")
        _require(all(len(sizes) == 2 for sizes in self.dense), "dense", "hold pairs, [N, K]")

    def as_toml(self) -> str:
        """The lines of the keys that describe the model, without those at their defaults."""
        usual = ModelOptions(0, 0, 0, 0)
        lines = [
            f"{each.name} = {json.dumps(value)}"
            + (f"  # {_COMMENTS[each.name]}" if each.name in _COMMENTS else "")
            for each in fields(self)
            if (value := getattr(self, each.name)) != getattr(usual, each.name)
            or each.name == "dtype"
        ]
        return "\n".join(lines)


def is_block_shape(sizes: object) -> bool:
    """Whether these are the sides of a quantisation block that the Triton kernels can tile."""
    if not isinstance(sizes, list) or len(sizes) != 2:
        return False
    return all(type(size) is int and 32 <= size <= 1024 and size.bit_count() == 1 for size in sizes)


def _require(holds: bool, key: str, demand: str) -> None:
    if not holds:
        raise InputError(
            f"'options.{key}' must {demand}.",
            "Change that value under [options] in the campaign file, or write the file again with "
            "`tunecamp init --engine`.",
        )
