"""A process of `networks.py`, which builds a few arms of one network and times them on request."""

from __future__ import annotations

import collections
import contextlib
import copy
import fcntl
import logging.handlers
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from network_models import NETWORKS, fused_by_hand, swapped
from torch import nn
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path
from torch._inductor.select_algorithm import extern_kernels

from tunecamp_kernels import dispatch
from tunecamp_kernels.backend import choice, compile_graph

DEVICE = "cuda"
SPAN_S = 0.03
EAGER_PAIRS = 4
"""Two arms of one process take so many turns in a round, because the host's speed drifts."""


def frozen(model: nn.Module, mode: str = "default") -> Any:
    # Dynamo reads this too, so among the options of `torch.compile` it would come too late.
    torch._inductor.config.freezing = True
    # Until its pool has started, Inductor compiles in threads, which is far slower.
    AsyncCompile.wait_pool_ready()
    # The pool uses the ptxas of torch's wheel, if there is one. With Triton's own, this process
    # would find none of the pool's binaries in the cache, and compile them again on one core.
    _set_triton_ptxas_path()
    return torch.compile(model, mode=mode)


MODELS: dict[str, Callable[[nn.Module], Any]] = {
    "eager": lambda model: model,
    "swapped": swapped,
    "compiled": frozen,
    "max-autotune": lambda model: frozen(model, "max-autotune-no-cudagraphs"),
    "by-hand": lambda model: frozen(fused_by_hand(model)),
    "tunecamp": lambda model: torch.compile(model, backend=compile_graph),
}
Call = Callable[[], torch.Tensor]
_cuda: Any = torch.cuda


