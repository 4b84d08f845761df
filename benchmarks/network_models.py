# mypy: disable-error-code="import-not-found, import-untyped"
"""The networks that `networks.py` times, and the ways to put `conv2d` into one by hand."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torchvision
from torch import nn
from torch.fx.experimental.optimization import fuse

from tunecamp_kernels import conv2d


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)),
            *(nn.GroupNorm(32, outputs), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, padding=1)),
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: torch.Tensor) -> Any:
        return self.shortcut(x) + self.body(x)


def decoder() -> nn.Module:
    """An image autoencoder's decoder with no attention, which enlarges its latents eight times."""
    layers: list[nn.Module] = [nn.Conv2d(4, 512, 3, padding=1)]
    layers += [ResidualBlock(512, 512) for _ in range(2)]
    for inputs, outputs in ((512, 512), (512, 512), (512, 256), (256, 128)):
        layers += [ResidualBlock(width, outputs) for width in (inputs, outputs, outputs)]
        if outputs > 128:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(outputs, outputs, 3, padding=1)]
    return nn.Sequential(*layers, nn.GroupNorm(32, 128), nn.SiLU(), nn.Conv2d(128, 3, 3, padding=1))


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    input_size: tuple[int, int, int, int]

    def make(self, device: str) -> tuple[nn.Module, torch.Tensor]:
        """A channels-last model in float32 and its input, whose values fp16 holds exactly.

        The weights are random. As initialised, batch norms and layer scales would shrink some
        networks' values to nothing, so they get statistics and sizes like those of a trained one.
        """
        torch.manual_seed(0)
        model, x = self.build().to(device), torch.randn(self.input_size).to(device)
        norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if name.endswith(("layer_scale", "bn3.weight")):
                    parameter.uniform_(0.1, 0.4)
            for norm in norms:
                norm.momentum = 1.0
                norm.bias.normal_(std=0.1)
            if norms:
                model.train()(torch.randn(8, *self.input_size[1:], device=device))
        model = model.eval().half().float().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model, x.half().float().contiguous(memory_format=torch.channels_last)


NETWORKS = {
    "resnet50-1": Network(torchvision.models.resnet50, (1, 3, 224, 224)),
    "resnet50-32": Network(torchvision.models.resnet50, (32, 3, 224, 224)),
    "convnext_tiny-32": Network(torchvision.models.convnext_tiny, (32, 3, 224, 224)),
    "mobilenet_v3_large-32": Network(torchvision.models.mobilenet_v3_large, (32, 3, 224, 224)),
    "decoder-1": Network(decoder, (1, 4, 64, 64)),
}


class BundledConv2d(nn.Module):
    """An `nn.Conv2d` that calls the bundled `conv2d`."""

    def __init__(self, conv: nn.Conv2d, activation: str | None = None) -> None:
        super().__init__()
        self.weight, self.bias, self.activation = conv.weight, conv.bias, activation
        self.geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return conv2d(x, self.weight, self.bias, *self.geometry, activation=self.activation)


def swapped(model: nn.Module) -> nn.Module:
    """A copy in which each convolution calls `conv2d`."""
    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Conv2d):
            model.set_submodule(name, BundledConv2d(module))
    return model


def fused_by_hand(model: nn.Module) -> nn.Module:
    """A copy with batch norms folded into the weights, and activations passed to `conv2d`."""
    activations = {nn.ReLU: "relu", nn.SiLU: "silu", nn.Hardswish: "hardswish"}
    traced: Any = fuse(model)
    modules = dict(traced.named_modules())

    def called(node: torch.fx.Node) -> Any:
        return modules[node.target] if node.op == "call_module" else None

    for node in list(traced.graph.nodes):
        if isinstance(called(node), nn.Conv2d):
            user, *others = node.users
            activation = None if others else activations.get(type(called(user)))
            traced.set_submodule(node.target, BundledConv2d(called(node), activation))
            if activation:
                user.replace_all_uses_with(node)
                traced.graph.erase_node(user)
    traced.recompile()
    return traced.to(memory_format=torch.channels_last)  # type: ignore[no-any-return]
