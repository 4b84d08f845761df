"""Describes what a stack has installed, for `doctor`. It is run by its path, and prints JSON.

It needs nothing of tunecamp's. `installed` imports neither torch nor Triton, so it also works in a
stack where they crash as they load.
"""

import csv
import importlib.metadata
import importlib.util
import json
import platform
import re
import runpy
import shutil
from pathlib import Path
from typing import Any

_TRITONS = re.compile(r"(pytorch-)?triton(-(rocm|windows|xpu|nightly))?")
_OF_INTEREST = re.compile(
    rf"{_TRITONS.pattern}|torch|numpy|amdsmi|amd-aiter|vllm|sglang|rocm(-sdk-.*)?|cuda-toolkit"
    r"|nvidia-(ml-py|cuda-runtime.*|cublas.*|cudnn.*)"
)
_TOOLS = ("cc", "gcc", "clang", "cl", "ld.lld", "hipcc", "amd-smi", "nvidia-smi")
_PROPERTIES = (
    *("name", "gcnArchName", "major", "minor", "total_memory", "multi_processor_count"),
    *("warp_size", "L2_cache_size", "shared_memory_per_block", "is_integrated"),
)


def installed() -> None:
    """Prints what the files on disk say of the stack."""
    # Of two distributions with one name, the earlier on the path is the one in use.
    packages = {_name(each): each.version for each in [*importlib.metadata.distributions()][::-1]}
    facts = {
        # These are named as in the markers of requirements.
        "markers": {
            "python_version": ".".join(platform.python_version_tuple()[:2]),
            "python_full_version": platform.python_version(),
            "platform_system": platform.system(),
            "platform_machine": platform.machine(),
        },
        "torch": _torch(),
        "triton": _triton(),
        "packages": {n: packages[n] for n in sorted(packages) if _OF_INTEREST.fullmatch(n)},
        "tools": [tool for tool in _TOOLS if shutil.which(tool)],
    }
    print(json.dumps(facts))


def gpus() -> None:
    """Prints how torch was built, and the GPUs that it sees."""
    import torch

    module = torch.get_device_module()
    count = module.device_count() if hasattr(module, "get_device_properties") else 0
    cards = [module.get_device_properties(index) for index in range(count)]
    facts = {
        "build": torch.__config__.show().partition("Build settings")[0].strip("- \n"),
        "built_for": getattr(module, "get_arch_list", list)(),
        "cards": [{n: getattr(card, n) for n in _PROPERTIES if hasattr(card, n)} for card in cards],
    }
    print(json.dumps(facts))


def _torch() -> dict[str, Any] | None:
    if (folder := _package_folder("torch")) is None:
        return None
    version = folder / "version.py"
    build = runpy.run_path(str(version)) if version.is_file() else {}
    own = [each for each in _beside(folder) if _name(each) == "torch"]
    required = (own[0].requires if own else None) or ()
    return {
        "version": build.get("__version__", "unknown"),
        "runtimes": {name: build[name] for name in ("cuda", "hip", "xpu") if build.get(name)},
        "requires": [r for r in required if _TRITONS.fullmatch(_canonical(r))],
    }


def _triton() -> dict[str, Any] | None:
    if (folder := _package_folder("triton")) is None:
        return None
    source = (folder / "__init__.py").read_text("utf-8", "replace")
    version = re.search(r"""^__version__ = ['"](.*)['"]""", source, re.MULTILINE)
    distributions = [
        {"name": _name(each), "version": each.version, "changed_files": _changed(folder, sizes)}
        for each in _beside(folder)
        if "triton/__init__.py" in (sizes := _recorded_sizes(each))
    ]
    return {
        "version": version[1] if version else "unknown",
        "backends": sorted(file.parent.name for file in folder.glob("backends/*/compiler.py")),
        "distributions": sorted(distributions, key=lambda each: (each["name"], each["version"])),
    }


def _package_folder(name: str) -> Path | None:
    """The folder from which the package would be imported. A leftover folder does not count."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _beside(folder: Path) -> list[importlib.metadata.Distribution]:
    return list(importlib.metadata.distributions(path=[str(folder.parent)]))


def _recorded_sizes(distribution: importlib.metadata.Distribution) -> dict[str, int]:
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    return {r[0]: int(r[-1]) for r in rows if r and r[0].startswith("triton/") and r[-1].isdigit()}


def _changed(folder: Path, sizes: dict[str, int]) -> int:
    """Counts the files that are gone or have another size. Hashing would read a gigabyte."""
    files = {folder.parent / path: size for path, size in sizes.items()}
    return sum(not file.is_file() or file.stat().st_size != size for file, size in files.items())


def _name(distribution: importlib.metadata.Distribution) -> str:
    return _canonical(distribution.metadata["Name"] or "")


def _canonical(requirement: str) -> str:
    """The name with which a requirement begins, in the form in which names are compared."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
