"""Runs benchmarks/moe.py under Triton's interpreter. The times of its own timer are simulated."""

import os
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[3] / "benchmarks"))
os.environ["TRITON_INTERPRET"] = "1"

import moe


def on_cpu(real, command, *words):
    assert "torch" not in sys.modules, "an earlier step would still have the GPU open"
    return real(command, *words, *(["--device", "cpu"] if command != "init" else []))


def family(real, benchmark):
    import torch

    import tunecamp_engines.keys

    tunecamp_engines.keys.BATCH_SIZES = (1,)
    event = SimpleNamespace(record=int, synchronize=int, elapsed_time=lambda end: 1.0)
    torch.cuda.Event, torch.cuda.graph = lambda **_: event, nullcontext
    torch.cuda.CUDAGraph = lambda: SimpleNamespace(replay=int)
    benchmark._evictor = torch.ones(1)
    benchmark._inputs = lambda problem: dict(made.inputs(problem, torch.device("cpu")))
    torch.cuda.get_device_name = lambda _: "CPU (Triton interpreter)"
    return (made := real(benchmark))


if __name__ == "__main__":
    moe._tunecamp = partial(on_cpu, moe._tunecamp)
    moe.Benchmark._family.func = partial(family, moe.Benchmark._family.func)
    moe._ROUTINGS = moe._SCRIPT_SAMPLE = 1
    moe.main()
