"""The backends: everything that differs between kinds of device.

A backend is a folder in this package whose `__init__.py` sets `BACKEND`. Both the coordinator and
the workers import that file, so it may import only the standard library when it loads. The part of
a backend that needs torch is its `Device`, which only the timing worker opens.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from tunecamp.devices.listing import Listing
from tunecamp.devices.profiler import Profiler
from tunecamp.devices.sensors import Sensors, or_none
from tunecamp.errors import InputError
from tunecamp.extensions import extensions
from tunecamp.system import SYSTEM

if TYPE_CHECKING:
    from tunecamp.devices.common.device import Device

Mode: TypeAlias = Literal["graph", "spin", "eager"]
"""A way of timing calls. `tunecamp.devices.common.timers` describes the three."""

NONE_VISIBLE = "" if SYSTEM.keeps_empty_variables else "-1"
"""A list of visible GPUs that hides them all. vLLM keeps Triton on only if the list is empty."""


class NoDevice(Exception):
    """The torch of this stack does not see the device that was asked for."""


@dataclass(frozen=True)
class CompileTarget:
    """The facts about a GPU that are needed to compile for it without having it."""

    backend: str
    arch: int | str
    warp_size: int
    shared_bytes: int
    processors: int


@dataclass(frozen=True)
class Traits:
    """The facts about a kind of device that are known without opening one."""

    real_times: bool = True
    """Whether its times are those of real hardware. The interpreter's are not."""
    refused_dtypes: tuple[str, ...] = ()
    """The dtypes in which it cannot be trusted to compute."""
    most_flops: float = math.inf
    most_bytes: float = math.inf
    """A problem with more arithmetic or larger tensors than these would take it too long."""
    modes: tuple[Mode, ...] = ("graph", "spin", "eager")
    """The timing modes to try, best first. If there is only one, it is always used."""
    grid_limits: tuple[int, ...] = (2**31 - 1,) * 3
    """The largest number of programs along each axis of a launch."""
    options: tuple[str, ...] = ()
    """Compile options that only this backend accepts. Other backends never receive them."""
    targets: Mapping[str, CompileTarget] = field(default_factory=dict)
    """The GPUs that `inspect` can compile for, by the name that `--target` takes."""
    models: Mapping[str, str] = field(default_factory=dict)
    """For each target, a regular expression that finds whole words in the names of its cards."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that workers get if `--device` names this backend, and never get otherwise."""
    hiding_environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that hide its devices from the workers that only compile."""
    fork_environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that keep its devices usable in the children of the fork server."""


class Backend:
    """One kind of device. A subclass sets at least `name`, `traits` and `device_class`."""

    name = "unknown"
    """The name in records. If the backend has compile targets, it is also Triton's name for it."""
    traits = Traits()
    vendor = ""
    """The word with which the names of its cards begin."""
    by_index = False
    """Whether `--device` chooses its devices by index. Otherwise `--device` takes `name`."""
    device_class: str
    """Its subclass of `Device`, as `module:Class`. Only the timing worker imports it."""
    sensors_class: str | None = None
    """Its subclass of `Sensors`, in the same form. The coordinator creates it with a UUID."""
    sensor_library = "the vendor's library"
    """The Python package that the sensors need. It is empty if there is none for this system."""
    profiler: Callable[[], Profiler] | None = None
    """Finds the profiler that `inspect --counters` runs."""

    def is_installed(self) -> bool:
        """Whether the torch of this worker was built for it. It is asked only if `by_index`."""
        return False

    def open(self, index: int) -> Device:
        """Opens a device in the timing worker. Raises NoDevice if there is no such device."""
        return cast("Device", resolve_name(self.device_class)(index))

    def build_driver(self) -> None:
        """Puts the C module of Triton's driver in the disk cache, without opening a device."""

    def build_launcher(self, kernel: Any) -> None:
        """Puts the C stub that launches a compiled kernel in the disk cache."""

    def disassemble(self, kernel: Any) -> tuple[str, str]:
        """Returns the assembly of a compiled kernel, and the text that lists its resources."""
        raise NotImplementedError

    def read_listing(self, assembly: str, usage: str) -> Listing:
        """Parses, in the coordinator, the two texts that `disassemble` returned in a worker."""
        raise NotImplementedError


def backends() -> dict[str, Backend]:
    """Returns every backend by its name."""
    return extensions(__name__, "BACKEND")


def backend_of(name: str) -> Backend:
    """Returns the backend of this name, or one with the default traits of a GPU.

    The default serves records that were made with a backend that is not installed here. It also
    serves a GPU's index, whose vendor is not known until a worker has opened it.
    """
    return backends().get(name) or Backend()


def traits_of(name: str) -> Traits:
    """Returns the traits of the backend that `backend_of` finds."""
    return backend_of(name).traits


def device_names() -> list[str]:
    """Returns the words that `--device` takes besides the index of a GPU."""
    return [name for name, backend in backends().items() if not backend.by_index]


def target_for(card: str) -> str:
    """Returns the compile target of the card of this name, or else the first of its vendor."""
    return known_target(card) or next(iter(_backend_of_card(card).traits.targets))


def known_target(card: str) -> str | None:
    """Returns the compile target of the card of this name, or None if its model is not known."""
    words = re.sub(r"[\W_]+", " ", card)
    for target, pattern in _backend_of_card(card).traits.models.items():
        if re.search(rf"\b({pattern})\b", words, re.IGNORECASE):
            return target
    return None


def _backend_of_card(card: str) -> Backend:
    vendors = {each.vendor: each for each in backends().values() if each.vendor}
    for vendor, backend in vendors.items():
        if card.startswith(vendor):
            return backend
    raise InputError(
        f"'{card}' is not the name of a card, which begins with {' or '.join(vendors)}.",
        'Give the name that its driver reports, as in --card "NVIDIA H200".',
    )


@cache
def foreign_options(name: str) -> frozenset[str]:
    """Returns the compile options of other backends that the named backend does not accept."""
    every = frozenset(option for each in backends().values() for option in each.traits.options)
    return every.difference(traits_of(name).options)


def worker_environment(inherited: Mapping[str, str], device: str) -> dict[str, str]:
    """Returns the environment for the workers of `device`, which is a value of `--device`."""
    reserved = {name for each in backends().values() for name in each.traits.environment}
    kept = {name: value for name, value in inherited.items() if name not in reserved}
    return {**kept, **traits_of(device).environment}


def open_sensors(backend: str, uuid: str) -> Sensors:
    """Opens the sensors of a card. If that fails, the result reports every value as unknown."""
    name = backend_of(backend).sensors_class
    return (name and or_none(lambda: resolve_name(name)(uuid))) or Sensors()
