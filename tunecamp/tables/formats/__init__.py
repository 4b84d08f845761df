"""The formats of tables. Each module here that defines `FORMAT` is one format.

The other modules hold what several formats have in common: `aiter` for AITER's two formats, and
`nearest` for those of vLLM and SGLang.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tunecamp.errors import InputError
from tunecamp.extensions import extensions
from tunecamp.tables.entry import EntryId

Starts: TypeAlias = list[tuple[int, EntryId | None]]
"""A look-up rule, as pairs of the lowest M that an entry serves and that entry.

The pairs rise from M = 1, and each entry serves every M below the start of the next pair.
"""
Warnings: TypeAlias = Iterable[tuple[str, EntryId | None]]
"""Messages, each with the top-level key that it concerns if there is one."""

_SIZE = re.compile(r"([A-Za-z]\w*)=([0-9]+)")
_PLAIN_WORD = re.compile(r"[A-Za-z0-9][\w.+-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class TableName:
    """What a table's path says about the table.

    Attributes:
        path: the end of the path, from the library's folder of tables downwards.
        format: the format that the path suggests. The contents may turn out to have another.
        arch: the architecture or the device that the table is for.
        family: a name that is unique among one GPU's tables, and the same on every GPU.
        kernel: `family` without the sizes and options that the file name fixes.
        sizes: the sizes that the file name fixes.
    """

    path: str
    format: str
    arch: str
    family: str
    kernel: str
    sizes: Mapping[str, int] = field(default_factory=dict)
    dtype: str | None = None
    backend: str = "triton"

    @property
    def format_rules(self) -> TableFormat:
        """The format that the path suggests."""
        return table_formats()[self.format]


class Step(NamedTuple):
    """A range of M, from `low` to `high` inclusive, and the entry that serves it.

    `high` is None if the range has no upper end, and `entry` is None if nothing serves it.
    """

    low: int
    high: int | None
    entry: EntryId | None

    def __str__(self) -> str:
        return f"M from {self.low} to {self.high}" if self.high else f"M from {self.low} up"


class TableFormat(ABC):
    """How one library names its tables, and how its loader picks an entry from one.

    A format must define `name` and the four abstract methods. The rest have defaults.
    """

    name: str
    """The name that `Table.format` and manifests use."""
    entry_keys = "one that the library reads"
    """How an error message describes the top-level keys that hold entries."""
    folders: tuple[str, ...] = ()
    """Glob patterns for the subfolders in which the tables of several GPUs lie side by side."""
    shares_paths = False
    """Whether a file at one of this format's paths may hold a table of another format."""
    named_for_device = False
    """Whether paths hold the GPU's own name instead of its architecture."""
    has_version_folders = False
    """Whether a table's folder says which Triton release the table was tuned with."""
    takes_pins = False
    """Whether a campaign can add an entry for one shape. `pin_for` gives that entry."""
    may_miss = False
    """Whether the library works without an entry for a shape, so that a pin may be left out."""
    nearest_m = False
    """Whether the entry with the nearest M is used, with ties going to the earlier entry."""
    routing_families: tuple[str, ...] = ()
    """The families whose keys decide which kernel runs, even without `route_exact_only`."""

    # Paths.

    @abstractmethod
    def parse_path(self, parts: Sequence[str]) -> TableName | None:
        """Reads the end of a path. Returns None if it is not in this format's layout."""

    @abstractmethod
    def path_for(self, name: TableName, arch: str, device: str, triton_version: str | None) -> str:
        """The path at which the library looks for the same table on another GPU."""

    def sibling_path(self, name: TableName, family: str) -> str | None:
        """The path for a new family's table beside `name`, or None for the default layout."""
        return None

    def ignored_paths(self, names: Sequence[TableName]) -> set[str]:
        """The paths among `names` that the loader skips because it prefers another of them."""
        return set()

    def is_for(self, name: TableName, arch: str) -> bool:
        """Whether the library reads this table on the GPU that its other tables call `arch`."""
        return name.arch == arch

    def is_always_table(self, name: TableName) -> bool:
        """Whether a file of this name that has no entries is an error, and not other settings."""
        return True

    def dtypes(self, name: TableName) -> Collection[str] | None:
        """The dtypes for which the loader reads this file, or None if it does for all of them."""
        return None

    # Entries and look-up.

    @abstractmethod
    def entry_at(self, key: str) -> EntryId | None:
        """The entry that a top-level key holds, or None for a section of pins or for metadata."""

    @abstractmethod
    def starts(self, entries: Collection[EntryId], bounds: Sequence[int]) -> Starts:
        """Works out which entry the loader picks for each M, for a shape that has no pin."""

    def matches(self, name: TableName, keys: Collection[str]) -> bool:
        """Whether a file with this name and these top-level keys is a table of this format."""
        return any(map(self.entry_at, keys))

    def holds_pins(self, key: str) -> bool:
        """Whether a top-level key is a section of pins, which are entries for one shape each."""
        return False

    def pin_for(self, key: str, m: int) -> EntryId:
        """The entry that would pin the shape with this key and M, if the format takes pins."""
        return EntryId("shapes", key)

    def bounds(self, kernel: str, metadata: Mapping[str, object]) -> tuple[int, ...]:
        """The bucket bounds that the loader tries. Raises ValueError if the table's are invalid."""
        return ()

    # Pairs of tables, which `tunecamp.tables.pairs` describes.

    def shared_parameters(self, second: Mapping[str, Any]) -> Sequence[str]:
        """The parameters that the loader takes from the first table, given this second entry."""
        return ()

    def following(self, first: Mapping[str, Any]) -> dict[str, Any]:
        """The second table's entry with which both GEMMs use the first's config."""
        return dict(first)

    # Coverage notes. The two reasons are clauses, which end a sentence of the audit.

    def why_unread(self, name: TableName) -> str | None:
        """The reason for which the loader never opens this file, if there is one."""
        return None

    def why_unreachable(self, entry: EntryId, bounds: Sequence[int]) -> str:
        """The reason for which no M reaches this entry."""
        return "other entries serve every M that it would"

    def gap_warning(self, step: Step) -> str | None:
        """A warning if the step's entry serves a suspiciously wide range of M."""
        return None

    def loader_warnings(self, name: TableName, metadata: Collection[str]) -> Warnings:
        """Warnings about folders and top-level keys that the loader fails on or passes over."""
        return ()

    def allows_triton_version(self, kernel: str) -> bool:
        """Whether the loader accepts a top-level `triton_version`."""
        return True


def table_formats() -> Mapping[str, TableFormat]:
    """Every format by its name, including those that other packages offer as entry points."""
    return extensions(__name__, "FORMAT")


def path_word(word: str) -> str:
    """Returns `word` if it is safe as one part of a path, and raises InputError otherwise."""
    if not _PLAIN_WORD.fullmatch(word):
        raise InputError(
            f"{word!r} cannot be part of a table's path.",
            "Use up to 100 letters, digits, '_', '-' and '.', starting with a letter or digit.",
        )
    return word


def sizes_in(text: str) -> dict[str, int]:
    """The `NAME=NUMBER` pairs in a part of a file name."""
    return {size: int(number) for size, number in _SIZE.findall(text)}
