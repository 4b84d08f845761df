"""Runs a script on a mocked sm_90 card, for which kernels really compile but launch nothing.

Usage: mock_card.py NAME SCRIPT [ARGUMENT...]. It ends by printing how many binaries it compiled.
"""

import json
import runpy
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

name, compiled, launched = sys.argv[1], [], []
properties = SimpleNamespace(name=name, major=9, minor=0, uuid="1234", total_memory=2**36)
card = SimpleNamespace(
    get_device_name=lambda index=0: name,
    get_device_capability=lambda index=0: (9, 0),
    get_device_properties=lambda index=0: properties,
    device_count=lambda: 1,
    is_current_stream_capturing=lambda: False,
)
limits = {"max_shared_mem": 232_448, "multiprocessor_count": 132}
driver = SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_device_interface=lambda: card,
    launcher_cls=lambda source, metadata: lambda *args: launched.append(metadata.name),
    utils=SimpleNamespace(
        get_device_properties=lambda index: limits,
        load_binary=lambda *args: (1, 1, 32, 0, 1024),
        unload_module=lambda module: None,
    ),
)
triton.runtime.driver.set_active(driver)
triton.knobs.compilation.listener = lambda cache_hit, **_: compiled.append(not cache_hit)
torch.cuda.get_device_name = card.get_device_name
torch.cuda.get_device_capability = card.get_device_capability
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
print(json.dumps({"compiled": sum(compiled), "launched": len(launched)}))
