"""Finds the kernels' source files without running them, and describes them for the records."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tunecamp.adapters import PLAIN, Kernels, adapter_named
from tunecamp.errors import InputError
from tunecamp.store.redact import without_paths
from tunecamp.store.state import KernelFile
from tunecamp.worker.messages import Message

_NOT_SOURCE = re.compile(r"build|site-packages|\..*")


def describe_files(described: Mapping[str, Message]) -> dict[str, KernelFile]:
    """Converts a worker's list of the files that it hashed to a form with no private paths."""
    own = next((n, Path(file["path"])) for n, file in described.items() if file["kind"] == "own")
    root = own[1].parents[len(Path(own[0]).parts) - 1]
    files = {}
    for name, file in sorted(described.items()):
        path = publishable_path(Path(file["path"]), root) if file["kind"] == "library" else None
        files[name] = KernelFile(file["sha256"][:16], file["kind"], path)
    return files


def publishable_path(target: Path, start: Path) -> str | None:
    """Returns the path from `start` to `target`, unless it shows who or where the user is."""
    target, start = target.resolve(), start.resolve()
    with suppress(ValueError):  # It is raised if they lie on different drives.
        shared = Path(os.path.commonpath([target, start]))
        path = Path(os.path.relpath(target, start)).as_posix()
        # If both lie under a folder as deep as /home/someone, the path omits the user's name.
        if len(shared.parts) >= 3 and "site-packages" not in path and without_paths(path) == path:
            return path
    return None


def locate(folders: Sequence[Path], name: str) -> Kernels:
    """Finds the kernels that the records call `name`, in the first folder that holds them."""
    top = name.removesuffix(".py").partition(".")[0]
    patterns = [name] if name.endswith(".py") else [f"{top}/__init__.py", f"{top}.py"]
    for folder in (folder.resolve() for folder in folders):
        if (adapter := adapter_named(name)).name != PLAIN:
            return adapter.locate_in(folder)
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


def find(
    name: str, file: KernelFile, entry: Path, checkout: str | None, folders: Sequence[Path]
) -> Path | None:
    """Finds one of the files that the records list. `entry` is the plug-in's main file."""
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
    """Finds files that match, except the copies in build folders and virtual environments."""
    found = {path: path.relative_to(folder).parts for path in sorted(folder.rglob(pattern))}
    return [path for path, parts in found.items() if not any(map(_NOT_SOURCE.fullmatch, parts))]


def of_package(root: Path) -> dict[str, Path]:
    """Returns a package's Python files, by their paths within it."""
    return {file.relative_to(root).as_posix(): file for file in root.rglob("*.py")}


def of_module(entry: Path) -> dict[str, Path]:
    """Returns a file and all that it imports from its own folder, directly or not, by path."""
    root, files, waiting = entry.parent, dict[str, Path](), [entry]
    while waiting:
        file = waiting.pop()
        if file.is_file() and (name := file.relative_to(root).as_posix()) not in files:
            files[name] = file
            for module in imports(file):
                parts = module.split(".")
                for path in (root.joinpath(*parts[: n + 1]) for n in range(len(parts))):
                    waiting += [path.with_suffix(".py"), path / "__init__.py"]
    return files


def imports(file: Path) -> Iterator[str]:
    """Yields the modules that a file imports by their full names when it is loaded."""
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
