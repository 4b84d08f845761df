"""The CPU as an open device, on which Triton's interpreter runs the kernels."""

import time
from collections.abc import Mapping
from typing import Any

import torch
from triton.runtime import interpreter

from tunecamp.devices.common.device import Call, Device, Span, ToData

_DEFAULT_OPTIONS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}


class HostSpan:
    """Times calls on the CPU, where a call has finished when it returns."""

    host_bound = False

    def __init__(self, before: Call, body: Call) -> None:
        self._body = body

    def measure_us(self) -> float:
        began = time.perf_counter()
        self._body()
        return (time.perf_counter() - began) * 1e6


class InterpreterDevice(Device):
    """The CPU. Interpreted calls are slow, so it makes fewer checks and repeats than a GPU."""

    spans: Mapping[str, type[Span]] = {"eager": HostSpan}
    least_checks = 4
    checking_s = 0.2
    slowest_repeated_us = 10_000
    workload_elements = 2**14

    def __init__(self, index: int = 0) -> None:
        torch.set_num_threads(1)
        super().__init__(torch.device("cpu"))

    def identify(self) -> dict[str, Any]:
        return {"device": "CPU (Triton interpreter)", "arch": "cpu-interpreter"}

    def launcher_class(self) -> Any:
        return interpreter.GridExecutor

    def describe_launch(self, launcher: Any, args: Any, kwargs: Any, plain: ToData) -> object:
        # There are no binaries, so the function, its constants and its options stand for one.
        named = {**_DEFAULT_OPTIONS, **dict(zip(launcher.arg_names, args, strict=False)), **kwargs}
        arguments = [(name, plain(named[name])) for name in sorted(named)]
        return launcher.fn.__qualname__, interpreter.interpreter_builder.grid_dim, arguments
