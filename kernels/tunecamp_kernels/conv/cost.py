"""Estimates an implicit GEMM's time on Hopper.

The estimate orders candidates for a search, and adapts a bucket's config to a layer that no table
knows. It never stands in for a measurement. The constants are a least-squares fit to the
logarithms of 7,500 timings of 414 problems on an H200, with the calls timed apart. It gives most
weight to the differences among a problem's fastest configs. The exhaustive sweep of the 1×1 layers
counts a little too, because a search tries few poor configs.

On layers that were left out of the fit, the median error is 6%. The config with the best estimate
takes 1.06 times the time of the best that was measured, and the best of the first three 1.02.
"""

from __future__ import annotations

from typing import NamedTuple

from tunecamp_kernels.conv import gather, patch_schedule, winograd
from tunecamp_kernels.conv.implicit_gemm import Fit
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import alignment, cdiv


class Rates(NamedTuple):
    """One path's costs on one processor, in microseconds."""

    launch: float
    unshared_launch: float
    """More, if the next kernel finds no room to start beside this one."""
    tile: float
    step: float
    latency: float
    """Of a load; shared among the stages and the resident programs that hide it."""
    per_mflop: float
    per_operand_kib: float
    """Read from shared memory by the tensor cores."""
    per_loaded_kib: float
    per_filled_kib: float
    """Of the first step, which nothing hides."""
    per_request: float
    """For a thousand accesses by threads, or rows that the copy engine moves."""
    per_slow_request: float
    """More, for a folded access or a row that straddles cache lines."""
    per_store_request: float
    per_stored_kib: float
    per_stage: float = 0.0
    """Once in a launch, for setting up a stage's barriers."""
    per_instruction: float = 0.0
    """The least time of a matrix instruction, which bounds tiles with very few channels."""


GATHER = Rates(
    1.39, 0.046, 0.69, 0.0278, 0.324, 0.114, 0.0117, 0.00208, 0.00429, 0.104, 0.116, 0.159, 0.0057
)
PATCH = Rates(
    *(2.82, 0.139, 0.0976, 0.00409, 0.326, 0.15, 0.00116, 0.000923, 0.00268, 0.601, 1.96, 0.05),
    per_stored_kib=0.0121,
    per_stage=0.0195,
    per_instruction=0.0146,
)
# Across the whole device.
_US_PER_L2_MB = 0.0491
_US_PER_DRAM_MB = 0.247
_US_PER_KERNEL = 0.963
_US_PER_SUM_KERNEL = 0.486
_US_PER_PACKED_MB = 0.502
_US_PER_PARTIAL_MB = 0.308
_US_PER_TRANSFORMED_MB = {"nhwc": 0.37, "nchw": 0.43}
"""These are an H100's. An H200's memory takes two thirds of that time, so Winograd wins there too
wherever it wins by these."""
_L2_MB = 30
_DEEP_TERMS = 512


def bottleneck(*times: float) -> float:
    """A little more than the largest, because no two units overlap perfectly."""
    return float(sum(time**3 for time in times) ** (1 / 3))


class _Load(NamedTuple):
    """What a layer's tiles ask of a processor. Loads are counted for one step."""

    tiles: int
    waves: float
    resident: int
    steps: int
    lookahead: int
    loaded_bytes: float
    requests: float
    slow_requests: float
    store_requests: float


def _patch_load(fit: Fit, device: Device) -> _Load:
    tiles, _, layer = fit
    plan, _, count, resident, _ = patch_schedule.schedule(layer, tiles, device, None)
    # A deep product that is cut into narrower tiles to keep its weights gains no time by that.
    spared = plan.keeps_weights and (plan.block_n >= layer.K or layer.C * layer.taps < _DEEP_TERMS)
    loaded = plan.x_bytes / plan.reuse
    loaded += plan.w_bytes * (device.processors * resident / count if spared else 1)
    rows = loaded / min(128, 2 * tiles.BLOCK_K)
    straddling = 2 * layer.C % min(128, 2 * tiles.BLOCK_K) != 0
    # Persistent programs that share a processor may all have one tile more than the average.
    even = cdiv(count, device.processors)
    worst = min(even, resident) * cdiv(even, resident)
    return _Load(
        tiles=count,
        waves=(even + worst) / 2,
        resident=resident,
        steps=cdiv(cdiv(layer.C, tiles.BLOCK_K), tiles.SPLIT_K) * layer.taps,
        lookahead=plan.stages - 1,
        loaded_bytes=loaded,
        requests=rows,
        slow_requests=straddling * rows * (1 if layer.C % 16 else 0.4),
        store_requests=plan.scatter * tiles.BLOCK_M * tiles.BLOCK_N * (1 + 4 / plan.columns),
    )


