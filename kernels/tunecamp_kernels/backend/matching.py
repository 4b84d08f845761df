"""Finds, in a functional ATen graph, each convolution and the work that fits in its epilogue."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
import triton
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from tunecamp_kernels.arguments import DTYPES, integers
from tunecamp_kernels.backend.runtime import Geometry

aten = torch.ops.aten
_BATCH_NORM = aten._native_batch_norm_legit_no_training.default
_ACTIVATIONS: dict[object, str] = {
    aten.relu.default: "relu",
    aten.hardtanh.default: "relu6",
    aten.gelu.default: "gelu",
    aten.silu.default: "silu",
    aten.hardswish.default: "hardswish",
    aten.hardsigmoid.default: "hardsigmoid",
    aten.sigmoid.default: "sigmoid",
}
_PRODUCTS = (aten.convolution.default, aten.addmm.default, aten.mm.default)
_RESHAPES = (aten.reshape.default, aten.view.default)
_SCALINGS = (aten.mul.Tensor, aten.div.Tensor)

KEPT_WHOLE = frozenset({_BATCH_NORM, aten.native_group_norm.default, *_ACTIVATIONS})
"""Operators that Inductor must not decompose before they have been looked for."""

Axes = tuple[int, ...]
"""A permutation of [N, K, P, Q]."""
NCHW, NHWC = (0, 1, 2, 3), (0, 2, 3, 1)


class Affine(NamedTuple):
    """(y − mean) / √(variance + eps) · weight + bias for each channel. Any part may be absent."""

    mean: fx.Node | None = None
    variance: fx.Node | None = None
    weight: fx.Node | None = None
    bias: fx.Node | None = None
    eps: float = 0.0


@dataclasses.dataclass
class Match:
    """activation(affine(conv(x, w) + bias) + residual), and the nodes that compute it.

    A linear layer over the last axis of [N, H, W, C] counts as a 1×1 convolution. Its `x` and `w`
    are matrices.
    """

    nodes: list[fx.Node]
    """In the graph's order. Each but the last is read only by the next."""
    x: fx.Node
    w: fx.Node
    bias: fx.Node | None
    geometry: Geometry
    size: tuple[Any, ...]
    """[N, K, P, Q]."""
    axes: Axes = NCHW
    """The order in which the last node has those axes."""
    affine: Affine | None = None
    residual: fx.Node | None = None
    residual_axes: Axes = NCHW
    activation: str | None = None
    candidate: int = 0
    """Which of the layer's configs is to run, as `runtime.convolve` numbers them."""
    saves_pass: bool = False
    """What `_saves_pass` says of the layer."""

    @property
    def linear(self) -> bool:
        return value(self.w).dim() == 2

    @property
    def has_epilogue(self) -> bool:
        """Whether more than a bias follows the product."""
        return bool(self.affine or self.residual or self.activation)


def value(node: fx.Node) -> torch.Tensor:
    """The fake tensor that describes a node's result."""
    return node.meta["val"]  # type: ignore[no-any-return]


def is_supported(tensor: object) -> bool:
    """Whether the kernels can write such a tensor. The interpreter multiplies bf16 wrongly."""
    if not isinstance(tensor, torch.Tensor) or has_free_unbacked_symbols(tensor):
        return False
    if statically_known_true(tensor.numel() == 0):
        return False
    if tensor.device.type == "cpu":
        return tensor.dtype == torch.float16 and triton.knobs.runtime.interpret is True
    return tensor.is_cuda and tensor.dtype in DTYPES


def after_products(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that depend on a convolution or a matrix product, and those themselves."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        if node.target in _PRODUCTS or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def match_layer(
    node: fx.Node, taken: Collection[fx.Node], late: Collection[fx.Node]
) -> Match | None:
    """The longest fused layer that starts at `node`, and has none of the `taken` nodes.

    All scales are computed before the first layer, so none may come from one of the `late` nodes.
    """
    match = _convolution(node) or _linear(node)
    if match is None or not is_supported(value(node)) or not is_supported(value(match.x)):
        return None
    if not all(isinstance(size, int) for size in value(match.w).shape):
        return None
    while (user := _only_user(match.nodes[-1])) and user not in taken:
        if not _extend(match, user, late):
            break
    if match.affine:
        match.affine = _frozen_batch_norm(match.affine, match.size[1]) or match.affine
    match.saves_pass = _saves_pass(match, taken)
    # cuBLAS adds a bias by itself, so a linear layer with nothing more has nothing to gain.
    return match if match.has_epilogue or not match.linear else None


