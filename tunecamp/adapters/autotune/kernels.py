"""Names a Triton kernel so that another process can find it.

A kernel is a chain of wrappers, each of which holds the next as `fn`: perhaps heuristics and an
autotuner, then the JIT function, and last the Python function.
"""

from __future__ import annotations

import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from triton.runtime import Autotuner

_SCRIPTS = ("__main__", "__mp_main__")
_LONGEST_NAME = 100


def chain(kernel: Any) -> list[Any]:
    """The kernel's wrappers from the outside in. It is empty for anything that is not a kernel."""
    links: list[Any] = []
    while not inspect.isfunction(kernel):
        # Other objects may compute their attributes, or raise anything when asked for one.
        if not any(kind.__module__.startswith("triton.") for kind in type(kernel).__mro__):
            return []
        links.append(kernel)
        kernel = getattr(kernel, "fn", None)
    return links


def address_of(kernel: Any) -> str:
    """The `module:attribute` from which a chain leads to `kernel`.

    Raises ValueError, with the cause, if another process could not import it.
    """
    function = chain(kernel)[-1].fn
    home = function.__module__

    def leads_here(value: object) -> bool:
        return any(link is kernel for link in chain(value))

    if home in _SCRIPTS:
        raise ValueError(
            "it is defined in the script, which is never run again; move it to a module that the "
            "script imports"
        )
    if leads_here(getattr(sys.modules.get(home), "__dict__", {}).get(function.__name__)):
        return f"{home}:{function.__name__}"
    # A library may apply the autotuner under another name, or in another of its modules.
    package = home.partition(".")[0]
    for name in (home, *sorted(name for name in sys.modules if name.partition(".")[0] == package)):
        for attribute, value in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
            if leads_here(value):
                return f"{name}:{attribute}"
    raise ValueError("it is made while the program runs, and is not a global of its package")


def outermost(kernel: Any) -> Any:
    """The start of the chain that leads to `kernel`, or the kernel itself if it has no address."""
    try:
        module, _, attribute = address_of(kernel).partition(":")
    except ValueError:
        return kernel
    return getattr(sys.modules.get(module), attribute, kernel)


def own_name(kernel: Any) -> str:
    """The kernel's `module:name`, which need not lead to it."""
    function = chain(kernel)[-1].fn
    module = _SCRIPTS[0] if function.__module__ in _SCRIPTS else function.__module__
    return f"{module}:{function.__qualname__}"


def table_name(address: str) -> str:
    """The name of the kernel's family and table, which is its dotted name if that is allowed."""
    dotted = address.replace(":", ".")
    name = re.sub(r"[^\w.]", "_", dotted, flags=re.ASCII)[-_LONGEST_NAME:].lstrip("._")
    if name == dotted:
        return name
    digest = hashlib.sha256(address.encode()).hexdigest()[:6]
    return f"{name[7 - _LONGEST_NAME :]}.{digest}".lstrip("._")


def root_of(address: str) -> str:
    """The folder from which this process imported the top-level package of a kernel."""
    module = address.partition(":")[0]
    file = Path(sys.modules[module].__file__ or "").absolute()
    return str(file.parents[module.count(".") + (file.stem == "__init__")])


def find(address: str, root: str = "") -> list[Any]:
    """Imports a kernel and returns its chain. The package in `root` is preferred to any other.

    Raises ImportError if the library tries to end the process, as one that parses arguments does.
    """
    module, _, attribute = address.partition(":")
    try:
        imported = _import(module, root)
    except SystemExit as error:
        raise ImportError(f"{module} exits as it is imported ({error.code})") from None
    if not (links := chain(getattr(imported, attribute, None))):
        raise ImportError(f"{module} has no kernel named {attribute}")
    return links


def _import(module: str, root: str) -> ModuleType:
    """Imports a module, whose top-level package comes from `root` if it is there.

    `root` goes at the end of `sys.path`. It may be the site-packages of another environment, whose
    torch and Triton must not replace those of this one.
    """
    package = module.partition(".")[0]
    if package in _SCRIPTS:
        raise ImportError("the script is never run again")
    if root and root not in sys.path:
        sys.path.append(root)
    spec = importlib.machinery.PathFinder.find_spec(package, [root]) if root else None
    if spec and spec.loader and package not in sys.modules:
        sys.modules[package] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[package])
        except BaseException:
            sys.modules.pop(package, None)
            raise
    return importlib.import_module(module)


def tuner_in(links: list[Any]) -> Any:
    """The autotuner in a kernel's chain. Raises ImportError if it has none."""
    for link in links:
        if isinstance(link, Autotuner):
            return link
    raise ImportError("the kernel is no longer under an autotuner")
