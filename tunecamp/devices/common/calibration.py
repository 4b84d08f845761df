"""Measures the time of the separator on a GPU, and the peak rates of its arithmetic and memory."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from tunecamp.devices.common.device import Call, Span
from tunecamp.devices.common.timers import EagerSpan, separator, spin
from tunecamp.devices.dtypes import torch_dtype

_MATRIX_SIDE = 4096
_COPY_BYTES = 2**29
_FEW, _MORE = 8, 64
_SPIN_CYCLES = 5_000_000


def separator_us(span: type[Span], device: torch.device) -> float:
    """Measures how much one separating kernel adds to a span on the device.

    It takes the difference between a long and a short run of them, so that the timer's own cost
    cancels.
    """
    separate = separator(device)
    # An eager span would measure the host's launches, unless the device is kept busy meanwhile.
    before = partial(spin, _SPIN_CYCLES) if span is EagerSpan else separate

    def run(count: int) -> None:
        for _ in range(count):
            separate()

    short, long = (span(before, partial(run, count)) for count in (_FEW, _FEW + _MORE))
    extra_us = statistics.median(long.measure_us() - short.measure_us() for _ in range(32))
    return max(extra_us, 0.0) / _MORE


def peak_flops(dtype: str, device: torch.device) -> float | None:
    """Measures the rate of a large matrix product in torch. It is None if the dtype has none."""
    rate = _product_flops(dtype, device)
    if rate and dtype == "int8":
        # Matrix units take int8 at up to twice fp16's rate, which torch's product does not reach.
        return max(rate, 2 * (_product_flops("fp16", device) or 0))
    return rate


def _product_flops(dtype: str, device: torch.device) -> float | None:
    with suppress(RuntimeError, ValueError, TypeError):
        # A product of ones draws less power than one of random data, so the rate errs on the high
        # side, as a ceiling should.
        a = torch.ones(_MATRIX_SIDE, _MATRIX_SIDE, dtype=torch_dtype(dtype), device=device)
        product: Callable[..., object] = torch._int_mm if dtype == "int8" else torch.mm
        torch.backends.cuda.matmul.allow_tf32 = True  # Triton's fp32 dot uses TF32 by default.
        try:
            return 2 * _MATRIX_SIDE**3 / _best_seconds(partial(product, a, a.T))
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False
    return None


def peak_bytes_per_s(device: torch.device) -> float:
    """Measures the bytes read and written per second by a copy far larger than the cache."""
    size = min(_COPY_BYTES, torch.cuda.mem_get_info(device)[0] // 4)
    source = torch.ones(size, dtype=torch.uint8, device=device)
    return 2 * size / _best_seconds(partial(torch.empty_like(source).copy_, source))


def _best_seconds(call: Call) -> float:
    span = EagerSpan(call, lambda: [call() for _ in range(3)])
    return min(span.measure_us() for _ in range(3)) / 3e6
