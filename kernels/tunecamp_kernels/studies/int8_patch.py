"""int8 convolution on the conv kernels' patch path, where the copy engine does the loading."""

from __future__ import annotations

import torch

from tunecamp.family import Config
from tunecamp_kernels.conv import implicit_gemm, patch
from tunecamp_kernels.conv.layer import Layer, Run
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.studies import int8_kernel


def _in_pairs(layer: Layer) -> Layer:
    return layer._replace(C=layer.C // 2)


def fit(layer: Layer, config: Config, out: torch.dtype, device: Device) -> Tiles | None:
    """None unless the config asks for this path and it applies: rows on 16-byte boundaries, and no
    limit on a copy's width."""
    fitted = int8_kernel.fit(layer, config)
    wanted = config.get("PATH") == "patch" and fitted.pop("COPY_ELEMENTS") == 16
    if not wanted or out.is_floating_point or layer.C % 16 or layer.K % 16:
        return None
    tiles = Tiles.of({**fitted, "PATH": "patch", "BLOCK_K": fitted["BLOCK_K"] // 2}, device)
    return implicit_gemm.fit_patch(_in_pairs(layer), tiles, device, out)


def plan(layer: Layer, config: Config, out: torch.dtype, device: Device) -> Run | None:
    tiles = fit(layer, config, out, device)
    return patch.plan(_in_pairs(layer), tiles, device, out) if tiles else None
