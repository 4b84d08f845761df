"""Captures the shapes of a user's script, which runs in a process of its own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tunecamp.errors import InputError
from tunecamp.readers.shape_lists import read_shapes
from tunecamp.shapes.listed import ShapeList, Skipped

# The script's interpreter loads tunecamp by its path. Putting tunecamp's parent folder on sys.path
# could give the script this environment's torch in place of its own.
_BOOTSTRAP = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("tunecamp", sys.argv[1])
sys.modules["tunecamp"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["tunecamp"])
from tunecamp.shapes.capture import run_script
run_script(sys.argv[2], sys.argv[3:])
"""
_STDERR = 2
_END_TIMEOUT_S = 30.0


def capture_script(script: Path, args: Sequence[str] = (), python: str | None = None) -> ShapeList:
    """Runs a script to its end, or until Ctrl-C. What it prints goes to standard error.

    `python` is the interpreter that the script needs, where tunecamp need not be installed.
    """
    if not script.is_file():
        raise InputError(f"{script}: there is no such script.", "Check the path.")
    package = Path(__file__).parents[1] / "__init__.py"
    with tempfile.TemporaryDirectory(prefix="tunecamp-") as folder:
        saved = Path(folder, "shapes.json")
        command = [python or sys.executable, "-c", _BOOTSTRAP, str(package), str(saved)]
        status = _wait([*command, str(script), *args])
        if status != 0:
            raise InputError(
                f"{script}: the script failed with exit status {status}.",
                "See its output above. If it needs another environment, give --python.",
            )
        document = json.loads(saved.read_bytes()) if saved.exists() else {}
        skipped = [Skipped(**item) for item in document.get("skipped", [])]
        if not document.get("shapes"):
            reasons = "".join(f"\n  {item.reason}" for item in skipped)
            raise InputError(
                f"{script}: no supported convolution or matrix product was seen.{reasons}",
                "Run the model in the script's main thread, or use capture_shapes where it runs.",
            )
        return ShapeList(read_shapes(saved).shapes, skipped)


def _wait(command: list[str]) -> int:
    """Runs the command to its end, and returns its exit status."""
    try:
        process = subprocess.Popen(command, stdout=_STDERR)
    except OSError as error:
        raise InputError(
            f"{command[0]}: cannot start it: {error.strerror}.",
            "Give --python the path of a Python interpreter.",
        ) from error
    try:
        # Ctrl-C reaches the script as well, which then saves what it has. A second one ends both.
        with suppress(KeyboardInterrupt):
            process.wait()
        return process.wait()
    finally:
        process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_END_TIMEOUT_S)
