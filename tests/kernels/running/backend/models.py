"""Small models for the tests of the back end, and how they are compiled and checked."""

import copy
from typing import NamedTuple

import torch
from torch import nn

from tunecamp_kernels.backend import compile_graph


class Fused(NamedTuple):
    scale: bool = False
    residual: bool = False
    activation: str | None = None


class Net(nn.Module):
    """`forward(self, x)` over the given modules and parameters."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def conv(outputs=8, taps=3, **options):
    return nn.Conv2d(8, outputs, taps, **{"padding": taps // 2, **options})


def norm(channels=8, **options):
    module = nn.BatchNorm2d(channels, **options)
    for tensor in (*module.parameters(), module.running_mean):
        tensor.data.normal_()
    module.running_var.uniform_(0.5, 2)
    return module


def vector(*size):
    return nn.Parameter(torch.randn(size))


def block():
    def forward(self, x):
        y = self.second(self.first(x))
        y += x
        return y.relu_()

    first = nn.Sequential(conv(bias=False), norm(), nn.ReLU(inplace=True))
    return Net(forward, first=first, second=nn.Sequential(conv(bias=False), norm()))


BLOCK = [Fused(True, False, "relu"), Fused(True, True, "relu")]


def image(device, batch=2, side=5, dtype=torch.float16, order=torch.channels_last):
    return torch.randn(batch, 8, side, side).to(device, dtype, memory_format=order)


def compiled(model, measure=False, **options):
    options = {"tunecamp.measure": measure, **options}
    return torch.compile(model, backend=compile_graph, options=options)


def assert_right(result, model, x, tolerance=3e-3):
    expected = copy.deepcopy(model).float()(x.float())
    results, expected = ((each,) if torch.is_tensor(each) else each for each in (result, expected))
    for ours, theirs in zip(results, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() < tolerance * theirs.norm()


def check(model, device):
    model, x = model.eval().to(device, torch.float16), image(device)
    assert_right(compiled(model)(x), model, x)
