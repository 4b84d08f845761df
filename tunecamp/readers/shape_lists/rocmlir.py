"""Reads rocMLIR's GEMM arguments. Its arguments for convolutions are MIOpenDriver's."""

from collections.abc import Sequence

from tunecamp.readers.numbers import integer
from tunecamp.readers.shape_lists.miopen import flag_values
from tunecamp.shapes.listed import Listed, gemm_dtype
from tunecamp.shapes.ops.gemm import gemm_layout, gemm_shape

_SIZES = ("-m", "-n", "-k", "-g")
_TRANSPOSES = ("-transA", "-transB")
_OTHER_FLAGS = ("-transO", "-t", "-out_datatype", "-perf_config", "-supportsSplitK")


def is_gemm(words: Sequence[str]) -> bool:
    """Whether flags with no operation before them are a GEMM's. A convolution's -m is a word."""
    flags = dict(zip(words[::2], words[1::2], strict=False))
    return "-transA" in flags or "-transQ" in flags or flags.get("-m", "").isdigit()


def read_gemm(words: Sequence[str]) -> list[Listed]:
    """The GEMM, once for each layout. Raises ValueError with the reason why the line is skipped."""
    flags = dict(flag_values(words, _SIZES + _TRANSPOSES + _OTHER_FLAGS, "a plain GEMM"))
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
