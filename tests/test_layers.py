"""Imports flow one way, and what runs inside a stack needs nothing that a stack may lack."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "__main__",
    "cli",
    "inspection",
    "compare",
    "report",
    "campaign",
    "judge",
    "bench",
    "store",
    "settings",
    "codec",
    "progress",
]
IN_STACKS = ["worker", "tables", "family", "values", "shapes", "files", "errors", "__init__"]
ORDER = LAYERS + IN_STACKS


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(module):
    return [*module.split("."), "__init__"][1]


@pytest.mark.parametrize(
    "path",
    sorted(ROOT.glob("tunecamp/*.py")) + sorted(ROOT.glob("tunecamp/[!_]*/")),
    ids=lambda p: p.name,
)
def test_a_layer_imports_only_those_below_it(path):
    allowed = ORDER[ORDER.index(path.stem) :]
    for file in path.glob("*.py") if path.is_dir() else [path]:
        for module in imports(file):
            top = module.partition(".")[0]
            assert top not in ("tunecamp_kernels", "tunecamp_aiter"), file
            if top == "tunecamp":
                assert layer(module) in allowed, f"{file} imports {module}"
            elif path.stem in IN_STACKS:
                assert top in {"torch", "triton", *sys.stdlib_module_names} - {"tomllib"}, file
            else:
                assert top not in ("torch", "triton"), file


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
