"""Loads a plug-in, finds its families and hashes its source."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tunecamp.family import Family
from tunecamp.worker.catalog import faults
from tunecamp.worker.messages import Message, PluginError, one_line
from tunecamp.worker.source import source_hash


@dataclass(frozen=True)
class Plugin:
    families: dict[str, Family]
    sha256: str
    files: dict[str, Message]
    """For each file that the hash covers: its own hash, its kind, and where it lies."""


def load(module: str, path: str | None, checkout: str | None = None) -> Plugin:
    """`path` is the top-level file or `__init__.py`; without it the stack finds `module` itself.

    With a `checkout`, the module is an adapter: its `adapt` gives the families that it finds
    there, and the files that they run.
    """
    top = module.partition(".")[0]
    before = set(sys.modules)
    try:
        if path is not None:
            _import_from(top, Path(path))
        loaded, borrowed = importlib.import_module(module), {}
        if checkout is None:
            found = _defined(loaded)
        else:
            found, used = loaded.adapt(Path(checkout))
            borrowed = {file.relative_to(checkout).as_posix(): file for file in used}
        families = _by_name(found)
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(f"loading raised {one_line(error)}") from error
    imported = set(sys.modules) - before
    own = _sources(sys.modules[top], imported)
    if checkout is None:
        borrowed = {k: file for k, file in _kernel_modules(imported) if file not in own.values()}
    files, kind = {**own, **borrowed}, "library" if checkout is None else "checkout"
    described = {
        name: {
            "sha256": source_hash({name: file}),
            "kind": kind if name in borrowed else "own",
            "path": str(file),
        }
        for name, file in files.items()
    }
    return Plugin(families, source_hash(files), described)


def _import_from(name: str, path: Path) -> None:
    if name in sys.modules:
        raise PluginError(f"'{name}' is the name of a module that is already in use; rename it")
    if path.name != "__init__.py" and "site-packages" not in path.parts:
        sys.path.append(str(path.parent))  # A single file may import its neighbours.
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    # Bytecode is trusted on size and whole-second mtime, so a quick edit could go unseen.
    code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    exec(code, vars(sys.modules[name]))


def _defined(module: ModuleType) -> list[object]:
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


def _sources(top: ModuleType, imported: set[str]) -> dict[str, Path]:
    """A package's every module, or a file and the neighbours that it imported."""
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
    """A plug-in may only wrap a library. That library's modules that hold a kernel count too."""
    for name in imported:
        members = getattr(sys.modules[name], "__dict__", {})
        file = members.get("__file__") or ""
        if file.endswith(".py") and name.partition(".")[0] not in ("torch", "triton"):
            kinds = {
                kind.__name__ for each in list(members.values()) for kind in type(each).__mro__
            }
            if not kinds.isdisjoint(("KernelInterface", "InterpretedFunction")):
                yield name, Path(file)
