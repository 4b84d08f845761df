"""Presents several devices of one model, on one host or on many, as if they were a single one."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

from tunecamp.errors import InputError, MachineError, TunecampError
from tunecamp.jobs import Job, Reading, Result, Sensed
from tunecamp.progress import Progress
from tunecamp.runners.interface import Clock, Runner
from tunecamp.runners.shares import share_out
from tunecamp.runners.stacks import Stack
from tunecamp.store.state import Identity, Instrument

T = TypeVar("T")


class Host(Protocol):
    """A computer that has one or more devices."""

    def open(self, stacks: Mapping[str, Stack]) -> Mapping[str, Mapping[str, Runner]]:
        """Returns a runner for each stack on each device.

        Devices are keyed by a label for messages.
        """


@dataclass(frozen=True)
class FleetDevice:
    """The runner of one stack on one of the devices."""

    label: str
    runner: Runner

    @property
    def card(self) -> str:
        return self.runner.identity.card

    def is_lost(self, error: BaseException) -> bool:
        """Whether the error means that the device can no longer be used.

        A dead device can make a plug-in look faulty, so after such an error the device is tested
        with a reading.
        """
        if not isinstance(error, InputError):
            return isinstance(error, MachineError)
        try:
            self.runner.read()
        except TunecampError:
            return True
        return False


class Fleet:
    """A `Machine` of several devices.

    A device that is lost is left out for the rest of the command.
    """

    def __init__(
        self,
        hosts: Sequence[Host],
        progress: Progress,
        clock: Clock = Clock(),  # noqa: B008
    ) -> None:
        self.clock = clock
        self._hosts = hosts
        self._progress = progress
        self._lost: set[str] = set()
        self._runners: dict[str, FleetRunner] = {}

    def open(self, stacks: Mapping[str, Stack]) -> dict[str, Runner]:
        if new := {name: stack for name, stack in stacks.items() if name not in self._runners}:
            opening = [in_background(partial(host.open, new)) for host in self._hosts]
            devices = {label: own for host in opening for label, own in host.result().items()}
            for name in new:
                members = [FleetDevice(label, runners[name]) for label, runners in devices.items()]
                _check_alike(name, members)
                self._runners[name] = FleetRunner(name, members, self._lost, self._progress)
        return {name: self._runners[name] for name in stacks}


class FleetRunner:
    """One stack on every device. The bench times on all `members`, but one call uses the first."""

    def __init__(
        self, name: str, members: Sequence[FleetDevice], lost: set[str], progress: Progress
    ) -> None:
        """`lost` holds the labels of the lost devices. The runners of all stacks share it."""
        self._name = name
        self._members = members
        self._lost = lost
        self._progress = progress

    @property
    def members(self) -> list[FleetDevice]:
        """The devices that have not been lost."""
        return [member for member in self._members if member.label not in self._lost]

    @property
    def identity(self) -> Identity:
        return self.members[0].runner.identity

    @cached_property
    def instrument(self) -> Instrument:
        (first, ours), *others = self.on_each(lambda member: member.runner.instrument)
        for member, theirs in others:
            if theirs.mode != ours.mode:
                raise InputError(
                    f"Stack '{self._name}' times in {ours.mode} mode on {first.label}, and in "
                    f"{theirs.mode} mode on {member.label}. Such times cannot be compared.",
                    "Set `mode` under [timing] to one that both can use.",
                )
        return ours

    def ask(self, question: str, **arguments: Any) -> Any:
        return self._on_first(lambda runner: runner.ask(question, **arguments))

    def compiled(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Starts each job's compile on the host of the card that is due to run it."""
        shares = share_out(jobs, [member.card for member in self.members])
        started = dict(self.on_each(lambda member: member.runner.compiled(shares[member.card])))

        def finished() -> Iterator[Job]:
            self.on_each(lambda member: list(started[member]))
            yield from jobs

        return finished()

    def vet(self, job: Job) -> Result | None:
        return self._on_first(lambda runner: runner.vet(job))

    # These three never move on to another device, because a guard must not get the readings of
    # another card.
    def run(self, job: Job) -> Result:
        return self.members[0].runner.run(job)

    def read(self) -> Reading:
        return self.members[0].runner.read()

    def sense(self) -> Sensed:
        return self.members[0].runner.sense()

    def renew(self) -> None:
        self.on_each(lambda member: member.runner.renew())

    def on_each(self, action: Callable[[FleetDevice], T]) -> list[tuple[FleetDevice, T]]:
        """Runs the action on all devices at once. A device that is lost gives no result."""
        started = [(member, in_background(partial(action, member))) for member in self.members]
        results = []
        for member, future in started:
            try:
                results.append((member, future.result()))
            except TunecampError as error:
                self.lose_or_raise(member, error)
        return results

    def lose_or_raise(self, member: FleetDevice, error: BaseException) -> None:
        """Drops the member if its device caused the error and another remains, or else raises."""
        if not member.is_lost(error) or self.members == [member]:
            raise error
        self._lost.add(member.label)
        cause = error.cause if isinstance(error, TunecampError) else error
        self._progress.note(f"Lost {member.label}. {cause} The other devices take its jobs.")
        with suppress(TunecampError):
            member.runner.renew()

    def _on_first(self, action: Callable[[Runner], T]) -> T:
        while True:
            member = self.members[0]
            try:
                return action(member.runner)
            except TunecampError as error:
                self.lose_or_raise(member, error)


def cards_of(runner: Runner) -> list[str]:
    """Returns the cards on which a runner can still time."""
    if isinstance(runner, FleetRunner):
        return [member.card for member in runner.members]
    return [runner.identity.card]


def in_background(work: Callable[[], T]) -> Future[T]:
    """Runs the work in a daemon thread. Ctrl-C would have to wait for an executor's threads."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _check_alike(stack: str, members: Sequence[FleetDevice]) -> None:
    """Raises InputError unless the devices are distinct and have the same model and software."""
    labels: dict[str, str] = {}
    for member in members:
        if (twin := labels.setdefault(member.card, member.label)) != member.label:
            raise InputError(
                f"One GPU is both {twin} and {member.label}.",
                "Name each GPU only once. If these are partitions of one card, give them all to "
                "one node, which can tell them apart.",
            )
        if clash := _difference(members[0].runner.identity, member.runner.identity):
            raise InputError(
                f"For stack '{stack}', {members[0].label} and {member.label} {clash[0]}", clash[1]
            )


def _difference(ours: Identity, theirs: Identity) -> tuple[str, str] | None:
    """Returns how two devices differ and what to do about it, or None if they are alike."""
    if (ours.device, ours.arch) != (theirs.device, theirs.arch):
        return (
            f"are different models: {ours.device} and {theirs.device}.",
            "A campaign tunes one model. Choose devices of one, and run another for the rest.",
        )
    if ours.fingerprint != theirs.fingerprint:
        return (
            f"have different software: {ours}, and {theirs}.",
            "Install the same releases on every node, or give the stack `requirements`.",
        )
    if ours.kernels_sha256 != theirs.kernels_sha256:
        return (
            "load different source for the kernels.",
            "Give every node the same revision, or name the kernels by a .py path.",
        )
    return None
