"""The inspect role: compiles a real launch for any target, and disassembles it. It has no GPU."""

from __future__ import annotations

import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import triton

from tunecamp.worker import identity, plugin
from tunecamp.worker.configs import restored
from tunecamp.worker.describer import Describer
from tunecamp.worker.messages import TARGETS, Message, one_line, problem_from_json
from tunecamp.worker.standin import replay, standing_in


class Inspector(Describer):
    def __init__(self, kernels: Message, target: str) -> None:
        self._name, self._target = target, TARGETS[target]
        # Never left, since families also ask for the device when they describe a problem.
        self._standing_in = ExitStack()
        self._standing_in.enter_context(standing_in(self._target))
        self.plugin = plugin.load(**kernels)

    def identify(self) -> Message:
        absent = {"device": self._name, "arch": self._name, "backend": self._target.backend}
        return {**identity.identify(torch.device("cpu")), **absent}

    def disassemble(self, family: str, problem: Message, config: Message) -> Message:
        """The `launches` of one call in order, or the `failure` that kept it from compiling."""
        subject, parsed = self.plugin.families[family], problem_from_json(problem)
        tensors = subject.inputs(parsed, torch.device("meta"))
        launchable = restored(subject, config, self._target.backend)
        try:
            launches = replay(
                lambda: subject.launch(parsed, tensors, launchable), self._target, compile=True
            )
        except OSError:
            raise  # A full disk is not the config's fault.
        except Exception as error:
            return {"failure": one_line(error)}
        return {"launches": [{"grid": each.grid, **_listing(each.kernel)} for each in launches]}


def _listing(kernel: Any) -> Message:
    metadata = kernel.metadata
    facts = {"name": metadata.name, "warps": metadata.num_warps, "shared_bytes": metadata.shared}
    if "amdgcn" in kernel.asm:
        return {**facts, "assembly": kernel.asm["amdgcn"], "usage": kernel.asm["amdgcn"]}
    # PTX is not what runs: registers, spills and the final instructions exist only in the cubin.
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder) / "kernel.cubin"
        cubin.write_bytes(kernel.asm["cubin"])
        tools = triton.knobs.nvidia
        assembly = _output(tools.nvdisasm.path, "--print-code", str(cubin))
        usage = _output(tools.cuobjdump.path, "--dump-resource-usage", str(cubin))
    return {**facts, "assembly": assembly, "usage": usage}


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
