"""The worker role that compiles a launch for any target and disassembles it, without a GPU."""

from contextlib import ExitStack

import torch

from tunecamp.devices import backend_of
from tunecamp.worker import identity, plugin
from tunecamp.worker.configs import restored
from tunecamp.worker.describer import Describer
from tunecamp.worker.messages import TARGETS, Message, one_line, problem_from_json
from tunecamp.worker.standin import Launch, replay, standing_in


class Inspector(Describer):
    """Answers the requests of `tunecamp inspect` for one target."""

    def __init__(self, kernels: Message, target: str, device: str | None = None) -> None:
        """`device` is the name of a card with that target, if a campaign is planned for one."""
        self._name, self._target, self._device = target, TARGETS[target], device or target
        # The context is never left, because families also query the device when they describe a
        # problem.
        self._standing_in = ExitStack()
        self._standing_in.enter_context(standing_in(self._target))
        self.plugin = plugin.load(**kernels)

    def identify(self) -> Message:
        absent = {"device": self._device, "arch": self._name, "backend": self._target.backend}
        return {**identity.software(), **absent}

    def disassemble(self, family: str, problem: Message, config: Message) -> Message:
        """Returns the `launches` of one call in order, or the `failure` of their compile."""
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
        return {"launches": [self._described(launch) for launch in launches]}

    def _described(self, launch: Launch) -> Message:
        metadata = launch.kernel.metadata
        assembly, usage = backend_of(self._target.backend).disassemble(launch.kernel)
        facts = {
            "name": metadata.name,
            "warps": metadata.num_warps,
            "shared_bytes": metadata.shared,
        }
        return {"grid": launch.grid, **facts, "assembly": assembly, "usage": usage}
