"""The two GEMMs of a MoE layer in fp32, computed with torch alone."""

from collections.abc import Iterator

import torch

from tunecamp.family import Tensors
from tunecamp_engines.layer import Layer
from tunecamp_engines.operands import exact_activations, exact_weights, select

_BATCH_ELEMENTS = 2**27


def both_gemms(layer: Layer, tensors: Tensors) -> dict[str, torch.Tensor]:
    """The results of both GEMMs for each token and chosen expert. Remote experts give zeros."""
    first = _by_expert(layer, tensors, "x", "w1", layer.top_k)
    second = _by_expert(layer, tensors, "hidden", "w2", 1)
    return {"first": first, "out": second.mul_(tensors["routing_weights"][..., None])}


def _by_expert(layer: Layer, tensors: Tensors, a: str, w: str, uses: int) -> torch.Tensor:
    """Multiplies each row of `a`, which serves `uses` choices in turn, by its experts' weights."""
    inputs, ids, scales = (
        exact_activations(tensors, a, layer),
        tensors["ids"],
        tensors.get(f"{w}_scale"),
    )
    choices, device, n = ids.numel(), ids.device, tensors[w].shape[1]
    experts, order = ids.flatten().sort()
    bounds = torch.searchsorted(experts, torch.arange(layer.experts + 1, device=device).int())
    result = torch.zeros(choices + 1, n, device=device)  # The last row takes the padding.
    for batch, most in _batches(bounds.diff().tolist(), tensors[w][0].numel()):
        chosen = torch.tensor(batch, device=device)
        places = bounds[chosen, None] + torch.arange(most, device=device)
        rows = order[places.clamp(max=choices - 1)]
        own_scales = None if scales is None else scales[chosen]
        weights = exact_weights(select(tensors[w], chosen), own_scales, layer)
        products = inputs[rows // uses] @ weights[..., : inputs.shape[1]].mT
        result[torch.where(places < bounds[chosen + 1, None], rows, choices)] = products
    return result[:choices].view(*ids.shape, n)


def _batches(counts: list[int], elements: int) -> Iterator[tuple[list[int], int]]:
    """Groups the experts that have similar counts of tokens, and gives each group's largest count.

    One product for each expert would take far longer to launch than to compute.
    """
    waiting = sorted((e for e, count in enumerate(counts) if count), key=lambda e: -counts[e])
    while waiting:
        most = counts[waiting[0]]
        candidates = waiting[: max(1, _BATCH_ELEMENTS // elements)]
        batch = [expert for expert in candidates if most <= max(32, 2 * counts[expert])]
        yield batch, most
        del waiting[: len(batch)]
