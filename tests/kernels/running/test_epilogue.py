"""Scale, bias, residual and activation in the last kernel of every route."""

import pytest
import torch
import torch.nn.functional as F

from tunecamp.shapes import ConvShape
from tunecamp_kernels import router
from tunecamp_kernels.conv import winograd
from tunecamp_kernels.conv.layer import Layer, memory_format
from tunecamp_kernels.device import current_device
from tunecamp_kernels.forward import plan_2d

DENSE = ConvShape(2, 32, 5, 6, 3, 3, 3, ph=1, pw=1)
ROUTES = {
    "gather": ("general", [{}], DENSE),
    "grouped": ("general", [{}], ConvShape(2, 32, 5, 6, 6, 3, 3, 2, 1, 1, 1, groups=2)),
    "split": ("general", [{"SPLIT_K": 4, "PACK": 1}], DENSE),
    "narrow": ("general", [{"PATH": "narrow", "PACK": 1}], DENSE),
    "winograd": ("winograd", [winograd.INPUT_DEFAULT, {}, winograd.OUTPUT_DEFAULT], DENSE),
    "merged": (None, None, ConvShape(2, 16, 5, 6, 8, 3, 3, ph=1, pw=1, groups=4)),
    "depthwise": (None, None, ConvShape(2, 6, 5, 6, 12, 3, 3, ph=1, pw=1, groups=6)),
}


@pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning")
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("name", ROUTES)
def test_the_residual_is_added_between_the_bias_and_the_activation(device, name, layout):
    route, stages, s = ROUTES[name]
    torch.manual_seed(0)
    x, w, residual = (
        torch.randn(size, device=device).half().contiguous(memory_format=memory_format(layout))
        for size in ((s.N, s.C, s.H, s.W), (s.K, s.C // s.groups, 3, 3), (s.N, s.K, s.P, s.Q))
    )
    scale, bias = torch.randn(2, s.K, device=device).mul(0.2).unbind()
    bias = bias.clone()
    layer = Layer.of(s, layout)._replace(activation="hardswish", residual=True)
    if route is None:
        run = plan_2d(layer, "fp16", None, current_device())
    else:
        run = router.plan_route(route, layer, stages, current_device())
    y = torch.full_like(residual, torch.nan)
    run(x, w, bias, y, scale, residual)

    x, w, scale, bias, residual = (t.cpu().double() for t in (x, w, scale, bias, residual))
    sums = F.conv2d(x, w, None, (s.sh, s.sw), 1, groups=s.groups)
    right = F.hardswish(sums * scale[:, None, None] + bias[:, None, None] + residual)
    assert (y.cpu() - right).norm() <= 3e-3 * right.norm()
