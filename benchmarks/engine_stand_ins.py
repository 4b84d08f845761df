"""Makes SGLang's and vLLM's Triton kernels importable on a machine that cannot install them whole.

    python benchmarks/engine_stand_ins.py WHEELS FOLDER

It takes the files that hold the kernels, launchers, loaders and tables out of each wheel in WHEELS,
unchanged. With FOLDER on PYTHONPATH, every other module of the engines is a stand-in. Those answer
questions about the machine as the real ones do, and raise an error if anything else is called.
"""

import argparse
import functools
import importlib
import importlib.abc
import importlib.machinery
import logging
import re
import shutil
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

_REAL_FILES = {
    "sglang": (
        r"_version\.py|_logging_once\.py|srt/environ\.py",
        r"kernels/(numerics|ops/(moe/fused_moe_triton_kernels|gemm/fp8_kernel|quantization/fp8_utils))\.py",
        r"srt/layers/moe/moe_runner/triton_utils/(\w+\.py|configs/triton_.*\.json)",
        r"kernels/ops/gemm/configs/.*\.json",
    ),
    "vllm": (
        r"(_version|envs|utils/(math|platform)_utils|triton_utils/allocation)\.py",
        r"model_executor/layers/fused_moe/((fused_moe|moe_align_block_size|utils)\.py|configs/.*\.json)",
        r"model_executor/layers/quantization/utils/(fp8_utils\.py|configs/.*\.json)",
    ),
}
_PACKAGE = """\
from engine_stand_ins import install

from ._version import __version__

install(__name__)
"""


def unpack(wheels: Path, folder: Path) -> None:
    """Fills `folder` with the engines whose wheels lie in `wheels`."""
    for engine, patterns in _REAL_FILES.items():
        wanted = re.compile(f"{engine}/({'|'.join(patterns)})")
        for wheel in sorted(wheels.glob(f"{engine}-*.whl"))[-1:]:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder, [n for n in archive.namelist() if wanted.fullmatch(n)])
            (folder / engine / "__init__.py").write_text(_PACKAGE)
    shutil.copy(__file__, folder)


def install(engine: str) -> None:
    """Gives the engine a stand-in for each module that was not unpacked."""
    names = _sglang_names() if engine == "sglang" else _vllm_names()
    sys.meta_path.insert(0, _StandIns(engine, names))


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes up the engine's missing modules. `names` gives what works in them, by bare name."""

    def __init__(self, engine: str, names: dict[str, Any]) -> None:
        self._engine, self._names = engine, names
        self._root = Path(sys.modules[engine].__path__[0]).parent

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        compiled = name == "sgl_kernel" and self._engine == "sglang"
        if not (compiled or name.startswith(f"{self._engine}.")) or self._is_real(name):
            return None
        spec = importlib.machinery.ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = [str(self._root.joinpath(*name.split(".")))]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> Any:
            full = f"{module.__name__}.{name}"
            if name.startswith("__"):
                raise AttributeError(name)
            if name in self._names:
                return self._names[name]
            return importlib.import_module(full) if self._is_real(full) else _absent(full)

        vars(module)["__getattr__"] = member

    def _is_real(self, name: str) -> bool:
        path = self._root.joinpath(*name.split("."))
        return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


class _Absent(type):
    """The type of what a stand-in lacks. It is a class, so that annotations can name it."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _absent(f"{cls.__name__}.{name}")

    def __call__(cls, *_: object, **__: object) -> Any:
        raise NotImplementedError(f"{cls.__name__} has no stand-in")


def _absent(name: str) -> type:
    return _Absent(name, (), {})


def _constant(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


def _capability() -> int:
    """The compute capability of the NVIDIA GPU that this process sees, or 0."""
    import torch

    if not (torch.cuda.is_available() and torch.version.cuda):
        return 0
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor


def _device_name(index: int = 0) -> str:
    import torch

    return torch.cuda.get_device_name(index)


def _sglang_names() -> dict[str, Any]:
    importlib.import_module("sglang._logging_once").install_logging_once()
    capability = functools.cache(_capability)
    absent_platforms = "is_hip is_xpu is_musa is_cpu is_gfx95_supported is_gfx1250_supported"
    turned_off = "cpu_has_amx_support use_aiter is_batch_invariant_mode_enabled"
    return {
        **dict.fromkeys(f"{absent_platforms} {turned_off}".split(), _constant(False)),
        "is_cuda": lambda: capability() > 0,
        "is_sm90_supported": lambda: capability() // 10 == 9,
        "is_arch_support_pdl": lambda: capability() >= 90,
        "get_platform": lambda: SimpleNamespace(is_sm90=capability() // 10 == 9),
        "get_device_name": _device_name,
        "MoeRunnerConfig": SimpleNamespace,
        "get_moe_padding_size": _constant(0),
        "get_context": _constant(SimpleNamespace(is_config_namespace_published=_constant(False))),
        "log_info_on_rank0": _constant(None),
        "register_custom_op": lambda function=None, **_: function or (lambda inner: inner),
    }


def _vllm_names() -> dict[str, Any]:
    import torch
    import triton

    sys.modules.setdefault("regex", re)
    capability = functools.cache(_capability)
    platform = SimpleNamespace(
        is_cuda=lambda: capability() > 0,
        is_rocm=_constant(False),
        is_xpu=_constant(False),
        is_integrated_gpu=_constant(False),
        is_device_capability=lambda wanted: capability() == wanted,
        is_device_capability_family=lambda wanted: capability() // 10 == wanted // 10,
        get_device_name=_device_name,
        simple_compile_backend="eager",
        fp8_dtype=_constant(torch.float8_e4m3fn),
    )
    logger: Any = logging.getLogger("vllm")
    logger.info_once, logger.warning_once = logger.info, logger.warning
    return {
        "current_platform": platform,
        "triton": triton,
        "tl": triton.language,
        "init_logger": _constant(logger),
        "direct_register_custom_op": _constant(None),
        "get_config": _constant(None),
        "is_deep_gemm_e8m0_used": lambda: capability() == 90,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("wheels", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if not any(any(arguments.wheels.glob(f"{engine}-*.whl")) for engine in _REAL_FILES):
        parser.error(f"{arguments.wheels} holds no wheel of an engine; `make engines` gets them")
    unpack(arguments.wheels, arguments.folder)


if __name__ == "__main__":
    main()