def _convolution(node: fx.Node) -> Match | None:
    if node.target != aten.convolution.default or value(node).dim() != 4:
        return None
    arguments: Any = node.args
    x, w, bias, stride, padding, dilation, transposed, _, groups = arguments
    if transposed or not all(isinstance(n, int) for n in (*stride, *padding, *dilation, groups)):
        return None
    if any(value(each).dtype != value(x).dtype for each in (w, bias) if each):
        return None  # torch refuses these operands, and has the words for it.
    geometry = Geometry(
        integers("stride", stride, 2, 1),
        integers("padding", padding, 2, 0),
        integers("dilation", dilation, 2, 1),
        groups,
    )
    return Match([node], x, w, bias, geometry, tuple(value(node).shape))


def _linear(node: fx.Node) -> Match | None:
    if node.target not in (aten.addmm.default, aten.mm.default) or node.kwargs:
        return None
    arguments: Any = node.args
    bias, (x, turned) = arguments[0] if len(arguments) == 3 else None, arguments[-2:]
    image = _only_user(node)
    if not (image and image.target in _RESHAPES and value(image).dim() == 4):
        return None
    if turned.target != aten.permute.default or list(turned.args[1]) != [1, 0]:
        return None
    N, P, Q, K = value(image).shape
    if not _same_size([K], value(node).shape[1:]):
        return None
    if bias and not _same_size([K], value(bias).shape):
        return None
    return Match([node, image], x, turned.args[0], bias, Geometry(), (N, K, P, Q), NHWC)


def _extend(match: Match, node: fx.Node, late: Collection[fx.Node]) -> bool:
    """Takes in `node`, which reads the match's result, if the epilogue has a place for it."""
    last, arguments = match.nodes[-1], list[Any](node.args)
    others = [each for each in node.all_input_nodes if each is not last]
    result = _only_user(node) if node.target == _BATCH_NORM else node
    if result is None or not isinstance(result.meta.get("val"), torch.Tensor):
        return False
    if value(result).dtype != value(last).dtype:
        return False
    binary = len(others) == 1 and not node.kwargs
    may_scale = not match.has_epilogue and match.bias not in late

    if node.target == aten.permute.default:
        match.axes = tuple(match.axes[axis] for axis in arguments[1])
    elif _is_copy(node):
        pass
    elif match.activation or not _same_size(value(result).shape, value(last).shape):
        return False
    elif activation := _activation(node):
        match.activation = activation
    elif node.target == _BATCH_NORM and may_scale and match.axes[1] == 1:
        if result.args[1] != 0 or any(each in late for each in others):
            return False
        _, weight, bias, mean, variance, _, eps = arguments
        if not isinstance(eps, (int, float)):
            return False
        match.affine = Affine(mean, variance, weight, bias, eps)
        match.nodes.append(node)
    elif node.target == aten.mul.Tensor and binary and may_scale:
        if not _is_per_channel(others[0], match) or others[0] in late:
            return False
        match.affine = Affine(weight=others[0])
    elif node.target == aten.add.Tensor and binary and not match.residual:
        if _is_like(others[0], last):
            match.residual, match.residual_axes = others[0], match.axes
        elif _is_per_channel(others[0], match) and others[0] not in late:
            affine = match.affine or Affine()
            if affine.bias or match.bias in late:
                return False
            match.affine = affine._replace(bias=others[0])
        else:
            return False
    else:
        return False
    match.nodes.append(result)
    return True


def _is_copy(node: fx.Node) -> bool:
    """Dropout leaves a clone when it is off, and diffusers' blocks divide their results by 1."""
    return node.target == aten.clone.default or (node.target in _SCALINGS and node.args[1:] == (1,))


def _frozen_batch_norm(affine: Affine, channels: int) -> Affine | None:
    """The norm's own vectors, if the scale and the bias are computed as detectors compute them.

    That is `scale = weight * (variance + eps).rsqrt()` and `bias - mean * scale`. Inductor would
    launch a kernel for each layer's, whereas one launch folds the vectors of many layers.
    """

    def operands(node: Any, target: object) -> tuple[Any, ...]:
        """The arguments of a node that calls `target`, without reshapes. Otherwise two Nones."""
        node = _unshaped(node)
        fits = isinstance(node, fx.Node) and node.target == target and not node.kwargs
        return tuple(map(_unshaped, node.args)) if fits else (None, None)

    weight, root = operands(affine.weight, aten.mul.Tensor)
    variance, eps = operands(operands(root, aten.rsqrt.default)[0], aten.add.Tensor)
    bias, product = operands(affine.bias, aten.sub.Tensor)
    mean, scale = operands(product, aten.mul.Tensor)
    vectors = (mean, variance, weight, bias)
    if affine.variance or scale is not _unshaped(affine.weight) or not isinstance(eps, float):
        return None
    if not all(isinstance(each, fx.Node) and _is_vector(each, channels) for each in vectors):
        return None
    return Affine(mean, variance, weight, bias, eps)


