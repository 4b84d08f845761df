"""pytest can collect every test on Windows, because none needs POSIX merely to be imported."""

import ast
import re
from pathlib import Path

TESTS = Path(__file__).parents[1]
POSIX_ONLY = re.compile(
    r"fcntl|grp|pty|pwd|resource|termios|tty|os\.(fork|get[eu]+id|killpg|mkfifo|uname)"
    r"|signal\.SIG(ALRM|BUS|CHLD|CONT|HUP|KILL|PIPE|QUIT|STOP|USR\d|XFSZ)"
)


def names_used_on_import(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        yield ast.unparse(node)
    elif not isinstance(node, ast.Lambda):
        function = isinstance(node, ast.FunctionDef)
        for child in [*node.decorator_list, node.args] if function else ast.iter_child_nodes(node):
            yield from names_used_on_import(child)


def offences(source):
    return list(filter(POSIX_ONLY.fullmatch, filter(None, names_used_on_import(ast.parse(source)))))


def test_no_test_module_needs_posix_to_be_imported():
    files = [*TESTS.rglob("test_*.py"), *TESTS.rglob("conftest.py"), *TESTS.glob("*.py")]
    found = {file: offences(file.read_text(encoding="utf-8")) for file in files}
    assert {file: names for file, names in found.items() if names} == {}


def test_imports_and_parameters_count_but_a_tests_body_does_not():
    source = "import resource\n@given([signal.SIGKILL])\ndef test(): os.killpg(1, signal.SIGSTOP)"
    assert offences(source) == ["resource", "signal.SIGKILL"]
