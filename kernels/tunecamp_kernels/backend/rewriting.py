"""The pass that puts the bundled kernels into Inductor's graph."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import pattern_matcher
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.decomposition import select_decomp_table

from tunecamp_kernels import configs
from tunecamp_kernels.backend import choice, folding, group_norm, lowering, matching
from tunecamp_kernels.backend.matching import Match, value
from tunecamp_kernels.configs import named_tables
from tunecamp_kernels.device import current_device

_PACKAGE = Path(__file__).parents[1]


class FuseConvolutions(CustomGraphPass):
    """`earlier` is any pass, or list of passes, that the user has set here. It runs first."""

    def __init__(self, candidates: int, earlier: Any = None) -> None:
        """`candidates` is how many configs of each layer are timed. With 0, nothing is."""
        self._candidates = candidates
        if isinstance(earlier, list | tuple):
            self._earlier = earlier
        else:
            self._earlier = [earlier] if earlier else []

    def __call__(self, graph: fx.Graph) -> None:
        for each in self._earlier:
            each(graph)
        # The branches of `torch.cond` lack this mark. Inductor runs them on fake tensors, which the
        # new nodes do not take.
        if "user_visible_output_idxs" in graph.output_node().meta:
            _replace_layers(graph, self._choose_layers(graph))
            _replace_group_norms(graph)
            _skip_copies(graph)
        _decompose_the_rest(graph)
        pattern_matcher.stable_topological_sort(graph)

    def uuid(self) -> Any:
        """Inductor's cache keeps the measured choices for as long as this stays the same."""
        if self._earlier:
            return None  # Nothing is cached, since nothing tells when that pass changes.
        folder, files = named_tables(), [*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.json")]
        tables = configs.tables_for(folder, current_device().name) if folder else {}
        digests = sorted((family, table.digest) for family, table in tables.items())
        state = (self._candidates, folder, digests, torch.backends.cudnn.benchmark)
        return get_hash_for_files(tuple(sorted(map(str, files))), repr(state))

    def _choose_layers(self, graph: fx.Graph) -> list[Match]:
        late = matching.after_products(graph)
        taken: set[fx.Node] = set()
        chosen = []
        for node in graph.nodes:
            if not (match := matching.match_layer(node, taken, late)):
                continue
            candidate = choice.fastest(match, self._candidates) if self._candidates else 0
            if candidate is not None:
                taken.update(match.nodes)
                chosen.append(dataclasses.replace(match, candidate=candidate))
        return chosen


def _replace_layers(graph: fx.Graph, matches: Sequence[Match]) -> None:
    rows = _fold(graph, matches)
    layers = []
    for match in matches:
        folded, row = rows.get(match.nodes[0], (None, 0))
        # A weight that Inductor computes, as under autocast, can be written channels-last at once.
        packs = match.w.op == "placeholder"
        operands = (match.x, match.w, None if folded else match.bias, folded, match.residual)
        layers.append(_insert(match.nodes[-1], lowering.convolution, (match, packs, row), operands))
    # A match refers to the old nodes of other layers, so these go only once all new ones exist.
    for match, layer in zip(matches, layers, strict=True):
        _replace(match.nodes, layer)


def _fold(graph: fx.Graph, matches: Sequence[Match]) -> dict[fx.Node, tuple[fx.Node, int]]:
    """Adds the nodes that compute scales and biases. Returns each layer's node and row."""
    alike: dict[tuple[Any, ...], list[tuple[Match, tuple[fx.Node | None, ...]]]]
    alike = collections.defaultdict(list)
    for match in matches:
        if match.affine:
            vectors = (match.bias, *match.affine[:4])
            dtypes = [vector and value(vector).dtype for vector in vectors]
            key = (match.affine.eps, value(match.x).device, *dtypes)
            alike[key].append((match, vectors))
    rows = {}
    for (eps, *_), layers in alike.items():
        for start in range(0, len(layers), folding.MOST_LAYERS):
            batch = layers[start : start + folding.MOST_LAYERS]
            channels = tuple(int(value(match.w).shape[0]) for match, _ in batch)
            operands = [vector for _, vectors in batch for vector in vectors]
            first = batch[0][0].nodes[0]
            node = _insert(first, lowering.fold, (channels, eps), operands)
            size = lowering.folded_size(channels)
            node.meta["val"] = value(first).new_empty(size, dtype=torch.float32)
            rows.update({match.nodes[0]: (node, row) for row, (match, _) in enumerate(batch)})
    return rows


def _replace_group_norms(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if result := matching.group_norm_result(node):
            x, weight, bias, _, channels, _, groups, eps = list[Any](node.args)
            if channels // groups <= group_norm.MOST_CHANNELS:
                operands = (*(matching.shifted_image(node) or (x, None)), weight, bias)
                new = _insert(result, lowering.normalise_groups, (groups, eps), operands)
                _replace([node, result], new)


def _insert(
    before: fx.Node, lower: Callable[..., Any], fixed: Sequence[Any], operands: Sequence[Any]
) -> fx.Node:
    """Adds a node for which Inductor calls `lower(*fixed, *operands)`, as for its own patterns."""
    target: Any = functools.wraps(lower)(functools.partial(lower, *fixed))
    target._inductor_lowering_function = True
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, tuple(operands))
    # From torch 2.14, Inductor asks for the result again if a later pass changes an operand. It
    # is a new buffer, which depends on no operand's strides or storage.
    target._inductor_lowering_output_metadata_fn = lambda *_: node.meta["val"]
    return node


def _replace(old: Sequence[fx.Node], new: fx.Node) -> None:
    """The new node keeps torch's strides on record, which Inductor restores where they matter."""
    new.meta.update(old[-1].meta)
    old[-1].replace_all_uses_with(new)
    for node in reversed(old):
        new.graph.erase_node(node)


def _skip_copies(graph: fx.Graph) -> None:
    """The kernels ask for the layout that they need, so a copy that is made for them is wasted.

    On a GPU, torch makes one before every group norm.
    """
    for copy in reversed(graph.find_nodes(op="call_function", target=torch.ops.aten.clone.default)):
        for user in list(copy.users):
            if getattr(user.target, "__module__", None) == lowering.__name__:
                user.replace_input_with(copy, copy.args[0])


def _decompose_the_rest(graph: fx.Graph) -> None:
    """Decomposes what was kept whole for matching, and has not been fused."""

    def decompose(match: pattern_matcher.Match, *args: Any, **kwargs: Any) -> None:
        node: Any = match.output_node()

        def call(*tensors: torch.Tensor) -> Any:
            given = dict(zip(node.all_input_nodes, tensors, strict=True))
            return node.target(*fx.map_arg(node.args, given.get), **node.kwargs)

        match.replace_by_example(call, node.all_input_nodes)

    patterns = pattern_matcher.PatternMatcherPass()
    operators: list[Any] = list(matching.KEPT_WHOLE & select_decomp_table().keys())
    pattern = pattern_matcher.CallFunctionVarArgs(operators, users=pattern_matcher.MULTIPLE)
    pattern_matcher.register_graph_pattern(pattern, pass_dict=patterns)(decompose)
    patterns.apply(graph)
