"""The tables of kernels under `@triton.autotune`, which have one pin for each of a tuner's keys."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tunecamp.tables.entry import EntryId
from tunecamp.tables.formats import Starts, TableFormat, TableName, path_word

_SUFFIX = ".autotuned.json"


class TritonAutotune(TableFormat):
    """A table lies at `<arch>/<kernel>.autotuned.json`. A key with no pin is left to the tuner."""

    name = "triton-autotune"
    takes_pins = True
    may_miss = True

    def parse_path(self, parts: Sequence[str]) -> TableName | None:
        if len(parts) < 2 or not parts[-1].endswith(_SUFFIX):
            return None
        kernel = parts[-1].removesuffix(_SUFFIX)
        return TableName("/".join(parts[-2:]), self.name, parts[-2], kernel, kernel)

    def path_for(self, name: TableName, arch: str, device: str, triton_version: str | None) -> str:
        return keyed_path(arch, name.family)

    def matches(self, name: TableName, keys: Collection[str]) -> bool:
        return name.format == self.name and "shapes" in keys

    def holds_pins(self, key: str) -> bool:
        return key == "shapes"

    def entry_at(self, key: str) -> EntryId | None:
        return None

    def starts(self, entries: Collection[EntryId], bounds: Sequence[int]) -> Starts:
        return [(1, None)]


def keyed_path(arch: str, family: str) -> str:
    """The path of a family's table."""
    return f"{path_word(arch)}/{path_word(family)}{_SUFFIX}"


FORMAT = TritonAutotune()
