"""Asks about the GPU of a user's own process, and gives the same answers where there is no GPU.

Only Triton is imported until a function needs torch. Each `function` is a JIT function, whose class
shows whether kernels are interpreted.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import triton

from tunecamp.devices import CompileTarget

_PRIVATE_PREFIXES = ("_", "pci_", "uuid")


def name(function: Any) -> str | None:
    """The name of the current GPU, or None under the interpreter."""
    if not isinstance(function, triton.JITFunction):
        return None
    driver = triton.runtime.driver.active
    return str(driver.get_device_interface().get_device_name(driver.get_current_device()))


def describe(function: Any) -> dict[str, Any] | None:
    """The `name`, compile `target` and torch's `properties` of the current GPU, as JSON data."""
    if (card := name(function)) is None:
        return None
    driver = triton.runtime.driver.active
    index = driver.get_current_device()
    found = driver.get_device_interface().get_device_properties(index)
    public = {
        key: getattr(found, key) for key in dir(found) if not key.startswith(_PRIVATE_PREFIXES)
    }
    properties = {key: value for key, value in public.items() if isinstance(value, int | str)}
    return {"name": card, "target": asdict(compile_target(index)), "properties": properties}


def compile_target(index: int) -> CompileTarget:
    """What is needed to compile for the current GPU, which has this index, without having it."""
    driver = triton.runtime.driver.active
    gpu, limits = driver.get_current_target(), driver.utils.get_device_properties(index)
    sizes = limits["max_shared_mem"], limits["multiprocessor_count"]
    return CompileTarget(gpu.backend, gpu.arch, gpu.warp_size, *sizes)


def is_recording_graph(function: Any) -> bool:
    """Whether the current stream is being captured in a graph, which reading a tensor would end."""
    if not isinstance(function, triton.JITFunction):
        return False
    return bool(triton.runtime.driver.active.get_device_interface().is_current_stream_capturing())


def answer_for_stand_in(card: Mapping[str, Any] | None) -> None:
    """In a worker that only compiles, makes `torch.cuda` describe the GPU that it compiles for.

    Libraries ask for the GPU's name and capability as they are imported, and choose their configs
    and constants by the answers. `card` is what `describe` gave, and is used if it is that GPU.
    torch's own modules still get the truth, or they would try to open the device.
    """
    import torch

    driver = getattr(triton.runtime.driver, "_active", None)
    if not isinstance(target := driver and driver.get_current_device(), CompileTarget):
        return
    major, minor = divmod(target.arch, 10) if isinstance(target.arch, int) else (9, 0)
    properties = SimpleNamespace(
        name=f"{target.backend} {target.arch}",
        major=major,
        minor=minor,
        gcnArchName=str(target.arch),
        warp_size=target.warp_size,
        multi_processor_count=target.processors,
        shared_memory_per_block=target.shared_bytes,
        shared_memory_per_block_optin=target.shared_bytes,
    )
    if card and card["target"]["arch"] == target.arch:
        vars(properties).update(card["properties"])
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
    }
    for question, answer in answers.items():
        setattr(torch.cuda, question, _answering(getattr(torch.cuda, question), answer))


def _answering(real: Callable[..., Any], answer: object) -> Callable[..., Any]:
    def ask(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        return real(*args, **kwargs) if caller in ("torch", "triton") else answer

    return ask
