"""Routes tokens to experts, and sorts them into the padded blocks that the kernels read."""

import torch

from tunecamp_engines.layer import Layer

REMOTE = -1
"""The id of an expert that another GPU holds."""
ZIPF_EXPONENT = 0.7
"""Under skewed routing, the expert of rank r is chosen with a weight of r to the minus this."""
_DRAWS = 15
_ALL_IN_USE = 4
"""With this many tokens for each expert on average, nearly every expert gets some."""


def route(layer: Layer, device: torch.device) -> torch.Tensor:
    """Returns random experts for each token, as int32 of shape (tokens, top_k)."""
    ids = torch.empty(layer.tokens, layer.top_k, dtype=torch.int32, device=device)
    if ids.is_meta:
        return ids
    local, picks = layer.experts - layer.shared, layer.top_k - layer.shared
    everywhere = local * layer.ep
    # The earliest of exponential clocks are a sample without replacement, weighted by their rates.
    clocks = torch.empty(layer.tokens, everywhere, device=device).exponential_()
    if layer.skewed:
        clocks *= (torch.randperm(everywhere, device=device) + 1) ** ZIPF_EXPONENT
    if layer.ep > 1:
        clocks[0, 0] = -1  # A batch that gave this GPU no work at all would measure nothing.
    chosen = clocks.topk(picks, largest=False).indices
    ids[:, :picks] = torch.where(chosen < local, chosen, REMOTE)
    ids[:, picks:] = torch.arange(local, layer.experts, device=device)
    return ids


def typical_route(layer: Layer, device: torch.device) -> torch.Tensor:
    """Returns the one of several random routings that uses the median number of experts.

    A small batch's time follows that number. So does the best config, because the number decides
    how well the blocks fill the GPU, and one unusual draw would favour the wrong one.
    """
    if device.type == "meta" or layer.tokens_per_expert >= _ALL_IN_USE:
        return route(layer, device)
    draws = [route(layer, device) for _ in range(_DRAWS)]
    return sorted(draws, key=lambda ids: len({*ids.flatten().tolist()} - {REMOTE}))[_DRAWS // 2]


def sort_into_blocks(
    ids: torch.Tensor,
    block: int,
    sorted_ids: torch.Tensor,
    expert_ids: torch.Tensor,
    padded_length: torch.Tensor,
    *,
    keep_remote: bool,
) -> None:
    """Fills the three buffers of the engines' `moe_align_block_size`.

    `sorted_ids` gets the positions in the flattened `ids`, grouped by expert. Each group is padded
    to a multiple of `block` with `ids.numel()`. `expert_ids` gets the expert of each block. With
    `keep_remote`, the tokens of other GPUs' experts form a first group, and otherwise none.
    """
    if ids.is_meta:
        return
    groups, positions = (ids.flatten().long() - REMOTE).sort(stable=True)
    if not keep_remote:
        groups, positions = groups[groups > 0], positions[groups > 0]
    counts = groups.bincount()
    padding = -counts % block
    ends = (counts + padding).cumsum(0)
    places = torch.arange(len(groups), device=ids.device) + (padding.cumsum(0) - padding)[groups]
    sorted_ids.fill_(ids.numel())
    sorted_ids[places] = positions.int()
    starts = torch.arange(len(expert_ids), device=ids.device) * block
    owners = torch.searchsorted(ends, starts, right=True) + REMOTE
    expert_ids.copy_(torch.where(starts < ends[-1], owners, REMOTE))
    padded_length.copy_(ends[-1:])


def other_experts(ids: torch.Tensor, experts: int, call: int) -> tuple[torch.Tensor, bool]:
    """Renames the experts for a later call, so that it does the same work on other weights.

    Returns the new id of each expert, followed by REMOTE so that this id indexes itself. Successive
    calls take turns through all the experts, and the flag says whether this call repeats any.
    """
    used = (ids.flatten().long() - REMOTE).bincount(minlength=experts + 1)[1:] > 0
    order, count = (~used).int().argsort(stable=True), int(used.sum())
    renamed = torch.full((experts + 1,), REMOTE, dtype=torch.int32, device=ids.device)
    renamed[order] = order.roll(-call * count).int()
    return renamed, (call + 1) * count > experts