def _unshaped(node: Any) -> Any:
    while isinstance(node, fx.Node) and node.target in _RESHAPES:
        node = node.args[0]
    return node


def _is_vector(node: fx.Node, length: int) -> bool:
    tensor = node.meta.get("val")
    if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point()):
        return False
    return _same_size(tensor.shape, [length])


def _activation(node: fx.Node) -> str | None:
    name = _ACTIVATIONS.get(node.target)
    if name == "relu6" and node.args[1:] != (0, 6):
        return None
    if name == "gelu" and node.kwargs.get("approximate", "none") != "none":
        return None
    return name


def group_norm_result(node: fx.Node) -> fx.Node | None:
    """The normalised image, if `node` is a group norm of which nothing else is read."""
    if node.target != aten.native_group_norm.default:
        return None
    arguments: Any = node.args
    x, _, _, _, channels, _, groups, eps = arguments
    result = _only_user(node)
    if not (result and result.target == operator.getitem and result.args[1] == 0):
        return None
    fixed = all(isinstance(each, (int, float)) for each in (channels, groups, eps))
    return result if fixed and value(x).dim() == 4 and is_supported(value(x)) else None


def shifted_image(norm: fx.Node) -> tuple[fx.Node, fx.Node] | None:
    """The two terms of a group norm's input, if that is an image plus an [N, C, 1, 1].

    U-Nets add their time embedding so. It only moves each channel's mean, so the sum need not be
    stored.
    """
    total: Any = norm.args[0]
    while total.target == aten.clone.default and _only_user(total):
        total = total.args[0]
    if total.target != aten.add.Tensor or total.kwargs or not _only_user(total):
        return None
    image, shift = total.args
    if not (isinstance(image, fx.Node) and isinstance(shift, fx.Node)):
        return None
    size = (*value(total).shape[:2], 1, 1)
    return (image, shift) if _is_like(image, total) and _is_like(shift, total, size) else None


def _saves_pass(match: Match, taken: Collection[fx.Node]) -> bool:
    """Whether Inductor would need one more pass over the result if cuDNN ran the layer.

    It does the epilogue's work for nothing inside a pointwise kernel that reads the result. It even
    adds a lone bias inside a reduction. `taken` are the nodes that other layers have fused.
    """
    readers = list(_readers(match.nodes[-1], taken))
    stored = (*_PRODUCTS, aten.native_group_norm.default, "output")
    if any(reader in taken or reader.target in stored for reader in readers):
        return match.has_epilogue or bool(match.bias)
    return match.has_epilogue and not all(map(_is_pointwise, readers))


def _readers(node: fx.Node, taken: Collection[fx.Node]) -> Iterator[fx.Node]:
    """The nodes that read a result, other than views and copies of it."""
    for user in node.users:
        if user not in taken and (getattr(user.target, "is_view", False) or _is_copy(user)):
            yield from _readers(user, taken)
        else:
            yield user


def _is_pointwise(node: fx.Node) -> bool:
    untagged = (aten.cat.default, torch.ops.prims.convert_element_type.default, *KEPT_WHOLE)
    return node.target in untagged or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _same_size(first: Collection[Any], second: Collection[Any]) -> bool:
    """Whether the sizes are equal for every value of their symbols."""
    return len(first) == len(second) and all(
        statically_known_true(a == b) for a, b in zip(first, second, strict=True)
    )


def _is_like(node: fx.Node, other: fx.Node, size: Collection[Any] = ()) -> bool:
    """Whether `node` has the dtype of `other`, and also its size unless another is given."""
    tensor = node.meta.get("val")
    return (
        isinstance(tensor, torch.Tensor)
        and tensor.dtype == value(other).dtype
        and _same_size(tensor.shape, size or value(other).shape)
    )


def _is_per_channel(node: fx.Node, match: Match) -> bool:
    """Whether `node` broadcasts one value for each channel over the match's result."""
    tensor = node.meta.get("val")
    if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.dim()):
        return False
    wanted = [match.size[1] if axis == 1 else 1 for axis in match.axes]
    return _same_size([1] * (4 - tensor.dim()) + list(tensor.shape), wanted)
