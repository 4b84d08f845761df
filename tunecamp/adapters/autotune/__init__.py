"""The adapter for calls that `tunecamp capture` recorded from kernels under `@triton.autotune`.

Its modules run in three kinds of process:

- the user's own, into which `startup/` loads `recording` or `serving`;
- a campaign's workers, where `families` replays the captured calls and `warming` compiles the
  launches that serving will make;
- the command line, which runs `cli`.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunecamp.adapters import Adapter, Kernels, StackCommand
from tunecamp.adapters.autotune.folder import CaptureFolder
from tunecamp.adapters.autotune.served import ServedTables
from tunecamp.errors import InputError
from tunecamp.files import user_path

PLUGINS = Path(__file__).with_name("plugins")


class Autotune(Adapter):
    name = "autotune"
    hashed_data = "the captured calls"

    def locate(self, given: str, folder: Path) -> Kernels:
        path = (folder / user_path(given)).resolve()
        if not CaptureFolder(path).call_files():
            raise InputError(
                f"{path} holds no captured calls of autotuned kernels.",
                "Name the folder that `tunecamp capture --out` wrote.",
            )
        plugin = PLUGINS / "tunecamp_captured.py"
        return Kernels(self.name, plugin.stem, str(plugin), str(path), self.name)

    def deploy(self, folder: Path, target: Path, stack: StackCommand) -> list[str]:
        device = [] if ServedTables(folder).device else ["--device", "cpu"]
        words = ["tunecamp", "exec", "--tables", str(folder), *device, "--", "COMMAND"]
        return ["To run your program on these tables:", shlex.join(words)]

    def manifest_data(self, kernels: Kernels) -> dict[str, Any]:
        return CaptureFolder(Path(kernels.checkout or "")).for_manifest()

    def same_source(self, measured: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
        def sources(data: Mapping[str, Any]) -> set[tuple[str, str]]:
            return {(name, about["source"]) for name, about in data.get("kernels", {}).items()}

        return bool(sources(measured)) and sources(measured) <= sources(now)


ADAPTER = Autotune()
