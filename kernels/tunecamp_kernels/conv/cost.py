"""Estimates an implicit GEMM's time on Hopper.

The estimate orders candidates for a search, and adapts a bucket's config to a layer that no table
knows. It never stands in for a measurement. The constants are a least-squares fit to the
logarithms of 5,700 timings of 178 layers on an H200, whose median error is 8%. Those timings had
neither the pingpong path nor kept weights, whose terms are guesses.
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


GATHER = Rates(
    0.929,
    0.046,
    0.485,
    0.0755,
    0.311,
    0.149,
    0.00882,
    0.00206,
    0.00479,
    0.113,
    0.0957,
    0.084,
    0.0116,
)
PATCH = Rates(
    1.62, 0.179, 0.137, 0.012, 0.413, 0.133, 0.00213, 0.000938, 0.00255, 0.602, 1.46, 0.117, 0.0144
)
# Across the whole device.
_US_PER_L2_MB = 0.0648
_US_PER_DRAM_MB = 0.221
_US_PER_KERNEL = 1.0
_US_PER_PACKED_MB = 0.724
_US_PER_PACKED_WEIGHT_MB = 0.503
_US_PER_PARTIAL_MB = 0.329
_US_PER_TRANSFORMED_MB = 0.27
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
    return start + bottleneck(load.waves * tile, _US_PER_L2_MB * l2_mb, _US_PER_DRAM_MB * dram_mb)


def estimate_us(fit: Fit, device: Device) -> float:
    """The product, and the kernels before and after it."""
    tiles, moves, layer = fit
    total = _product_us(fit, device)
    if moves.x or moves.w:
        total += _US_PER_KERNEL + moves.x * _US_PER_PACKED_MB * 2e-6 * moves.packed.x_elements
        total += moves.w * _US_PER_PACKED_WEIGHT_MB * 2e-6 * moves.packed.w_elements
    if tiles.SPLIT_K > 1 or tiles.PATH == "narrow":
        total += _US_PER_KERNEL + _US_PER_PARTIAL_MB * 4e-6 * tiles.SPLIT_K * layer.y_elements
    return total


def winograd_us(layer: Layer, products_us: float) -> float:
    """The three transforms run at the memory's speed."""
    products = winograd.product(layer)
    moved = layer.least_bytes + products.least_bytes
    return products_us + 3 * _US_PER_KERNEL + _US_PER_TRANSFORMED_MB * moved / 1e6
