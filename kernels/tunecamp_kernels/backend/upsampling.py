"""Turns nearest upsampling by 2 and the 3×3 convolution after it into one 2×2 convolution.

Three neighbouring rows of the enlarged image come from only two rows of the small one, and
likewise for columns. So each of the four pixels of an output block has a 2×2 filter of its own,
whose taps are sums of the original ones. That leaves 4 of every 9 products.

This runs on Dynamo's graph, because tracing turns the upsampling into index arithmetic. The new
convolution is then matched and measured like any other.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from tunecamp_kernels.backend.matching import is_supported

LEAST_CHANNELS = 128
"""With fewer, the layer waits for memory and not for its products."""
_CONV2D = {
    **{"input": None, "weight": None, "bias": None},
    **{"stride": 1, "padding": 0, "dilation": 1, "groups": 1},
}
_INTERPOLATE = {"input": None, "size": None, "scale_factor": None, "mode": "nearest"}


def fuse_upsampling(module: fx.GraphModule) -> None:
    for conv in module.graph.find_nodes(op="call_function", target=torch.conv2d):
        enlarged, w, bias, *geometry = _arguments(conv, _CONV2D).values()
        # Were anything to run between the two, it might change the small image in place.
        if enlarged is conv.prev and _doubles(enlarged):
            x = enlarged.args[0]
            if _is_plain(*geometry) and _pays(_example(x), _example(w), _example(conv)):
                conv.target, conv.args = upsampled_conv2d, (x, w, bias, _is_nchw(_example(conv)))
                conv.kwargs = {}
                module.graph.erase_node(enlarged)
    module.recompile()


def _arguments(node: fx.Node, defaults: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, whether it gives them by position, by keyword or not at all."""
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def upsampled_conv2d(
    x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None, nchw: bool
) -> torch.Tensor:
    """`conv2d(interpolate(x, scale_factor=2), w, bias, padding=1)`."""
    (N, C, H, W), K = x.shape, w.shape[0]
    two = torch.arange(2, device=x.device)
    # Whether, for an even or an odd output row, a row of the new filter takes row `i` of the old.
    takes = [(two[:, None] + i + 1) // 2 == two[:, None] + two for i in range(3)]
    terms = [
        torch.where(
            takes[i].view(2, 1, 1, 2, 1, 1) & takes[j].view(2, 1, 1, 2, 1),
            w[:, None, None, :, i, j].float(),
            0,
        )
        for i, j in itertools.product(range(3), repeat=2)
    ]
    filters = functools.reduce(torch.add, terms).to(w.dtype).reshape(4 * K, 2, 2, C)
    y = torch.conv2d(x, filters.permute(0, 3, 1, 2), padding=1)

    y = y.view(N, 2, 2, K, H + 1, W + 1).movedim(3, 1)
    row, column = (
        torch.arange(2 * H, device=x.device)[:, None],
        torch.arange(2 * W, device=x.device),
    )
    result: torch.Tensor = torch.ops.aten._unsafe_index(
        y, [None, None, row % 2, column % 2, (row + 1) // 2, (column + 1) // 2]
    )
    if bias is not None:
        result = result + bias.to(y.dtype).view(K, 1, 1)
    return result.contiguous(memory_format=torch.contiguous_format if nchw else torch.channels_last)


def _example(node: fx.Node) -> torch.Tensor:
    return node.meta["example_value"]  # type: ignore[no-any-return]


def _is_nchw(tensor: torch.Tensor) -> bool:
    return not statically_known_true(tensor.stride(1) == 1)


def _doubles(node: fx.Node) -> bool:
    """Whether `node` is nearest upsampling by 2, and has only one reader."""
    if node.target is not functional.interpolate or not node.args or len(node.users) != 1:
        return False
    given = _arguments(node, _INTERPOLATE)
    sizes = zip(_example(given["input"]).shape[2:], _example(node).shape[2:], strict=True)
    return (
        given["mode"] == "nearest"
        and given["scale_factor"] in (None, 2, (2, 2), [2, 2])
        and _example(node).dim() == 4
        and all(statically_known_true(2 * small == large) for small, large in sizes)
    )


def _is_plain(stride: object, padding: object, dilation: object, groups: object) -> bool:
    ones = (1, (1, 1), [1, 1])
    return stride in ones and padding in (*ones, "same") and dilation in ones and groups == 1


def _pays(x: torch.Tensor, w: torch.Tensor, y: torch.Tensor) -> bool:
    """The filters are summed on every call, so the image has to be much the larger."""
    (N, _, H, W), (K, C, R, S) = x.shape, w.shape
    if not (is_supported(y) and all(isinstance(size, int) for size in (N, H, W, *w.shape))):
        return False
    return (R, S) == (3, 3) and max(K, LEAST_CHANNELS) <= C and N * H * W >= 8 * K
