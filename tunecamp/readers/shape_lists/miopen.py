"""Reads MIOpenDriver's convolution arguments, which rocMLIR's lists of convolutions borrow.

Everything here raises ValueError with the reason why the line is skipped.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias

from tunecamp.files import quoted
from tunecamp.readers.numbers import integer
from tunecamp.readers.text import by_spelling
from tunecamp.shapes.listed import CONV_OPS, Listed, Op, is_fp8
from tunecamp.shapes.ops.conv import ConvShape, same_padding

Dialect: TypeAlias = Literal["miopen", "rocmlir"] | None
"""Which program a list is for. If that is not known, only what holds for both is reported."""

_DTYPES = by_spelling(
    fp32="conv",
    fp16="convfp16",
    bf16="convbfp16",
    int8="convint8",
    fp8="convfp8 convfp8_fp8",
    float8_e5m2="convbfp8 convbf8_bf8",
)
# Each size's short flag, long flag and default.
_SIZES = {
    "N": ("-n", "--batchsize", 100),
    "C": ("-c", "--in_channels", 3),
    "H": ("-H", "--in_h", 32),
    "W": ("-W", "--in_w", 32),
    "K": ("-k", "--out_channels", 32),
    "R": ("-y", "--fil_h", 3),
    "S": ("-x", "--fil_w", 3),
    "sh": ("-u", "--conv_stride_h", 1),
    "sw": ("-v", "--conv_stride_w", 1),
    "ph": ("-p", "--pad_h", 0),
    "pw": ("-q", "--pad_w", 0),
    "dh": ("-l", "--dilation_h", 1),
    "dw": ("-j", "--dilation_w", 1),
    "groups": ("-g", "--group_count", 1),
}
# These flags must have one value, because a shape cannot describe the problem otherwise.
_FIXED = {
    ("-_", "--spatial_dim"): ("2", "only 2-D convolutions are supported"),
    ("-m", "--mode"): ("conv", "transposed convolutions are not supported"),
    ("-r", "--pad_val"): ("0", "only zero padding is supported"),
    ("-Z", "--tensor_vect"): ("0", "vectorised layouts are not supported"),
    ("-L", "--vector_length"): ("1", "vectorised layouts are not supported"),
    ("-U", "--in_cast_type"): ("-1", "cast types are not supported"),
    ("-R", "--wei_cast_type"): ("-1", "cast types are not supported"),
    ("-T", "--out_cast_type"): ("-1", "cast types are not supported"),
}
_LAYOUTS = {"-I": "--in_layout", "-f": "--fil_layout", "-O": "--out_layout"}
# These steer the run, or apply only to 3-D and transposed convolutions. MIOpen adds a bias in a
# kernel of its own.
_IGNORED = """
    -t --time -V --verify -i --iter -w --wall -s --search -S --solution -P --printconv
    -o --dump_output -C --verification_cache -G --gpualloc -d --in_data -e --weights -a --in_bias
    -D --dout_data -b --bias -! --in_d -@ --fil_d -$ --pad_d -# --conv_stride_d -^ --dilation_d
    -Y --trans_output_pad_h -X --trans_output_pad_w -% --trans_output_pad_d
    -M --math_type -N --init_output_nan -J --use_hip_graph -~ --gpubuffer_check -& --tuning_policy
    -perf_config -supportsSplitK
