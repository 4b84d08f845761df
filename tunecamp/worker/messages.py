"""The vocabulary that the coordinator and its workers share. Standard library only."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from tunecamp.shapes import Problem, Shape

Message: TypeAlias = dict[str, Any]

Status: TypeAlias = Literal[
    "ok",
    "pruned",
    "compile_error",
    "compile_timeout",
    "out_of_resources",
    "launch_error",
    "launch_timeout",
    "crashed",
    "out_of_memory",
    "wrong_result",
    "capture_failed",
    "implausible",
    "disturbed",
]
Mode: TypeAlias = Literal["graph", "spin", "eager"]
Cache: TypeAlias = Literal["warm", "cold"]
Spacing: TypeAlias = Literal["apart", "back_to_back"]
"""Whether an ordinary kernel runs between repeated calls, so that they cannot overlap."""

TORCH: Mapping[str, str] = {"OPERATOR": "torch"}
"""In a config's place: torch's own operator runs, and not the family's launch."""


class Failure(Exception):
    """A config's expected failure. `fatal` means that the process can no longer be trusted."""

    def __init__(self, status: Status, reason: str, *, fatal: bool = False) -> None:
        super().__init__(reason)
        self.status: Status = status
        self.reason = reason
        self.fatal = fatal


class PluginError(Exception):
    """The plug-in could not be loaded, or broke its side of the interface."""


@contextmanager
def blamed_on(method: str) -> Iterator[None]:
    """Marks what a family's method raises as the plug-in's fault, unless it is the machine's."""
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
    """Equal messages give one object. Families look their plans up by problem in every launch, and
    comparing two equal problems is a large part of its cost."""
    return _problem(tuple(message["shape"].items()), message["dtype"], message["layout"])


@lru_cache(maxsize=4096)
def _problem(sizes: tuple[tuple[str, int], ...], dtype: str, layout: str | None) -> Problem:
    return Problem(Shape(dict(sizes)), dtype, layout)


def one_line(error: BaseException) -> str:
    """An exception's type and message. Compilers put the cause last, so both ends are kept."""
    text = " ".join(str(error).split())
    if isinstance(error, PluginError):
        return f"PluginError: {text}"
    if error.__cause__ is not None and len(text) > 200:
        text = f"{text[:100]} ... {' '.join(str(error.__cause__).split())}"
    if len(text) > 400:
        text = f"{text[:150]} ... {text[-245:]}"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


@dataclass(frozen=True)
class Target:
    """What compiling for a GPU needs to know of it."""

    backend: str
    arch: int | str
    warp_size: int
    shared_bytes: int
    processors: int


TARGETS = {
    "sm_90": Target("cuda", 90, 32, 232_448, 132),
    "gfx942": Target("hip", "gfx942", 64, 65_536, 304),
    "gfx950": Target("hip", "gfx950", 64, 163_840, 256),
    "gfx1101": Target("hip", "gfx1101", 32, 65_536, 30),
}
