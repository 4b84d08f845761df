"""An ordinary script that calls a library's operators, for `autotuned.py` to run.

It knows nothing of tunecamp. For each operator it prints one line of JSON: the seconds of the first
call, the microseconds of a later one (in all, on the host and on the GPU), how many configs Triton
timed, and each kernel's config.

    python benchmarks/autotuned_calls.py gated_delta_rule kda gla
"""

from __future__ import annotations

import argparse
import gc
import importlib
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.runtime import Autotuner

Call = Callable[[], object]
ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
SIZES = (1, 8192, 32, 128) if ON_GPU else (1, 64, 1, 32)
"""Batch, tokens, heads and the size of a head. The interpreter can afford only tiny ones."""
SPIN_CYCLES = 10**8
"""This keeps the GPU busy for about 50 ms, in which the host queues the calls that are timed."""


def random(*shape: int, scale: float = 1.0) -> torch.Tensor:
    return scale * torch.randn(shape, device=DEVICE, dtype=DTYPE)


def fla(name: str, gate_dims: int) -> tuple[Any, list[torch.Tensor]]:
    """One of fla's operators, with queries, keys, values and gates for it."""
    q, k = (torch.nn.functional.normalize(random(*SIZES), dim=-1) for _ in range(2))
    gates = torch.nn.functional.logsigmoid(random(*SIZES[:gate_dims]).float()) / 16
    operator = getattr(importlib.import_module(f"fla.ops.{name}"), f"chunk_{name}")
    return operator, [q, k, random(*SIZES), gates]


def with_backward(forward: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> Call:
    leaves, gradient = [each.requires_grad_() for each in inputs], torch.randn_like(inputs[0])
    return lambda: torch.autograd.grad(forward(*leaves), leaves, gradient)


def delta_rule(name: str, gate_dims: int) -> Call:
    operator, (q, k, v, gates) = fla(name, gate_dims)
    beta = random(*SIZES[:3]).sigmoid()
    return lambda: operator(q, k, v, g=gates, beta=beta)[0]


def gla() -> Call:
    operator, inputs = fla("gla", 4)
    return with_backward(lambda *leaves: operator(*leaves)[0], inputs)


def liger_dyt() -> Call:
    function = importlib.import_module("liger_kernel.ops.dyt").LigerDyTFunction
    inputs = [random(8192, 4096), random(1), random(4096), random(4096)]
    return with_backward(function.apply, inputs)


def liger_mlp() -> Call:
    function = importlib.import_module("liger_kernel.ops.mlp").LigerMLPFunction
    tokens, size, hidden = (2048, 2048, 8192) if ON_GPU else (64, 128, 128)
    shapes = (hidden, size), (hidden, size), (size, hidden)
    weights = [random(*shape, scale=0.02) for shape in shapes]
    return with_backward(function.apply, [random(1, tokens, size), *weights])


OPERATORS: dict[str, Callable[[], Call]] = {
    "gated_delta_rule": lambda: delta_rule("gated_delta_rule", 3),
    "kda": lambda: delta_rule("kda", 4),
    "gla": gla,
    "liger_dyt": liger_dyt,
    "liger_mlp": liger_mlp,
}


def seconds(call: Call, times: int = 1) -> float:
    """The mean time of some calls, with everything that they queue on the GPU."""
    began = time.perf_counter()
    for _ in range(times):
        call()
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / times


def host_and_device_us(call: Call, times: int = 10) -> tuple[float, float]:
    """The host's time to queue a call, and the GPU's time for one that is queued already."""
    cuda: Any = torch.cuda
    start, end = (cuda.Event(enable_timing=True) for _ in range(2))
    cuda._sleep(SPIN_CYCLES)
    start.record()
    began = time.perf_counter()
    for _ in range(times):
        call()
    host_s = time.perf_counter() - began
    end.record()
    end.synchronize()
    return 1e6 * host_s / times, 1e3 * start.elapsed_time(end) / times


def picks() -> dict[str, str]:
    """The config with which each autotuned kernel last ran."""
    tuners = (each for each in gc.get_objects() if issubclass(type(each), Autotuner))
    used = (tuner for tuner in tuners if hasattr(tuner, "best_config") and len(tuner.configs) > 1)
    return {tuner.base_fn.__name__: str(tuner.best_config) for tuner in used}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="+", choices=OPERATORS)
    parser.add_argument("--steady", action="store_true", help="also time later calls")
    options = parser.parse_args()
    benchmarks, real_bench = [], Autotuner._bench

    def counted_bench(*args: Any, **kwargs: Any) -> Any:
        benchmarks.append(kwargs["config"])
        return real_bench(*args, **kwargs)

    Autotuner._bench = counted_bench
    for name in options.operators:
        torch.manual_seed(0)
        call, before = OPERATORS[name](), len(benchmarks)
        seconds(lambda: None)
        facts = {"operator": name, "triton": triton.__version__, "first_s": seconds(call)}
        if options.steady:
            facts["steady_us"] = 1e6 * statistics.median(seconds(call, 20) for _ in range(9))
        if options.steady and ON_GPU:
            both = zip(*(host_and_device_us(call) for _ in range(9)), strict=True)
            facts["host_us"], facts["device_us"] = map(statistics.median, both)
        facts |= {"benchmarks": len(benchmarks) - before, "picks": picks()}
        print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main()
