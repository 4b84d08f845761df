"""The interface of an operating system."""

from collections.abc import Mapping
from typing import Any, Protocol


class System(Protocol):
    """What differs between operating systems, other than what psutil already hides."""

    can_fork: bool
    """Whether workers can be forked from a process that has imported torch."""
    has_affinity: bool
    """Whether a process can be restricted to some of the cores."""
    detached: Mapping[str, Any]
    """The `Popen` arguments that give a child its own process group, out of reach of Ctrl-C."""
    cache_variable: str
    """The environment variable that names the user's folder for caches."""
    venv_python: str
    """The path of the interpreter within a virtual environment."""

    def kill_tree(self, pid: int) -> None:
        """Kills a process that leads a process group, together with all that it has started."""

    def lowered(self, priority: int) -> int:
        """Returns a priority for background work, as `psutil.Process.nice` takes it."""

    def cpu_quota(self) -> int | None:
        """Returns how many cores a container may keep busy, or None if there is no such limit."""
