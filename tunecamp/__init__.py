"""Offline autotuning campaigns for Triton GPU kernels.

The public Python interface is `apply`, `tunecamp.family` (to make a kernel tunable) and the names
that `tunecamp.tables` and `tunecamp.shapes` export. Everything else is reached through the command
line.
"""

from __future__ import annotations

import importlib
import os

__all__ = ["apply"]
__version__ = "0.1.0"


def apply(
    tables: str | os.PathLike[str],
    on_miss: str = "autotune",
    misses: str | os.PathLike[str] | None = None,
) -> None:
    """Makes this process's kernels under `@triton.autotune` take their configs from `tables`.

    `tables` is the folder that `tunecamp run` wrote for a capture. `on_miss` says what a key with
    no entry does: "autotune", "nearest" or "error". If `misses` names a capture folder, such calls
    are added to it. docs/autotune.md has the details.
    """
    # Every worker and command imports this package, so the work is loaded only when it is needed.
    importlib.import_module("tunecamp.adapters.autotune.session").apply(tables, on_miss, misses)
