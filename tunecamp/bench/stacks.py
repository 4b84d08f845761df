"""Stacks: how one is given, and the interpreter and environment that its workers get."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from tunecamp.errors import InputError
from tunecamp.files import writing
from tunecamp.progress import Progress
from tunecamp.store.digest import short_hash

# These tie a process to the coordinator's packages.
_OWN_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "PYTHONUSERBASE")


@dataclass(frozen=True)
class Stack:
    """With nothing set, the environment that tunecamp itself runs in."""

    python: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    requirements: list[str] = field(default_factory=list)
    """If given, uv builds an environment of these, and `python` is only its base."""

    def interpreter(self, name: str, progress: Progress) -> str:
        if self.requirements:
            return str(_built(name, self.python or sys.executable, self.requirements, progress))
        return self.python or sys.executable

    def environment(self) -> dict[str, str]:
        foreign = self.python is not None or self.requirements
        inherited = {k: v for k, v in os.environ.items() if not foreign or k not in _OWN_VARIABLES}
        return {**inherited, **self.env}


def cache_folder() -> Path:
    if chosen := os.environ.get("TUNECAMP_CACHE_DIR"):
        return Path(chosen)
    system = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(system or Path.home() / ".cache") / "tunecamp"


def _built(name: str, base: str, requirements: list[str], progress: Progress) -> Path:
    folder = cache_folder() / "stacks" / short_hash(base, requirements)
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    complete = folder / "complete"
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not (complete.exists() and python.exists()):
                progress.note(f"Building stack '{name}' with uv. Later runs will reuse it.")
                shutil.rmtree(folder, ignore_errors=True)
                _uv(name, "venv", "--python", base, str(folder))
                listing = folder / "requirements.txt"
                listing.write_text("\n".join(requirements) + "\n", encoding="utf-8")
                _uv(name, "pip", "install", "--python", str(python), "-r", str(listing))
                complete.touch()
    return python


def _uv(name: str, *arguments: str) -> None:
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    if uv is None:
        raise InputError(
            f"Stack '{name}' is a list of requirements, and uv, which builds those, was not found.",
            "Run `pip install uv`, or give the stack a `python` of its own.",
        )
    done = subprocess.run([uv, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise InputError(
            f"uv could not build stack '{name}': {' '.join(done.stderr.split())[-600:]}",
            "Correct its `requirements` in the campaign file.",
        )
