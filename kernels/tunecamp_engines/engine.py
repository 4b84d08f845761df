"""What the families need from a serving engine, and the helpers that both engines use."""

from __future__ import annotations

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from tunecamp.errors import InputError
from tunecamp.family import Config
from tunecamp_engines.call import LayerCall
from tunecamp_engines.layer import Layer

_ABSENT = object()


@dataclass(frozen=True)
class Gpu:
    """The GPU that launches are for. `backend` is `cuda`, `hip` or, for the interpreter, `cpu`."""

    backend: str = "cpu"
    arch: int | str = 0
    present: bool = False
    """Whether this process can see it. One that only compiles for it cannot."""
    shared_bytes: int = 0

    @classmethod
    def current(cls) -> Gpu:
        if triton.knobs.runtime.interpret:
            return cls()
        driver = triton.runtime.driver.active
        target = driver.get_current_target()
        present = driver.get_active_torch_device().type != "meta"
        properties = driver.utils.get_device_properties(driver.get_current_device())
        return cls(target.backend, target.arch, present, properties["max_shared_mem"])

    @property
    def capability(self) -> int:
        """An NVIDIA GPU's compute capability, such as 90. It is 0 for any other."""
        return int(self.arch) if self.backend == "cuda" else 0

    @property
    def fp8(self) -> torch.dtype:
        return torch.float8_e4m3fnuz if str(self.arch).startswith("gfx94") else torch.float8_e4m3fn


class TableFile(NamedTuple):
    """The name under which a loader looked for a table, and the file that it found."""

    name: str
    found: Path | None


