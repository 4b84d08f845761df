"""The interface of an operating system."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol


class System(Protocol):
    """What differs between operating systems, other than what psutil already hides."""

    is_linux: bool
    """Whether it can load the vendors' libraries that exist only for Linux."""
    keeps_empty_variables: bool
    """Whether an environment variable that is set to the empty string still exists."""
    can_fork: bool
    """Whether workers can be forked from a process that has imported torch."""
    has_affinity: bool
    """Whether a process can be restricted to some of the cores."""
    detached: Mapping[str, Any]
    """The `Popen` arguments for a child that outlives its parent, out of reach of Ctrl-C."""
    cache_variable: str
    """The environment variable that names the user's folder for caches."""
    venv_python: str
    """The path of the interpreter within a virtual environment."""

    def start_group(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a process that leads a new group, out of reach of Ctrl-C. `Popen` gets `options`.

        The caller must end the group with `kill_tree`, even if its leader has exited.
        """

    def kill_tree(self, pid: int) -> None:
        """Kills the leader of a group, together with all that it has started. It does not wait."""

    def working_pids(self, pid: int) -> list[int]:
        """Returns the processes whose memory and priority are those of the group's leader."""

    def cause_of_death(self, exit_code: int) -> str | None:
        """Names the signal or fault behind an exit code, or returns None if the process exited."""

    def lowered(self, priority: int) -> int:
        """Returns a priority for background work, as `psutil.Process.nice` takes it."""

    def cpu_quota(self) -> int | None:
        """Returns how many cores a container may keep busy, or None if there is no such limit."""

    def memory_quota(self) -> int | None:
        """Returns how many bytes a container may use, or None if there is no such limit."""

    def loaded_libraries(self) -> list[Path]:
        """Returns the shared libraries that this process has loaded, as far as they are known."""
