"""Estimates the stencil kernel's time on Hopper, for the same uses as `cost.py`.

The constants are fitted in the same way, to 940 timings of 67 problems on an H200 with Triton 3.9.
On layers that were left out of the fit, the config with the best estimate takes 1.11 times the time
of the best that was measured in NHWC, and 1.07 in NCHW. The best of the first three takes 1.03.
"""

from __future__ import annotations

from typing import NamedTuple

from tunecamp_kernels.conv import stencil
from tunecamp_kernels.conv.cost import bottleneck
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import cdiv


class Rates(NamedTuple):
    """Costs in one layout. Times are in microseconds, for a thousand of each thing."""

    launch: float
    setup: float
    """This and the next two are instructions: of a thread, for an access, and for a weight."""
    per_access: float
    per_weight: float
    per_issued: float
    """Instructions, where a processor has enough warps to hide their latency."""
    per_lone: float
    """Instructions of a warp that runs alone."""
    per_line: float
    """Cache lines that a warp's loads touch."""
    per_sector: float
    """Sectors that a warp's stores touch."""
    per_lone_product: float = 0.0
    """More instructions for each product, if a thread has only one channel."""


RATES = {
    "nhwc": Rates(1.89, 34.2, 2.74, 0.137, 0.202, 1.3, 0.734, 0.0108, 0.193),
    "nchw": Rates(2.3, 34.3, 4.9, 0.22, 0.183, 1.13, 0.0269, 0.939),
}
_US_PER_MB = 0.25
_L2_MB = 30


def _touched(run_bytes: float, runs: float, pitch_bytes: float, unit: int) -> float:
    """The units of memory under a warp's access, which has `runs` runs at `pitch_bytes`."""
    return min(32, runs * (run_bytes / unit + 0.5), runs * pitch_bytes / unit + 0.5)


def estimate_us(layer: Layer, config: Stencil, device: Device) -> float:
    plan, rates = stencil.describe(layer, config), RATES[layer.x_layout]
    programs, tiles_w, runs, repeats = stencil.grid(layer, config)
    channels = 1 if plan.planar else plan.x_vector
    loads = repeats * len(plan.x_rows) * len(plan.x_columns)
    stores = repeats * plan.tile_h * plan.tile_w / (plan.y_vector if plan.planar else 1)
    if plan.planar:
        rows = 32 / tiles_w
        lines = _touched(2 * layer.W, rows, 2 * layer.H * layer.W / runs, 128)
        sectors = _touched(2 * layer.Q, rows, 2 * layer.P * layer.Q / runs, 32)
    else:
        run_bytes, pixel_bytes = 2 * plan.lanes * channels, 2 * layer.groups * plan.tile_w
        lines = _touched(run_bytes, 32 / plan.lanes, pixel_bytes * layer.sw, 128)
        sectors = _touched(run_bytes, 32 / plan.lanes, pixel_bytes, 32)
    conversions = len(plan.x_rows) * len({at for own in plan.reads for at in own})
    instructions = rates.setup + rates.per_access * (loads + stores)
    instructions += channels * (
        repeats * (plan.products + conversions) + rates.per_weight * layer.taps
    )
    instructions += rates.per_lone_product * repeats * plan.products * (channels == 1)

    warps = cdiv(programs, device.processors) * config.num_warps
    resident = min(64, 2048 // stencil.registers(layer, config))
    lone_us = rates.per_lone * instructions / 1000
    megabytes = layer.least_bytes / 1e6
    return rates.launch + bottleneck(
        warps * rates.per_issued * instructions / 1000,
        warps * (rates.per_line * loads * lines + rates.per_sector * stores * sectors) / 1000,
        max(1, warps / resident) * lone_us,
        _US_PER_MB * megabytes if megabytes > _L2_MB else 0,
    )