class Engine(ABC):
    """One engine's own kernels, launchers and loaders, imported from the stack."""

    package: str
    title: str
    release: str
    """The release that the calls here were written for."""
    variables: tuple[str, ...]
    """Environment variables that make the loaders pass over the tables that the engine ships."""
    moe_module: str
    """The module that loads the MoE tables, which lie in `configs` beside it."""
    moe_switches: tuple[str, ...]
    """The parameters that a MoE entry may have beside those of its tile."""
    dense_module: str
    """The module of the block-FP8 GEMM, whose tables lie in `configs` beside it."""
    dense_launcher: str
    dense_kernel: str
    moe_folder = ""
    """The subfolder of `configs` that the running software's MoE tables belong in."""

    def __init__(self, gpu: Gpu, any_release: bool) -> None:
        self.gpu = gpu
        for variable in self.variables:
            os.environ.pop(variable, None)
        if not gpu.present:
            # Unless the GPUs are hidden on purpose, vLLM turns Triton off when it finds none.
            os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
        self.version = self._checked_version(any_release)
        self.moe: Any = importlib.import_module(self.moe_module)
        self.dense: Any = importlib.import_module(self.dense_module)

    @abstractmethod
    def naming(self, device: str) -> AbstractContextManager[None]:
        """In this context the engine takes `device` for the name of its GPU."""

    @abstractmethod
    def load_moe(self, layer: Layer, *, down: bool) -> Mapping[int, Config] | None:
        """Calls the loader of the layer's table, or of its `_down` table, without its cache."""

    @abstractmethod
    def look_up(self, layer: Layer) -> tuple[Config, Config]:
        """The entries for the first and the second GEMM, as the engine would choose them now."""

    @abstractmethod
    def reads_down_table(self, layer: Layer) -> bool:
        """Whether the engine lets a `_down` table serve this layer's second GEMM."""

    @abstractmethod
    def tma_choices(self, layer: Layer, *, down: bool) -> bool:
        """Whether `USE_TMA` is worth searching in the layer's first or second GEMM."""

    @abstractmethod
    def run_layer(self, call: LayerCall, first: Config, second: Config | None) -> None:
        """Launches both GEMMs with these entries, in the way that the engine's own layer does."""

    def uses_tma(self, config: Config, *, down: bool) -> bool:
        """Whether an entry asks for TMA."""
        return bool(config.get("USE_TMA"))

    def second_is_separate(self, second: Config) -> bool:
        """Whether the tile in this entry of a `_down` table is used, and not the first GEMM's."""
        return True

    def weight_padding(self, layer: Layer) -> int:
        """The number of unused columns that the engine expects at the end of experts' weights."""
        return 0

    @property
    def splits_dense_k(self) -> bool:
        """Whether the block-FP8 GEMM takes `SPLIT_K` and `SWAP_AB` on this GPU."""
        return False

    @property
    def raises_dense_k(self) -> bool:
        """Whether the block-FP8 GEMM's loader raises `BLOCK_SIZE_K` to the quantisation block."""
        return False

    def load_dense(self, layer: Layer) -> Mapping[int, Config] | None:
        """Calls the loader of a block-FP8 GEMM's table, without its cache."""
        loader = self.dense.get_w8a8_block_fp8_configs.__wrapped__
        return loader(layer.n, layer.k, *layer.block_shape or ())  # type: ignore[no-any-return]

    def run_dense(
        self, layer: Layer, tensors: Mapping[str, torch.Tensor], config: Config | None
    ) -> None:
        """Calls the block-FP8 launcher. It takes no config, so its loader is made to give this one.

        With None, the loader finds no table, and the launcher uses its default.
        """
        x = tensors["x"].detach()

        def result(*_: object, **__: object) -> torch.Tensor:
            del vars(x)["new_empty"]
            return tensors["out"]

        # The launcher allocates its result with `x.new_empty`. It gets the buffer that is checked.
        vars(x)["new_empty"] = result
        table = None if config is None else {layer.tokens: config}
        with replaced(self.dense, get_w8a8_block_fp8_configs=lambda *_: table):
            scales = tensors["x_scale"], tensors["w_scale"]
            launcher = getattr(self.dense, self.dense_launcher)
            launcher(x, tensors["w"], *scales, layer.block_shape, layer.dtype)

    def _checked_version(self, any_release: bool) -> str:
        install = f"Install {self.package}=={self.release}"
        try:
            version = str(importlib.import_module(self.package).__version__)
        except ModuleNotFoundError as error:
            if error.name != self.package:
                raise
            raise InputError(
                f"{self.title} is not installed.",
                f"{install}, or give an environment that has it as `python` under [stacks.main].",
            ) from None
        if version.partition("+")[0].partition(".post")[0] != self.release and not any_release:
            raise InputError(
                f"{self.title} {version} is installed, and tunecamp supports {self.release}.",
                f"{install}, or try this one with `any_release = true` under [options].",
            )
        return version


def probe(load: Callable[[], object]) -> TableFile:
    """Runs a loader, and sees which file it looks for."""
    asked: list[Path] = []
    exists = os.path.exists

    def spy(path: Any) -> bool:
        asked.append(Path(path))
        return exists(path)

    with replaced(os.path, exists=spy):
        load()
    tables = [path for path in asked if path.suffix == ".json" and "device_name=" in path.name]
    name = tables[0].name
    return TableFile(name, next((p for p in tables if p.name == name and p.exists()), None))


@contextmanager
def replaced(module: object, **values: object) -> Iterator[None]:
    """Sets names in a module for a while. `mock.patch` would add too much to every launch."""
    members = vars(module)
    before = {name: members.get(name, _ABSENT) for name in values}
    members.update(values)
    try:
        yield
    finally:
        members.update(before)
        for name in (name for name, value in before.items() if value is _ABSENT):
            del members[name]


def launcher_options(layer: Layer) -> dict[str, Any]:
    """The arguments that describe the layer's number formats to either engine's MoE launcher."""
    return {
        "compute_type": tl.float16 if layer.dtype == torch.float16 else tl.bfloat16,
        "use_fp8_w8a8": layer.fp8,
        "use_int8_w8a8": False,
        "use_int8_w8a16": False,
        "use_int4_w4a16": False,
        "per_channel_quant": False,
        "block_shape": layer.block_shape,
    }
