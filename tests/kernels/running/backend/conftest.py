import pytest
import torch
from torch._inductor import config
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.utils import fresh_inductor_cache

from kernels.running.backend.models import Fused
from tunecamp_kernels.backend import runtime


@pytest.fixture(scope="module", autouse=True)
def inductor():
    """Keeps Inductor's C++ work short: it probes nothing, and gathers its loops in few files."""
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    quick |= {"reorder_for_locality": False, "reorder_for_peak_memory": False}
    # On a GPU, a timing decides whether an odd matrix product is padded, and then it is not fused.
    with fresh_inductor_cache(), config.patch({**quick, "shape_padding": False}):
        yield


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The epilogue of each layer that has run in the bundled kernels."""
    layers = []

    def convolve(x, w, scale, bias, residual, geometry, activation, *choices, out):
        layers.append(Fused(scale is not None, residual is not None, activation))
        runtime.convolve(x, w, scale, bias, residual, geometry, activation, *choices, out=out)

    monkeypatch.setattr(extern_kernels, "tunecamp_convolve", convolve)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield layers
