"""Names a Triton kernel so that another process can find it, and hashes its source.

A kernel is a chain of wrappers, each of which holds the next as `fn`: perhaps heuristics and an
autotuner, then the JIT function, and last the Python function.
"""

from __future__ import annotations

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from triton.language import constexpr, dtype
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
            "it is defined in the script, which is never run again; move it to a module"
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


def source_of(kernel: Any) -> str:
    """A hash of the kernel's text, and of the JIT functions and constants that it uses.

    Triton's own `cache_key` will not do. It changes with Triton's release and with the kernel's
    place in its file, and an interpreted kernel has none.
    """
    texts: list[str] = []
    functions = [chain(kernel)[-1].fn]
    for function in functions:  # The list grows as the loop finds more.
        text = textwrap.dedent(inspect.getsource(function))
        text = "def " + re.split(r"^def ", text, maxsplit=1, flags=re.MULTILINE)[-1]
        texts.append(text)
        for name, value in _globals_used(function, ast.parse(text)):
            if isinstance(value, constexpr):
                value = value.value
                if not chain(value):
                    texts.append(re.sub(r" at 0x\w+", "", f"{name}={value!r}"))
            elif isinstance(value, int | float | str | dtype):  # Such as a parameter's default.
                texts.append(f"{name}={value!r}")
            called = links[-1].fn if (links := chain(value)) else None
            if called and called not in functions and not called.__module__.startswith("triton."):
                functions.append(called)
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def _globals_used(function: Any, tree: ast.AST) -> Iterator[tuple[str, Any]]:
    """Yields each name in the function that is not local, with its value, as in `a` or `a.b`."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = {**function.__globals__, **{name: cell.cell_contents for name, cell in cells}}

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            return None if node.id in function.__code__.co_varnames else scope.get(node.id)
        if isinstance(node, ast.Attribute) and isinstance(
            owner := value_of(node.value), ModuleType
        ):
            return None if owner.__name__.startswith("triton") else vars(owner).get(node.attr)
        return None

    found = (
        (ast.unparse(node), value)
        for node in ast.walk(tree)
        if (value := value_of(node)) is not None
    )
    yield from sorted(dict(found).items())