class GpuLock:
    """Workers build side by side, but one that needs an undisturbed time has the GPU alone."""

    def __init__(self, path: Path) -> None:
        self._path, self._held = path, False

    @contextlib.contextmanager
    def hold(self, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
        if self._held:
            yield
            return
        with self._path.open("a") as file:
            # Waiting in a queue keeps a stream of shared holders from shutting the others out.
            with self._path.with_suffix(".queue").open("a") as queue:
                fcntl.flock(queue, fcntl.LOCK_EX)
                fcntl.flock(file, kind)
            self._held = True
            try:
                yield
                torch.cuda.synchronize()
            finally:
                self._held = False

    @contextlib.contextmanager
    def around_autotuning(self) -> Iterator[None]:
        """Holds the lock while the back end, Inductor or cuDNN chooses among kernels."""
        benchmark = benchmarker.benchmark_gpu

        def benchmark_beside_others(call: Callable[[], object], *args: Any, **options: Any) -> Any:
            # Inductor takes the least of many timings, which another process's launches rarely
            # change, so its thousands of candidates need not wait for each other. The first call
            # may compile, or let cuDNN choose.
            call()
            with self.hold(fcntl.LOCK_SH):
                return benchmark(call, *args, **options)

        with contextlib.ExitStack() as patches:
            for owner, name in ((choice, "time_us"), (extern_kernels, "convolution")):
                patches.enter_context(
                    mock.patch.object(owner, name, self.hold()(getattr(owner, name)))
                )
            patches.enter_context(
                mock.patch.object(benchmarker, "benchmark_gpu", benchmark_beside_others)
            )
            yield


class Arm:
    """One way to run a network. A training step is timed only eagerly."""

    def __init__(self, call: Call, graphed: bool) -> None:
        self.calls: dict[str, Callable[[], object]] = {"eager_us": call}
        self.result = call()
        if graphed:
            graph = _cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.result = call()
            graph.replay()
            self.calls["graph_us"] = graph.replay
        self._repeats = {
            name: max(3, int(SPAN_S / _seconds(call, 2))) for name, call in self.calls.items()
        }

    def time_us(self, kind: str) -> float:
        return 1e6 * _seconds(self.calls[kind], self._repeats[kind])

    def profile(self) -> list[tuple[str, int, float]]:
        """Each kernel's name, launches and microseconds in one eager call, the longest first."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            _seconds(self.calls["eager_us"], 0)
        kernels = [(e.key[:120], e.count, e.device_time_total) for e in profiler.key_averages()]
        return sorted((each for each in kernels if each[2]), key=lambda each: -each[2])


def time_round(arms: Mapping[str, Arm]) -> dict[str, dict[str, list[float]]]:
    """One round's samples of each arm, for each kind of time."""
    samples: dict[str, dict[str, list[float]]] = {name: {} for name in arms}
    order = list(arms)
    for kind in arms[order[0]].calls:
        for _ in range(EAGER_PAIRS if kind == "eager_us" and len(arms) > 1 else 1):
            for name in order:
                samples[name].setdefault(kind, []).append(arms[name].time_us(kind))
            order.reverse()
    return samples


def profiles(arms: Mapping[str, Arm]) -> dict[str, list[tuple[str, int, float]]]:
    return {name: arm.profile() for name, arm in arms.items()}


def _seconds(call: Callable[[], object], repeats: int) -> float:
    """The time of one call, by the host's clock, after one call that warms the caches."""
    call()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / max(repeats, 1)


def inference(model: nn.Module, x: torch.Tensor, arm: str) -> Call:
    half, x = copy.deepcopy(model).half(), x.half()
    network = MODELS[arm](half)
    return torch.no_grad()(lambda: network(x))


def training(model: nn.Module, x: torch.Tensor, arm: str) -> Call:
    """A step of SGD under autocast. The rate is zero, so that every step has the same values."""
    network = MODELS[arm](copy.deepcopy(model).train())
    optimiser = torch.optim.SGD(network.parameters(), lr=0.0, momentum=0.9)
    labels = torch.arange(len(x), device=x.device)

    def step() -> torch.Tensor:
        optimiser.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            scores = network(x)
            loss = nn.functional.cross_entropy(scores, labels)
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        return scores.detach()  # type: ignore[no-any-return]

    return step


def bundled_layers(step: Call) -> int:
    """How many layers of a training step run in the bundled kernels. Short ones stay with torch."""
    with mock.patch.object(dispatch, "_with_gradient", wraps=dispatch._with_gradient) as counted:
        step()
    return counted.call_count


def build(
    network: str, names: Sequence[str], trains: bool, lock: GpuLock
) -> tuple[dict[str, Arm], dict[str, dict[str, Any]]]:
    """The arms, and for each its error, its first call's seconds and what the back end chose."""
    torch.backends.cudnn.allow_tf32 = False
    with lock.hold(fcntl.LOCK_SH), torch.no_grad():
        model, x = NETWORKS[network].make(DEVICE)
        expected = copy.deepcopy(model).train(trains)(x)
    torch.backends.cudnn.benchmark = True
    log, choices = (
        logging.getLogger("tunecamp_kernels.backend"),
        logging.handlers.BufferingHandler(10**4),
    )
    log.setLevel(logging.INFO)
    log.addHandler(choices)

    arms: dict[str, Arm] = {}
    facts: dict[str, dict[str, Any]] = {}
    for name in names:
        call, began = (training if trains else inference)(model, x, name), time.perf_counter()
        with lock.hold() if name == "eager" else lock.around_autotuning():
            call()
        first_call_s = time.perf_counter() - began
        with lock.hold():
            arms[name] = Arm(call, graphed=not trains)
            error = (arms[name].result.float() - expected).norm() / expected.norm()
            facts[name] = {"rel_l2": float(error), "first_call_s": first_call_s}
            if trains and name == "swapped":
                facts[name]["bundled_layers"] = bundled_layers(call)
        layers = collections.Counter(record.getMessage() for record in choices.buffer)
        facts[name]["layers"] = dict(layers)
    return arms, facts


def serve(pipe: Connection, network: str, names: Sequence[str], trains: bool, lock: Path) -> None:
    """Sends the facts of `build`, then calls each function that it is sent on the arms.

    A failure is sent as its traceback.
    """
    try:
        arms, facts = build(network, names, trains, GpuLock(lock))
        pipe.send(facts)
        while True:
            pipe.send(pipe.recv()(arms))
    except Exception:
        pipe.send(traceback.format_exc())
