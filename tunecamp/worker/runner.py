"""The timing role: owns the device, and answers the coordinator's questions about it."""

from __future__ import annotations

from functools import cached_property

from tunecamp.worker import calibration, identity, plugin
from tunecamp.worker.describer import Describer
from tunecamp.worker.holding import Holder
from tunecamp.worker.messages import Cache, Message, Mode, problem_from_json
from tunecamp.worker.phase import Announcer
from tunecamp.worker.profiling import launch_for_profiler
from tunecamp.worker.sampling import Separator, Stopwatch
from tunecamp.worker.timers import SPANS, HostSpan, Span, separator


class Runner(Describer):
    def __init__(self, announce: Announcer, kernels: Message, device: str) -> None:
        self._announce = announce
        self._device = identity.open_device(device)
        self.plugin = plugin.load(**kernels)

    def identify(self) -> Message:
        return identity.identify(self._device)

    def resolution(self, mode: Mode) -> float:
        """Raises if this stack cannot time in `mode`."""
        return calibration.resolution_us(self._span(mode), self._device)

    def separator_time(self, mode: Mode) -> float | None:
        """None under the interpreter, where a call has ended when it returns."""
        if self._device.type == "cpu":
            return None
        return calibration.separator_us(self._span(mode), self._device)

    def ceilings(self, dtypes: list[str]) -> Message:
        if self._device.type == "cpu":
            return {"flops": {}, "bytes_per_s": None}
        flops = {dtype: calibration.peak_flops(dtype, self._device) for dtype in dtypes}
        return {
            "flops": {dtype: rate for dtype, rate in flops.items() if rate},
            "bytes_per_s": calibration.peak_bytes_per_s(self._device),
        }

    def reading(self) -> float:
        return self._workload.read_us()

    def prepare(
        self,
        mode: Mode,
        resolution_us: float,
        separator_us: float | None,
        cache: Cache,
        backend: str,
    ) -> None:
        """Must come before `measure`. Without `separator_us`, nothing runs between the calls."""
        device, span = self._device, self._span(mode)
        between = None if separator_us is None else Separator(separator(device), separator_us)
        l2_bytes = identity.l2_bytes(device)
        stopwatch = Stopwatch(span, resolution_us, cache, l2_bytes, device, between)
        families = self.plugin.families
        self._comparer = Holder(families, self._device, backend, stopwatch, self._announce)

    def measure(self, job: Message) -> Message:
        return self._comparer.measure(job)

    def hold(self, slot: str, job: Message) -> Message:
        return self._comparer.hold(slot, job)

    def sample(self, slot: str) -> Message:
        return self._comparer.sample(slot)

    def release(self, slot: str) -> Message:
        return self._comparer.release(slot)

    def profile(self, family: str, problem: Message, config: Message) -> None:
        subject = self.plugin.families[family]
        launch_for_profiler(subject, problem_from_json(problem), config, self._device)

    @cached_property
    def _workload(self) -> calibration.ReferenceWorkload:
        return calibration.ReferenceWorkload(self._device)

    def _span(self, mode: Mode) -> type[Span]:
        if self._device.type != "cpu":
            return SPANS[mode]
        if mode != "eager":
            raise RuntimeError("the CPU has no device graphs")
        return HostSpan
