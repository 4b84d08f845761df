"""Runs several devices of one host. Each has its own timing workers and its own lock.

For each stack, one fork server and one compile pool serve all the devices. torch is therefore
imported once, no more compiles run than there are cores, and each binary is compiled once.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from tunecamp.progress import Progress
from tunecamp.runners.launcher import Launchers
from tunecamp.runners.local import LocalRunner, RunnerSettings
from tunecamp.runners.machine import LocalMachine
from tunecamp.runners.reaper import Reaper
from tunecamp.runners.stacks import Stack


class Labelled(Progress):
    """Passes notes on with the label of the device that they are about."""

    def __init__(self, label: str, progress: Progress) -> None:
        self._label = label
        self._progress = progress

    def note(self, text: str) -> None:
        self._progress.note(f"On {self._label}: {text}")


class LocalHost:
    """The `Host` for the devices of this computer."""

    def __init__(
        self,
        settings: RunnerSettings,
        devices: Sequence[str],
        progress: Progress,
        tag: str = "",
        reaper: Reaper | None = None,
    ) -> None:
        """`tag` distinguishes this host within a cluster.

        It is stored, so it must not be a host name.
        """
        self._devices: dict[str, LocalMachine] = {}
        self._closing = ExitStack()
        launchers = Launchers(devices[0], settings.kernels.adapter.preload, reaper)
        for place, device in enumerate(devices):
            name = device if device.isdigit() else f"{device}-{place}"
            label = f"device {name} of node {tag}" if tag else f"device {name}"
            own = replace(settings, device=device, card_name=f"{name}-{tag}" if tag else name)
            machine = LocalMachine(own, Labelled(label, progress), launchers)
            self._devices[label] = self._closing.enter_context(machine)

    def open(self, stacks: Mapping[str, Stack]) -> dict[str, dict[str, LocalRunner]]:
        opened = {label: device.open(stacks) for label, device in self._devices.items()}
        first, *others = opened.values()
        for runners in others:
            for name, runner in runners.items():
                runner.compile_with(first[name])
        return opened

    def close(self) -> None:
        self._closing.close()
