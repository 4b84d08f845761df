"""How `capture` and `exec` tell the processes of a command what to do."""

from __future__ import annotations

import importlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tunecamp.adapters.autotune.folder import DEFAULT_LIMIT_BYTES, STARTUP, CaptureFolder
from tunecamp.adapters.autotune.served import ServedTables

if TYPE_CHECKING:
    from tunecamp.adapters.autotune.recording import Recorder

_VARIABLE = "TUNECAMP_SESSION"


@dataclass(frozen=True)
class Session:
    """One run of a command. It serves `tables` if there are any, and otherwise it captures."""

    id: str
    folder: str | None
    """The capture folder, which gets every call or, when serving, those that miss."""
    limit_bytes: int = DEFAULT_LIMIT_BYTES
    shapes: bool = False
    """Whether convolutions and matrix products are recorded too."""
    tables: str | None = None
    on_miss: str = "autotune"
    receipt: str | None = None
    """A file that each process makes when it begins to serve, to show `exec` that one did."""

    @staticmethod
    def current() -> Session | None:
        """The session that this process belongs to, if any."""
        text = os.environ.get(_VARIABLE)
        return Session(**json.loads(text)) if text else None

    def environment(self) -> dict[str, str]:
        """The variables that make a command's Python processes join this session."""
        search_path = filter(None, (str(STARTUP), os.environ.get("PYTHONPATH")))
        return {_VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(search_path)}

    def serve(self) -> None:
        """Makes every autotuned kernel of this process take its configs from the tables."""
        # Under `exec`, importing Triton calls this method, which needs all of `serving`.
        importlib.import_module("triton")
        from tunecamp.adapters.autotune.serving import serve

        assert self.tables is not None
        serve(
            ServedTables(Path(self.tables)), self.on_miss, _recorder(self) if self.folder else None
        )
        if self.receipt:
            with suppress(OSError):  # A process may outlive `exec`, or run on another machine.
                Path(self.receipt).touch()


def imported(module: str) -> None:
    """Joins the session, now that this process has imported `module`: torch or triton."""
    if (session := Session.current()) is None:
        return
    if module == "torch":
        if session.shapes:
            _recorder(session).watch_operators()
    elif session.tables:
        session.serve()
    else:
        from tunecamp.adapters.autotune.capturing import capture

        capture(_recorder(session))


def apply(
    tables: str | os.PathLike[str], on_miss: str, misses: str | os.PathLike[str] | None
) -> None:
    """Does the work of `tunecamp.apply`."""
    # A script that serves its own tables must still be captured whole, to make the next ones, and
    # `exec` must be able to try those on it.
    if (current := Session.current()) is None:
        folder = str(Path(misses).absolute()) if misses else None
        Session(os.urandom(6).hex(), folder, tables=os.fspath(tables), on_miss=on_miss).serve()
    elif current.tables:
        # The process has not joined the session yet if its PYTHONPATH was replaced.
        current.serve()


@cache
def _recorder(session: Session) -> Recorder:
    from tunecamp.adapters.autotune.recording import Recorder

    return Recorder(CaptureFolder(Path(session.folder or "")), session.id, session.limit_bytes)
