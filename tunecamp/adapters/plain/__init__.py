"""The adapter for a module or a `.py` file that defines its own families."""

import importlib.util
from pathlib import Path

from tunecamp.adapters import PLAIN, Adapter, Kernels, Sources, adapters
from tunecamp.errors import InputError
from tunecamp.files import user_path


class Plain(Adapter):
    name = PLAIN

    def locate(self, given: str, folder: Path) -> Kernels:
        if given.endswith(".py"):
            path = (folder / user_path(given)).resolve()
            if not path.is_file():
                raise InputError(f"{path}: the kernels' file does not exist.", "Check the path.")
            owner = path.parent if path.name == "__init__.py" else path
            return Kernels(owner.name, owner.stem.replace(".", "_"), str(path))
        if not all(part.isidentifier() for part in given.split(".")):
            libraries = " or ".join(f"`{name}:PATH`" for name in adapters() if name != PLAIN)
            raise InputError(
                f"'{given}' is neither a module's name nor a .py file.",
                f"Name the kernels like `tunecamp_kernels`, `my_kernels.py` or {libraries}.",
            )
        top = given.partition(".")[0]
        for beside in (folder / f"{top}.py", folder / top / "__init__.py"):
            if beside.is_file():
                return Kernels(given, given, str(beside.resolve()))
        spec = importlib.util.find_spec(top)
        found = spec is not None and spec.origin is not None and spec.origin.endswith(".py")
        return Kernels(given, given, spec.origin if spec and found else None)

    def sources(self, kernels: Kernels) -> Sources | None:
        if kernels.path is None:
            return None
        entry = Path(kernels.path)
        return Sources(entry, None, "." if entry.name == "__init__.py" else entry.name)


ADAPTER = Plain()
