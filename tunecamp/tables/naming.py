"""What a table's path says about it, and the path under which each library looks for one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tunecamp.errors import InputError
from tunecamp.tables.formats import AITER_CONV, AITER_GEMM, NEAREST_M, SGLANG, VLLM

UNKNOWN_ARCH = "unknown"
BACKENDS = ("triton", "gluon")
# Where AITER keeps flat tables, below the folder that also holds the nested ones. Longest first.
FLAT_FOLDERS = ("gemm/triton", "gemm/gluon", "gemm", "conv", *BACKENDS)

_SUFFIX = r"(?P<suffix>(?:-[A-Za-z]\w*=[0-9]{1,18})*)"
_NESTED_FILE = re.compile(rf"(?P<name>[^=]+?){_SUFFIX}\.json")
# A name is upper-case and an architecture is not, which is how `cpu-interpreter` keeps its hyphen.
_FLAT_FILE = re.compile(
    rf"(?P<arch>[^-=]+(?:-[a-z][a-z0-9_.]*)*)-(?P<name>(?=[0-9]*[A-Z])[\w-]+?){_SUFFIX}\.json"
)
_DEVICE_FILE = re.compile(
    r"(?P<start>(?:(?P<lora>lora_[a-z]+),)?(?:(?:[A-Z]\w*|headdim|dstate)=[0-9]{1,18},)+"
    r"device(?(lora)|_name)=)(?P<device>.*?)"
    r"(?P<options>(?:,[a-z_]+=(?:\[[0-9, ]*\]|[^,]*?))*)(?P<down>_down)?\.json"
)
_OPTION = re.compile(r",([a-z_]+)=(\[[^\]]*\]|[^,]*)")
_SIZE = re.compile(r"([A-Za-z]\w*)=([0-9]+)")
_RELEASE = re.compile(r"[0-9]+(?:\.[0-9]+)+")
_RELEASE_FOLDER = re.compile(r"triton(?:_[0-9]+){2,}")
_VERSION_FOLDER = re.compile(r"triton_[0-9]+_[0-9][\w+-]*")
_PLAIN_WORD = re.compile(r"[A-Za-z0-9][\w.+-]{0,99}", re.ASCII)
_NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|]')
_KERNEL_WITH = {"E": "fused_moe", "dstate": "selective_state_update"}
_UNNAMED_DTYPES = ("fp16", "bf16", "float16", "bfloat16")
_NAMED_DTYPES = {
    VLLM: ("fp8_w8a8", "fp8_w8a16", "int8_w8a16", "int4_w4a16", "float32"),
    SGLANG: ("fp8_w8a8", "int8_w8a8", "int8_w8a16", "int4_w4a16", "float32"),
}


@dataclass(frozen=True)
class TableName:
    """`kernel` is the family without the sizes and options that the file name fixes. `format`
    is what the name suggests; the contents have the last word."""

    path: str
    format: str
    arch: str
    family: str
    kernel: str
    sizes: Mapping[str, int] = field(default_factory=dict)
    dtype: str | None = None
    backend: str = "triton"

    @property
    def nested(self) -> bool:
        return self.path.count("/") == 4


def parse_name(path: str) -> TableName | None:
    """Reads the end of a posix path. None if no library would look for a table there."""
    parts = path.split("/")
    return _device_name(parts) or _nested_name(parts) or _flat_name(parts)


def loose_name(path: str) -> TableName:
    """A name for a single file that lies outside every layout."""
    file = PurePosixPath(path)
    word = file.parent.name if file.stem == "DEFAULT" else file.stem
    family = re.sub(r"\W+", "_", word.lower(), flags=re.ASCII).strip("_") or "table"
    return nested_name(UNKNOWN_ARCH, family[:100])


def nested_name(arch: str, family: str) -> TableName:
    """The name of a family's table in the nested layout."""
    group = "conv" if family.startswith("conv_") else "kernels"
    return _named(f"{_word(arch)}/triton/{group}/{_word(family)}/DEFAULT.json")


def sibling_name(name: TableName, family: str) -> TableName:
    """The name of a new family's table in the layout of `name`."""
    if name.nested or name.format in NEAREST_M:
        return nested_name(name.arch, family)
    file = f"{name.arch}-{_word(family).upper().replace('_', '-')}.json"
    return _named(f"conv/{file}" if "/" in name.path else file)


def renamed(name: TableName, arch: str, device: str, triton_version: str | None) -> TableName:
    """The name under which the table's library looks for it on another GPU."""
    *folders, file = name.path.split("/")
    if match := _DEVICE_FILE.fullmatch(file):
        if folders:
            folders = [_version_folder(triton_version or "", folders[0])]
        options = match["options"]
        if name.dtype in _UNNAMED_DTYPES:
            options = options.replace(f",dtype={name.dtype}", "")
        device = device_in_name(device, name.format, moe="E" in name.sizes)
        file = f"{match['start']}{device}{options}{match['down'] or ''}.json"
    elif name.nested:
        folders[0] = _word(arch)
    else:
        file = _word(arch) + file.removeprefix(name.arch)
    new = parse_name("/".join([*folders, file]))
    if new is None or new.family != name.family:
        raise InputError(
            f"{file}: that name would not be read as a table of {name.family}.",
            "Use an architecture name such as sm_90 or gfx1101, and the GPU's own name.",
        )
    return new