def _gather_load(fit: Fit, device: Device) -> _Load:
    tiles, _, layer = fit
    m, n, k = tiles.BLOCK_M, tiles.BLOCK_N, tiles.BLOCK_K
    x_width = w_width = alignment(layer.C)
    if layer.x_layout == "nchw":
        x_width = alignment(layer.H * layer.W) if layer.pointwise else 1
    y_width = alignment(layer.P * layer.Q if layer.y_layout == "nchw" else layer.K)
    x_requests = m * k / x_width
    requests = x_requests + n * k / w_width
    # Loads of one element cannot be asynchronous, and are not pipelined.
    stages = tiles.num_stages if x_width > 1 else 1
    threads = 32 * tiles.num_warps
    registers = min(255 * threads, 40 * threads + m * n + 4 * requests)
    resident = min(device.shared_bytes // (stages * gather.stage_bytes(tiles)), 65536 // registers)
    count = cdiv(layer.M, m) * cdiv(layer.K, n) * layer.groups * tiles.SPLIT_K
    steps = cdiv(gather.steps(layer, k), tiles.SPLIT_K)
    return _Load(
        tiles=count,
        waves=cdiv(count, device.processors),
        resident=max(1, int(resident)),
        steps=steps,
        lookahead=max(1, stages - 1),
        loaded_bytes=gather.stage_bytes(tiles),
        # The pipeline issues its masked loads even past the last step.
        requests=requests * (steps + stages - 1) / steps,
        slow_requests=gather.folds(layer) * x_requests,
        store_requests=m * n / y_width,
    )


def _product_us(fit: Fit, device: Device) -> float:
    tiles, _, layer = fit
    m, n, k = tiles.BLOCK_M, tiles.BLOCK_N, tiles.BLOCK_K
    rates, describe = (PATCH, _patch_load) if tiles.reads_patches else (GATHER, _gather_load)
    load = describe(fit, device)
    together = min(load.waves, load.resident)

    # Each instruction multiplies 64 rows, and reads them and all columns from shared memory.
    rows, columns = (min(m, n), max(m, n)) if tiles.reads_patches and n >= 64 else (m, n)
    rows = max(rows, 16 * tiles.num_warps)
    step = rates.step / together + bottleneck(
        rates.per_mflop * 2e-6 * max(m, 64) * n * k,
        rates.per_operand_kib * cdiv(rows, 64) * (64 + columns) * k / 512,
        rates.per_instruction * rows / 64 * k / 16,
        rates.per_loaded_kib * load.loaded_bytes / 1024,
        rates.latency / load.lookahead / together,
        (rates.per_request * load.requests + rates.per_slow_request * load.slow_requests) / 1000,
    )
    stored_bytes = m * n * (4 if tiles.SPLIT_K > 1 or tiles.PATH == "narrow" else 2)
    ends = (rates.tile + rates.per_stored_kib * stored_bytes / 1024) / together
    if tiles.PATH == "pingpong" and load.waves > 1:
        ends /= 2
    tile = load.steps * step + ends + rates.per_store_request * load.store_requests / 1000

    l2_mb = load.tiles * (load.steps * load.loaded_bytes + stored_bytes) / 1e6
    dram_mb = layer.least_bytes / 1e6 if layer.least_bytes > _L2_MB * 1e6 else 0
    start = rates.launch + rates.per_filled_kib * load.loaded_bytes / 1024
    start += rates.unshared_launch * (load.resident <= load.waves)
    start += rates.per_stage * tiles.num_stages
    return start + bottleneck(load.waves * tile, _US_PER_L2_MB * l2_mb, _US_PER_DRAM_MB * dram_mb)


def estimate_us(fit: Fit, device: Device) -> float:
    """The product, and the kernels before and after it."""
    tiles, moves, layer = fit
    total = _product_us(fit, device)
    if moves.x or moves.w:
        moved = moves.x * moves.packed.x_elements + moves.w * moves.packed.w_elements
        total += _US_PER_KERNEL + _US_PER_PACKED_MB * 2e-6 * moved
    if tiles.SPLIT_K > 1 or tiles.PATH == "narrow":
        total += _US_PER_SUM_KERNEL + _US_PER_PARTIAL_MB * 4e-6 * tiles.SPLIT_K * layer.y_elements
    return total


def winograd_us(layer: Layer, products_us: float) -> float:
    """The three transforms run at the memory's speed."""
    products = winograd.product(layer)
    moved = layer.least_bytes + products.least_bytes
    return products_us + 3 * _US_PER_KERNEL + _US_PER_TRANSFORMED_MB[layer.x_layout] * moved / 1e6
