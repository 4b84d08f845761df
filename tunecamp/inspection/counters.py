"""Counts the instructions that one call executes on the GPU, by running it under a profiler."""

import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from tunecamp.compare.environment import ArmEnvironment
from tunecamp.devices import worker_environment
from tunecamp.devices.profiler import Profiler
from tunecamp.errors import CheckError, MachineError
from tunecamp.progress import Progress
from tunecamp.runners.launcher import BOOT
from tunecamp.runners.local import NoDeviceError, RunnerSettings
from tunecamp.runners.machine import DeviceLock
from tunecamp.runners.paired import ArmCall
from tunecamp.runners.reaper import Reaper
from tunecamp.runners.shared import SharedMachine
from tunecamp.settings import Timing
from tunecamp.system import SYSTEM
from tunecamp.worker.messages import Message, problem_to_json

_TIMEOUT_S = 600
_ANSWER = re.compile(r'{"(result|error)')


@contextmanager
def reserved(environment: ArmEnvironment, timing: Timing, device: str, arch: str) -> Iterator[None]:
    """Holds the device's lock, because the profiler's replays would disturb a campaign's timing."""
    settings = RunnerSettings(environment.kernels, device, timing, ())
    with SharedMachine(settings, Progress()) as machine:
        try:
            identity = environment.runner(machine).identity
        except NoDeviceError as error:
            raise MachineError(error.cause, "Run it on a GPU, or leave out --counters.") from error
    if identity.arch != arch:
        raise MachineError(
            f"The GPU is {identity.arch}, and the target is {arch}.",
            "Count on the target itself, or leave out --counters.",
        )
    lock = DeviceLock(identity.card)
    lock.acquire_or_raise(timing.patience_s)
    try:
        yield
    finally:
        lock.release()


def count(
    profiler: Profiler, environment: ArmEnvironment, call: ArmCall, device: str
) -> dict[str, int | None]:
    """Returns the counts of one call, summed over all its kernels, including any of torch's own."""
    trial = {"family": call.family, "problem": problem_to_json(call.case.problem)}
    requests: list[Message] = [
        {"call": "start", "role": "time", "kernels": environment.kernels.request, "device": device},
        {"call": "profile", **trial, "config": dict(call.config)},
    ]
    answers, log, printed = _profiled(profiler, environment, requests)
    profiler_failed, complaint = profiler.failed(log + printed), profiler.complaint(printed + log)
    if len(answers) < len(requests) or "error" in answers[0]:
        errors = [answer["error"] for answer in answers if "error" in answer]
        raise _not_counted(profiler, errors[0] if errors else complaint)
    if "error" in answers[1]:
        # A profiler that cannot start makes the launch fail too.
        if profiler_failed and answers[1]["type"] != "Failure":
            raise _not_counted(profiler, complaint)
        raise CheckError(f"The launch failed: {answers[1]['error']}.", "Correct the config.")
    if not (counts := profiler.counts(log)):
        raise _not_counted(profiler, complaint)
    return counts


def _profiled(
    profiler: Profiler, environment: ArmEnvironment, requests: Sequence[Message]
) -> tuple[list[Message], str, str]:
    """Runs a worker under the profiler. Returns its answers, the log, and all that was printed."""
    python = environment.stack.interpreter(environment.stack_name, Progress())
    env = worker_environment(environment.stack.environment(), requests[0]["device"])
    with closing(Reaper()) as reaper:
        asked, answers = reaper.scratch / "in", reaper.scratch / "out"
        log, printed = reaper.scratch / "log", reaper.scratch / "printed"
        asked.write_text("".join(json.dumps(each) + "\n" for each in requests), encoding="utf-8")
        command = [*profiler.command(log), python, BOOT, str(asked), str(answers)]
        with printed.open("wb") as output:
            process = SYSTEM.start_group(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )
        reaper.watch(process.pid)
        try:
            process.wait(_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise _not_counted(profiler, f"no answer in {_TIMEOUT_S} s") from None
        finally:
            reaper.end(process)
        results = map(json.loads, filter(_ANSWER.match, _text(answers).splitlines()))
        return list(results), _text(log), _text(printed)


def _text(path: Path) -> str:
    """The file's text, which is empty if the process ended before it wrote the file."""
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _not_counted(profiler: Profiler, cause: str) -> MachineError:
    return MachineError(
        f"{profiler.name} counted nothing: {cause.removesuffix('.')}.",
        "Check the GPU with `tunecamp doctor`, or leave out --counters.",
    )
