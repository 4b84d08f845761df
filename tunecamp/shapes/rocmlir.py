"""rocMLIR's GEMM arguments. Its conv arguments are MIOpenDriver's."""

from __future__ import annotations

from collections.abc import Sequence

from tunecamp.shapes.listed import Listed, gemm_dtype, gemm_layout, gemm_shape
from tunecamp.shapes.miopen import flag_values
from tunecamp.shapes.text import integer, quoted

_SIZES = ("-m", "-n", "-k", "-g")
_TRANSPOSES = ("-transA", "-transB")
_KNOWN = {
    *_SIZES,
    *_TRANSPOSES,
    "-transO",
    "-t",
    "-out_datatype",
    "-perf_config",
    "-supportsSplitK",
}


def is_gemm(words: Sequence[str]) -> bool:
    """Whether bare flags are a GEMM's. In a conv's, -m is the mode and never a number."""
    flags = dict(zip(words[::2], words[1::2], strict=False))
    return "-transA" in flags or "-transQ" in flags or flags.get("-m", "").isdigit()


def read_gemm(words: Sequence[str]) -> list[Listed]:
    """Raises ValueError with the reason why the line is skipped."""
    flags = dict(flag_values(words))
    if unknown := [flag for flag in flags if flag not in _KNOWN]:
        raise ValueError(f"{quoted(unknown[0])} is not a flag of a plain GEMM")
    if missing := [flag for flag in _SIZES if flag not in flags]:
        raise ValueError(f"a GEMM needs {', '.join(missing)}")
    if _true(flags.get("-transO", "")):
        raise ValueError("a transposed output is not supported")
    shape = gemm_shape(*(integer(flags[flag], flag) for flag in _SIZES))
    inputs = flags.get("-t")
    dtype = None if inputs is None else gemm_dtype(inputs, inputs, flags.get("-out_datatype"))
    if not flags.keys() & _TRANSPOSES:
        return [Listed("gemm", shape, dtype)]
    # rocMLIR sweeps a flag that is left out.
    a, b = ([_true(flags[flag])] if flag in flags else [False, True] for flag in _TRANSPOSES)
    return [Listed("gemm", shape, dtype, gemm_layout(ta, tb)) for ta in a for tb in b]


def _true(word: str) -> bool:
    return word.lower() in ("1", "true")
