"""The messages between the coordinator and its workers, and the errors that workers report.

The JSON form of a problem, a job and a result is defined here and nowhere else. Both sides import
this module, so it must not import torch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from tunecamp.devices import CompileTarget, backends
from tunecamp.jobs import Case, Job, Result, Samples, Status, shared_problem
from tunecamp.shapes import Problem

Message: TypeAlias = dict[str, Any]

PRELOAD_VARIABLE = "TUNECAMP_PRELOAD"
"""The environment variable that names further modules for the fork server to import."""
STILL_RUNNING = 256
"""The fork server's answer if a killed worker has not ended in time. It is no exit code."""

TARGETS: dict[str, CompileTarget] = {
    name: target for each in backends().values() for name, target in each.traits.targets.items()
}
"""The GPUs of every backend that kernels can be compiled for without having the GPU."""


class Failure(Exception):
    """An expected failure of a config. `fatal` means that the process can no longer be trusted."""

    def __init__(self, status: Status, reason: str, *, fatal: bool = False) -> None:
        super().__init__(reason)
        self.status: Status = status
        self.reason = reason
        self.fatal = fatal

    def result(self, culprit: str = "config") -> Result:
        """Returns the result of a job in which the arm `culprit` failed in this way."""
        arm: Literal["config", "donor"] = "donor" if culprit == "donor" else "config"
        return Result(self.status, self.reason, arm, fatal=self.fatal)


class PluginError(Exception):
    """The plug-in could not be loaded, or it does not follow the interface of `Family`."""


@contextmanager
def blamed_on(method: str) -> Iterator[None]:
    """Turns an error in a family's method into a PluginError, unless the machine is at fault."""
    try:
        yield
    except Exception as error:
        lacks_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
        if lacks_memory or type(error) in (OSError, PermissionError, PluginError):
            raise
        raise PluginError(f"`{method}` raised {one_line(error)}") from error


def problem_to_json(problem: Problem) -> Message:
    return {"shape": dict(problem.shape), "dtype": problem.dtype, "layout": problem.layout}


def problem_from_json(message: Message) -> Problem:
    return shared_problem(tuple(message["shape"].items()), message["dtype"], message["layout"])


def job_to_json(job: Job) -> Message:
    donor = None if job.donor is None else dict(job.donor)
    return {**_fields(job), "case": _fields(job.case), "config": dict(job.config), "donor": donor}


def job_from_json(message: Message) -> Job:
    return Job(**{**message, "case": Case(**message["case"])})


def result_to_json(result: Result) -> Message:
    arms = {"config": result.config, "donor": result.donor}
    return {**_fields(result), **{arm: each and _fields(each) for arm, each in arms.items()}}


def result_from_json(message: Message) -> Result:
    arms = {arm: message[arm] and Samples(**message[arm]) for arm in ("config", "donor")}
    return Result(**{**message, **arms})


def _fields(value: Any) -> Message:
    """Returns the fields of a dataclass. `asdict` would be slow, because it copies them deeply."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def one_line(error: BaseException) -> str:
    """Returns the type and message of an exception on one line.

    A long message is shortened in the middle, because compilers put the cause at the end.
    """
    text = " ".join(str(error).split())
    if isinstance(error, PluginError):
        return f"PluginError: {text}"
    if error.__cause__ is not None and len(text) > 200:
        text = f"{text[:100]} ... {' '.join(str(error.__cause__).split())}"
    if len(text) > 400:
        text = f"{text[:150]} ... {text[-245:]}"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
