"""Reads lists with one problem on a line: commands, logs that hold commands, and shape keys."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from tunecamp.readers.shape_lists import blas, ck, miopen, rocmlir
from tunecamp.readers.shape_lists.entries import match_key, read_key
from tunecamp.shapes.listed import CONV_OPS, Listed, Op, Skipped

MAX_LINE_CHARS = 10_000

_PROGRAM = re.compile(r"""\b(MIOpenDriver|ckProfiler)(?:\.exe)?["']?\s+(?=\w)""", re.IGNORECASE)
# These match the count that `sort | uniq -c` puts before a command. A number before a log's prefix
# is a process id, and not a count.
_COUNT = re.compile(r"(\d{1,18})\s+(?=[^\s:]*(?:MIOpenDriver|ckProfiler)|(?:grouped_)?conv\w*\s)")
_BLAS_COUNT = re.compile(r"([1-9]\d{0,17})\s+(?=[^\s:]*-bench|\w+TunableOp_|- \{)")
_OLD_PREFIX = re.compile(r"miopen\w*Convolution(Forward|BackwardData|BackwardWeights)")
_LOGGED = dict(zip(("Forward", "BackwardData", "BackwardWeights"), CONV_OPS, strict=True))
_FLAGS = re.compile(r"([A-Za-z][\w:]*\s+)?--?[A-Za-z_]\w*\s")
_PROFILER = re.compile(rf"\b({'|'.join(ck.BARE_OPERATIONS)})(_tile)?(\s+-?\d+){{10}}")
# This finds a command after a shell variable or in a table's cell.
_OPERATION = re.compile(r"""(?<=[\s,;|"'])conv\w{0,9}\s+--?[A-Za-z]""")
_COMMAND = re.compile(r"(?<!\S)(-[nckF]|--(batchsize|in_channels|out_channels))\s+\d")
_TUNING_ROW = re.compile(r"\S*gfx\w[^\t]*\t(?:\d+\t)*([^\t]+)")
# A command ends at a comment, a redirection or the end of a table's cell, but `-#` and `-&` are
# flags of MIOpenDriver.
_END = re.compile(r"""\s#|\s\d?>|(?<!-)&|[|;,"'`]""")


def holds_commands(text: str) -> bool:
    """Whether any line is a command, or a log's entry, of a program that is read here."""
    if _holds_blas(text):
        return True
    # This quick test spares a large table the search line by line.
    if not any(mark in text for mark in ("-", "conv", "gemm")):
        return False
    return any(
        _COMMAND.search(line) or _PROFILER.search(line) or _PROGRAM.search(line)
        for _, line in _lines(text)
    )


def _holds_blas(text: str) -> bool:
    return blas.is_blas(text, (line for _, line in _lines(text) if len(line) <= MAX_LINE_CHARS))


def holds_keys(text: str) -> bool:
    """Whether most lines with numbers are shape keys. A single one may be the title of a table."""
    numbered = list(islice((line for _, line in _lines(text) if re.search(r"\d", line)), 200))
    keys = sum(bool(match_key(_uncommented(line))) for line in numbered)
    return 2 * keys > len(numbered)


def read_lines(text: str, log: blas.BlasLog, format: str) -> Iterator[Listed | Skipped]:
    """Each line's problems, or the reason why it is skipped. `log` reads the BLAS lines."""
    has_blas = _holds_blas(text)
    dialect: miopen.Dialect = "rocmlir" if format == "rocmlir" else None
    if format == "miopen" or (dialect is None and _is_for_miopen(text)):
        dialect = "miopen"
    for number, line in _lines(text):
        try:
            if len(line) > MAX_LINE_CHARS:
                raise ValueError(f"the line is longer than {MAX_LINE_CHARS:,} characters")
            counted = _BLAS_COUNT.match(line) if has_blas else None
            gemms = log.read(line, int(counted[1]) if counted else 1) if has_blas else None
            yield from _read_line(line, dialect) if gemms is None else gemms
        except ValueError as error:
            yield Skipped(number, str(error))


def _is_for_miopen(text: str) -> bool:
    """Whether a line names MIOpen's program or has long flags, which rocMLIR's lists never do."""
    lines = (line for _, line in _lines(text))
    return any("MIOpenDriver" in line or (" --" in line and _FLAGS.match(line)) for line in lines)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are neither empty nor comments, joined where a backslash continues them."""
    parts: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = raw.strip()
        if line.startswith(("#", "//")):
            line = ""
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := " ".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _uncommented(line: str) -> str:
    return line.partition("#")[0].rstrip()


def _read_line(line: str, dialect: miopen.Dialect) -> list[Listed]:
    if counted := _COUNT.match(line):
        found = _read_line(line[counted.end() :], dialect)
        return [replace(listed, count=int(counted[1])) for listed in found]
    if program := _PROGRAM.search(line):
        arguments = line[program.end() :]
        if program[1].lower() == "ckprofiler":
            return ck.read_profiler(_words(arguments))
        prefix = _OLD_PREFIX.search(line, 0, program.start())
        return _read_conv(arguments, "miopen", _LOGGED[prefix[1]] if prefix else None)
    if row := _TUNING_ROW.match(line):
        line = row[1]
    if profiler := _PROFILER.search(line):
        return ck.read_profiler(_words(line[profiler.start() :]))
    if _FLAGS.match(line):
        words = _words(line)
        return rocmlir.read_gemm(words) if rocmlir.is_gemm(words) else _read_conv(line, dialect)
    if match_key(_uncommented(line)):
        return [read_key(_uncommented(line))]
    if flag := _COMMAND.search(line):
        if operation := _OPERATION.search(line, 0, flag.end()):
            return _read_conv(line[operation.start() :], dialect)
        raise ValueError("the line is damaged: it has flags, but does not begin like a command")
    raise ValueError("not a convolution, a GEMM or a shape key")


# A log repeats a few commands very many times.
@lru_cache(maxsize=4096)
def _read_conv(arguments: str, dialect: miopen.Dialect, logged: Op | None = None) -> list[Listed]:
    return miopen.read_conv(_words(arguments), dialect, logged)


def _words(arguments: str) -> list[str]:
    return _END.split(arguments, maxsplit=1)[0].split()
