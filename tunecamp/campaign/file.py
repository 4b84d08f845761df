"""Reads a campaign file, and finds the kernels, tables, shapes and stacks that it names."""

from __future__ import annotations

import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tunecamp
from tunecamp import codec
from tunecamp.adapters import Kernels, split_prefix
from tunecamp.codec import require
from tunecamp.errors import InputError, suggestion
from tunecamp.family import Value
from tunecamp.files import user_path
from tunecamp.readers.text import read_text
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Rule, Search, Timing
from tunecamp.shapes import Shape
from tunecamp.shapes.lists import ShapeList, read_shapes
from tunecamp.store.state import TUNING_STACK
from tunecamp.system import SYSTEM
from tunecamp.tables import TableSet, read_tables
from tunecamp.values import stored

_MAX_BYTES = 2**20
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,79}")
_NAME_RULE = "must be letters, digits and . _ + -, and start with a letter or digit"

BUNDLED_KERNELS = "tunecamp_kernels"
STARTER_DONOR = "bundled:portable"
NO_DONOR = "kernels:default"
CURRENT_DONOR = "kernels:current"
DONORS_FROM_KERNELS = (NO_DONOR, CURRENT_DONOR)

GridOverride = dict[str, list[Value | list[Any] | dict[str, Any]] | Value]


@dataclass(frozen=True)
class GitTables:
    """The tables of one architecture at one revision of a Git repository."""

    repository: str
    revision: str
    arch: str


@dataclass(frozen=True)
class Contents:
    """The keys of a campaign file, which docs/campaign-file.md describes."""

    kernels: str
    donor: str | GitTables
    name: str | None = None
    base: str | GitTables | None = None
    arch: str | None = None
    families: list[str] | None = None
    dtypes: list[str] | None = None
    layouts: list[str] | None = None
    shapes: list[str] | str = field(default_factory=list)
    pin_shapes: bool = False
    widen: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    space: dict[str, GridOverride | list[GridOverride]] = field(default_factory=dict)
    search: Search = field(default_factory=Search)
    timing: Timing = field(default_factory=Timing)
    rule: Rule = field(default_factory=Rule)
    stacks: dict[str, Stack] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in ("name", "arch"):
            value = getattr(self, key)
            require(value is None or bool(NAME.fullmatch(value)), key, _NAME_RULE)
        for key in ("families", "dtypes", "layouts"):
            require(getattr(self, key) != [], key, "must not be empty; leave it out to get all")
        if self.donor == CURRENT_DONOR:
            when = f'if the donor is "{CURRENT_DONOR}"'
            for key in ("shapes", "dtypes"):
                require(bool(getattr(self, key)), key, f"must be set {when}")
            require(self.base is None, "base", f"cannot be set {when}, which is what runs today")
        for family, override in self.space.items():
            require(bool(override), f"space.{family}", "must not be empty")
            require(stored(override) == override, f"space.{family}", "must hold only JSON values")
        for name, stack in self.stacks.items():
            require(bool(NAME.fullmatch(name)), f"stacks.{name}", _NAME_RULE)
            for variable in stack.env:
                usable = bool(variable) and "=" not in variable and "\0" not in variable
                require(usable, f"stacks.{name}.env.{variable}", "is not a variable's name")


