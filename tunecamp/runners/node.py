"""The object on each node of a cluster that lets the coordinator use the node's runners.

The guards, the sharing out of jobs and the records all stay with the coordinator, so a node that
dies loses only the jobs that it was running.
"""

import itertools
import queue
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import tunecamp
from tunecamp.errors import TunecampError
from tunecamp.files import writing
from tunecamp.jobs import Job
from tunecamp.progress import Progress
from tunecamp.runners.bundle import SourceBundle
from tunecamp.runners.host import LocalHost
from tunecamp.runners.interface import Runner
from tunecamp.runners.local import RunnerSettings
from tunecamp.runners.reaper import Reaper
from tunecamp.runners.stacks import Stack
from tunecamp.store.state import Identity, Instrument

RunnerKey = tuple[str, str]
"""Identifies a runner on a node by the label of its device and the name of its stack."""


@dataclass(frozen=True)
class Reply:
    """The value or the error of one call to a node, and the node's notes since the last call."""

    value: Any
    error: TunecampError | None
    notes: list[str]


class _Notes(Progress):
    def __init__(self) -> None:
        self._unsent: queue.SimpleQueue[str] = queue.SimpleQueue()

    def note(self, text: str) -> None:
        self._unsent.put(text)

    def drain(self) -> Iterator[str]:
        with suppress(queue.Empty):
            while True:
                yield self._unsent.get_nowait()


class Node:
    """The Ray actor of one node. Calls for different devices arrive on different threads."""

    def __init__(self) -> None:
        self._notes = _Notes()
        self._closing = ExitStack()
        self._runners: dict[RunnerKey, Runner] = {}
        self._compiling: dict[int, Iterator[int]] = {}
        self._batches = itertools.count()

    def serve(self, method: str, *arguments: Any) -> Reply:
        """Calls a method.

        An expected error is returned as data, so it keeps its type and exit code.
        """
        value = failure = None
        try:
            value = getattr(self, method)(*arguments)
        except TunecampError as error:
            failure = error
        return Reply(value, failure, list(self._notes.drain()))

    def version(self) -> str:
        return tunecamp.__version__

    def start(
        self, settings: RunnerSettings, bundle: SourceBundle, devices: Sequence[str], tag: str
    ) -> None:
        # A Ray worker whose driver has died kills its own children first, so the reaper must be a
        # grandchild.
        # The reaper also removes the unpacked source, however this process ends.
        reaper = Reaper(grandchild=True)
        self._closing.callback(reaper.close)
        with writing(reaper.scratch):
            settings = replace(settings, kernels=bundle.unpack(reaper.scratch))
        self._host = LocalHost(settings, devices, self._notes, tag, reaper)
        self._closing.callback(self._host.close)

    def open(self, stacks: Mapping[str, Stack]) -> dict[RunnerKey, Identity]:
        opened = self._host.open(stacks)
        runners = {(label, name): opened[label][name] for label in opened for name in stacks}
        self._runners |= runners
        return {key: runner.identity for key, runner in runners.items()}

    def instrument(self, key: RunnerKey) -> Instrument:
        return self._runners[key].instrument

    def use(
        self, key: RunnerKey, method: str, arguments: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        return getattr(self._runners[key], method)(*arguments, **named)

    def compile(self, key: RunnerKey, jobs: Sequence[Job]) -> int:
        """Starts compiling for a batch of jobs, and returns the number of the batch."""
        places, batch = {id(job): place for place, job in enumerate(jobs)}, next(self._batches)
        self._compiling[batch] = (places[id(job)] for job in self._runners[key].compiled(jobs))
        return batch

    def next_compiled(self, batch: int) -> int | None:
        """Returns the index of the next job that has been compiled, or None after the last one."""
        if (place := next(self._compiling[batch], None)) is None:
            del self._compiling[batch]
        return place

    def close(self) -> None:
        self._closing.close()
