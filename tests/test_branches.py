"""Only devices/ may depend on the kind of device, and only system/ on the operating system."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "tunecamp"
RULES = {
    "devices": {
        "names": r"torch\.(cuda|xpu|version\.(hip|cuda)|backends\.cuda)\b|.*device\.type$"
        r"|.*\.is_(cuda|cpu)$|pynvml|amdsmi|triton\.(backends|knobs)\.(nvidia|amd)"
        r"|tunecamp\.devices\.(nvidia|amd)|tunecamp\.devices\.common\.(gpu|timers|calibration)",
        "compared": r"cpu|cuda|hip|rocm|nvidia|amd|cpu-interpreter|sm_\d*|gfx\w*",
        "literals": r"TRITON_INTERPRET|(CUDA|HIP|ROCR)_VISIBLE_DEVICES",
    },
    "system": {
        "names": r"sys\.platform|os\.(name|uname|nice|killpg|sched_\w+)$|(fcntl|msvcrt|winreg)\b"
        r"|resource\.|psutil\.(LINUX|MACOS|POSIX|WINDOWS)",
        "compared": r"win32|nt|posix|[lL]inux|[dD]arwin|Windows",
        "literals": r"LOCALAPPDATA|XDG_CACHE_HOME|taskkill",
    },
}
"""For each package, what only it may have: dotted names, strings that are compared or matched,
and strings wherever they stand."""


def names(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [ast.unparse(node)] if isinstance(node, ast.Attribute) else []


def compared(node):
    parts = []
    if isinstance(node, ast.Compare):
        parts = [node.left, *node.comparators]
    elif isinstance(node, ast.MatchValue):
        parts = [node.value]
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "startswith":
        parts = node.args
    return [text for p in parts for each in getattr(p, "elts", [p]) for text in literals(each)]


def literals(node):
    value = node.arg if isinstance(node, ast.keyword) else getattr(node, "value", None)
    return [value] if isinstance(value, str) else []


def offences(source, rule):
    """Returns the numbers of the lines of `source` that break the rule."""
    return {
        node.lineno
        for node in ast.walk(ast.parse(source))
        if any(re.match(rule["names"], name) for name in names(node))
        or any(re.fullmatch(rule["compared"], text) for text in compared(node))
        or any(re.fullmatch(rule["literals"], text) for text in literals(node))
    }


@pytest.mark.parametrize("package", RULES)
def test_nothing_outside_the_package_branches_on_what_it_hides(package):
    files = [file for file in PACKAGE.rglob("*.py") if PACKAGE / package not in file.parents]
    found = [
        f"{file.relative_to(PACKAGE)}:{line}"
        for file in sorted(files)
        for line in sorted(offences(file.read_text(encoding="utf-8"), RULES[package]))
    ]
    assert files and not found, " ".join(found)


@pytest.mark.parametrize(
    ("package", "source"),
    [
        ("devices", "torch.cuda.synchronize()"),
        ("devices", "from torch import cuda"),
        ("devices", "size = 2 if torch.version.hip else 1"),
        ("devices", "kind = self._device.type"),
        ("devices", "identity.backend != 'cpu'"),
        ("devices", "backend in ('cuda', 'hip')"),
        ("devices", "arch.startswith('gfx')"),
        ("devices", "match backend:\n case 'hip': pass"),
        ("devices", "from tunecamp.devices.nvidia import sass"),
        ("devices", "os.environ.update(CUDA_VISIBLE_DEVICES='')"),
        ("devices", "os.environ.get('TRITON_INTERPRET')"),
        ("system", "sys.platform"),
        ("system", "from os import name"),
        ("system", "platform.system() == 'Windows'"),
        ("system", "import fcntl"),
    ],
)
def test_a_branch_is_found_in_code_but_not_in_a_comment_or_message(package, source):
    assert offences(source, RULES[package])
    assert not offences(f"print({source!r})  # {source!r}", RULES[package])
