"""The sizes of one GPU's share of a layer, and how a problem's shape spells them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tunecamp.family import Problem, Shape, Work

FP8 = "fp8_w8a8"
"""The engines' name for FP8 weights and activations, which is also the dtype of such a problem."""


@dataclass(frozen=True)
class Layer:
    """A batch of tokens in a MoE layer or, with no experts, in a dense one."""

    tokens: int
    n: int
    k: int
    """For a MoE layer, `n` is an expert's intermediate size, and `k` is the hidden size."""
    dtype: torch.dtype
    """The dtype of the results, and of the operands too unless they are `fp8`."""
    fp8: bool
    block_shape: list[int] | None
    experts: int = 0
    top_k: int = 0
    shared: int = 0
    """How many of the `experts`, and of the `top_k`, are shared ones that every token visits."""
    ep: int = 1
    """The number of GPUs among which the experts are divided."""
    gated: bool = True
    skewed: bool = False

    @classmethod
    def of(cls, problem: Problem) -> Layer:
        shape = problem.shape
        half = problem.dtype == "fp16" or "fp16" in shape
        return cls(
            tokens=shape.M,
            n=shape.N,
            k=shape.K,
            dtype=torch.float16 if half else torch.bfloat16,
            fp8=problem.dtype == FP8,
            block_shape=[shape.block_n, shape.block_k] if "block_n" in shape else None,
            experts=shape.get("E", 0),
            top_k=shape.get("top_k", 0),
            shared=shape.get("shared", 0),
            ep=shape.get("ep", 1),
            gated="ungated" not in shape,
            skewed="skewed" in shape,
        )

    @property
    def first_n(self) -> int:
        """The width of the first GEMM's result, which holds the gate too if there is one."""
        return self.n * (2 if self.gated else 1)

    @property
    def tokens_per_expert(self) -> float:
        """The mean number of tokens that one GEMM multiplies by the same weights."""
        if not self.experts:
            return self.tokens
        return self.tokens * (self.top_k - self.shared) / ((self.experts - self.shared) * self.ep)

    @property
    def least_work(self) -> Work:
        """A MoE layer's work depends on the routing. This is the least that one may give."""
        routed, picks = self.experts - self.shared, self.top_k - self.shared
        choices, used = self.tokens * picks, picks
        if self.ep > 1:
            choices, used = 1 if self.skewed else _at_least(choices, 1 / self.ep), 1
        if not self.skewed:
            chance = 1 - (1 - picks / (routed * self.ep)) ** self.tokens
            used = max(used, _at_least(routed, chance))
        elements = (self.first_n + self.n) * self.k
        flops = 2 * (choices + self.tokens * self.shared) * elements
        return Work(flops, (used + self.shared) * elements * (1 if self.fp8 else 2))

    @property
    def table_dtype(self) -> str | None:
        """The dtype as the engines' loaders take it. They have no name for 16-bit floats."""
        return FP8 if self.fp8 else None

    @property
    def weight_shapes(self) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
        return (self.experts, self.first_n, self.k), (self.experts, self.k, self.n)


def problem_dtype(options: Mapping[str, Any]) -> str:
    return FP8 if options["fp8"] else str(options["dtype"])


def moe_shape(options: Mapping[str, Any], tokens: int) -> Shape:
    """The shape of the model's MoE layer. It holds all that a measurement depends on."""
    sizes = {
        "M": tokens,
        "E": options["experts"],
        "N": options["intermediate_size"],
        "K": options["hidden_size"],
        "top_k": options["top_k"],
        "shared": options["shared_experts"],
        "ep": options["ep"] if options["ep"] > 1 else 0,
        "ungated": int(not options["gated"]),
    }
    return Shape({name: size for name, size in sizes.items() if size}, **_quantization(options))


def dense_shape(options: Mapping[str, Any], tokens: int, n: int, k: int) -> Shape:
    return Shape(M=tokens, N=n, K=k, **_quantization(options))


def _quantization(options: Mapping[str, Any]) -> dict[str, int]:
    sizes = dict(zip(("block_n", "block_k"), options["block_shape"], strict=False))
    return {**sizes, "fp16": 1} if options["fp8"] and options["dtype"] == "fp16" else sizes


def _at_least(trials: int, chance: float) -> int:
    """A count of successes that is five standard deviations under the mean."""
    return max(1, math.floor(trials * chance - 5 * math.sqrt(trials * chance * (1 - chance))))
