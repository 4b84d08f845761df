"""Reads GEMMs as hipBLASLt, rocBLAS and PyTorch's TunableOp log them.

These libraries are column-major. A row-major program gets A @ B from them by asking for the product
of the transposes in the opposite order, so every GEMM here is turned back into that program's: M
and N change places, and so do the two transpose flags. That is the same product in the same memory.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from tunecamp.files import quoted
from tunecamp.readers.numbers import integer
from tunecamp.readers.text import by_spelling, fold
from tunecamp.shapes.listed import Listed, gemm_dtype
from tunecamp.shapes.ops.gemm import gemm_layout, gemm_shape

NOTE = "BLAS libraries are column-major, so the log's m is N here, and its n is M."

_COMMAND = re.compile(r"""\b(hipblaslt|rocblas|hipblas)-bench(?:\.exe)?["']?\s+(?=-)""")
_PROFILE = re.compile(r"""\{\s*(?:rocblas_)?function:\s*["']?\w""")
_TRACE = re.compile(r"\[Trace\]\[rocblaslt_matmul\]")
_TUNABLE = re.compile(r"""\b(\w+?)TunableOp_([\w:<>]+)_[NTC]{2}["']?\s*[,;\t|]\s*["']?(\w*)""")
_HEADER = re.compile(
    r"""^(?=.*\blda\b)(?=.*(?:blas\w*-G|_type\b))"""
    r""".*?\btrans[AB]["']? *([,;\t| ]) *["']?trans[AB]\b""",
    re.IGNORECASE,
)
_FORMS = (_TUNABLE, _COMMAND, _PROFILE, _TRACE, _HEADER)
_MARKS = ("TunableOp_", "-bench", "function:", "rocblaslt_matmul", "transB", "transb", "TRANSB")
# What these programs print between their GEMMs.
_OTHER_OUTPUT = re.compile(
    r"""["']?Validator\b|(\[[^\]]*\])?\[HIPBLASLT\]|(hipBLASLt|rocBLAS) (git )?version"""
    r"|Git Version|Query device|Device ID|with [\d.]+ GB memory|maxGridDimX|Rotating buffer"
    r"|Is supported|--(Solution|kernel) (index|name)|Winner:|[-+=|: ]+$"
)
_FLAG = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])(\S+))?")
_SIGNATURE = re.compile(r"([ntc])([ntc])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_[a-z]\w*)?")
_TUNABLE_OPS = ("Gemm", "GemmAndBias", "GemmStridedBatched", "ScaledGemm")
_FUNCTION = re.compile(
    r"matmul|(?:rocblas_)?([hsdcz])?gemm(?:_strided)?(_batched)?(?:_ex3?)?(?:_64)?"
)
_PRECISIONS = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "c": "f32_c", "z": "f64_c"}
_SYNONYMS = by_spelling(
    m="sizem",
    n="sizen",
    k="sizek",
    transa="transposea",
    transb="transposeb",
    function="f rocblasfunction",
    precision="r",
    callcount="count calls",
)


def is_blas(text: str, lines: Iterable[str]) -> bool:
    """Whether any of a text's lines is from one of these libraries."""
    if not any(mark in text for mark in _MARKS):  # This spares other files the slower search.
        return False
    marked = (line for line in lines if any(mark in line for mark in _MARKS))
    return any(form.search(line) for line in marked for form in _FORMS)


