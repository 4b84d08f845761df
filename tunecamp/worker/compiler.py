"""The worker role that compiles kernels into Triton's disk cache, without opening a GPU."""

from contextlib import suppress
from functools import lru_cache

import torch

from tunecamp.devices import CompileTarget, backend_of
from tunecamp.family import Tensors, Unsupported
from tunecamp.shapes import Problem
from tunecamp.worker import plugin
from tunecamp.worker.configs import restored
from tunecamp.worker.messages import Message, one_line, problem_from_json
from tunecamp.worker.standin import Launch, replay, standing_in


class Compiler:
    """Answers the requests of the compile pool for one target."""

    def __init__(self, kernels: Message, target: Message) -> None:
        torch.set_num_threads(1)
        self._target = CompileTarget(**target)
        self._backend = backend_of(self._target.backend)
        with standing_in(self._target):
            self.plugin = plugin.load(**kernels)
        self._inputs = lru_cache(maxsize=64)(self._make_inputs)

    def warm_up(self, family: str, problem: Message) -> None:
        """Builds the inputs of a problem before any config is compiled for it.

        The first arithmetic on meta tensors imports much of torch, and that time must not count
        against the deadline of a compile.
        """
        with suppress(Exception), standing_in(self._target):
            self._inputs(family, problem_from_json(problem))

    def plan(self, family: str, problem: Message, config: Message) -> Message:
        """Names the binaries that a launch needs, or says why the launch must not be made.

        `binaries` is empty if the launch cannot be replayed. The timing worker then compiles it.
        """
        try:
            launches = self._replay(family, problem, config, compile=False)
        except Unsupported as error:
            return {"status": "pruned", "reason": str(error)}
        except Exception:
            return {"status": "ok", "binaries": []}
        for launch in launches:
            if reason := self._beyond_grid_limits(launch):
                return {"status": "pruned", "reason": reason}
        return {"status": "ok", "binaries": [launch.binary for launch in launches]}

    def compile(self, family: str, problem: Message, config: Message) -> Message:
        """Compiles every binary of a launch, and checks that each fits in shared memory."""
        try:
            launches = self._replay(family, problem, config, compile=True)
        except MemoryError as error:
            return {"status": "out_of_memory", "reason": one_line(error)}
        except OSError:
            raise  # A full disk is not the config's fault.
        except Exception as error:
            return {"status": "compile_error", "reason": one_line(error)}
        for launch in launches:
            shared, limit = launch.kernel.metadata.shared, self._target.shared_bytes
            if shared > limit:
                reason = f"needs {shared} bytes of shared memory, and the device has {limit}"
                return {"status": "out_of_resources", "reason": reason}
            with suppress(Exception), standing_in(self._target):
                self._backend.build_launcher(launch.kernel)
        return {"status": "ok"}

    def _make_inputs(self, family: str, problem: Problem) -> Tensors:
        return self.plugin.families[family].inputs(problem, torch.device("meta"))

    def _replay(self, name: str, message: Message, config: Message, compile: bool) -> list[Launch]:
        family, problem = self.plugin.families[name], problem_from_json(message)
        launchable = restored(family, config, self._target.backend)
        return replay(
            lambda: family.launch(problem, dict(self._inputs(name, problem)), launchable),
            self._target,
            compile=compile,
        )

    def _beyond_grid_limits(self, launch: Launch) -> str | None:
        limits = self._backend.traits.grid_limits
        for axis, (size, limit) in enumerate(zip(launch.grid, limits, strict=False)):
            if size > limit:
                return f"grid axis {axis} has {size} programs, and the limit is {limit}"
        return None
