"""Packs the kernels' source for a node that has no copy of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from tunecamp.adapters import Kernels
from tunecamp.errors import InputError

_MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class SourceBundle:
    """The kernels' files, in a form that can be sent to another machine."""

    kernels: Kernels
    files: dict[str, bytes]
    """The contents by relative path. It is empty if the kernels are installed in the stacks and
    have no path here.
    """
    entry: str = ""
    """The relative path of the plug-in's top-level file."""

    @classmethod
    def of(cls, kernels: Kernels) -> SourceBundle:
        """Reads the kernels' files. Raises InputError if they are too large or unreadable."""
        if kernels.path is None:
            return cls(kernels, {})
        entry = Path(kernels.path)
        root = entry.parent.parent if entry.name == "__init__.py" else entry.parent
        try:
            paths = _needed_by(entry)
            if (size := sum(path.stat().st_size for path in paths)) > _MAX_BYTES:
                raise InputError(
                    f"{entry.parent}: the kernels' files hold {size >> 20} MiB, and at most "
                    f"{_MAX_BYTES >> 20} are sent to the nodes.",
                    "Move the kernels to a folder of their own.",
                )
            files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        except OSError as error:
            raise InputError(
                f"{error.filename}: it cannot be sent to the nodes: {error.strerror}.",
                "Make it readable, or move it away from the kernels.",
            ) from error
        return cls(kernels, files, entry.relative_to(root).as_posix())

    def unpack(self, folder: Path) -> Kernels:
        """Writes the files into `folder`, and returns the kernels at their new path.

        The files keep their names, so the source has the same hash on every node.
        """
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return replace(self.kernels, path=str(folder / self.entry)) if self.files else self.kernels


def _needed_by(entry: Path) -> list[Path]:
    """The files to send: a whole package, or one file and the neighbours that it could import."""
    folder = entry.parent
    if entry.name == "__init__.py":
        return _package_files(folder)
    if "site-packages" in entry.parts:
        return [entry]
    packages = [init.parent for init in folder.glob("*/__init__.py")]
    modules = [path for path in folder.glob("*.py") if path.is_file()]
    return [*modules, *(path for package in packages for path in _package_files(package))]


def _package_files(folder: Path) -> list[Path]:
    """Every file in the folder, except hidden files and cached bytecode."""

    def wanted(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        return path.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts)

    return list(filter(wanted, folder.rglob("*")))
