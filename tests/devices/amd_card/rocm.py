"""Makes this process's torch look like a ROCm build that drives the stand-in card."""

import collections
import ctypes
import json
import os
import random
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from triton.backends.amd.driver import HIPLauncher

from devices.amd_card import VARIABLE, Card
from devices.amd_card.interpreting import interpret
from devices.mock_gpu import MockGpu

Model = collections.namedtuple("Model", "name elf_machine warp_size processors spin_megahertz")
MODELS = {
    "gfx1101": Model("AMD Radeon RX 7800 XT", 0x46, 32, 30, 100),
    "gfx942": Model("AMD Instinct MI300X", 0x4C, 64, 304, 2100),
}
FLOPS_PER_US, BYTES_PER_US = 5e7, 5e5
RESET_US = 2e6
"""Windows resets a GPU that does not answer for this long."""
LARGE = 2**22
"""Only probes use tensors with this many elements, and they never look at the results."""
READ_BACK_US = 300.0
COSINES_PER_READING = 8


def install():
    card = Card(**json.loads(os.environ[VARIABLE]))
    model, (major, minor, patch) = MODELS[card.arch], card.hip
    library = ctypes.CDLL(str(card.library))  # Triton finds it loaded, as it finds torch's.
    sizes = model.elf_machine, model.warp_size, model.processors
    library.stand_in_for(card.arch.encode(), *sizes, major * 10**7 + minor * 10**5 + patch)
    StandIn(card, model)


class StandIn(MockGpu):
    def __init__(self, card, model):
        super().__init__(SimpleNamespace(setattr=setattr), "hip")
        self.card, self.speed, self.mode = card, 1.0, 0
        self.calls, self.cycles_per_us = collections.deque(maxlen=1), model.spin_megahertz
        properties = {"total_memory": 2**34, "L2_cache_size": 2**22, "uuid": "30" * 16}
        self.cards = [SimpleNamespace(name=f"{model.name} (simulated)", **properties)]
        self.false_spans_us = self._false_spans_us()
        torch._C._cuda_getCurrentRawStream = lambda device: 0
        vars(torch.cuda).update(
            is_available=self._is_visible,
            device_count=lambda: int(self._is_visible()),
            current_device=lambda: 0,
            set_device=self._open,
            mem_get_info=lambda device: (4 * LARGE, 2**34),
        )

    def _is_visible(self):
        return os.environ.get("HIP_VISIBLE_DEVICES", "0") == "0"

    def _open(self, index):
        torch.set_num_threads(1)
        self.chance = random.Random(self._count("processes"))
        time.perf_counter = lambda: self.now_us / 1e6
        self.__enter__()

    def _count(self, what):
        """Counts an event across all the workers, and returns how many there have been."""
        with Path(self.card.folder, what).open("ab") as tally:
            tally.write(b".")
            return tally.tell()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in self.card.crashes:
            ctypes.string_at(0)
        if name.startswith("conv") and self.card.miopen_fails and torch.backends.cudnn.enabled:
            raise RuntimeError("miopenStatusUnknownError")
        if name == "rand" and args[0] == 2**25:
            return torch.empty(args[0])
        if name in ("mm", "_int_mm", "copy_", "cos_") and args[0].numel() >= LARGE:
            self.spend(self._probe_us(name, args[0]))
            return args[0]
        if name in ("equal", "item", "tolist"):
            self.now_us += READ_BACK_US
        args = ["cpu" if getattr(arg, "type", None) == "cuda" else arg for arg in args]
        return super().__torch_function__(function, types, args, kwargs)

    def _probe_us(self, name, tensor):
        if name == "cos_":  # The reference workload is two of these.
            modes_ms, period = self.card.idle_modes_ms, self.card.readings_per_mode
            self.mode = self._count("cosines") // (COSINES_PER_READING * period) % len(modes_ms)
            return modes_ms[self.mode] * 1e3 / 2
        if name == "copy_":
            return 2 * tensor.nbytes / BYTES_PER_US
        return 2 * len(tensor) ** 3 / FLOPS_PER_US

    def spend(self, time_us):
        def run():
            if time_us >= RESET_US:
                raise RuntimeError("HIP error: the GPU was reset")
            self.now_us += time_us * self.speed

        self._submit(run)

    def _false_spans_us(self):
        while True:
            false = self.chance.random() < self.card.false_spans
            yield self.chance.choice([0.0, self.chance.uniform(-2, 2)]) if false else None

    def _event(self, enable_timing, external=False):
        if external:
            raise RuntimeError("External events are disallowed in rocm")
        return super()._event(enable_timing)

    def _graph(self):
        graph = super()._graph()
        replay, own_speed = graph.replay, self.chance.lognormvariate(0, self.card.graph_noise)

        def noisy_replay():
            modes_ms, began_us = self.card.idle_modes_ms, self.now_us
            self.speed = own_speed * modes_ms[self.mode] / modes_ms[0]
            self.speed *= self.chance.lognormvariate(0, self.card.graph_noise / 2)
            replay()
            self.speed = 1.0
            if self.now_us - began_us >= RESET_US:
                raise RuntimeError("HIP error: the GPU was reset")

        graph.replay = noisy_replay
        return graph

    def _mock_triton(self, patch, target):
        """Triton's launcher runs as it is, and each launch is then interpreted and given a time."""
        real_init, real_call = HIPLauncher.__init__, HIPLauncher.__call__

        def init(launcher, source, metadata):
            real_init(launcher, source, metadata)
            launcher.kernel = source.fn
            launcher.time_us = 10 + 80 / metadata.num_warps

        def call(launcher, *args):
            real_call(launcher, *args)
            names = launcher.kernel.arg_names
            own = args[-len(names) :]
            interpret(launcher.kernel, args[:3], own)
            # A test's kernel may state its own time, so that the test knows the truth.
            self.spend(dict(zip(names, own, strict=True)).get("simulated_us", launcher.time_us))

        HIPLauncher.__init__, HIPLauncher.__call__ = init, call
