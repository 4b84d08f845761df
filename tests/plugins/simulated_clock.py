"""Gives the CPU device a simulated clock, so that a busy machine cannot change a test's verdict.

A test's kernels import this module. The clock then advances when they call `spend`, and with each
load that Triton's interpreter runs. A GPU's timers are left as they are.
"""

from types import SimpleNamespace

from triton.runtime.interpreter import InterpreterBuilder

from tunecamp.devices.interpreter import device

_LOAD_US = 1000
_now_us = 0.0
_load = InterpreterBuilder.create_masked_load


def spend(time_us):
    global _now_us
    _now_us += time_us


def _read():
    spend(0.1)  # A timer that never advances is refused.
    return _now_us / 1e6


def _timed_load(*args, **kwargs):
    spend(_LOAD_US)
    return _load(*args, **kwargs)


device.time = SimpleNamespace(perf_counter=_read)
InterpreterBuilder.create_masked_load = _timed_load
