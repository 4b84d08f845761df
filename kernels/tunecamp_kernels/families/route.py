"""A whole NCHW 3×3 convolution by a named route, for comparing routes with all their packing."""

from __future__ import annotations

from tunecamp.family import Config, Grid, Problem, Router, Unsupported, Work
from tunecamp_kernels import router
from tunecamp_kernels.configs import adapted, shipped
from tunecamp_kernels.device import Device, current_device
from tunecamp_kernels.families.base import Launch
from tunecamp_kernels.families.direct import Conv3x3Nchw


class ConvRoute(Conv3x3Nchw, Router):
    """Launches each stage exactly as `conv2d` would for the same table entries."""

    name = "conv_route"
    table = "conv_3x3_nchw"
    pinned_route = "direct"
    default = {"ROUTE": "cblocked"}  # noqa: RUF012

    def __init__(self) -> None:
        self.space: Grid = {"ROUTE": router.NCHW_3X3_ROUTES}

    def routes(self, problem: Problem) -> dict[str, list[tuple[str, Problem]]]:
        """Each eligible route's stages. The first route is the one taken without a routing pin."""
        layer = self.layer(problem)
        return {
            route: router.stages(route, layer, problem.dtype)
            for route in router.eligible(layer, problem.dtype, current_device())
        }

    def plan(self, problem: Problem, config: Config, device: Device) -> Launch:
        route, layer = str(config.get("ROUTE")), self.layer(problem)
        if route not in (eligible := router.eligible(layer, problem.dtype, device)):
            raise Unsupported(f"ROUTE is '{route}', and must be one of {', '.join(eligible)} here")
        configs = []
        for family, stage in router.stages(route, layer, problem.dtype):
            prefix = f"{family}."
            own = {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
            if not own:  # `conv2d` then reads the shipped tables.
                configs.append(shipped(device.name).find(family, stage, device))
            elif str(config.get(family)).startswith("shapes"):
                configs.append(own)
            else:
                configs.append(adapted(family, stage, own, device))
        run = router.plan_route(route, layer, configs, device)
        return lambda tensors: run(tensors["x"], tensors["w"], None, tensors["out"])

    def work(self, problem: Problem) -> Work:
        """Winograd's route needs a quarter of the multiplications."""
        direct = super().work(problem)
        return Work(direct.flops / 4, direct.bytes)

    def skip(self, problem: Problem, config: Config) -> str | None:
        return None if config.get("ROUTE") in self.routes(problem) else "the route is not eligible"

    def suggest(self, problem: Problem) -> list[Config]:
        return [{"ROUTE": route} for route in self.routes(problem)]


ROUTERS: list[Router] = [ConvRoute()]
