"""Adapters, each of which connects tunecamp to one library of kernels.

A campaign file chooses an adapter with a prefix, as in `kernels = "aiter:PATH"`. Kernels with no
prefix belong to the plain adapter. Each folder in this package is one adapter, which it offers as
`ADAPTER`; docs/extending.md shows how to add one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import tunecamp
from tunecamp.errors import InputError
from tunecamp.extensions import extensions
from tunecamp.jobs import Case
from tunecamp.tables import TableSet, git
from tunecamp.tables.output import Emitted

PLAIN = "plain"

StackCommand: TypeAlias = Callable[[], tuple[str, Mapping[str, str]]]
"""Gives the interpreter and the environment variables of the stack that tunes."""


class Sources(NamedTuple):
    """Where a library's code lies, for asking git about it."""

    entry: Path
    """A file that every revision of the kernels has."""
    folder: Path | None
    """The folder that holds all the code that runs. None stands for the whole repository."""
    pattern: str
    """A git pathspec, from the entry's folder, of the files in which an edit counts."""


class ServedModel(NamedTuple):
    """A model's folder or config, and the tensor- and expert-parallel sizes it is served with."""

    path: Path
    tp: int
    ep: int


class Adapter(ABC):
    """What tunecamp needs to know of a library. Only `name` and `locate` are required."""

    name: str
    """The prefix in a campaign file. Records also call the library's kernels by it."""
    title: str = ""
    """The library's name in reports."""
    options_type: type | None = None
    """The dataclass of the campaign file's `[options]`, if the adapter needs any."""
    preload: tuple[str, ...] = ()
    """Modules that the library is slow to import, and that a stack may import once for all its
    workers. Importing them must not touch the GPU."""
    supplies_tables = False
    """Whether the tables to beat, and their names, come from `Family.current_tables`. A donor that
    the campaign names then only suggests configs."""
    hashed_data: str = ""
    """What the kernels' hash covers beside their source, if anything, as a phrase in the plural."""

    @abstractmethod
    def locate(self, given: str, folder: Path) -> Kernels:
        """Finds the kernels without importing them. Raises InputError if they are not there.

        `given` is the text after the prefix. A path in it is relative to `folder`.
        """

    def locate_in(self, folder: Path) -> Kernels:
        """Finds the kernels for an audit, which was given a folder that holds their source."""
        return self.locate(str(folder), Path())

    def configure(self, kernels: Kernels, options: Any) -> Kernels:
        """Checks an instance of `options_type`, and returns the kernels with their `options`."""
        return kernels

    def campaign_for(self, model: ServedModel) -> tuple[str, str]:
        """The `kernels` of a campaign that tunes for a model, and the tables that end its file."""
        raise NotImplementedError

    def detect(self, donor: Path) -> Path | None:
        """The checkout of this library that holds the donor's tables, which `init` then names."""
        return None

    def serves(self, family: str) -> bool:
        """Whether the adapter has a family for the library's table of this name."""
        return True

    def sources(self, kernels: Kernels) -> Sources | None:
        """Where the kernels' code lies, or None if they have no revisions."""
        return None

    def arch(self, arch: str) -> str:
        """The name under which the library looks for the tables of an architecture."""
        return arch

    def lay_out(self, kernels: Kernels, tables: TableSet) -> TableSet:
        """The same tables under the paths from which the library reads them."""
        return tables

    def read_back(self, kernels: Kernels, folder: Path, arch: str, stack: StackCommand) -> int:
        """Asks the library's own loader for each entry of the tables that were emitted to `folder`.

        Returns how many entries it checked, and raises CheckError if the loader gives others.
        """
        return 0

    def manifest_data(self, kernels: Kernels) -> dict[str, Any]:
        """What the library's loader needs beside the tables, for the manifest's `library` field.

        It is also kept in the records, so it must hold nothing private.
        """
        return {}

    def same_source(self, measured: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
        """Whether two results of `manifest_data` show that only the `hashed_data` can differ."""
        return False

    def deploy(self, folder: Path, target: Path, stack: StackCommand) -> list[str]:
        """Copies the tables in `folder` to `target`, in a form that the library can be pointed at.

        Returns the lines that tell the user how to do that.
        """
        return []

    def describe(self, cases: Sequence[Case]) -> list[str]:
        """What the report must say about a call of these cases, beyond the names of the tables."""
        return []

    def destinations(self, emitted: Emitted) -> dict[str, str]:
        """The paths of the tables that a pull request adds, each with the folder to put it in."""
        return {}

    def recognises(self, donor: TableSet) -> bool:
        """Whether these tables come from this library, whichever kernels were tuned."""
        return False

    def notes(self, donor: TableSet, arch: str) -> list[str]:
        """The edits that the library needs, beside the tables, to support a new architecture."""
        return []


@dataclass(frozen=True)
class Kernels:
    """The source that workers load. Every stack gets the same files."""

    name: str
    """What records call the kernels: the adapter's name, a module's name or a file's name."""
    module: str
    path: str | None
    """The module's top file. It is None if only the stacks themselves have the module."""
    checkout: str | None = None
    """The library's folder, if the module only wraps it. Workers then call the module's function
    `adapt(checkout)`, which returns the families and the library's files that they run."""
    adapter_name: str = PLAIN
    options: Mapping[str, Any] | None = field(default=None, hash=False)
    """JSON data. If it is set, workers get the families from the module's `families(options)`."""

    @staticmethod
    def locate(given: str, folder: Path) -> Kernels:
        """Finds the kernels that a campaign file names. Paths are relative to `folder`."""
        adapter, rest = split_prefix(given)
        return adapter.locate(rest, folder)

    @property
    def adapter(self) -> Adapter:
        return adapter_named(self.adapter_name)

    @property
    def request(self) -> dict[str, Any]:
        """The arguments with which a worker calls `tunecamp.worker.plugin.load`."""
        return {name: getattr(self, name) for name in ("module", "path", "checkout", "options")}

    def revision(self) -> str | None:
        """The git commit of the source, with `-dirty` if it has been edited since."""
        if sources := self.adapter.sources(self):
            folder = sources.entry.parent
            with suppress(InputError):  # The source is not tracked by git.
                git.run(folder, "ls-files", "--error-unmatch", sources.entry.name)
                dirty = git.run(folder, "status", "--porcelain", "--", sources.pattern)
                return git.commit_of(folder, "HEAD") + ("-dirty" if dirty else "")
        return None


def package_folder(name: str) -> Path:
    """Finds one of tunecamp's own packages. The repository keeps all but the core in kernels/."""
    top = Path(tunecamp.__file__).resolve().parents[1]
    return top / name if (top / name).is_dir() else top / "kernels" / name


def adapters() -> Mapping[str, Adapter]:
    """Every adapter that is installed, by name."""
    return extensions(__name__, "ADAPTER")


def adapter_named(name: str) -> Adapter:
    """The adapter of the kernels that records call `name`. It is the plain one for most names."""
    return adapters().get(name) or adapters()[PLAIN]


def split_prefix(given: str) -> tuple[Adapter, str]:
    """The adapter that the `kernels` of a campaign file choose, and the text after its prefix."""
    prefix, colon, rest = given.partition(":")
    if colon and prefix in adapters():
        return adapters()[prefix], rest
    return adapter_named(PLAIN), given


def library_notes(kernels: str, donor: TableSet, arch: str) -> Iterator[tuple[Adapter, list[str]]]:
    """The adapters whose kernels or tables a campaign used, with the edits that each one needs."""
    for adapter in adapters().values():
        concerned = adapter.name == kernels or adapter.recognises(donor)
        if concerned and (notes := adapter.notes(donor, arch)):
            yield adapter, notes
