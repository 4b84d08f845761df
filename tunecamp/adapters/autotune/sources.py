"""Hashes a kernel's source: its text and its heuristics, and the functions and constants they use.

Triton's own `cache_key` will not do. It changes with Triton's release and with the kernel's place
in its file, it leaves out the heuristics, and an interpreted kernel has none. Bytecode will not do
either, because the stacks of one campaign may have different releases of Python.
"""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

from triton.language import constexpr, dtype
from triton.runtime import Heuristics

from tunecamp.adapters.autotune.kernels import chain

_SCALARS = (int, float, str, dtype)
_UNDEFINED = object()
_MOST_IMPORTS = 8
"""How far a constant is followed through imports, which may form a circle."""


def source_of(kernel: Any) -> str:
    """The hash of a kernel's source, with the heuristics in its chain from `kernel` inwards."""
    links = chain(kernel)
    source = _Source(_package_of(links[-1].fn))
    source.follow(links[-1])
    for link in links:
        for name, heuristic in link.values.items() if isinstance(link, Heuristics) else ():
            source.texts.append(f"heuristic {name}")
            source.add_heuristic(heuristic)
    return source.digest()


class _Source:
    """Gathers the texts of functions, and then those of whatever they use."""

    def __init__(self, package: str) -> None:
        self.texts: list[str] = []
        self._packages = {package}
        """The packages whose plain Python functions count. Those of torch, say, do not."""
        self._functions: list[tuple[Any, bool]] = []
        """Each function that was found, and whether Triton compiles it."""

    def digest(self) -> str:
        for function, compiled in self._functions:  # The list grows as the loop finds more.
            (self._add_compiled if compiled else self._add_plain)(function)
        return hashlib.sha256("\0".join(self.texts).encode()).hexdigest()[:16]

    def add_heuristic(self, heuristic: Any) -> None:
        while isinstance(heuristic, partial):
            self._add_bound(dict(enumerate(heuristic.args)) | heuristic.keywords)
            heuristic = heuristic.func
        function = _unwrapped(getattr(heuristic, "__func__", heuristic))
        if not inspect.isfunction(function):
            function = inspect.getattr_static(function, "__call__", None)
        if inspect.isfunction(function):
            self.texts.append(function.__name__)
            if (package := _package_of(function)) not in ("triton", *sys.stdlib_module_names):
                self._packages.add(package)
            self.follow(function)

    def follow(self, value: Any) -> None:
        """Adds the functions that a value is or holds to those that are still to be read."""
        found = None
        if isinstance(value, constexpr):
            self.follow(value.value)
        elif type(value) is tuple:
            for member in value:
                self.follow(member)
        elif links := chain(value):
            found = (links[-1].fn, True) if _package_of(links[-1].fn) != "triton" else None
        elif isinstance(value, type):
            for _, member in sorted(vars(value).items()):
                if chain(member := member.__func__ if type(member) is staticmethod else member):
                    self.follow(member)
        elif inspect.isfunction(function := _unwrapped(value)):
            found = (function, False) if _package_of(function) in self._packages else None
        if found and found not in self._functions:
            self._functions.append(found)

    def _add_compiled(self, function: Any) -> None:
        text = textwrap.dedent(inspect.getsource(function))
        text = "def " + re.split(r"^def ", text, maxsplit=1, flags=re.MULTILINE)[-1]
        self.texts.append(text)
        for name, value in _globals_used(function, ast.parse(text)).items():
            if isinstance(value, constexpr):
                if not chain(value.value):
                    self.texts.append(f"{name}={_shown(value.value)}")
            elif isinstance(value, _SCALARS):  # Such as a parameter's default.
                self.texts.append(f"{name}={value!r}")
            self.follow(value)

    def _add_plain(self, function: Any) -> None:
        """Adds a function that runs in Python.

        Its globals count by the statements that define them, and not by their values. A script or a
        cache may change those, and a worker would then never see the source that was captured.
        """
        defaults = dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
        self._add_bound(defaults | _closure(function))
        if (file := _file_of(function)) is None:
            return
        code = function.__code__
        for node in file.functions_at(code.co_firstlineno):
            self.texts.append(file.text_of(node))
            used = _globals_used(function, node)
            for dotted, value in used.items():
                owner, _, name = dotted.rpartition(".")
                if callable(value):
                    self.follow(value)
                elif not isinstance(value, ModuleType) and dotted not in code.co_freevars:
                    module = used[owner] if owner else sys.modules.get(function.__module__)
                    self.texts += self._definitions(module, name)

    def _add_bound(self, values: dict[Any, Any]) -> None:
        """Adds the values that a function was given as it was made."""
        for name, value in values.items():
            if isinstance(value, (*_SCALARS, tuple)):
                self.texts.append(f"{name}={_shown(value)}")
            self.follow(value)

    def _definitions(self, module: ModuleType | None, name: str, depth: int = 0) -> Iterator[str]:
        """Yields the statements that give a global of the library its value, through imports."""
        if module is None or module.__name__.partition(".")[0] not in self._packages:
            return
        if depth > _MOST_IMPORTS or (file := _file_of(module)) is None:
            return
        for statement in file.tree.body:
            if isinstance(statement, ast.ImportFrom):
                relative = "." * statement.level + (statement.module or "")
                for each in statement.names:
                    if (each.asname or each.name) in (name, "*"):
                        origin = importlib.util.resolve_name(relative, module.__package__)
                        there = name if each.name == "*" else each.name
                        yield from self._definitions(sys.modules.get(origin), there, depth + 1)
            elif _assigns(statement, name):
                yield file.text_of(statement)


