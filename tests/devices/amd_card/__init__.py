"""A stand-in AMD card, on which whole campaigns run in real workers with no GPU.

Triton's own AMD compiler, driver and launcher do their work against the library in `hip.c`. Results
come from Triton's interpreter, so they say nothing about the compiled code, and bf16 cannot be
used. Every time is simulated, and the card's name says so.
"""

import json
import os
import subprocess
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
VARIABLE = "STAND_IN_CARD"


@dataclass(frozen=True)
class Card:
    """What the card is, and which faults it has."""

    folder: str
    """Where the library is built, and where the workers share the state of the card."""
    arch: str = "gfx1101"
    hip: tuple = (7, 1, 25424)
    """The version of the runtime library, which need not be the one that torch was built with."""
    crashes: tuple = ()
    """The torch functions that end the process with a segmentation fault."""
    miopen_fails: bool = False
    false_spans: float = 0.0
    """The share of the timer's readings that are nearly zero or negative."""
    graph_noise: float = 0.002
    """The sigma of the log of each graph's speed. No number of rounds averages it out."""
    idle_modes_ms: tuple = (1.0,)
    readings_per_mode: int = 150
    """The reference workload takes each of those times in turn, for this many guard readings."""

    @property
    def library(self):
        return Path(self.folder, "libamdhip64.so")

    def environment(self):
        """Builds the library, and returns the variables under which workers see this card."""
        if not self.library.exists():
            headers = Path(find_spec("triton").origin).with_name("backends") / "amd/include"
            command = ["cc", "-shared", "-fPIC", f"-I{headers}", HERE / "hip.c", "-o", self.library]
            subprocess.run(command, check=True, timeout=120)
        path = [HERE / "startup", HERE.parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
        return {VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(map(str, path))}
