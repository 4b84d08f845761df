"""A worker's request loop: one JSON object a line, on its standard streams.

The first request starts a role, and each later one calls a method of it. The answer is
`{"result": ...}` or `{"error": ...}`. The first may also name a file for the worker's `phases`.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
from typing import Any

from tunecamp.worker.messages import Message, one_line
from tunecamp.worker.phase import Announcer

_FRAME_WORDS = 2**16


def run() -> None:
    # CPython keeps frames in 16 KiB chunks, and maps and unmaps one whenever a call crosses over.
    # Triton's deeply recursive front end loses a seventh of a compile's time to that. A huge frame
    # gets a chunk of twice its size, whose other half then holds every call below it.
    _serve.__code__ = _serve.__code__.replace(co_stacksize=_FRAME_WORDS)
    _serve()


def _serve() -> None:
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    # Plug-ins and compilers print and read as they like, so they get the log and nothing.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(message: Message) -> None:
        announce("", "")
        answers.write(json.dumps(message) + "\n")
        answers.flush()

    role: Any = None
    announce = Announcer()
    for line in requests:
        request = json.loads(line)
        method = request.pop("call")
        try:
            if method == "start":
                announce = Announcer(request.pop("phases", None))
                role = _start(announce, **request)
                result = role.plugin.sha256
            else:
                result = getattr(role, method)(**request)
            send({"result": result, "memory_bytes": _peak_memory_bytes()})
        except Exception as error:
            traceback.print_exc()
            send({"error": f"{one_line(error)}{_where(error)}", "type": type(error).__name__})


def _start(announce: Announcer, role: str, **settings: Any) -> Any:
    if role != "time":
        # Before torch or Triton can look: only the timing worker may hold a GPU context.
        os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    if role == "inspect":
        from tunecamp.worker.inspector import Inspector

        return Inspector(**settings)
    if role == "compile":
        from tunecamp.worker.compiler import Compiler

        return Compiler(**settings)
    from tunecamp.worker.runner import Runner

    return Runner(announce, **settings)


def _where(error: BaseException) -> str:
    """The plug-in's innermost frame, or else tunecamp's if the fault is not the plug-in's."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep  # noqa: PTH120
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    libraries = (ours, "<", sys.prefix, sys.base_prefix)
    places = [frame for frame in frames if not frame.filename.startswith(libraries)]
    if not places and type(error).__name__ not in ("PluginError", "NoDevice"):
        places = [frame for frame in frames if frame.filename.startswith(ours)]
    return f" ({places[-1].filename}, line {places[-1].lineno})" if places else ""


def _peak_memory_bytes() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
