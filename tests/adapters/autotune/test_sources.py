"""A kernel's hash changes with whatever decides its code, and with nothing else."""

import linecache
import sys

import pytest

from tunecamp.adapters.autotune import kernels
from tunecamp.adapters.autotune.sources import source_of

HEAD = "import functools, os, triton, triton.language as tl\n"
KERNEL = "@triton.jit\ndef kernel(n, EVEN, rows=1):\n    pass\n"
TUNER = "@triton.autotune([triton.Config({}), triton.Config({}, num_warps=8)], key=['n'])\n"
HELPER = "@triton.jit\ndef helper():\n    return VALUE\n"


def under(heuristic, before=""):
    return f"{before}\n@triton.heuristics({{'EVEN': {heuristic}}})\n{TUNER}{KERNEL}"


def calling(call, before):
    return f"{before}\n@triton.jit\ndef kernel():\n    {call}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a package afresh, with VALUE replaced in its files, and returns its kernel."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (package := tmp_path / "triton_toy").mkdir()

    def forget():
        linecache.clearcache()
        for name in [name for name in sys.modules if name.startswith(package.name)]:
            del sys.modules[name]

    def kernel_of(text, value):
        files = {"__init__": "", "ops": text, "utils": f"LIMIT = VALUE\n{HELPER}"}
        for name, body in files.items():
            (package / f"{name}.py").write_text(HEAD + body.replace("VALUE", str(value)), "utf-8")
        forget()
        return kernels.find(f"{package.name}.ops:kernel", str(tmp_path))[0]

    yield kernel_of
    forget()


EDITS = {
    "default": f"ROWS = VALUE\n{KERNEL.replace('rows=1', 'rows=ROWS')}",
    "heuristic above the tuner": under("lambda a: a['n'] % VALUE == 0"),
    "heuristic below it": f"{TUNER}@triton.heuristics({{'EVEN': lambda a: VALUE}})\n{KERNEL}",
    "second line of a lambda": under("lambda a: 'é' and\n    a['n'] > VALUE"),
    "second lambda of a line": under("lambda a: 0, 'rows': lambda a: VALUE"),
    "named heuristic": under("even", "def even(a):\n    return VALUE"),
    "heuristic's helper": under("lambda a: f()", "@functools.cache\ndef f():\n    return VALUE"),
    "heuristic's constant": under("lambda a: LIMIT", "LIMIT = VALUE"),
    "imported constant": under("lambda a: MOST", "from .utils import LIMIT as MOST"),
    "module's constant": under("lambda a: utils.LIMIT", "from . import utils"),
    "closure": under("above(VALUE)", "def above(k):\n    return lambda a: a['n'] > k"),
    "partial": under("functools.partial(f, k=VALUE)", "def f(a, k):\n    return k"),
    "callable object": under("F()", "class F:\n    def __call__(self, a):\n        return VALUE"),
    "JIT function": calling("helper()", HELPER),
    "package named like Triton": calling("utils.helper()", "from . import utils"),
    "tuple of functions": calling("STEPS[0]()", f"{HELPER}STEPS = tl.constexpr((helper,))"),
    "method": calling("A.f()", "class A:\n    @triton.jit\n    def f():\n        return VALUE"),
    "plain function": calling("f()", "def f():\n    return VALUE"),
}


@pytest.mark.parametrize("text", EDITS.values(), ids=EDITS)
def test_an_edit_changes_the_hash(load, text):
    first, again, edited = (source_of(load(text, value)) for value in (1, 1, 2))
    assert first == again != edited


def test_the_place_in_the_file_and_other_functions_do_not_count(load):
    text = under("lambda a: a['n'] % 2 == 0")
    moved = f"\n\ndef wrapper():\n    return VALUE\n{text}"
    assert source_of(load(text, 1)) == source_of(load(moved, 2))


def test_what_a_heuristic_keeps_while_the_program_runs_does_not_count(load):
    counting = "SEEN = None\ndef count(a):\n    global SEEN\n    SEEN = a['n']\n    return SEEN"
    kernel = load(under("count", counting), 1)
    before = source_of(kernel)
    assert kernel.values["EVEN"]({"n": 5}) == 5 and source_of(kernel) == before


@pytest.mark.parametrize("heuristic", ["eval('lambda a: 1')", "len", "os.getenv"])
def test_a_heuristic_with_no_source_in_the_library_counts_by_its_name(load, heuristic):
    kernel = load(under(heuristic), 1)
    assert source_of(kernel) != source_of(kernel.fn)


def test_a_tuner_is_hashed_with_the_heuristics_above_it(load):
    kernel = load(under("lambda a: 1"), 1)
    assert kernels.outermost(kernel.fn) is kernel
