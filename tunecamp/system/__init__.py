"""Everything that differs between operating systems. `SYSTEM` is the one that is running.

This package needs only the standard library, because the reaper has nothing else.
"""

import sys

from tunecamp.system.interface import System
from tunecamp.system.posix import Posix
from tunecamp.system.windows import Windows

SYSTEM: System = Windows() if sys.platform == "win32" else Posix()
