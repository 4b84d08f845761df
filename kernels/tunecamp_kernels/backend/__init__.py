"""The back end of `torch.compile(model, backend="tunecamp")`.

It is Inductor with one more pass, which runs on the functional ATen graph. `matching` finds each
convolution and its epilogue, `choice` times it beside cuDNN, and `rewriting` puts a call of
`runtime` in its place, which `lowering` writes into Inductor's generated code.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from tunecamp_kernels.backend.matching import KEPT_WHOLE, is_supported
from tunecamp_kernels.backend.rewriting import FuseConvolutions
from tunecamp_kernels.backend.upsampling import fuse_upsampling
from tunecamp_kernels.families.direct import SUGGESTIONS

__all__ = ["compile_graph"]

_MEASURE, _CANDIDATES = "tunecamp.measure", "tunecamp.candidates"
_USUAL_CANDIDATES, _MOST_CANDIDATES = 3, 1 + SUGGESTIONS
_CONVOLUTIONS = (
    *(torch.conv2d, torch.ops.aten.conv2d, torch.ops.aten.conv2d.default),
    torch.ops.aten.conv2d.padding,
    *(torch.convolution, torch.ops.aten.convolution, torch.ops.aten.convolution.default),
)
_LEFT = "The tunecamp back end leaves a graph to Inductor, because "
_GRADIENTS = "its results need gradients. For inference, call the model under torch.no_grad()."
_UNSUPPORTED = (
    "the bundled kernels can run none of its convolutions. They need fp16 or bf16 on a GPU, as "
    "after model.half().cuda(), and sizes that do not depend on the data."
)


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles one graph that Dynamo has captured.

    `mode` and `options` are those of `torch.compile`, and go to Inductor. With the option
    `"tunecamp.measure": False`, every supported layer takes the bundled kernels, and none is timed.
    Otherwise `"tunecamp.candidates"` is how many configs of each layer are timed.
    """
    given = {name.replace("-", "_"): value for name, value in (options or {}).items()}
    settings = {**list_mode_options(mode or "default"), **given}
    measure = settings.pop(_MEASURE, True)
    if not isinstance(measure, bool):
        raise TypeError(f"the option {_MEASURE} is {measure!r}, and must be True or False")
    thorough = settings.get("max_autotune", config.max_autotune)
    candidates = settings.pop(_CANDIDATES, _MOST_CANDIDATES if thorough else _USUAL_CANDIDATES)
    if type(candidates) is not int or not 1 <= candidates <= _MOST_CANDIDATES:
        raise ValueError(
            f"the option {_CANDIDATES} is {candidates!r}, and must be from 1 to {_MOST_CANDIDATES}"
        )
    if unknown := sorted(settings.keys() - config.get_config_copy().keys()):
        raise ValueError(
            f"{unknown[0]!r} is neither an option of Inductor, nor {_MEASURE} or {_CANDIDATES}"
        )
    convolutions = [node for node in _nodes(module) if node.target in _CONVOLUTIONS]
    supported = any(is_supported(node.meta.get("example_value")) for node in convolutions)
    if not supported or _is_for_training(module):
        if convolutions:
            warnings.warn(_LEFT + (_GRADIENTS if supported else _UNSUPPORTED), stacklevel=1)
        return compile_fx(module, example_inputs, config_patches=settings)

    fuse_upsampling(module)
    with config.patch(settings):
        for wrapper in ("cpp_wrapper", "fx_wrapper"):
            if getattr(config, wrapper, False):
                raise ValueError(f"the kernels are launched from Python, so {wrapper} must be off")
        table = {op: rule for op, rule in select_decomp_table().items() if op not in KEPT_WHOLE}
        fuse = FuseConvolutions(candidates if measure else 0, config.post_grad_custom_pre_pass)
    # The layers that stay with cuDNN have to be channels-last like their neighbours. Inductor
    # gets the strides wrong if it does that to an image whose size depends on the data.
    if not _has_data_dependent_image(module):
        settings.setdefault("force_layout_optimization", True)
    settings["post_grad_custom_pre_pass"] = fuse
    return compile_fx(module, example_inputs, _compile_traced, settings, table)


def _compile_traced(*args: Any, get_decomp_fn: object = None, **kwargs: Any) -> Any:
    """Inductor's second half, which goes back to its own decompositions.

    Those given to `compile_fx` are only for tracing. torch 2.13 also hands them on, and then
    bypasses its cache, because it cannot make a key from them.
    """
    return compile_fx_inner(*args, **kwargs)


def _is_for_training(module: fx.GraphModule) -> bool:
    """A backward pass needs the values that a fused layer never stores."""
    results = [
        node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes
    ]
    return any(isinstance(result, torch.Tensor) and result.requires_grad for result in results)


def _nodes(module: fx.GraphModule) -> list[fx.Node]:
    """Those of the graph and of its subgraphs."""
    parts = (part for part in module.modules() if isinstance(part, fx.GraphModule))
    return [node for part in parts for node in part.graph.nodes]


def _has_data_dependent_image(module: fx.GraphModule) -> bool:
    values = (node.meta.get("example_value") for node in _nodes(module))
    return any(
        isinstance(each, torch.Tensor) and each.dim() == 4 and has_free_unbacked_symbols(each)
        for each in values
    )
