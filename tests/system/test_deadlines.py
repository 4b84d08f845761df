"""No call in the package waits without a deadline, unless this file says what bounds it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "tunecamp"
WAITING_METHODS = {"wait", "join", "communicate", "acquire", "get"}
RUNNING = {"run", "call", "check_call", "check_output"}
EXEMPT = {
    "adapters/autotune/cli.py: process.wait": "The user's own command takes as long as it likes.",
    "readers/script.py: process.wait": "The user's own script takes as long as it likes.",
    "bench/guarded_fleet.py: self._reports.get": "Each thread reports when its runner gives up.",
    "devices/nvidia/__init__.py: subprocess.run": "It runs in a worker, which has a deadline.",
    "runners/process.py: self._unsent.get": "It is a daemon thread, which nothing waits for.",
}


def endless_waits(source):
    for node in ast.walk(ast.parse(source)):
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            continue
        owner, method = ast.unparse(node.func.value), node.func.attr
        if not any(keyword.arg == "timeout" for keyword in node.keywords) and (
            (method in WAITING_METHODS and not node.args)
            or (owner == "subprocess" and method in RUNNING)
            or (owner.endswith("ray") and method in ("get", "wait"))
        ):
            yield f"{owner}.{method}"


def test_every_wait_has_a_deadline_or_a_reason():
    found = {
        f"{file.relative_to(PACKAGE).as_posix()}: {call}"
        for file in PACKAGE.rglob("*.py")
        for call in endless_waits(file.read_text(encoding="utf-8"))
    }
    assert found - EXEMPT.keys() == set()


@pytest.mark.parametrize("call", ["child.wait(", "thread.join(", "subprocess.run(words, "])
def test_a_wait_is_found_only_if_it_lacks_a_timeout(call):
    assert list(endless_waits(f"{call})")) and not list(endless_waits(f"{call}timeout=1)"))
