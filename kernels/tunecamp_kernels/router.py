"""Chooses the kernels that compute a layer. A route is a sequence of families."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tunecamp.family import Config, Problem, Shape
from tunecamp.shapes import ConvShape
from tunecamp_kernels.configs import ROUTING_FAMILY, Configs, shipped
from tunecamp_kernels.conv import cost, depthwise, implicit_gemm, narrow, pack, search, winograd
from tunecamp_kernels.conv.layer import CHANNEL_BLOCK, FusedRun, Layer, laid_out
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device, current_device
from tunecamp_kernels.families import BY_NAME
from tunecamp_kernels.families.base import PlannedFamily

NCHW_3X3_ROUTES = ("cblocked", "direct", "general", "winograd")
_FAMILIES = {
    "1x1": ("conv_1x1",),
    "nhwc": ("conv_3x3_nhwc",),
    "general": ("conv_general",),
    "direct": (ROUTING_FAMILY,),
    "cblocked": ("conv_prepack", "conv_3x3_cblocked"),
    "winograd": ("conv_wino_f4x3_input", "conv_wino_f4x3_gemm", "conv_wino_f4x3_output"),
    "depthwise": ("conv_depthwise_{layout}",),
    "grouped": ("conv_grouped_{layout}",),
}
_MOST_WINOGRAD_ELEMENTS = 1 << 30
"""Bounds the temporary tensors, which are 2.25 times the input and the output, to 2 GiB."""


def eligible(layer: Layer, dtype: str, device: Device) -> list[str]:
    """The routes that can run `layer`. The first is the one taken without a routing pin."""
    if depthwise.serves(layer):
        return ["depthwise"]
    if pack.has_small_groups(layer):
        return ["grouped"]
    if layer.taps == 1:
        return ["1x1"]
    if (layer.R, layer.S) != (3, 3) or (layer.groups > 1 and layer.x_layout == "nchw"):
        return ["general"]
    if layer.x_layout == "nhwc":
        routes = ["nhwc"]
    elif layer.C < pack.FEW_CHANNELS:
        routes = ["general", "direct"]
    elif narrow.serves(layer._replace(w_layout="nhwc")):
        routes = ["general", "cblocked", "direct"]
    else:
        routes = ["cblocked", "direct"]
    if dtype == "fp16" and winograd.serves(layer):
        products = winograd.product(layer)
        if products.x_elements + products.y_elements <= _MOST_WINOGRAD_ELEMENTS:
            wins = device.hopper and _winograd_wins(layer, device)
            routes.insert(0 if wins else len(routes), "winograd")
    return routes


def _winograd_wins(layer: Layer, device: Device) -> bool:
    # With fewer channels the transforms' traffic alone outlasts the direct product.
    if min(layer.C, layer.K) < 128:
        return False
    products = search.ranked(winograd.product(layer), search.Scope(), device)[0].estimate_us
    direct = search.ranked(layer, search.Scope(packs=True), device)[0].estimate_us
    # Winograd loses some accuracy, so it has to win by more than the estimates' error.
    return cost.winograd_us(layer, products) < 0.93 * direct


def stages(route: str, layer: Layer, dtype: str) -> list[tuple[str, Problem]]:
    """The families that `route` launches, each with the problem that its table is asked for."""
    found = []
    for pattern in _FAMILIES[route]:
        name, shape = pattern.format(layout=layer.x_layout), layer.shape.shape
        if name == "conv_prepack":
            shape = Shape(N=layer.N, C=layer.C, H=layer.H, W=layer.W, CB=CHANNEL_BLOCK)
        layout = layer.x_layout if BY_NAME[name].layouts else None
        found.append((name, Problem(shape, dtype, layout)))
    return found


def plan_route(route: str, layer: Layer, configs: Sequence[Config], device: Device) -> FusedRun:
    """`configs` has one for each stage."""
    if route == "depthwise":
        return depthwise.plan(layer, Stencil.of(configs[0]), device)
    if route == "winograd":
        multiply = implicit_gemm.plan(winograd.product(layer), Tiles.of(configs[1], device), device)
        return winograd.plan(layer, configs[0], multiply, configs[2], device)
    tiles = Tiles.of(configs[-1], device)
    if route == "cblocked":
        return implicit_gemm.plan(layer, tiles._replace(PACK=1), device, configs[0])
    return implicit_gemm.plan(layer, tiles, device)


def choose(layer: Layer, dtype: str, configs: Configs, device: Device) -> tuple[str, list[Config]]:
    """The route that `conv2d` takes, and its stages' configs."""
    routes = eligible(layer, dtype, device)
    pinned = "direct" in routes and configs.routes_directly(layer.shape.key)
    route = "direct" if pinned else routes[0]
    return route, [configs.find(*stage, device) for stage in stages(route, layer, dtype)]


def current_launches(problem: Problem) -> list[tuple[str, Problem, Config]]:
    """The family, problem and config of each kernel that `conv2d` launches for a layer.

    They are those of the shipped tables, which a campaign with the donor `kernels:current` must
    beat. A problem with no layout is taken as channels-last.
    """
    layout, device = problem.layout or "nhwc", current_device()
    try:
        conv = ConvShape.of(problem.shape)
    except ValueError:  # A captured list also has the model's matrix products.
        return []
    if problem.dtype not in PlannedFamily.dtypes or layout not in ("nhwc", "nchw"):
        return []
    layer = laid_out(Layer.of(conv, layout), layout, layout == "nchw")
    route, chosen = choose(layer, problem.dtype, shipped(device.name), device)
    found = zip(stages(route, layer, problem.dtype), chosen, strict=True)
    return [(name, stage, config) for (name, stage), config in found]


def candidates(
    layer: Layer, dtype: str, configs: Configs, device: Device
) -> Iterator[tuple[str, list[Config]]]:
    """What `choose` gives, and then other configs that are worth timing beside it.

    The cost model errs most between paths, so the best suggestion of each path comes first.
    """
    route, chosen = choose(layer, dtype, configs, device)
    yield route, chosen
    (name, problem), *further_stages = stages(route, layer, dtype)
    if further_stages:
        return
    first = chosen[0]
    if route != "depthwise":  # Suggestions are fitted to the layer, and a table's config is not.
        first = implicit_gemm.fit(layer, Tiles.of(first, device), device).tiles.config
    paths, later = {first.get("PATH")}, []
    for config in BY_NAME[name].suggest(problem):
        if config.get("PATH") not in paths:
            paths.add(config.get("PATH"))
            yield route, [config]
        elif config != first:
            later.append((route, [config]))
    yield from later