class BlasLog:
    """Reads a log line by line. The order matters, because a table's rows depend on its header."""

    def __init__(self) -> None:
        self._header: tuple[list[str], str] | None = None
        self._further_solution = False
        self._after_winner = False
        self.calls: dict[Listed, Counter[str]] = defaultdict(Counter)
        """For each GEMM so far, how many calls each form of line has shown."""

    def read(self, line: str, times: int) -> list[Listed] | None:
        """The new GEMMs in a line that occurred `times` times, or None if it is no BLAS line.

        Raises ValueError with the reason why the line is skipped.
        """
        if found := _read_call(line):
            return self._new_calls(*found, times)
        if header := _HEADER.search(line):
            solution = re.match(r"\[(\d+)\]:?", line)
            self._further_solution = self._after_winner or bool(solution and int(solution[1]))
            names = _cells(line[solution.end() if solution else 0 :], header[1])
            self._header, self._after_winner = ([_name(name) for name in names], header[1]), False
            return []
        if _OTHER_OUTPUT.match(line):
            self._after_winner = self._after_winner or line.startswith("Winner")
            return []
        if (row := self._row(line)) is None:
            return None
        listed = _gemm(row)
        # hipblaslt-bench prints a row for every solution that it tried, and one for the winner.
        if self._further_solution and replace(listed, count=1) in self.calls:
            return []
        return self._new_calls("table", listed, 1)

    def _row(self, line: str) -> dict[str, str] | None:
        """The line's cells by column, or None if it is no row of the current table of results."""
        if self._header is None:
            return None
        names, separator = self._header
        cells = _cells(line, separator)
        row = dict(zip(names, cells, strict=False))
        if row.get("transa", "").upper() not in ("N", "T", "C"):
            return None
        # The results come last, so a row that ends among them still has all of its sizes.
        needed = (name for name in names if re.fullmatch("[mnk]|transb|batchcount|[abd]type", name))
        if not all(name in row for name in needed):
            raise ValueError("the row has fewer cells than its header")
        return row

    def _new_calls(self, form: str, listed: Listed, times: int) -> list[Listed]:
        """The GEMM with the number of calls that this line adds, or nothing if it adds none.

        A log may show one call in several forms, such as a command and a trace. The count is
        therefore that of the form which shows the most calls.
        """
        calls = self.calls[replace(listed, count=1)]
        before = max(calls.values(), default=0)
        calls[form] += listed.count * times
        return [replace(listed, count=calls[form] - before)] if calls[form] > before else []


# A log repeats a few calls very many times.
@lru_cache(maxsize=4096)
def _read_call(line: str) -> tuple[str, Listed] | None:
    """The form of the line and its GEMM, for the forms that need no other line."""
    if tunable := _TUNABLE.search(line):
        return "tunable", _gemm(_tunable_arguments(*tunable.groups()))
    if command := _COMMAND.search(line):
        return "command", _gemm(_command_arguments(command[1], line[command.end() :]))
    if profile := _PROFILE.search(line):
        return "profile", _gemm(_profile_arguments(line[profile.start() :]))
    if _TRACE.search(line):
        return "trace", _gemm(_trace_arguments(line))
    return None


def _name(word: str) -> str:
    return _SYNONYMS.get(fold(word), fold(word))


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]


def _tunable_arguments(operation: str, types: str, signature: str) -> dict[str, str]:
    """The arguments of a bench program that stand for one row of a TunableOp file."""
    if operation not in _TUNABLE_OPS:
        raise ValueError(f"the operator {quoted(operation + 'TunableOp')} is not a plain GEMM")
    sizes = _SIGNATURE.fullmatch(signature)
    if sizes is None or (sizes[6] is None) == (operation == "GemmStridedBatched"):
        raise ValueError(f"{quoted(signature)} is not the sizes of a {operation}")
    names = ("transa", "transb", "m", "n", "k", "batchcount")
    # ScaledGemm names the types of A, B and the output. The others name one type for all three.
    dtypes = re.findall(r"Float[48]_[^_]+(?:_x2)?|[^_]+", types.replace("tf32", "float"))
    arguments = dict(zip(names, sizes.groups("1"), strict=True))
    return arguments | dict(zip(("atype", "btype", "dtype"), dtypes, strict=False))


