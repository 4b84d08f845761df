"""Measures the time of the separator on a GPU, and the peak rates of its arithmetic and memory.

Each figure is a median, because any single reading of a timer may be far off in either direction.
"""

import statistics
from collections.abc import Callable
from functools import partial

import torch

from tunecamp.devices.common.device import Call, Device
from tunecamp.devices.common.timers import spin
from tunecamp.devices.dtypes import torch_dtype

_MATRIX_SIDE = 4096
_PRODUCT_DTYPES = ("fp16", "bf16", "fp32", "int8", "float16", "bfloat16", "float32", "float64")
_COPY_BYTES = 2**29
_FEW, _MORE = 8, 64
_QUEUEING_US = 2500.0
_PEAK_READINGS = 7


def separator_us(device: Device, mode: str) -> float:
    """Measures how much one separating kernel adds to a span on the device.

    It takes the difference between a long and a short run of them, so that the timer's own cost
    cancels.
    """
    span, separate = device.spans[mode], device.separator()
    # An eager span would measure the host's launches, unless the device is kept busy meanwhile.
    before = partial(spin, _QUEUEING_US) if mode == "eager" else separate

    def run(count: int) -> None:
        for _ in range(count):
            separate()

    short, long = (span(before, partial(run, count)) for count in (_FEW, _FEW + _MORE))
    extra_us = statistics.median(long.measure_us() - short.measure_us() for _ in range(32))
    return max(extra_us, 0.0) / _MORE


def peak_flops(device: Device, dtype: str) -> float | None:
    """Measures the rate of a large matrix product in torch. It is None if the dtype has none."""
    if dtype not in _PRODUCT_DTYPES:
        return None
    rate = _product_flops(device, dtype)
    # Matrix units take int8 at up to twice fp16's rate, which torch's product does not reach.
    return max(rate, 2 * _product_flops(device, "fp16")) if dtype == "int8" else rate


def _product_flops(device: Device, dtype: str) -> float:
    # A product of ones draws less power than one of random data, so the rate errs on the high side,
    # as a ceiling should.
    a = torch.ones(_MATRIX_SIDE, _MATRIX_SIDE, dtype=torch_dtype(dtype), device=device.torch_device)
    product: Callable[..., object] = torch._int_mm if dtype == "int8" else torch.mm
    torch.backends.cuda.matmul.allow_tf32 = True  # Triton's fp32 dot uses TF32 by default.
    try:
        return 2 * _MATRIX_SIDE**3 / _seconds(device, partial(product, a, a.T))
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def peak_bytes_per_s(device: Device) -> float:
    """Measures the bytes read and written per second by a copy far larger than the cache."""
    size = min(_COPY_BYTES, torch.cuda.mem_get_info(device.torch_device)[0] // 4)
    source = torch.ones(size, dtype=torch.uint8, device=device.torch_device)
    return 2 * size / _seconds(device, partial(torch.empty_like(source).copy_, source))


def _seconds(device: Device, call: Call) -> float:
    span = device.spans["eager"](call, lambda: [call() for _ in range(3)])
    span_us = statistics.median(span.measure_us() for _ in range(_PEAK_READINGS))
    if not span_us > 0:
        raise RuntimeError(f"the timer gave {span_us} µs")
    return span_us / 3e6
