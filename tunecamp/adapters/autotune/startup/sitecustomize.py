"""Starts capturing or serving in every Python process of a command.

`tunecamp capture` and `tunecamp exec` put this folder on PYTHONPATH, which child processes inherit,
and Python imports a module of this name as it starts. Nothing more is loaded until the process
itself imports torch or Triton, so launchers and other tools are not slowed down.

tunecamp is loaded by its path. Putting its parent folder on `sys.path` could give the process the
torch and Triton of tunecamp's environment in place of its own.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(__file__)  # noqa: PTH120
_PACKAGE = os.path.normpath(f"{_HERE}/../../..")
_WATCHED = ("torch", "triton")


class _AfterImport:
    """A finder for `sys.meta_path` that tells tunecamp when torch or Triton has been imported."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _WATCHED or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # A loader may serve many modules.
                    _join(name)

            loader.exec_module = exec_module
        return spec


def _join(name: str) -> None:
    importlib.import_module("tunecamp.adapters.autotune.session").imported(name)


def _run(spec: Any) -> None:
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    _run(importlib.util.spec_from_file_location("tunecamp", f"{_PACKAGE}/__init__.py"))
    early = [name for name in _WATCHED if name in sys.modules]  # A .pth file may import them.
    sys.meta_path.insert(0, _AfterImport())
    for name in early:
        _join(name)
    # This file hides the environment's own sitecustomize, which must still run.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden is not None:
        _run(hidden)


_start()
