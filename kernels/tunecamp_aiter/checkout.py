"""Finds out what AITER would launch, by running its own entry points with launches held back.

Grids, arguments, weight packs, table keys and routes thus all come from the checkout, and none is
restated here. Its table loader is replaced, so that a trace gets the configs under trial and a GPU
with no tables yet can be tuned.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.runtime.jit import KernelInterface

from tunecamp.family import Config, Tensors
from tunecamp.shapes import ConvShape
from tunecamp_aiter import importing

_NO_GPU = SimpleNamespace(backend="cpu", arch="cpu-interpreter", warp_size=1)
# Travels inside a config from the look-up to the launch, which ties each kernel to its table.
_TAG = "tunecamp_lookup"


class Lookup(NamedTuple):
    """What AITER asked its loader."""

    family: str
    key: str
    m: int
    variants: tuple[str, ...]


class Slot(NamedTuple):
    """Stands for a tensor among a launch's arguments."""

    name: str


@dataclass(frozen=True)
class Launch:
    lookup: Lookup
    kernel: Any
    grid: Any
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    @property
    def tensors(self) -> list[torch.Tensor]:
        """In the order of the arguments. In all of AITER's conv kernels the last is the result."""
        return [value for value in self.arguments if isinstance(value, torch.Tensor)]

    def with_slots(self, names: Mapping[int, str]) -> Launch:
        """The launch apart from its tensors, which `names` gives by their `id`."""
        arguments = [
            Slot(names[id(value)]) if isinstance(value, torch.Tensor) else value
            for value in self.arguments
        ]
        return replace(self, arguments=arguments)

    def run(self, tensors: Tensors) -> None:
        arguments = [tensors[a.name] if isinstance(a, Slot) else a for a in self.arguments]
        self.kernel[self.grid](*arguments, **self.keywords)


class _OnGpu(torch.Tensor):
    """Passes AITER's `assert x.is_cuda` on the meta device and under the interpreter."""

    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


class Checkout:
    def __init__(self, root: Path) -> None:
        # AITER would keep the last 256 packed weights alive, and each trace brings new ones.
        os.environ["AITER_TRITON_CONV_PACK_CACHE_SIZE"] = "1"
        self._target = _target()
        self.backend: str = self._target.backend
        self._configs: Callable[[str], Config] = lambda family: {}
        self._pinned = False
        importing.mount(root)
        self._loader = importing.module(importing.LOADER, self._target)
        self._replace_loader()  # First: the other modules copy its functions as they are imported.
        self._conv2d = importing.module(importing.CONV2D, self._target)
        files = (vars(module).get("__file__") for module in importing.loaded().values())
        self.files = [Path(file) for file in files if file]

    def has(self, function: str) -> bool:
        return hasattr(self._conv2d, function) or hasattr(self._loader, function)

    def trace(
        self,
        function: str,
        conv: ConvShape,
        x: torch.Tensor,
        w: torch.Tensor,
        configs: Callable[[str], Config],
        options: Mapping[str, str],
        *,
        pinned: bool = False,
    ) -> list[Launch]:
        """The launches of a function of `conv2d.py`, given each family's config by `configs`.

        None of them has run, but the weights are packed. `pinned` is whether the routing table
        holds the shape.
        """
        launches: list[Launch] = []
        disguised = x.as_subclass(_OnGpu), w.as_subclass(_OnGpu)
        originals = {id(disguised[0]): x, id(disguised[1]): w}

        def hold(kernel: Any, grid: Any) -> Callable[..., None]:
            def record(*arguments: Any, **keywords: Any) -> None:
                if _TAG not in keywords:
                    raise RuntimeError(f"{function} launches a kernel that reads no conv table")
                plain = [originals.get(id(value), value) for value in arguments]
                launches.append(Launch(keywords.pop(_TAG), kernel, grid, plain, keywords))

            return record

        self._configs, self._pinned = configs, pinned
        with (
            importing.seeing(self._target),
            mock.patch.object(_kernel_class(), "__getitem__", hold),
        ):
            getattr(self._conv2d, function)(
                *disguised,
                stride=(conv.sh, conv.sw),
                padding=(conv.ph, conv.pw),
                dilation=(conv.dh, conv.dw),
                **options,
            )
        return launches

    def _replace_loader(self) -> None:
        def get_conv_config(
            config_name: str, shape_key: str, M: int, variants: Sequence[str] = ()
        ) -> dict[str, Any]:
            family = config_name.lower().replace("-", "_")
            return {**self._configs(family), _TAG: Lookup(family, shape_key, M, tuple(variants))}

        stand_ins = {
            "get_conv_config": get_conv_config,
            "has_conv_config": lambda name: True,
            "conv_config_uses_exact_routes": lambda name: True,
            "has_exact_conv_config": lambda name, key: self._pinned,
        }
        own = vars(self._loader)
        own.update({name: function for name, function in stand_ins.items() if name in own})


def _target() -> Any:
    if os.environ.get("TRITON_INTERPRET"):
        return _NO_GPU
    return triton.runtime.driver.active.get_current_target()


def _kernel_class() -> Any:
    """The class that gives kernels `kernel[grid]`. Before Triton 3.6 the interpreter's is apart."""
    if triton.knobs.runtime.interpret:
        from triton.runtime.interpreter import InterpretedFunction

        if not issubclass(InterpretedFunction, KernelInterface):
            return InterpretedFunction
    return KernelInterface
