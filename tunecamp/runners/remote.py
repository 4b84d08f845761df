"""The coordinator's end of a `Node`, which makes the node's devices look like local runners."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tunecamp.errors import TunecampError
from tunecamp.jobs import Job
from tunecamp.progress import Progress
from tunecamp.runners.interface import Runner
from tunecamp.runners.node import Reply, RunnerKey
from tunecamp.runners.stacks import Stack
from tunecamp.store.state import Identity, Instrument


class RemoteHost:
    """The `Host` for one node of a cluster."""

    def __init__(self, tag: str, send: Callable[..., Reply], progress: Progress) -> None:
        """`send` calls `Node.serve`, and raises MachineError if the node has gone."""
        self.tag = tag
        self._send = send
        self._progress = progress

    def call(self, method: str, *arguments: Any) -> Any:
        reply = self._send(method, *arguments)
        for note in reply.notes:
            self._progress.note(note)
        if reply.error is not None:
            raise reply.error
        return reply.value

    def open(self, stacks: Mapping[str, Stack]) -> dict[str, dict[str, Runner]]:
        try:
            identities: dict[RunnerKey, Identity] = self.call("open", dict(stacks))
        except TunecampError as error:
            raise type(error)(f"On node {self.tag}: {error.cause}", error.next_step) from error
        devices: dict[str, dict[str, Runner]] = {}
        for (label, stack), identity in identities.items():
            devices.setdefault(label, {})[stack] = _RemoteRunner(self, (label, stack), identity)
        return devices


class _RemoteRunner:
    def __init__(self, host: RemoteHost, key: RunnerKey, identity: Identity) -> None:
        self.identity = identity
        self._host = host
        self._key = key
        self._instrument: Instrument | None = None

    @property
    def instrument(self) -> Instrument:
        # This is not a cached_property, which in Python 3.11 has one lock for all instances and
        # would make the nodes take turns.
        if self._instrument is None:
            self._instrument = self._host.call("instrument", self._key)
        return self._instrument

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        batch = self._host.call("compile", self._key, list(jobs))
        return (
            jobs[place] for place in iter(lambda: self._host.call("next_compiled", batch), None)
        )

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """Calls any other method of `Runner` on the node."""
        return lambda *args, **kwargs: self._host.call("use", self._key, method, args, kwargs)
