"""Loads a plug-in, which is a module of kernel families, and hashes its source."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from tunecamp.errors import InputError
from tunecamp.family import Config, Family
from tunecamp.shapes import Problem
from tunecamp.worker.catalog import faults
from tunecamp.worker.interpreter_fix import fix_interpreter
from tunecamp.worker.messages import Message, PluginError, one_line
from tunecamp.worker.source import source_hash

CurrentLaunches: TypeAlias = Callable[[Problem], Iterable[tuple[str, Problem, Config]]]


@dataclass(frozen=True)
class Plugin:
    """A loaded plug-in: its families by name, and the hash of the source that they run."""

    families: dict[str, Family]
    sha256: str
    files: dict[str, Message]
    """The `sha256`, `kind` and `path` of each file that the hash covers, by its name."""
    current_launches: CurrentLaunches | None = None
    """The module's function of that name, if it has one."""


def load(
    module: str, path: str | None, checkout: str | None = None, options: Message | None = None
) -> Plugin:
    """Imports a plug-in. Raises PluginError if that fails or one of its families is malformed.

    `path` is the plug-in's top-level file or `__init__.py`. Without it, `module` must be importable
    in this stack.

    With a `checkout`, the module is an adapter for a library. Its `adapt` function then returns the
    families that it finds in that folder, and the files that they run. With `options`, its function
    `families` returns the families for them.
    """
    fix_interpreter()
    top = module.partition(".")[0]
    before = set(sys.modules)
    try:
        if path is not None:
            _import_from(top, Path(path))
        loaded, external = importlib.import_module(module), {}
        if options is not None:
            found = loaded.families(options)
        elif checkout is None:
            found = _defined_families(loaded)
        else:
            found, used = loaded.adapt(Path(checkout))
            external = {file.relative_to(checkout).as_posix(): file for file in used}
        families = _by_name(found)
    except (PluginError, InputError):
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(f"loading raised {one_line(error)}") from error
    imported = set(sys.modules) - before
    own = _own_sources(sys.modules[top], imported)
    if checkout is None:
        external = {k: file for k, file in _kernel_modules(imported) if file not in own.values()}
    files, kind = {**own, **external}, "library" if checkout is None else "checkout"
    described = {
        name: {
            "sha256": source_hash({name: file}),
            "kind": kind if name in external else "own",
            "path": str(file),
        }
        for name, file in files.items()
    }
    launches = getattr(loaded, "current_launches", None)
    return Plugin(families, source_hash(files), described, launches)


def _import_from(name: str, path: Path) -> None:
    """Imports the file at `path` as the top-level module `name`."""
    if name in sys.modules:
        raise PluginError(f"'{name}' is the name of a module that is already in use; rename it")
    if path.name != "__init__.py" and "site-packages" not in path.parts:
        sys.path.append(str(path.parent))  # A single file may import its neighbours.
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    # The source is compiled directly. Python checks cached bytecode only by the file's size and its
    # modification time in whole seconds, so a quick edit could go unseen.
    code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    exec(code, vars(sys.modules[name]))


def _defined_families(module: ModuleType) -> list[object]:
    """The module's `FAMILIES`, or else an instance of each family it defines, and its `ROUTERS`."""
    found = getattr(module, "FAMILIES", None)
    if found is None:
        found = [
            member()
            for member in vars(module).values()
            if inspect.isclass(member)
            and issubclass(member, Family)
            and member.__module__ == module.__name__
            and hasattr(member, "name")
        ]
    return [*found, *getattr(module, "ROUTERS", ())]


def _by_name(found: list[object]) -> dict[str, Family]:
    """Checks that the objects are well-formed families, and returns them by name."""
    families: dict[str, Family] = {}
    for family in found:
        if not isinstance(family, Family):
            raise PluginError(f"FAMILIES holds {family!r}, which is not an instance of Family")
        if fault := next(faults(family), None):
            raise PluginError(f"{type(family).__name__}: {fault}")
        if family.name in families:
            raise PluginError(f"two families are named '{family.name}'")
        families[family.name] = family
    if not families:
        raise PluginError("it defines no subclass of tunecamp.family.Family that has a name")
    return families


def _own_sources(top: ModuleType, imported: set[str]) -> dict[str, Path]:
    """The plug-in's own files: a whole package, or one file and the neighbours it imported."""
    entry = Path(top.__file__ or "")
    root = entry.parent
    if entry.name == "__init__.py":
        files = set(root.rglob("*.py"))
    else:
        files = {entry}
        for name in imported:
            neighbour = root / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            beside = file == neighbour.with_suffix(".py") or neighbour in file.parents
            if beside and file.suffix == ".py" and "site-packages" not in root.parts:
                files.add(file)
    return {file.relative_to(root).as_posix(): file for file in files}


def _kernel_modules(imported: set[str]) -> Iterator[tuple[str, Path]]:
    """Yields the name and file of each imported module that holds a Triton kernel.

    A plug-in may be only a wrapper around a library, so these modules count as its source too.
    """
    for name in imported:
        members = getattr(sys.modules[name], "__dict__", {})
        file = members.get("__file__") or ""
        if file.endswith(".py") and name.partition(".")[0] not in ("torch", "triton"):
            kinds = {
                kind.__name__ for each in list(members.values()) for kind in type(each).__mro__
            }
            if not kinds.isdisjoint(("KernelInterface", "InterpretedFunction")):
                yield name, Path(file)
