"""One call of a family, marked out for a profiler that is attached to this process."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch

from tunecamp.family import Config, Family, Problem
from tunecamp.worker.check import Expectation
from tunecamp.worker.configs import restored


def launch_for_profiler(
    family: Family, problem: Problem, config: Config, device: torch.device
) -> None:
    """Only the second call is marked: the first compiles, and must give the right result."""
    expectation = Expectation(family, problem, device, 0)
    checked, profiled = expectation.tensors(), expectation.tensors()
    family.launch(problem, checked, restored(family, config, "cuda"))
    expectation.verify(checked)
    on_gpu = device.type != "cpu"
    marked: Callable[[], AbstractContextManager[object]] = nullcontext
    if on_gpu:
        marked = torch.cuda.profiler.profile
    with marked():
        family.launch(problem, profiled, restored(family, config, "cuda"))
        if on_gpu:
            torch.cuda.synchronize()
