"""The form of the data in a capture and in its tables' manifest, by which damage is found early.

The data itself stays as it was parsed. These classes are built only to check it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tunecamp.codec import require
from tunecamp.devices import CompileTarget
from tunecamp.shapes import Shape
from tunecamp.shapes.listed import Listed


@dataclass
class _KeyParts:
    values: dict[str, Any]
    dtypes: dict[str, str]


@dataclass
class _View:
    storage: int
    dtype: str
    shape: list[int]
    stride: list[int]
    offset: int

    def __post_init__(self) -> None:
        require(len(self.shape) == len(self.stride), "stride", "must be as long as 'shape'")


@dataclass
class _Arguments:
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, _View] = field(default_factory=dict)


@dataclass
class _Storage:
    file: str
    bytes: int


@dataclass
class _Trial:
    config: dict[str, Any]
    grid: list[int]


@dataclass
class CallForm:
    """The form of a `CapturedCall`."""

    kernel: str
    table: str
    source: str
    key: str
    key_parts: _KeyParts
    size_bytes: int
    problem: str
    root: str
    arguments: _Arguments
    storages: list[_Storage]
    configs_hash: str
    listed: list[_Trial]
    widened: list[_Trial]

    def __post_init__(self) -> None:
        known = range(len(self.storages))
        complete = all(view.storage in known for view in self.arguments.tensors.values())
        require(complete, "storages", "must hold the storage of every tensor")


@dataclass
class _Card:
    name: str
    target: CompileTarget
    properties: dict[str, Any]


@dataclass
class _Launch:
    id: str
    kernel: str
    source: str
    key: str | None
    problem: str
    root: str = ""
    arguments: _Arguments | None = None
    storage_bytes: list[int] = field(default_factory=list)


@dataclass
class _Operator:
    op: str | None
    shape: dict[str, int]
    dtype: str | None
    layout: str | None
    count: int
    label: str | None

    def __post_init__(self) -> None:
        try:
            Listed(**{**vars(self), "shape": Shape(self.shape)}).to_json()
        except (ValueError, KeyError, TypeError) as error:
            require(False, "shape", f"is not valid: {error}")


@dataclass
class LogForm:
    """The form of a `ProcessLog`."""

    card: _Card | None
    counts: dict[str, int]
    launches: list[_Launch]
    shapes: list[_Operator]


@dataclass
class _Key(_KeyParts):
    calls: int


@dataclass
class _Kernel:
    kernel: str
    source: str
    keys: dict[str, _Key]
    configs_hashes: list[str] = field(default_factory=list)


@dataclass
class LibraryForm:
    """The form of what `CaptureFolder.for_manifest` returns."""

    card: _Card | None
    kernels: dict[str, _Kernel]
    launches: list[_Launch]
