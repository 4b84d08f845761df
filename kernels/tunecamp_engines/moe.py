"""The family of the fused MoE kernel. One call is both GEMMs of a layer.

The activation between the GEMMs, the quantisation and the sum over experts take the same time with
every config, and are left out. The second GEMM therefore reads random activations of its own.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tunecamp.family import Config, CurrentTable, Problem, Shape, Tensors, Work
from tunecamp.tables.pairs import join, split
from tunecamp_engines import operands
from tunecamp_engines.base import EngineFamily
from tunecamp_engines.call import RESULTS, LayerCall
from tunecamp_engines.engine import Engine, probe
from tunecamp_engines.keys import table_entries
from tunecamp_engines.layer import Layer, moe_shape
from tunecamp_engines.reference import both_gemms
from tunecamp_engines.routing import typical_route
from tunecamp_engines.tiles import M

_FROM_OTHER_CARDS = 3


class FusedMoe(EngineFamily):
    name = "fused_moe"
    outputs = RESULTS

    def __init__(self, engine: Engine, options: Mapping[str, Any]) -> None:
        super().__init__(engine, options, engine.moe)

    def served_shapes(self, shape: Shape, low: int, high: int | None) -> Sequence[Shape]:
        even = list(super().served_shapes(shape, low, high))
        skewed = even[:1]
        if even and self._layer(shape.M).tokens_per_expert < 1:
            # Many experts are idle, and a few more in use can change which config is faster.
            halfway = (each.replace(M=(each.M + shape.M) // 2) for each in even)
            even = skewed = list(dict.fromkeys([*even, *halfway]))
        # One token's experts are all different, however popular they are.
        return [*even, *(each.replace(skewed=1) for each in skewed if each.M > 1)]

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        layer = Layer.of(problem)
        formats, padding = (layer, self.engine.gpu.fp8, device), self.engine.weight_padding(layer)
        choices = (layer.tokens, layer.top_k)
        tensors = {
            **operands.activations("x", layer.tokens, layer.k, *formats),
            **operands.activations("hidden", math.prod(choices), layer.n, *formats),
            "ids": typical_route(layer, device),
            "routing_weights": torch.empty(choices, device=device),
            "first": torch.empty(*choices, layer.first_n, dtype=layer.dtype, device=device),
            "out": torch.empty(*choices, layer.k, dtype=layer.dtype, device=device),
        }
        for name, (experts, n, k) in zip(("w1", "w2"), layer.weight_shapes, strict=True):
            tensors |= operands.weights(name, (experts, n, k + padding), *formats)
        if device.type != "meta":
            tensors["routing_weights"].uniform_(0.5, 1.5)
        return tensors

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        self.engine.run_layer(LayerCall(Layer.of(problem), tensors), *split(config))

    def collect_results(self, problem: Problem, tensors: Tensors) -> None:
        LayerCall(Layer.of(problem), tensors).collect()

    def next_call(self, problem: Problem, tensors: Tensors, call: int) -> Tensors:
        return LayerCall(Layer.of(problem), tensors).with_other_experts(call)

    def reference(self, problem: Problem, tensors: Tensors) -> Tensors:
        return both_gemms(Layer.of(problem), tensors)

    def work(self, problem: Problem) -> Work:
        return Layer.of(problem).least_work

    def skip(self, problem: Problem, config: Config) -> str | None:
        layer, (first, second) = Layer.of(problem), split(config)
        others = self.engine.moe_switches
        if second is not None and not self.engine.reads_down_table(layer):
            return "the engine reads no _down table for this layer"
        if second is None or not self.engine.second_is_separate(second):
            return self.tiles.objection(first, others)
        if second.get(M) != first.get(M):
            return f"the engine would give the second GEMM the {M} of the first"
        return self.tiles.objection(first, others) or self.tiles.objection(second, others)

    def suggest(self, problem: Problem) -> Sequence[Config]:
        layer = Layer.of(problem)
        prefix = f"E={layer.experts},N={layer.n},"
        tiles = [
            *self._on_other_cards(prefix, layer.tokens, _FROM_OTHER_CARDS),
            *(tile for height in self.tiles.heights(layer) for tile in self.tiles.popular(height)),
        ]
        return [join(tile, self._second(layer, tile, None)) for tile in tiles]

    def neighbours(self, problem: Problem, config: Config) -> Sequence[Config]:
        """Changes one GEMM at a time, since their times add up. BLOCK_SIZE_M changes in both."""
        layer, tiles, (first, second) = Layer.of(problem), self.tiles, split(config)
        first = tiles.complete(first)
        second = self._second(layer, first, second)
        pairs: list[tuple[Config, Config | None]] = [
            (other, second and {**second, M: other[M]})
            for sign in (1, -1)
            for other in tiles.moved(first, {M: sign})
            if sign < 0 or first[M] < 4 * layer.tokens_per_expert
        ]
        firsts = [*self._with_other_tma(layer, first, down=False), *tiles.neighbours(first)]
        pairs += [(other, second) for other in firsts]
        if self.engine.reads_down_table(layer):
            seconds = self._with_other_tma(layer, second or {**first, "USE_TMA": False}, down=True)
            others = [*seconds, *(tiles.neighbours(second) if second else ())]
            pairs += [(first, self._second(layer, first, other)) for other in others]
        return [join(*pair) for pair in pairs]

    def _second(self, layer: Layer, first: Config, given: Config | None) -> dict[str, Any] | None:
        """The second GEMM's config written out, or None if it can only follow the first's."""
        engine = self.engine
        separate = engine.reads_down_table(layer) and engine.second_is_separate(given or {})
        return self.tiles.complete(given or first) if separate else None

    def _with_other_tma(self, layer: Layer, config: Config, *, down: bool) -> Iterator[Config]:
        if self.engine.tma_choices(layer, down=down):
            yield {**config, "USE_TMA": not self.engine.uses_tma(config, down=down)}

    def _whole(self, shape: Shape) -> Shape:
        return moe_shape(self.options, shape.M)

    def _layer(self, tokens: int) -> Layer:
        return Layer.of(Problem(moe_shape(self.options, tokens), self.dtypes[0]))

    def _tables(self) -> Iterator[CurrentTable]:
        engine, layer = self.engine, self._layer(1)
        downs = (False, True) if engine.reads_down_table(layer) else (False,)
        shipped = [m for down in downs for m in engine.load_moe(layer, down=down) or ()]
        chosen = table_entries(
            shipped,
            self.options["batch_sizes"],
            lambda m: engine.look_up(self._layer(m))[: len(downs)],
        )
        for down in downs:
            file = probe(lambda: engine.load_moe(layer, down=down))  # noqa: B023
            entries = {m: pair[down] for m, pair in chosen.items()}
            otherwise = "the first GEMM's config" if down else "its default heuristic"
            yield self._current(engine.moe_folder, file, entries, otherwise)
