"""The worker role that owns the device, and runs everything that is measured on it."""

from tunecamp.jobs import Cache, Mode
from tunecamp.worker import identity, plugin
from tunecamp.worker.check import Expectation
from tunecamp.worker.configs import restored
from tunecamp.worker.describer import Describer
from tunecamp.worker.messages import Message, job_from_json, problem_from_json, result_to_json
from tunecamp.worker.phase import Announcer
from tunecamp.worker.sampling import Separator, Stopwatch
from tunecamp.worker.stepwise import StepwiseComparer


class TimingWorker(Describer):
    """Each public method is a request that the coordinator can make, with JSON data in and out."""

    def __init__(self, announce: Announcer, kernels: Message, device: str) -> None:
        self._announce = announce
        self._backend, self._device = identity.open_device(device)
        self.plugin = plugin.load(**kernels)

    def identify(self) -> Message:
        return {**identity.software(), "backend": self._backend.name, **self._device.identify()}

    def resolution(self, mode: Mode) -> float:
        """Measures the resolution of the timer. It raises if this stack cannot time in `mode`."""
        return self._device.resolution_us(mode)

    def separator_time(self, mode: Mode) -> float | None:
        return self._device.separator_us(mode)

    def peak_flops(self, dtype: str) -> float | None:
        return self._device.peak_flops(dtype)

    def peak_bytes_per_s(self) -> float | None:
        return self._device.peak_bytes_per_s()

    def reading(self) -> float:
        return self._device.reference_us()

    def prepare(
        self, mode: Mode, resolution_us: float, separator_us: float | None, cache: Cache
    ) -> None:
        """Sets how later jobs are timed. Without `separator_us`, calls run back to back."""
        device, span = self._device, self._device.spans[mode]
        between = None if separator_us is None else Separator(device.separator(), separator_us)
        stopwatch = Stopwatch(span, resolution_us, cache, device.l2_bytes(), device, between)
        self._comparer = StepwiseComparer(
            self.plugin.families, device, self._backend.name, stopwatch, self._announce
        )

    def measure(self, job: Message, expected_us: dict[str, float | None]) -> Message:
        return result_to_json(self._comparer.measure(job_from_json(job), expected_us))

    def hold(self, slot: str, job: Message) -> Message:
        return result_to_json(self._comparer.hold(slot, job_from_json(job)))

    def sample(self, slot: str) -> Message:
        return result_to_json(self._comparer.sample(slot))

    def release(self, slot: str) -> Message:
        return result_to_json(self._comparer.release(slot))

    def profile(self, family: str, problem: Message, config: Message) -> None:
        """Makes two calls, and marks only the second for the profiler that is attached.

        The first call compiles the kernels, and must give the right result.
        """
        subject, parsed = self.plugin.families[family], problem_from_json(problem)
        device, backend = self._device, self._backend.name
        device.seed(0)
        with device.for_references():
            expectation = Expectation(subject, parsed, device.torch_device, 0)
        checked, profiled = expectation.tensors(), expectation.tensors()
        subject.launch(parsed, checked, restored(subject, config, backend))
        subject.collect_results(parsed, checked)
        expectation.verify(checked)
        with device.profiled():
            subject.launch(parsed, profiled, restored(subject, config, backend))
            device.synchronize()
