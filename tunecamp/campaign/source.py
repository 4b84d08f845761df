"""Checks kernels' files against the source that was measured. It reads them, and runs nothing."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tunecamp.bench import aiter
from tunecamp.bench.kernels import Kernels
from tunecamp.bench.redact import without_paths
from tunecamp.errors import InputError
from tunecamp.files import user_path
from tunecamp.store.records import Records
from tunecamp.store.state import KernelFile, State
from tunecamp.worker.messages import Message
from tunecamp.worker.source import source_hash

_NEVER_HASHED = {*sys.stdlib_module_names, "numpy", "torch", "triton", "tunecamp"}
_MOST_NAMED = 3


@dataclass(frozen=True)
class Mismatch:
    message: str
    certain: bool
    """False if the source could not be checked, and so may still be the same."""


def kernel_files(described: Mapping[str, Message]) -> dict[str, KernelFile]:
    """What a worker says of the files that it hashed, in a form that can be published."""
    own = next((n, Path(file["path"])) for n, file in described.items() if file["kind"] == "own")
    root = own[1].parents[len(Path(own[0]).parts) - 1]
    return {
        name: KernelFile(
            file["sha256"][:16],
            file["kind"],
            nearby(Path(file["path"]), root) if file["kind"] == "library" else None,
        )
        for name, file in sorted(described.items())
    }


def nearby(target: Path, start: Path) -> str | None:
    """The path from `start` to `target`, unless it could tell who or where the user is."""
    target, start = target.resolve(), start.resolve()
    with suppress(ValueError):  # They lie on different drives.
        shared = Path(os.path.commonpath([target, start]))
        path = Path(os.path.relpath(target, start)).as_posix()
        # A shared folder of three parts, such as /home/someone, keeps the user's name out.
        if len(shared.parts) >= 3 and "site-packages" not in path and without_paths(path) == path:
            return path
    return None


def edit_since_tuning(records: Records, kernels: Kernels | None) -> str | None:
    """How the kernels differ from the measured ones, if they can be found and certainly do."""
    state = records.state
    with suppress(InputError):
        kernels = kernels or _recorded(records)
        if (found := mismatch(state, kernels)) and found.certain:
            return found.message
    return None


def mismatch_with(state: State, given: Sequence[str]) -> Mismatch | None:
    """Each of `given` names the kernels as a campaign file does, or is a folder that holds some."""
    folders = [user_path(each) for each in given if user_path(each).is_dir()]
    named = [each for each in given if not user_path(each).is_dir()]
    if len(named) > 1:
        raise InputError("--kernels names two sets of kernels.", "Name one, and any folders.")
    kernels = Kernels.locate(named[0], Path()) if named else _within(folders, state.kernels.name)
    return mismatch(state, kernels, folders)


def mismatch(state: State, kernels: Kernels, folders: Sequence[Path] = ()) -> Mismatch | None:
    """Libraries that the plug-in wraps are looked for in `folders`, and then where Python would."""
    if kernels.path is None:
        return Mismatch(f"The module {kernels.module} was not found, to check its source.", False)
    entry = Path(kernels.path)
    if not state.kernel_files:
        return _mismatch_without_list(state, kernels, entry)
    files = {
        name: _find(name, file, entry, kernels.checkout, folders)
        for name, file in state.kernel_files.items()
    }
    if entry.name == "__init__.py":  # A package's hash covers any module that is added to it.
        files = _package(entry.parent) | files
    found = {name: path for name, path in files.items() if path and path.is_file()}
    if len(found) == len(files) and source_hash(found) == state.kernels.sha256:
        return None
    return _told(state, files.keys() - found.keys(), found, adapted=kernels.checkout is not None)


def _told(
    state: State, absent: set[str], found: Mapping[str, Path], *, adapted: bool
) -> Mismatch | None:
    listed = state.kernel_files
    libraries = {name for name in absent if listed[name].kind == "library"}
    changed = (absent - libraries) | {
        name
        for name, path in found.items()
        if name not in listed or not source_hash({name: path}).startswith(listed[name].sha256)
    }
    if adapted and changed:
        # The adapter is part of tunecamp, and a reviewer may have another release of that.
        changed = {name for name in changed if name in listed and listed[name].kind == "checkout"}
        if not changed:
            return None
    if changed or not libraries:
        return Mismatch(_differs(state, sorted(changed)), True)
    names = ", ".join(sorted(libraries)[:_MOST_NAMED])
    message = f"The hash also covers {names}, which was not found. Add its folder to --kernels."
    return Mismatch(message, False)


def _mismatch_without_list(state: State, kernels: Kernels, entry: Path) -> Mismatch | None:
    """Format 1 does not list the files, so they are worked out as a worker would find them."""
    own = _package(entry.parent) if entry.name == "__init__.py" else _with_neighbours(entry)
    if kernels.checkout is None and source_hash(own) == state.kernels.sha256:
        return None
    local = {kernels.module.partition(".")[0], *(Path(name).parts[0] for name in own)}
    imported = {module.partition(".")[0] for file in own.values() for module in _imports(file)}
    others = imported - _NEVER_HASHED - {name.removesuffix(".py") for name in local}
    if kernels.checkout is None and not others:
        return Mismatch(_differs(state, []), True)
    return Mismatch(
        "These records do not list the files behind their source hash, which may cover a "
        "library's too. Running `tunecamp sweep` again on the same kernels adds the list.",
        False,
    )


def _differs(state: State, names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    where = f", in {', '.join(names[:_MOST_NAMED])}{more}" if names else ""
    return (
        f"The kernels' source has changed since it was measured (hash {state.kernels.sha256[:12]})"
        f"{where}. The tables hold only for the measured source."
    )


def _recorded(records: Records) -> Kernels:
    state = records.state
    if state.kernels_path is None:
        return Kernels.locate(state.kernels.name, Path())
    return Kernels.locate(state.kernels_path, records.folder)


def _within(folders: Sequence[Path], name: str) -> Kernels:
    """The kernels that records call `name`, in the first of the folders that holds them."""
    top = name.removesuffix(".py").partition(".")[0]
    patterns = [name] if name.endswith(".py") else [f"{top}/__init__.py", f"{top}.py"]
    for folder in (folder.resolve() for folder in folders):
        if name == "aiter":
            return Kernels.locate(f"{aiter.PREFIX}{folder}", Path())
        if folder.name == top and (folder / "__init__.py").is_file():
            return Kernels.locate("__init__.py", folder)
        matches = [path for pattern in patterns for path in _search(folder, pattern)]
        if len(matches) > 1:
            raise InputError(
                f"{folder} holds {name} more than once: {matches[0]} and {matches[1]}.",
                "Name the right one with --kernels.",
            )
        if matches:
            return Kernels.locate(str(matches[0]), Path())
    raise InputError(
        f"{folders[0]} does not hold {name}, the kernels of these records.",
        "Name their file, their module or the checkout that holds them with --kernels.",
    )


def _find(
    name: str, file: KernelFile, entry: Path, checkout: str | None, folders: Sequence[Path]
) -> Path | None:
    if file.kind == "own":
        return entry.parent / name
    if file.kind == "checkout":
        return Path(checkout, name) if checkout else None
    patterns = [name.replace(".", "/") + ending for ending in (".py", "/__init__.py")]
    places = [
        *(path for folder in folders for pattern in patterns for path in _search(folder, pattern)),
        *([entry.parent / file.path] if file.path else []),
        *(Path(root, pattern) for root in [str(entry.parent), *sys.path] for pattern in patterns),
    ]
    return next((path for path in places if path.is_file()), None)


def _search(folder: Path, pattern: str) -> list[Path]:
    """Build folders and virtual environments hold copies, which are not the checkout's source."""
    return [
        path
        for path in sorted(folder.rglob(pattern))
        if not any(
            part in ("build", "site-packages") or part.startswith(".")
            for part in path.relative_to(folder).parts
        )
    ]


def _package(root: Path) -> dict[str, Path]:
    return {file.relative_to(root).as_posix(): file for file in root.rglob("*.py")}


def _with_neighbours(entry: Path) -> dict[str, Path]:
    root, files, waiting = entry.parent, dict[str, Path](), [entry]
    while waiting:
        file = waiting.pop()
        if file.is_file() and (name := file.relative_to(root).as_posix()) not in files:
            files[name] = file
            for module in _imports(file):
                parts = module.split(".")
                for path in (root.joinpath(*parts[: n + 1]) for n in range(len(parts))):
                    waiting += [path.with_suffix(".py"), path / "__init__.py"]
    return files


def _imports(file: Path) -> Iterator[str]:
    """The modules that a file imports by their full names when it is loaded."""
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):
        nodes.append(ast.parse(file.read_bytes()))
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.FunctionDef):
            nodes += ast.iter_child_nodes(node)
