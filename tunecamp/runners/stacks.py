"""A stack is a Python environment with some versions of torch and Triton, in which workers run."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from tunecamp.errors import InputError, MachineError
from tunecamp.files import remove_folder, writing
from tunecamp.progress import Progress
from tunecamp.store.digest import short_hash
from tunecamp.system import SYSTEM

# These variables would make another interpreter use the coordinator's packages.
_OWN_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "PYTHONUSERBASE")
_BUILD_TIMEOUT_S = 3600.0


@dataclass(frozen=True)
class Stack:
    """A stack as a campaign file gives it. By default it is the environment that runs tunecamp."""

    python: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    requirements: list[str] = field(default_factory=list)
    """If these are given, uv builds an environment of them, based on the interpreter `python`."""

    def interpreter(self, name: str, progress: Progress) -> str:
        """Returns the path of the stack's Python, building the environment first if needed."""
        if self.requirements:
            return str(_built(name, self.python or sys.executable, self.requirements, progress))
        return self.python or sys.executable

    def environment(self) -> dict[str, str]:
        """Returns the environment variables for the stack's workers."""
        foreign = self.python is not None or self.requirements
        inherited = {k: v for k, v in os.environ.items() if not foreign or k not in _OWN_VARIABLES}
        return {**inherited, **self.env}


def cache_folder() -> Path:
    if chosen := os.environ.get("TUNECAMP_CACHE_DIR"):
        return Path(chosen)
    system = os.environ.get(SYSTEM.cache_variable)
    return Path(system or Path.home() / ".cache") / "tunecamp"


def _built(name: str, base: str, requirements: list[str], progress: Progress) -> Path:
    """Builds an environment in the cache unless it is already there, and returns its Python."""
    folder = cache_folder() / "stacks" / short_hash(base, requirements)
    python = folder / SYSTEM.venv_python
    complete = folder / "complete"
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _locked(name, folder.with_suffix(".lock")):
            if not (complete.exists() and python.exists()):
                progress.note(f"Building stack '{name}' with uv. Later runs will reuse it.")
                remove_folder(folder)
                _uv(name, "venv", "--python", base, str(folder))
                listing = folder / "requirements.txt"
                listing.write_text("\n".join(requirements) + "\n", encoding="utf-8")
                _uv(name, "pip", "install", "--python", str(python), "-r", str(listing))
                complete.touch()
    return python


@contextmanager
def _locked(name: str, path: Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(path).acquire(timeout=_BUILD_TIMEOUT_S)
    except filelock.Timeout:
        raise MachineError(
            f"Another command has been building stack '{name}' for {_BUILD_TIMEOUT_S:g} s.",
            "Stop it or let it finish, then run the same command again.",
        ) from None
    with held:
        yield


def _uv(name: str, *arguments: str) -> None:
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    if uv is None:
        raise InputError(
            f"Stack '{name}' is a list of requirements, and uv, which builds those, was not found.",
            "Run `pip install uv`, or give the stack a `python` of its own.",
        )
    # With a pipe, Windows would wait after the deadline for every process that uv has started.
    with tempfile.TemporaryFile() as output:
        try:
            done = subprocess.run(
                [uv, *arguments], stdout=output, stderr=output, timeout=_BUILD_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise MachineError(
                f"uv did not build stack '{name}' in {_BUILD_TIMEOUT_S:g} s.",
                "Check the network and run the same command again; uv keeps its downloads.",
            ) from None
        output.seek(0)
        said = output.read().decode(errors="replace")
    if done.returncode != 0:
        raise InputError(
            f"uv could not build stack '{name}': {' '.join(said.split())[-600:]}",
            "Correct its `requirements` in the campaign file.",
        )