class _File:
    """A parsed file. `inspect.getsource` cannot tell where a lambda begins and ends."""

    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self._lines = text.encode().split(b"\n")

    def functions_at(self, line: int) -> list[ast.Lambda | ast.FunctionDef]:
        """The functions that begin on a line, where a decorator counts as the beginning."""
        found: list[ast.Lambda | ast.FunctionDef] = []
        nodes: list[ast.AST] = [self.tree]
        while nodes:
            node = nodes.pop()
            first = getattr([*getattr(node, "decorator_list", ()), node][0], "lineno", line)
            if first <= line <= getattr(node, "end_lineno", line):
                if first == line and isinstance(node, ast.Lambda | ast.FunctionDef):
                    found.append(node)
                nodes += ast.iter_child_nodes(node)
        return sorted(found, key=lambda node: node.col_offset)

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        lines = self._lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        return b"\n".join(lines)[node.col_offset :].decode()


_parsed = lru_cache(maxsize=16)(_File)


def _file_of(function_or_module: Any) -> _File | None:
    with suppress(OSError, TypeError, SyntaxError):  # It was made by `exec`, or has no source here.
        return _parsed("".join(inspect.findsource(function_or_module)[0]))
    return None


def _assigns(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return False
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Store) for node in names)


def _package_of(function: Any) -> str:
    return str(function.__module__).partition(".")[0]


def _unwrapped(value: Any) -> Any:
    """The function under decorators such as `functools.cache`. No code of the value is run."""
    while (inner := inspect.getattr_static(value, "__wrapped__", value)) is not value:
        value = inner
    return value


def _shown(value: Any) -> str:
    """A constant's text, which is the same in every process and under the interpreter."""
    if type(value) is tuple and any(map(chain, value)):
        value = tuple(links[-1].fn.__name__ if (links := chain(v)) else v for v in value)
    return re.sub(r" at 0x\w+", "", repr(value))


def _closure(function: Any) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            values[name] = cell.cell_contents
    return values


def _globals_used(function: Any, tree: ast.AST) -> dict[str, Any]:
    """Each name in the function that is not local, with its value, as in `a` or `a.b`."""
    scope = function.__globals__ | _closure(function)

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id not in function.__code__.co_varnames:
            return scope.get(node.id, _UNDEFINED)
        if isinstance(node, ast.Attribute):
            owner = value_of(node.value)
            if isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] != "triton":
                return vars(owner).get(node.attr, _UNDEFINED)
        return _UNDEFINED

    found = (
        (ast.unparse(node), value)
        for node in ast.walk(tree)
        if (value := value_of(node)) is not _UNDEFINED
    )
    return dict(sorted(dict(found).items()))
