"""Checks the device, the timer, the noise and the stacks, by measuring a trivial kernel."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tunecamp.adapters import Kernels
from tunecamp.bench import Bench
from tunecamp.campaign.pairing import pairing_faults
from tunecamp.campaign.run import mismatch
from tunecamp.devices import backend_of, interpreter
from tunecamp.errors import InputError
from tunecamp.jobs import Case, Job
from tunecamp.judge.noise import Noise
from tunecamp.judge.stats import row_gain
from tunecamp.progress import Progress
from tunecamp.runners.calibration import COMMON_DTYPES
from tunecamp.runners.launcher import BOOT
from tunecamp.runners.local import LocalRunner, NoDeviceError, RunnerSettings
from tunecamp.runners.machine import LocalMachine
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Rule, Timing
from tunecamp.stack_program import ProgramFailed, ask_stack
from tunecamp.store.state import TUNING_STACK

PROBE = Kernels("probe", "tunecamp_probe", str(Path(BOOT).with_name("probe.py")))
_CONFIG = {"BLOCK": 1024}
_PATIENCE_S = 5.0
_INVENTORY = str(Path(BOOT).with_name("inventory.py"))
_INVENTORY_S = 120.0
_CONTROL_FIELDS = ("problem", "status", "reason", "reps", "samples_us", "donor_samples_us")


@dataclass(frozen=True)
class Check:
    """One line of the diagnosis."""

    name: str
    level: Literal["ok", "warning", "failed"]
    message: str


@dataclass
class Examined:
    """How a stack is started, and those facts about it that only a bug report shows."""

    environment: Mapping[str, str]
    python: str | None = None
    """It is None if the stack's environment could not be built."""
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Diagnosis:
    """All the checks that were made, and the facts that were found about each stack."""

    checks: list[Check] = field(default_factory=list)
    stacks: dict[str, dict[str, Any]] = field(default_factory=dict)
    examined: dict[str, Examined] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return all(check.level != "failed" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "checks": list(map(asdict, self.checks)), "stacks": self.stacks}

    def add(self, name: str, fine: bool, message: str, advice: str = "") -> None:
        """Adds a check. If it is not `fine`, it becomes a warning and includes the advice."""
        text = message if fine else f"{message} {advice}".strip()
        self.checks.append(Check(name, "ok" if fine else "warning", text))


def diagnose(
    diagnosis: Diagnosis,
    stacks: Mapping[str, Stack],
    device: str | None,
    timing: Timing,
    rule: Rule,
    progress: Progress,
) -> None:
    """Checks every stack. If no `device` is named and there is no GPU, it uses the interpreter.

    It adds to `diagnosis` as it goes, so that an error does not lose what was found before it.
    """
    for name, stack in stacks.items():
        _check_packages(diagnosis, name, stack, progress)
    try:
        _examine(diagnosis, stacks, device or "0", timing, rule, progress)
    except NoDeviceError as error:
        if device is not None:
            raise
        diagnosis.add("device", False, error.cause, "Only the demo and --device cpu will run.")
        _examine(diagnosis, stacks, interpreter.BACKEND.name, timing, rule, progress)


def inventory(stack: Examined, function: str) -> Any:
    """Runs a function of `tunecamp.worker.inventory` in the stack, and returns what it prints."""
    program = "import runpy; runpy.run_path(sys.argv[1])[sys.argv[2]]()"
    return ask_stack(
        stack.python or "", stack.environment, program, _INVENTORY, function, timeout_s=_INVENTORY_S
    )


def _check_packages(diagnosis: Diagnosis, name: str, stack: Stack, progress: Progress) -> None:
    examined = diagnosis.examined[name] = Examined(stack.environment())
    try:
        examined.python = stack.interpreter(name, progress)
        installed = examined.details["installed"] = inventory(examined, "installed")
    except (InputError, ProgramFailed) as error:
        # This is no check of its own, because starting such a stack fails with a better message.
        examined.details["installed"] = {"error": str(error)}
        return
    for fault, remedy in pairing_faults(installed):
        diagnosis.add(f"packages {name}", False, fault, remedy)


def _examine(
    diagnosis: Diagnosis,
    stacks: Mapping[str, Stack],
    device: str,
    timing: Timing,
    rule: Rule,
    progress: Progress,
) -> None:
    with LocalMachine(RunnerSettings(PROBE, device, timing, COMMON_DTYPES), progress) as machine:
        machine.start(stacks)
        runners: dict[str, LocalRunner] = {}
        for name, stack in stacks.items():
            with _keeping_logs(machine, diagnosis.examined[name]):
                try:
                    runner = machine.open({name: stack})[name]
                    for other, known in runners.items():
                        if clash := mismatch(known, runner):
                            raise InputError(f"Stacks '{other}' and '{name}' {clash[0]}", clash[1])
                except (InputError, NoDeviceError) as error:
                    if isinstance(error, NoDeviceError) and name == TUNING_STACK:
                        raise
                    diagnosis.checks.append(Check(f"stack {name}", "failed", " ".join(error.args)))
                    continue
                diagnosis.stacks[name] = asdict(runner.identity)
                if not runners and runner.identity.traits.real_times:
                    _check_device(diagnosis, name, runner)
                runners[name] = runner
                _check_stack(diagnosis, name, runner)
                bench = Bench({name: runner}, _PATIENCE_S, progress)
                _check_noise(diagnosis, name, bench, timing.rounds, rule)


