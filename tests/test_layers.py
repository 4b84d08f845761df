"""Imports flow one way, and what runs inside a stack needs nothing that a stack may lack."""

import ast
import graphlib
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COORDINATOR = [
    *("__main__", "cli", "inspection", "compare", "report", "campaign", "search", "judge"),
    *("bench", "runners", "store", "render", "readers", "settings", "codec", "progress"),
]
IN_STACKS = [
    *("worker", "adapters", "jobs", "tables", "family", "values", "devices", "shapes", "system"),
    *("stack_program", "extensions", "notes", "files", "errors", "__init__"),
]
ORDER = COORDINATOR + IN_STACKS
SOURCES = sorted(ROOT.glob("tunecamp/**/*.py"))
LOADED_ON_DEMAND = ["adapters/*/cli.py", "devices/*/sensors.py", "shapes/lists.py"]
"""Only the coordinator loads these, so they may use what it uses."""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(module):
    return [*module.split("."), "__init__"][1]


@pytest.mark.parametrize("name", ORDER)
def test_a_layer_imports_only_those_below_it(name):
    for file in (file for file in SOURCES if layer_of_file(file) == name):
        if any(map(file.match, LOADED_ON_DEMAND)):
            continue
        for module in imports(file):
            top = module.partition(".")[0]
            assert top not in ("tunecamp_kernels", "tunecamp_aiter", "tunecamp_engines"), file
            if top == "tunecamp":
                assert layer(module) in ORDER[ORDER.index(name) :], f"{file} imports {module}"
            elif name in IN_STACKS:
                assert top in {"torch", "triton", *sys.stdlib_module_names} - {"tomllib"}, file
            else:
                assert top not in ("torch", "triton"), file


def layer_of_file(file):
    return file.relative_to(ROOT / "tunecamp").parts[0].removesuffix(".py")


def test_every_file_is_in_a_layer():
    assert set(map(layer_of_file, SOURCES)) <= set(ORDER)


def test_no_two_public_types_have_one_name():
    names = Counter(
        node.name if isinstance(node, ast.ClassDef) else node.target.id
        for file in SOURCES
        for node in ast.parse(file.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
        or (isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias")
    )
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_no_modules_import_each_other_even_for_types():
    files = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for root, pattern in ((ROOT, "tunecamp/**/*.py"), (ROOT / "kernels", "**/*.py"))
        for file in root.glob(pattern)
    }
    graph = {
        name: {module if module in files else module.rpartition(".")[0] for module in imports(file)}
        for name, file in files.items()
    }
    assert "tunecamp.errors" in graph["tunecamp.files"]
    graphlib.TopologicalSorter(graph).prepare()  # Its error names the cycle.


def test_the_bundled_kernels_use_only_what_any_plug_in_may():
    used = {
        layer(module)
        for file in ROOT.glob("kernels/**/*.py")
        for module in imports(file)
        if module.partition(".")[0] == "tunecamp"
    }
    assert used <= {"family", "tables", "shapes", "errors"}


def test_the_benchmarks_use_only_public_names_and_the_module_that_is_meant_for_them():
    allowed = ("family", "errors", "shapes", "tables.read_tables")
    allowed += ("worker.standin.replay", "devices.CompileTarget")  # These compile with no GPU.
    for file in set(ROOT.glob("benchmarks/*.py")) - {ROOT / "benchmarks/harness.py"}:
        for module in imports(file):
            top, _, rest = module.partition(".")
            assert top != "tunecamp" or rest.startswith(allowed), f"{file} imports {module}"
