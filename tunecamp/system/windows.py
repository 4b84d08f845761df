"""Windows. Python defines its constants only there, so their values are written out here."""

import subprocess
from collections.abc import Mapping
from typing import Any

_CREATE_NEW_PROCESS_GROUP = 0x200
_BELOW_NORMAL_PRIORITY_CLASS = 0x4000


class Windows:
    """The `System` for Windows."""

    can_fork = False
    has_affinity = True
    detached: Mapping[str, Any] = {"creationflags": _CREATE_NEW_PROCESS_GROUP}
    cache_variable = "LOCALAPPDATA"
    venv_python = "Scripts/python.exe"

    def kill_tree(self, pid: int) -> None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)

    def lowered(self, priority: int) -> int:
        return _BELOW_NORMAL_PRIORITY_CLASS

    def cpu_quota(self) -> int | None:
        return None
