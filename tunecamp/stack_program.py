"""Runs one short program in a stack, outside the workers, and reads its answer."""

import json
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

# `-c` puts the working folder on the path, where a user's files would shadow the stack's modules.
_PREAMBLE = "import sys; sys.path[:] = filter(None, sys.path); "


class ProgramFailed(Exception):
    """The program gave no answer. The message is the cause, in one line."""

    def __init__(self, cause: str, stderr: str = "") -> None:
        super().__init__(cause.rstrip("."))
        self.stderr = stderr


def ask_stack(
    python: str,
    environment: Mapping[str, str],
    program: str,
    *arguments: str,
    request: object = None,
    timeout_s: float,
) -> Any:
    """Runs `program` with `request` as JSON on its input, and returns the JSON that it prints.

    The answer is the last line that holds a list or an object, because libraries may print as they
    load and as the process ends. The program finds `sys` imported.
    """
    try:
        done = subprocess.run(
            [python, "-c", _PREAMBLE + program, *arguments],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=timeout_s,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ProgramFailed(f"no answer in {timeout_s:g} s") from None
    except OSError as error:
        raise ProgramFailed(f"{python}: {error.strerror}") from error
    if done.returncode != 0:
        lines = [f"exit code {done.returncode}", *done.stderr.strip().splitlines()]
        raise ProgramFailed(lines[-1], done.stderr)
    for line in reversed(done.stdout.splitlines()):
        with suppress(ValueError):
            if isinstance(answer := json.loads(line), list | dict):
                return answer
    raise ProgramFailed("it printed no answer", done.stderr)
