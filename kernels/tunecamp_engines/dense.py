"""The family of the block-FP8 GEMM, which runs a model's dense linear layers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tunecamp.family import Config, CurrentTable, Problem, Shape, Tensors, Work
from tunecamp_engines import operands
from tunecamp_engines.base import EngineFamily
from tunecamp_engines.engine import Engine, probe, replaced
from tunecamp_engines.keys import nearest, table_entries
from tunecamp_engines.layer import FP8, Layer, dense_shape
from tunecamp_engines.tiles import K, M

_FROM_OTHER_CARDS = 2
_SPLITS = (1, 2, 4, 8, 16)
_MOST_TOKENS_TO_SPLIT = 256


class BlockGemm(EngineFamily):
    name = "w8a8_block"

    def __init__(self, engine: Engine, options: Mapping[str, Any]) -> None:
        super().__init__(engine, options, engine.dense)

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        layer = Layer.of(problem)
        formats = (layer, self.engine.gpu.fp8, device)
        return {
            **operands.activations("x", layer.tokens, layer.k, *formats),
            **operands.weights("w", (layer.n, layer.k), *formats),
            "out": torch.empty(layer.tokens, layer.n, dtype=layer.dtype, device=device),
        }

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        self.engine.run_dense(Layer.of(problem), tensors, config)

    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor:
        layer = Layer.of(problem)
        weights = operands.exact_weights(tensors["w"], tensors["w_scale"], layer)
        return operands.exact_activations(tensors, "x", layer) @ weights.T

    def work(self, problem: Problem) -> Work:
        m, n, k = problem.shape.M, problem.shape.N, problem.shape.K
        return Work(2 * m * n * k, (m + n) * k + 2 * m * n)

    def skip(self, problem: Problem, config: Config) -> str | None:
        switches = ("SPLIT_K", "SWAP_AB") if self.engine.splits_dense_k else ()
        if objection := self.tiles.objection(config, switches):
            return objection
        if self.engine.raises_dense_k and config[K] < problem.shape.block_k:
            return f"the engine would raise {K} to the size of the quantisation block"
        return None

    def suggest(self, problem: Problem) -> Sequence[Config]:
        layer = Layer.of(problem)
        # Few tokens and narrow weights need small tiles to give every processor some work.
        heights = {*self.tiles.heights(layer), *([64] if layer.tokens > 64 else [])}
        return [
            *self._on_other_cards(f"N={layer.n},K={layer.k},", layer.tokens, _FROM_OTHER_CARDS),
            *(tile for height in sorted(heights) for tile in self.tiles.popular(height)),
        ]

    def neighbours(self, problem: Problem, config: Config) -> Sequence[Config]:
        layer, config = Layer.of(problem), self.tiles.complete(config)
        found = [*self.tiles.moved(config, {M: -1}), *self.tiles.neighbours(config)]
        if config[M] < layer.tokens:
            found += self.tiles.moved(config, {M: 1})
        if self.engine.splits_dense_k and layer.tokens <= _MOST_TOKENS_TO_SPLIT:
            splits = [split for split in _SPLITS if split * config[K] <= layer.k]
            found += [{**config, "SPLIT_K": split} for split in splits]
            found.append({**config, "SWAP_AB": not config.get("SWAP_AB")})
        return list(map(_without_unused_switches, found))

    def _whole(self, shape: Shape) -> Shape:
        return dense_shape(self.options, shape.M, shape.N, shape.K)

    def _tables(self) -> Iterator[CurrentTable]:
        return (self._table(n, k) for n, k in self.options["dense"])

    def _table(self, n: int, k: int) -> CurrentTable:
        problem = Problem(dense_shape(self.options, 1, n, k), FP8)
        load = partial(self.engine.load_dense, Layer.of(problem))
        table = load() or {1: self._default(problem)}
        wanted = self.options["batch_sizes"]
        entries = table_entries(table, wanted, lambda m: table[nearest(table, m)])
        return self._current("", probe(load), entries, "its default config")

    def _default(self, problem: Problem) -> Config:
        """The config for when there is no table. Only a call of the launcher reveals it."""
        launched: dict[str, Any] = {}
        kernel: Any = defaultdict(lambda: lambda *_, **named: launched.update(named))
        with replaced(self.engine.dense, **{self.engine.dense_kernel: kernel}):
            tensors = self.inputs(problem, torch.device("meta"))
            self.engine.run_dense(Layer.of(problem), tensors, None)
        return {name: launched[name] for name in self.tiles.grid if name in launched}


def _without_unused_switches(config: Config) -> Config:
    """Leaves out `SPLIT_K = 1` and `SWAP_AB = false`. SGLang's plain kernel would refuse them."""
    unused = {"SPLIT_K": 1, "SWAP_AB": False}
    return {k: value for k, value in config.items() if k not in unused or value != unused[k]}