def _command_arguments(program: str, text: str) -> dict[str, str]:
    """A bench program's arguments, with its defaults filled in.

    Some flags have no value, so a flag takes the next word only if that word is no flag.
    """
    text = re.split(r"""\s#|\s\d?>|[&|;,"'`]""", text, maxsplit=1)[0]
    given: dict[str, str] = {}
    for flag, value in _FLAG.findall(text):
        if (name := _name(flag)) in ("m", "n", "k") and name in given:
            raise ValueError("grouped GEMMs are not supported")
        given[name] = value or ("1" if name == "groupedgemm" else "")
    if not given.keys() & {"m", "n", "k"}:
        raise ValueError("the command gives no sizes")
    if {"apimethod", "lda"} <= given.keys() and not given.keys() & {"atype", "precision"}:
        raise ValueError("the logged command gives no types, so it may have been cut short")
    arguments = {"m": "128", "n": "128", "k": "128", "function": "", "precision": "f32_r"}
    if program == "hipblaslt":
        arguments |= {"function": "matmul", "precision": "f16_r"}
    arguments |= given
    return dict.fromkeys(("atype", "btype", "dtype"), arguments["precision"]) | arguments


def _profile_arguments(text: str) -> dict[str, str]:
    if "}" not in text:
        raise ValueError("the entry has no closing brace, so it may have been cut short")
    pairs = re.findall(r"""(\w+):\s*["']*([^\s,"'}]*)""", text)
    if sum(_name(name) == "m" for name, _ in pairs) > 1:
        raise ValueError("grouped GEMMs are not supported")
    return {_name(name): value for name, value in pairs}


def _trace_arguments(line: str) -> dict[str, str]:
    found = {
        name: {_name(key): value for key, value in re.findall(r"(\w+)=(\w+)", text)}
        for name, text in re.findall(r"\b(\w+)[dD]esc=\[([^\]]*)\]", line)
    }
    try:
        a, b, d, compute = (found[name] for name in ("A", "B", "D", "compute"))
        transposes = {name: compute[name].removeprefix("OP_") for name in ("transa", "transb")}
        k = a["cols" if transposes["transa"] == "N" else "rows"]
        sizes = {"m": d["rows"], "n": d["cols"], "k": k, "batchcount": d.get("batchcount", "1")}
        return {**sizes, **transposes, "atype": a["type"], "btype": b["type"], "dtype": d["type"]}
    except KeyError:
        raise ValueError("the trace does not describe all of its matrices on one line") from None


def _gemm(arguments: Mapping[str, str]) -> Listed:
    """The row-major GEMM for a bench program's arguments, whose names are folded."""
    name = arguments.get("function", "matmul")
    function = _FUNCTION.fullmatch(name)
    if function is None:
        raise ValueError(f"the function {quoted(name)} is not a plain GEMM")
    if arguments.get("groupedgemm", "0").lower() not in ("0", "false"):
        raise ValueError("grouped GEMMs are not supported")
    if missing := [size for size in "mnk" if size not in arguments]:
        raise ValueError(f"a GEMM needs {', '.join(missing)}")
    m, n, k = (integer(arguments[size], size) for size in "mnk")
    batched = name == "matmul" or function[2]
    batch = integer(arguments.get("batchcount", "1"), "batch_count") if batched else 1
    layout = gemm_layout(_transposed(arguments, "transb"), _transposed(arguments, "transa"))
    count = integer(arguments.get("callcount", "1"), "call_count")
    return Listed("gemm", gemm_shape(n, m, k, batch), _dtype(arguments, function[1]), layout, count)


def _transposed(arguments: Mapping[str, str], name: str) -> bool:
    flag = arguments.get(name, "N")
    if flag.upper() not in ("N", "T", "C"):
        raise ValueError(f"trans{name[-1].upper()} is {quoted(flag)}, and must be N, T or C")
    return flag.upper() != "N"


def _dtype(arguments: Mapping[str, str], precision: str | None) -> str | None:
    """The GEMM's dtype, if given. Early hipBLASLt prints one type for all matrices, as d_type."""
    a = arguments.get("atype", arguments.get("dtype", arguments.get("precision", precision)))
    if a is None:
        return None
    types = (a, arguments.get("btype", a), arguments.get("dtype", a))
    return gemm_dtype(*(_PRECISIONS.get(word, word) for word in types))