@contextmanager
def _keeping_logs(machine: LocalMachine, stack: Examined) -> Iterator[None]:
    """Keeps what the workers that are started in this context print, however the context ends."""
    earlier = machine.logs()
    try:
        yield
    finally:
        new = [text for file, text in machine.logs().items() if text and file not in earlier]
        stack.details["logs"] = list(dict.fromkeys([*stack.details.get("logs", ()), *new]))


def _check_device(diagnosis: Diagnosis, name: str, runner: LocalRunner) -> None:
    identity, instrument = runner.identity, runner.instrument
    rates = []
    if flops := instrument.peak_flops.get("fp16"):
        rates.append(f"{flops / 1e12:.0f} TFLOP/s in fp16")
    if instrument.peak_bytes_per_s:
        rates.append(f"{instrument.peak_bytes_per_s / 1e9:.0f} GB/s")
    measured = f"; measured {' and '.join(rates)}" if rates else ""
    memory = f"{identity.memory_bytes / 2**30:.0f} GiB"
    diagnosis.add("device", True, f"{identity.device} ({identity.arch}), {memory}{measured}.")
    sensed = runner.sense()
    diagnosis.examined[name].details["sensors"] = asdict(sensed)
    package = backend_of(identity.backend).sensor_library
    if sensed.other_processes is None:
        advice = (
            f"With {package}, a card that slows by itself can be told from a busy one."
            if package
            else "No library shows them on this system, so close other programs that use the GPU."
        )
        diagnosis.add("sensors", False, "Other processes on the card cannot be seen.", advice)
    else:
        message = f"{package} sees {sensed.other_processes} other process(es)."
        diagnosis.add("sensors", not sensed.other_processes, message, "Stop them if you can.")


def _check_stack(diagnosis: Diagnosis, name: str, runner: LocalRunner) -> None:
    instrument = runner.instrument
    diagnosis.stacks[name] |= asdict(instrument)
    diagnosis.add(f"stack {name}", True, f"{runner.identity}.")
    refusals = " ".join(f"{mode} failed: {why}." for mode, why in instrument.refused_modes.items())
    diagnosis.add(
        f"timer {name}",
        instrument.mode != "eager" or not runner.identity.traits.real_times,
        f"{instrument.mode} mode, resolution {instrument.resolution_us:.2f} µs. {refusals}".strip(),
        "Kernels shorter than their launch cannot be ranked.",
    )
    for what, cause in instrument.failed_probes.items():
        diagnosis.add(
            f"probe {name}",
            False,
            f"The peak rate for {what} could not be measured: {cause}.",
            "A campaign goes on without it, but cannot check its times against that rate.",
        )


def _check_noise(diagnosis: Diagnosis, name: str, bench: Bench, rounds: int, rule: Rule) -> None:
    """Times a config against itself, to see how large a gain the noise alone can produce."""
    on_gpu = bench.runners[name].identity.traits.real_times
    sizes, controls = ((2**18, 2**26), 20) if on_gpu else ((2**10,), 6)
    jobs = [
        Job("control", "probe", probe_case(size), _CONFIG, _CONFIG, rounds, serial=serial)
        for size in sizes
        for serial in range(controls)
    ]
    rows = bench.measure(name, jobs, f"Controls on '{name}'").values()
    diagnosis.examined[name].details["controls"] = [
        {column: getattr(row, column) for column in _CONTROL_FIELDS} for row in rows
    ]
    if bad := next((row for row in rows if row.status != "ok"), None):
        message = f"A trivial kernel gave {bad.status}: {bad.reason}."
        diagnosis.checks.append(Check(f"noise {name}", "failed", message))
    elif noise := Noise.of([gain for row in rows if (gain := row_gain(row))]):
        diagnosis.stacks[name]["noise"] = asdict(noise)
        diagnosis.add(
            f"noise {name}",
            noise.p95 <= rule.min_gain or not on_gpu,
            f"timed against itself {noise.controls} times, a kernel seemed to gain "
            f"{noise.p50:.3f} (p50), {noise.p90:.3f} (p90) and {noise.p95:.3f} (p95).",
            f"That is above {rule.min_gain}, so confirm will take more rounds or raise the bar.",
        )


def probe_case(size: int) -> Case:
    return Case({"M": size}, "fp16", None, f"M={size}", size, [], 0.0, 4.0 * size, 4 * size)
