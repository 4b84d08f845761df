"""Within the packages of tables and of shapes, imports flow one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import tunecamp


def imported(path):
    """Every name that may be a module, including those imported only for type checking."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ["tables", "shapes"])
def test_no_modules_import_each_other(package):
    files = (Path(tunecamp.__file__).parent / package).glob("*.py")
    graph = {f"tunecamp.{package}.{file.stem}": set(imported(file)) for file in files}
    assert graph
    TopologicalSorter(graph).prepare()  # Raises CycleError, which names the modules.
