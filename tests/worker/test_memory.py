"""When the timing worker hands device memory back. torch's allocator is simulated."""

from types import SimpleNamespace

import pytest
import torch
import triton

from tunecamp.worker import comparison
from tunecamp.worker.comparison import Comparer


@pytest.mark.parametrize(("allocated", "emptied"), [(10, [True]), (40, [])])
def test_dead_graphs_pools_are_freed_between_the_jobs_of_one_case(monkeypatch, allocated, emptied):
    monkeypatch.setattr(triton.compiler, "compile", triton.compiler.compile)
    monkeypatch.setattr(triton.knobs.compilation, "listener", None)
    monkeypatch.setattr(comparison, "Expectation", lambda *_: object())
    monkeypatch.setattr(comparison, "LaunchWatcher", lambda device: None)
    card, calls = SimpleNamespace(total_memory=100, reserved=0), []
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)

    def stats():
        now = {"reserved_bytes": card.reserved, "allocated_bytes": allocated}
        return {name: {"all": {"current": size}} for name, size in now.items()}

    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", stats)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: calls.append(True))
    comparer = Comparer({}, torch.device("cuda"), "cuda", None, lambda *phase: None)
    case = (SimpleNamespace(name="family"), "problem", 0)
    first = comparer._expect(*case)
    card.reserved = 50
    assert (comparer._expect(*case), calls) == (first, emptied)
