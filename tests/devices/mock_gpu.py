"""A mocked `torch.cuda` and Triton driver, on which the code for GPUs runs with no GPU.

Tensors live on the CPU. Every time is simulated: only a few operations move the clock on.
"""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget

TIMER_US = 2.0
COSTS_US = {"fill_": 1.0, "zero_": 1.0, "mm": 10.0, "_int_mm": 10.0, "copy_": 4.0, "max": 50.0}


class MockGpu(TorchFunctionMode):
    """Within this context, tensors that are meant for the GPU are made on the CPU."""

    def __init__(self, patch, backend):
        super().__init__()
        self.now_us, self.capture, self.calls = 0.0, None, []
        self.cycles_per_us, self.spin_delay_us, self.start_passes = 1000, 0, False
        self.false_spans_us = iter(())
        """The timer's next readings. Where one is None, or none is left, it reads the truth."""
        sizes = {"name": "Mock", "total_memory": 2**30, "L2_cache_size": 2**10}
        self.cards = [SimpleNamespace(uuid=uuid, **sizes) for uuid in ("5678", "1234")]
        self.reserved_bytes = self.allocated_bytes = 0
        hip = backend == "hip"
        patch.setattr(torch.version, "hip", "7.0.1" if hip else None)
        patch.setattr(torch.version, "cuda", None if hip else "12.8")
        patch.setattr(torch.backends.cudnn, "allow_tf32", True)
        self._mock_torch(patch)
        self._mock_triton(patch, GPUTarget(backend, "gfx942" if hip else 90, 64 if hip else 32))

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "cpu"
        if (name := getattr(function, "__name__", "")) in COSTS_US:
            self.calls.append(name)
            self.spend(COSTS_US[name])
        return function(*args, **kwargs)

    def spend(self, time_us):
        self._submit(lambda: setattr(self, "now_us", self.now_us + time_us))

    def _submit(self, work):
        if self.capture is None:
            work()
        else:
            self.capture.append(work)

    def _logged(self, **functions):
        def call(name, *args, **kwargs):
            self.calls.append(name)
            return functions[name](*args, **kwargs)

        return SimpleNamespace(**{name: partial(call, name) for name in functions})

    def _event(self, enable_timing, external=False):
        def record(stream=None):
            assert external or self.capture is None, "only an external event can be captured"
            self._submit(lambda: setattr(event, "at_us", self.now_us))

        def elapsed_time(end):
            false_us = next(self.false_spans_us, None)
            return (end.at_us - event.at_us + TIMER_US if false_us is None else false_us) / 1e3

        event = self._logged(
            record=record,
            query=lambda: self.start_passes,
            synchronize=lambda: None,
            elapsed_time=elapsed_time,
        )
        return event

    def _graph(self):
        nodes = []
        return self._logged(
            capture_begin=lambda: setattr(self, "capture", nodes),
            capture_end=lambda: setattr(self, "capture", None),
            replay=lambda: [node() for node in nodes],
        )

    def _stream(self):
        return self._logged(wait_stream=lambda other: None, synchronize=self._synchronize)

    def _synchronize(self):
        if self.capture is not None:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    def _memory_stats(self):
        now = {"reserved_bytes": self.reserved_bytes, "allocated_bytes": self.allocated_bytes}
        return {name: {"all": {"current": size}} for name, size in now.items()}

    @contextmanager
    def _profile(self):
        yield
        self.calls.append("end of profile")

    def _mock_torch(self, patch):
        functions = self._logged(
            is_available=lambda: True,
            device_count=lambda: 2,
            set_device=lambda index: None,
            get_device_properties=lambda device: self.cards[getattr(device, "index", device)],
            manual_seed=lambda seed: None,
            synchronize=self._synchronize,
            mem_get_info=lambda device: (2**12, 2**30),
            memory_stats_as_nested_dict=self._memory_stats,
            empty_cache=lambda: None,
            current_stream=self._stream,
            set_stream=lambda stream: None,
            _sleep=lambda cycles: self.spend(self.spin_delay_us + cycles / self.cycles_per_us),
            Stream=self._stream,
            Event=self._event,
            CUDAGraph=self._graph,
        )
        for name, function in vars(functions).items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch.cuda.profiler, "profile", self._logged(profile=self._profile).profile)

    def _mock_triton(self, patch, target):
        gpu = self

        class Launcher:
            def __init__(self, source, metadata):
                pass

            def __call__(self, x, y, z, stream, function, time_us):
                gpu.calls.append("launch")
                gpu.spend(time_us)

        limits = {"max_shared_mem": 65_536, "multiprocessor_count": 8}
        driver = SimpleNamespace(
            get_current_target=lambda: target,
            utils=SimpleNamespace(get_device_properties=lambda index: limits),
            launcher_cls=Launcher,
        )
        patch.setattr(triton.runtime, "driver", SimpleNamespace(active=driver))
        # The timing worker replaces these two for good, so they are put back after the test.
        patch.setattr(triton.compiler, "compile", triton.compiler.compile)
        patch.setattr(triton.knobs.compilation, "listener", None)
