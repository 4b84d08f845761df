"""Makes a worker import a repository's modules from the copy of an earlier revision.

A plug-in often only wraps a library. An editable install would load that library from the working
tree, and both arms would then run the same kernel. This module runs inside a stack, so it uses only
the standard library.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


def load(name: str, repository: str, copy: str, entry: str) -> None:
    """Replaces the module `name`, which is being imported, with the file `entry` of the copy.

    From then on, any new package that lies in `repository` is imported from `copy` as well.
    """
    del sys.modules[name]
    path = Path(copy, entry)
    sys.meta_path.insert(0, _RevisionFinder(name, path, Path(repository), Path(copy)))
    if path.name != "__init__.py":
        sys.path.append(str(path.parent))  # A single file may import its neighbours.
    importlib.import_module(name)


class _RevisionFinder:
    """An import hook that redirects modules in the repository to their files in the copy."""

    def __init__(self, name: str, entry: Path, repository: Path, copy: Path) -> None:
        self._name, self._entry = name, entry
        self._repository, self._copy = repository, copy
        # Packages that are loaded already are never redirected. The repository may be tunecamp's or
        # Triton's own, and a package must not mix two revisions.
        self._in_use = set(sys.modules)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == self._name:
            return importlib.util.spec_from_file_location(name, self._entry)
        if name.partition(".")[0] in self._in_use:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        found = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        current = Path(found.origin).resolve() if found and found.origin else None
        if (
            current is None
            or current.suffix != ".py"
            or not current.is_relative_to(self._repository)
        ):
            return found
        earlier = self._copy / current.relative_to(self._repository)
        spec = importlib.util.spec_from_file_location(name, earlier) if earlier.is_file() else found
        if spec is not found and spec and spec.submodule_search_locations is not None:
            # Compiled extensions and generated modules are not committed, so the package still
            # looks for them in the working tree.
            spec.submodule_search_locations.append(str(current.parent))
        return spec