"""
_SHORT = {
    **{long: short for short, long, _ in _SIZES.values()},
    **{long: short for short, long in (*_FIXED, *_LAYOUTS.items())},
    "--forw": "-F",
    "--pad_mode": "-z",
}
_KNOWN = {*_SHORT, *_SHORT.values(), *_IGNORED.split()}


def flag_values(words: Sequence[str], known: Collection[str], of: str) -> list[tuple[str, str]]:
    """Each flag with the value that follows it. `of` names the operation in errors."""
    for flag in words[::2]:
        if not flag.startswith("-"):
            raise ValueError(f"{quoted(flag)} stands where a flag should be")
    if len(words) % 2:
        raise ValueError(f"{quoted(words[-1])} has no value, so the line may have been cut short")
    if unknown := [flag for flag in words[::2] if flag not in known]:
        raise ValueError(f"{quoted(unknown[0])} is not a flag of {of}")
    return list(zip(words[::2], words[1::2], strict=True))


def read_conv(words: Sequence[str], dialect: Dialect, logged: Op | None = None) -> list[Listed]:
    """The problem in a command's arguments, once for each direction that the command runs.

    `logged` is the direction that the prefix of a log's line gave.
    """
    dtype = None
    if not words[0].startswith("-"):
        dtype, words = _dtype(words[0]), words[1:]
    given = flag_values(words, _KNOWN, "a convolution")
    flags = {_SHORT.get(flag, flag): value for flag, value in given}
    for (short, long), (allowed, reason) in _FIXED.items():
        if short in flags and flags[short] != allowed:
            raise ValueError(f"{long} is {quoted(flags[short])}: {reason}")
    conv = _geometry(flags, dialect)
    layout = _layout(flags, conv.groups, dialect)
    if "-F" in flags:
        ops = _directions(integer(flags["-F"], "-F"))
    elif logged is not None:
        ops = [logged]
    else:
        forward_only = (dtype == "int8" or is_fp8(dtype)) and dialect != "miopen"
        ops = ["conv_fwd"] if forward_only else list(CONV_OPS)
    return [Listed(op, conv.shape, dtype, layout) for op in ops]


def _dtype(operation: str) -> str:
    if operation in _DTYPES:
        return _DTYPES[operation]
    if operation.startswith("conv"):
        raise ValueError(f"{quoted(operation)} is not fp16, bf16, fp32, int8 or one kind of fp8")
    raise ValueError(f"the operation {quoted(operation)} is not a convolution")


def _geometry(flags: Mapping[str, str], dialect: Dialect) -> ConvShape:
    missing = [short for short, _, _ in _SIZES.values() if short not in flags]
    if len(missing) == len(_SIZES):
        raise ValueError("the command gives no sizes")
    if missing and dialect == "rocmlir":
        raise ValueError(f"rocMLIR has no default for {', '.join(missing)}")
    sizes = {
        name: integer(flags[short], short) if short in flags else default
        for name, (short, _, default) in _SIZES.items()
    }
    sizes["groups"] = max(sizes["groups"], 1)
    return ConvShape(**sizes | _padding(flags.get("-z", "default"), sizes))


def _padding(mode: str, sizes: Mapping[str, int]) -> dict[str, int]:
    """The padding that --pad_mode puts in place of -p and -q, if it applies."""
    if mode not in ("default", "same", "valid"):
        raise ValueError(f"--pad_mode is {quoted(mode)}, not default, same or valid")
    if mode == "default" or not (sizes["dh"] == sizes["dw"] == 1 or sizes["R"] == sizes["S"] == 1):
        return {}
    if mode == "valid":
        return {"ph": 0, "pw": 0}
    axes = {"ph": ("H", "R", "sh"), "pw": ("W", "S", "sw")}
    return {pad: same_padding(*(sizes[name] for name in axis)) // 2 for pad, axis in axes.items()}


def _directions(mask: int) -> list[Op]:
    """The passes that the bit mask of -F selects, where 0 selects them all."""
    if not 0 <= mask <= 7:
        raise ValueError(f"-F is {mask}, and must be from 0 to 7")
    return [op for bit, op in enumerate(CONV_OPS) if mask == 0 or mask >> bit & 1]


def _layout(flags: Mapping[str, str], groups: int, dialect: Dialect) -> str | None:
    if dialect != "miopen" and not flags.keys() & _LAYOUTS:
        return None
    image, weights, output = (flags.get(flag, "NCHW").upper() for flag in _LAYOUTS)
    # In rocMLIR's filter layouts, N stands for the output channels.
    orders = {_order(image, "C", groups), _order(weights, "N", groups), _order(output, "C", groups)}
    if orders not in ({"NCHW"}, {"NHWC"}):
        raise ValueError(
            f"the layouts (input {quoted(image)}, filter {quoted(weights)}, "
            f"output {quoted(output)}) are neither all NCHW nor all NHWC"
        )
    return orders.pop().lower()


def _order(layout: str, channels: str, groups: int) -> str:
    """A layout in MIOpen's spelling. rocMLIR's G merges with the channels if it precedes them."""
    merged = layout.replace("G", "") if groups == 1 else layout.replace("G" + channels, channels)
    return merged.replace("0", "H").replace("1", "W")