def device_in_name(device: str, format: str, *, moe: bool) -> str:
    """A GPU's name as the library spells it in file names."""
    if not device.strip():
        raise InputError(
            "The GPU's name is empty, and the library finds its tables by that name.",
            "Check the driver: torch.cuda.get_device_name() must give a name.",
        )
    spelt = device.replace(" ", "_") if format == SGLANG else re.sub(r"[\s/]+", "_", device)
    if format == VLLM and moe and "H200" in spelt.split("_"):
        return "NVIDIA_H200"
    if bad := _NOT_IN_FILE_NAMES.search(spelt):
        raise InputError(
            f"{format} keeps the {bad[0]!r} of the GPU's name {device!r} in its file names, "
            "where it is not allowed.",
            "Make the library replace that character, and give the name as it then spells it.",
        )
    return spelt


def why_unread(name: TableName) -> str | None:
    """Why the library's loader never asks for this file, if it does not."""
    if name.format not in NEAREST_M:
        return None
    if not name.arch:
        return "its device name is empty"
    if "E" in name.sizes and name.dtype and name.dtype not in _NAMED_DTYPES[name.format]:
        return f"{name.format} never puts dtype={name.dtype} in a name"
    return None


def unsortable_folder(name: TableName) -> str | None:
    """The table's version folder, if SGLang's MoE loader cannot read it as numbers."""
    folder = name.path.rpartition("/")[0]
    listed = name.format == SGLANG and name.kernel == "fused_moe" and folder
    return folder if listed and not _RELEASE_FOLDER.fullmatch(folder) else None


def _word(word: str) -> str:
    """Lets a name from outside into a path only if it cannot leave its folder."""
    if not _PLAIN_WORD.fullmatch(word):
        raise InputError(
            f"{word!r} cannot be part of a table's path.",
            "Use up to 100 letters, digits, '_', '-' and '.', starting with a letter or digit.",
        )
    return word


def _named(path: str) -> TableName:
    name = parse_name(path)
    if name is None:
        raise InputError(f"{path}: not the path of a table.", "Choose another family name.")
    return name


def _version_folder(triton_version: str, donors: str) -> str:
    """The folder of a version's release, or else of the donor's: triton_3_7_0 for 3.7.0rc1.

    SGLang first tries the version as Triton spells it. It then sorts all folders by their parts
    as integers, so one named triton_3_7_0rc1 would make every look-up that gets that far raise.
    """
    donors_version = donors.removeprefix("triton_").replace("_", ".")
    release = _RELEASE.match(triton_version) or _RELEASE.match(donors_version)
    return _word("triton_" + release[0].replace(".", "_")) if release else donors


def _folded(name: str) -> str:
    return name.lower().replace("-", "_")


def _sizes(text: str) -> dict[str, int]:
    return {size: int(number) for size, number in _SIZE.findall(text)}


def _aiter_name(
    path: str, arch: str, backend: str, kernel: str, suffix: str, *, gemm: bool
) -> TableName:
    family = kernel + suffix + ("-gluon" if backend == "gluon" else "")
    format = AITER_GEMM if gemm else AITER_CONV
    return TableName(path, format, arch, family, kernel, _sizes(suffix), backend=backend)


def _nested_name(parts: list[str]) -> TableName | None:
    if len(parts) < 5 or not parts[-5] or parts[-4] not in BACKENDS:
        return None
    arch, backend, group, kernel, file = parts[-5:]
    match = _NESTED_FILE.fullmatch(file)
    specialised = match and match["suffix"] and _folded(match["name"]) == kernel
    if match is None or not (file == "DEFAULT.json" or specialised):
        return None
    path = "/".join(parts[-5:])
    return _aiter_name(path, arch, backend, kernel, match["suffix"], gemm=group == "gemm")


def _flat_name(parts: list[str]) -> TableName | None:
    match = _FLAT_FILE.fullmatch(parts[-1])
    if match is None:
        return None
    kernel = _folded(match["name"])
    words = kernel.split("_")
    gemm = words[0] != "conv" and ("gemm" in words or words[0] == "ff")
    above = "/" + "/".join(parts[:-1])
    folder = next((f"{folder}/" for folder in FLAT_FOLDERS if above.endswith(f"/{folder}")), "")
    backend = "gluon" if folder.endswith("gluon/") else "triton"
    path = folder + parts[-1]
    return _aiter_name(path, match["arch"], backend, kernel, match["suffix"], gemm=gemm)


def _device_name(parts: list[str]) -> TableName | None:
    match = _DEVICE_FILE.fullmatch(parts[-1])
    if match is None:
        return None
    versioned = len(parts) > 1 and _VERSION_FOLDER.fullmatch(parts[-2])
    options = dict(_OPTION.findall(match["options"]))
    spelt_as_sglang = ", " in match["options"] or "per_channel_quant" in options
    sglang = versioned or match["down"] or match["lora"] or spelt_as_sglang
    sizes = _sizes(match["start"])
    kernel = match["lora"] or next(
        (kernel for size, kernel in _KERNEL_WITH.items() if size in sizes), "w8a8_block"
    )
    dtype = options.get("dtype")
    if dtype in _UNNAMED_DTYPES:
        del options["dtype"]
    if options.get("cache_dtype") == "float32":  # Mamba's other table serves both 16-bit floats.
        dtype = "float32"
    block = re.findall(r"[0-9]+", options.get("block_shape", ""))
    if block:
        options["block_shape"] = "x".join(block)
    words = [kernel, *(f"{key}={value}" for key, value in (*sizes.items(), *options.items()))]
    return TableName(
        path="/".join(parts[-2:] if versioned else parts[-1:]),
        format=SGLANG if sglang else VLLM,
        arch=match["device"],
        family="-".join(words) + ("-down" if match["down"] else ""),
        kernel=kernel,
        sizes={**sizes, **dict(zip(("block_n", "block_k"), map(int, block), strict=False))},
        dtype=dtype,
    )