@dataclass(frozen=True)
class Campaign:
    """A campaign file that has been read. Paths in it are relative to its folder."""

    path: Path
    contents: Contents

    @classmethod
    def read(cls, path: Path) -> Campaign:
        text = read_text(path, "campaign file", _MAX_BYTES)
        try:
            data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(
                f"{path}: this is not valid TOML: {cause}.",
                "Fix the syntax at that place. Write Windows paths with / or in 'single quotes'.",
            ) from error
        return cls(path, codec.load(Contents, data, str(path)))

    @property
    def name(self) -> str:
        return self.contents.name or as_name(self.path.stem)

    @property
    def default_records(self) -> Path:
        return Path("records") / self.name

    def shapes(self) -> list[Shape]:
        return list(self.calls())

    def calls(self) -> Counter[Shape]:
        """Counts how often the shape lists name each shape, in any dtype and layout."""
        return _count_calls(self._shape_lists.values())

    def shape_notes(self) -> list[str]:
        """Describes what was skipped, assumed or left out in reading the shape lists."""
        lists = self._shape_lists.items()
        return [note for name, found in lists for note in _shape_notes(Path(name), found)]

    @cached_property
    def _shape_lists(self) -> dict[str, ShapeList]:
        """The shape lists by name. They are read only once, since a long log takes seconds."""
        given = self.contents.shapes
        names = [given] if isinstance(given, str) else given
        return {name: read_shapes(self._absolute(name)) for name in names}

    def kernels(self) -> Kernels:
        try:
            kernels = Kernels.locate(self.contents.kernels, self.path.parent)
        except InputError as error:
            raise self.fault(f"'kernels': {error.cause}", error.next_step) from error
        adapter, given = kernels.adapter, self.contents.options
        if adapter.options_type is None:
            if given:
                raise self.fault(
                    "these kernels take no [options].", "Remove [options] from the file."
                )
            return kernels
        options: object = codec.load(adapter.options_type, given, str(self.path), "options")
        try:
            return adapter.configure(kernels, options)
        except InputError as error:
            raise self.fault(error.cause, error.next_step) from error

    @property
    def kernels_supply_tables(self) -> bool:
        """Whether the tables to beat are those that the kernels' library would load today."""
        return split_prefix(self.contents.kernels)[0].supplies_tables

    def laid_out(self, tables: TableSet) -> TableSet:
        """Returns the tables under the paths from which the kernels' library reads them."""
        kernels = self.kernels()
        return kernels.adapter.lay_out(kernels, tables)

    def donor(self) -> TableSet | None:
        """Reads the donor. Returns None if the tables to start from come from the kernels."""
        return None if self.kernels_supply_tables else self.named_donor()

    def named_donor(self) -> TableSet | None:
        """Reads the tables that `donor` names, if it names any."""
        given = self.contents.donor
        return None if given in DONORS_FROM_KERNELS else self._read_tables("donor", given)

    def base(self) -> TableSet | None:
        """Reads the tables that ship for this card today, if this is a follow-up campaign."""
        if self.contents.base is not None and self.kernels_supply_tables:
            cause = "'base' cannot be set, because the library says what it would load today."
            raise self.fault(cause, "Remove it, or name those tables as the `donor`.")
        return None if self.contents.base is None else self._read_tables("base", self.contents.base)

    def stacks(self, chosen: list[str] | None) -> dict[str, Stack]:
        """Returns the tuning stack and the chosen ones, or all of the file's if `chosen` is None.

        A choice is either a name from the file or the path of an interpreter. Such a path is also
        the stack's key in the result.
        """
        declared = {TUNING_STACK: Stack(), **self.contents.stacks}
        declared = {name: self._with_absolute_paths(stack) for name, stack in declared.items()}
        if chosen is None:
            return declared
        stacks = {TUNING_STACK: declared[TUNING_STACK]}
        for choice in chosen:
            if choice in declared:
                stacks[choice] = declared[choice]
            elif (path := user_path(choice)).exists() or not NAME.fullmatch(choice):
                stacks[str(path.absolute())] = Stack(python=_interpreter(path.absolute()))
            else:
                raise self.fault(f"there is no stack '{choice}'.", suggestion(choice, declared))
        return stacks

    def fault(self, cause: str, next_step: str) -> InputError:
        """Makes an error that names the campaign file."""
        return InputError(f"{self.path}: {cause}", next_step)

    def _absolute(self, name: str) -> Path:
        # Links are not resolved: a virtual environment's python is a link, and following it would
        # leave the environment.
        return (self.path.parent / user_path(name)).absolute()

    def _with_absolute_paths(self, stack: Stack) -> Stack:
        python = stack.python
        if python and (not NAME.fullmatch(python) or self._absolute(python).exists()):
            python = _interpreter(self._absolute(python))
        env = dict(stack.env)
        if env.get("PYTHONPATH"):
            folders = env["PYTHONPATH"].split(os.pathsep)
            env["PYTHONPATH"] = os.pathsep.join(str(self._absolute(folder)) for folder in folders)
        return replace(stack, python=python, env=env)

    def _read_tables(self, role: str, given: str | GitTables) -> TableSet:
        if isinstance(given, GitTables):
            given = f"{given.repository}@{given.revision}:{given.arch}"
        try:
            tables = named_tables(given, self.path.parent)
        except InputError as error:
            raise self.fault(f"'{role}': {error.cause}", error.next_step) from error
        for table in tables.tables.values():
            if table.duplicates:
                raise self.fault(
                    f"the {role}'s {table.path} has a key twice, so it is unclear which applies.",
                    f"Remove one; `tunecamp audit-donor {given} --donor {given}` names them.",
                )
        return self.laid_out(tables)


def as_name(text: str) -> str:
    """Turns any text into a valid name for a campaign or a stack."""
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", text).lstrip("._+-")[:80] or "campaign"


def bundled(name: str) -> Path:
    """Returns the path of a file in campaigns/. A wheel carries that folder inside the package."""
    package = Path(tunecamp.__file__).parent
    installed = package / "bundled"
    return (installed if installed.is_dir() else package.parent / "campaigns") / name


def listed_shapes(paths: Iterable[Path], notify: Callable[[str], None]) -> list[Shape]:
    """Reads the shape lists that a command names, and passes any notes on them to `notify`."""
    lists = {path: read_shapes(path) for path in paths}
    for path, found in lists.items():
        for note in _shape_notes(path, found):
            notify(note)
    return list(_count_calls(lists.values()))


def _shape_notes(path: Path, found: ShapeList) -> list[str]:
    notes = list(found.notes)
    if found.skipped:
        notes.append(
            f"skipped {len(found.skipped):,} of its lines, which `tunecamp shapes` lists. "
            f"For the first, {found.skipped[0].reason}."
        )
    if backward := found.split_passes()[1]:
        notes.append(f"left out {len(backward):,} of its shapes, which are backward passes.")
    return [f"{path.name}: {note}" for note in notes]


def _count_calls(lists: Iterable[ShapeList]) -> Counter[Shape]:
    """Adds up the calls of each shape. Backward passes count only in a list of nothing else."""
    calls: Counter[Shape] = Counter()
    for found in lists:
        for listed in found.split_passes()[0]:
            calls[listed.shape] += listed.count
    return calls


def named_tables(given: str, folder: Path) -> TableSet:
    """Reads the starter donor, or tables named in any way that `read_tables` accepts."""
    return read_tables(bundled("donors/portable") if given == STARTER_DONOR else given, folder)


def _interpreter(path: Path) -> str:
    """Returns the interpreter inside a virtual environment's folder, or else the path as it is."""
    inside = path / SYSTEM.venv_python
    return str(inside if inside.is_file() else path)
