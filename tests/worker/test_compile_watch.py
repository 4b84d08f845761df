import pytest
import torch
import triton
import triton.language as tl

from tunecamp.devices.interpreter.device import InterpreterDevice
from tunecamp.worker.comparison import Comparer
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay

pytestmark = pytest.mark.slow


class Plan:
    """A constexpr that JSON cannot hold."""


@triton.jit
def fill(out_ptr, PLAN: tl.constexpr):
    tl.store(out_ptr, 3.0)


def test_a_compile_in_the_timing_worker_is_announced_whatever_its_constexprs(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.compiler, "compile", triton.compiler.compile)
    monkeypatch.setattr(triton.knobs.compilation, "listener", None)
    sent = []
    comparer = Comparer({}, InterpreterDevice(), "cuda", None, lambda phase, _: sent.append(phase))
    replay(
        lambda: fill[(1,)](torch.empty(1, device="meta"), Plan()), TARGETS["sm_90"], compile=True
    )
    assert sent == ["compile", "launch"]
    assert comparer._compiled == 1
