"""Fits a config to a one-dimensional layer, which is an NCHW `Layer` with H = R = 1."""

from __future__ import annotations

from typing import Any

from tunecamp.family import Config, Value, for_backend
from tunecamp_kernels.conv.layer import Layer, Run
from tunecamp_kernels.device import Device
from tunecamp_kernels.launcher import Launcher
from tunecamp_kernels.line.kernel import conv1d_kernel
from tunecamp_kernels.tiling import (
    alignment,
    cdiv,
    check_choice,
    checked_block,
    overlap_options,
    shrunk,
)

FAMILY = "conv1d"
PATHS = ("window", "gather")
PORTABLE: Config = {
    "PATH": "window",
    "BLOCK_M": 128,
    "BLOCK_N": 64,
    "BLOCK_K": 16,
    "num_warps": 4,
    "num_stages": 1,
}
_MOST_TAPS = 16
_MOST_SPAN = 48
"""Windows are unrolled and held in registers, which bounds their taps and their elements."""


def fits_window(layer: Layer) -> bool:
    """Rows of an odd length have no alignment for a window to use."""
    span = (layer.S - 1) * layer.dw + 8 * layer.sw
    return layer.W % 2 == 0 and layer.S <= _MOST_TAPS and span <= _MOST_SPAN


def fit(layer: Layer, config: Config) -> dict[str, Any]:
    """Any config runs any layer: blocks shrink, and a window that does not fit becomes `gather`."""
    fitted: dict[str, Any] = {**PORTABLE, **config}
    check_choice("PATH", fitted["PATH"], PATHS)
    if not fits_window(layer):
        fitted["PATH"] = "gather"
    depth = layer.C if fitted["PATH"] == "window" else layer.C * layer.S
    for name, size in (("BLOCK_M", layer.Q), ("BLOCK_N", layer.K), ("BLOCK_K", depth)):
        fitted[name] = shrunk(checked_block(name, fitted[name]), size)
    return fitted


def _widths(layer: Layer, fitted: dict[str, Any], device: Device) -> dict[str, Value]:
    """The elements in one access to each tensor."""
    x, w = 1, alignment(layer.C)
    if fitted["PATH"] == "window":
        # A run that was spread over several threads could not be shifted in registers.
        threads = fitted["num_warps"] * (64 if device.name.startswith("gfx9") else 32)
        x = alignment(layer.W, max(1, fitted["BLOCK_K"] * fitted["BLOCK_M"] // threads))
        w = alignment(layer.C, max(1, fitted["BLOCK_K"] * fitted["BLOCK_N"] // threads))
    return {"X_WIDTH": x, "W_WIDTH": w, "Y_WIDTH": alignment(layer.Q)}


def plan(layer: Layer, config: Config, device: Device) -> Run:
    """For a dense [N, groups·C, L] input, [groups·K, C, S] weight and [N, groups·K, Q] output."""
    fitted = fit(layer, for_backend(config, device.backend))
    tiles = cdiv(layer.Q, fitted["BLOCK_M"]) * cdiv(layer.K, fitted["BLOCK_N"])
    sizes = (layer.C, layer.W, layer.K, layer.Q, layer.groups)
    constants = {
        "TAPS": layer.S,
        "STRIDE": layer.sw,
        "PAD": layer.pw,
        "DILATION": layer.dw,
        "ACTIVATION": layer.activation,
        "INT64": layer.int64,
        **_widths(layer, fitted, device),
        **overlap_options(device),
        **fitted,
    }
    return Launcher(conv1d_kernel, layer.N * layer.groups * tiles, *sizes, **constants)
