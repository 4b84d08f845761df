"""Measures the timer's resolution, the device's ceilings and its quiet speed."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from tunecamp.family import torch_dtype
from tunecamp.worker.timers import Call, EagerSpan, Span, separator, spin

_MATRIX_SIDE = 4096
_COPY_BYTES = 2**29
_FEW, _MORE = 8, 64
_SPIN_CYCLES = 5_000_000


def resolution_us(span: type[Span], device: torch.device) -> float:
    """The span of one empty kernel. Nothing shorter can be told from nothing."""
    cell = torch.zeros(1, device=device)
    probe = span(cell.zero_, cell.zero_)
    spans = [probe.measure_us() for _ in range(32)]
    if not (steps := [span_us for span_us in spans if span_us > 0]):
        raise RuntimeError("the timer never advanced")
    return max(statistics.median(spans), min(steps))


def separator_us(span: type[Span], device: torch.device) -> float:
    """How much one separating kernel adds to a span, on the device.

    It is the difference between a long and a short run of them, so the timer's own cost cancels.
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
    """The rate of a large matrix product through torch; None for a dtype that has none."""
    rate = _product_flops(dtype, device)
    if rate and dtype == "int8":
        # Matrix units take int8 at up to twice fp16's rate, which torch's product does not reach.
        return max(rate, 2 * (_product_flops("fp16", device) or 0))
    return rate


def _product_flops(dtype: str, device: torch.device) -> float | None:
    with suppress(RuntimeError, ValueError, TypeError):
        # All ones draw less power than random data, so this errs high, as a ceiling should.
        a = torch.ones(_MATRIX_SIDE, _MATRIX_SIDE, dtype=torch_dtype(dtype), device=device)
        product: Callable[..., object] = torch._int_mm if dtype == "int8" else torch.mm
        torch.backends.cuda.matmul.allow_tf32 = True  # Triton's fp32 dot uses it by default.
        try:
            return 2 * _MATRIX_SIDE**3 / _best_seconds(partial(product, a, a.T))
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False
    return None


def peak_bytes_per_s(device: torch.device) -> float:
    """Bytes read plus bytes written, each second, by a copy far larger than the cache."""
    size = min(_COPY_BYTES, torch.cuda.mem_get_info(device)[0] // 4)
    source = torch.ones(size, dtype=torch.uint8, device=device)
    return 2 * size / _best_seconds(partial(torch.empty_like(source).copy_, source))


def _best_seconds(call: Call) -> float:
    span = EagerSpan(call, lambda: [call() for _ in range(3)])
    return min(span.measure_us() for _ in range(3)) / 3e6


class ReferenceWorkload:
    """A fixed piece of work whose time says whether the machine is quiet.

    It is timed on the host, from submission to completion. A GPU serves processes in slices of a
    few milliseconds, so device events around a short workload would fall inside one slice and
    never see the wait for it.
    """

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type != "cpu"
        self._data = torch.rand(2**25 if self._on_gpu else 2**14, device=device)

    def read_us(self) -> float:
        self._run_us()
        return statistics.median(self._run_us() for _ in range(3))

    def _run_us(self) -> float:
        began = time.perf_counter()
        self._data.cos_()
        self._data.cos_()
        if self._on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - began) * 1e6
