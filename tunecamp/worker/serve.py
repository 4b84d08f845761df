"""The request loop of a worker, which exchanges one JSON object per line on its standard streams.

The first request starts a role (time, compile or inspect), and may name the file in which the
worker announces its `phases`. Each later request calls a method of that role. The answer is
`{"result": ...}` or `{"error": ...}`.
"""

import io
import json
import os
import sys
import traceback
from typing import Any

from tunecamp.devices import backends
from tunecamp.errors import InputError
from tunecamp.worker.messages import Message, one_line
from tunecamp.worker.phase import Announcer

_FRAME_WORDS = 2**16


def run() -> None:
    """Answers requests until the coordinator closes the stream."""
    # CPython keeps frames in 16 KiB chunks, and maps and unmaps one whenever a call crosses over.
    # Triton's deeply recursive front end loses a seventh of a compile's time to that. A huge frame
    # gets a chunk of twice its size, whose other half then holds every call below it.
    _serve.__code__ = _serve.__code__.replace(co_stacksize=_FRAME_WORDS)
    _serve()


def _serve() -> None:
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    # Plug-ins and compilers may print and read, so their output goes to the log and their input is
    # empty.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # The log is read as UTF-8, and text that a code page lacks must not fail a config.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")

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
            send({"result": result})
        except InputError as error:  # It has been worded for the user already.
            send({"error": str(error), "type": "InputError"})
        except Exception as error:
            traceback.print_exc()
            send({"error": f"{one_line(error)}{_where(error)}", "type": type(error).__name__})


def _start(announce: Announcer, role: str, **settings: Any) -> Any:
    if role != "time":
        # Only the timing worker may hold a GPU context, so the others hide the GPUs before torch or
        # Triton can look for them.
        for backend in backends().values():
            os.environ.update(backend.traits.hiding_environment)
    if role == "inspect":
        from tunecamp.worker.inspector import Inspector

        return Inspector(**settings)
    if role == "compile":
        from tunecamp.worker.compiler import Compiler

        return Compiler(**settings)
    from tunecamp.worker.timing import TimingWorker

    return TimingWorker(announce, **settings)


def _where(error: BaseException) -> str:
    """Names the innermost line of the plug-in in a traceback, or else the innermost of tunecamp."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep  # noqa: PTH120
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    libraries = (ours, "<", sys.prefix, sys.base_prefix)
    places = [frame for frame in frames if not frame.filename.startswith(libraries)]
    if not places and type(error).__name__ not in ("PluginError", "NoDevice"):
        places = [frame for frame in frames if frame.filename.startswith(ours)]
    return f" ({places[-1].filename}, line {places[-1].lineno})" if places else ""
