"""What AITER's two formats share: the layouts of their files, and buckets of M.

The nested layout is `<arch>/<backend>/<group>/<kernel>/DEFAULT.json`, and the older flat layout
is `<arch>-<KERNEL>.json`. In both, a file may be specialised for sizes, as in `-N=512-K=4096`.
"""

import re
from collections.abc import Collection, Sequence

from tunecamp.tables.entry import ANY, ROUTE_FLAG, EntryId, holds_pins
from tunecamp.tables.formats import Starts, TableFormat, TableName, Warnings, path_word, sizes_in

CONV_FORMAT = "aiter-conv"
GEMM_FORMAT = "aiter-gemm"
LISTED_BOUNDS = "M_BOUNDS"

_BACKENDS = ("triton", "gluon")
# AITER keeps flat tables in these folders, beside the nested ones. The longest must come first.
_FLAT_FOLDERS = ("gemm/triton", "gemm/gluon", "gemm", "conv", *_BACKENDS)
_BUCKET = re.compile(r"M_[LG]EQ_[0-9]+")
_SUFFIX = r"(?P<suffix>(?:-[A-Za-z]\w*=[0-9]{1,18})*)"
_NESTED_FILE = re.compile(rf"(?P<name>[^=]+?){_SUFFIX}\.json")
# A kernel's name is upper-case and an architecture is not, so `cpu-interpreter` keeps its hyphen.
_FLAT_FILE = re.compile(
    rf"(?P<arch>[^-=]+(?:-[a-z][a-z0-9_.]*)*)-(?P<name>(?=[0-9]*[A-Z])[\w-]+?){_SUFFIX}\.json"
)


class AiterFormat(TableFormat):
    """A format whose loader takes the smallest `M_LEQ_<n>` with M <= n, and otherwise `any`."""

    folders = _FLAT_FOLDERS
    entry_keys = "'shapes', 'M_LEQ_<n>', 'any' or, as in the tables of vLLM and SGLang, a number"
    shares_paths = True
    routing_families = ("conv_3x3_nchw",)

    def parse_path(self, parts: Sequence[str]) -> TableName | None:
        return _nested_name(parts) or _flat_name(parts)

    def path_for(self, name: TableName, arch: str, device: str, triton_version: str | None) -> str:
        if is_nested(name):
            return path_word(arch) + name.path.removeprefix(name.arch)
        folder, slash, file = name.path.rpartition("/")
        return folder + slash + path_word(arch) + file.removeprefix(name.arch)

    def sibling_path(self, name: TableName, family: str) -> str | None:
        if is_nested(name):
            return None
        file = f"{name.arch}-{path_word(family).upper().replace('_', '-')}.json"
        return f"conv/{file}" if "/" in name.path else file

    def entry_at(self, key: str) -> EntryId | None:
        return EntryId(key) if key == "any" or _BUCKET.fullmatch(key) else None

    def starts(self, entries: Collection[EntryId], bounds: Sequence[int]) -> Starts:
        present = [bound for bound in bounds if EntryId(f"M_LEQ_{bound}") in entries]
        lows = [1, *(bound + 1 for bound in present)]
        buckets = [EntryId(f"M_LEQ_{bound}") for bound in present]
        return list(zip(lows, [*buckets, ANY if ANY in entries else None], strict=True))

    def why_unreachable(self, entry: EntryId, bounds: Sequence[int]) -> str:
        if entry != ANY and entry.section.rpartition("_")[2] not in map(str, bounds):
            return f"the loader tries only the bounds {', '.join(map(str, bounds))}"
        return super().why_unreachable(entry, bounds)

    def loader_warnings(self, name: TableName, metadata: Collection[str]) -> Warnings:
        """The loader matches keys as exact text, so other letter case or a space hides one."""
        for key in metadata:
            bare = key.strip().lower()
            known = holds_pins(bare) or bare in ("any", ROUTE_FLAG) or self.entry_at(bare.upper())
            if known and key != ROUTE_FLAG:
                message = f"The loader passes over '{key}', because of its letter case or spaces."
                yield message, EntryId(key)


def is_nested(name: TableName) -> bool:
    """Whether the path is in the nested layout, as opposed to the flat one."""
    return name.path.count("/") == 4


def _kernel_name(text: str) -> str:
    return text.lower().replace("-", "_")


def _name(path: str, arch: str, backend: str, kernel: str, suffix: str, *, gemm: bool) -> TableName:
    family = kernel + suffix + ("-gluon" if backend == "gluon" else "")
    format = GEMM_FORMAT if gemm else CONV_FORMAT
    return TableName(path, format, arch, family, kernel, sizes_in(suffix), backend=backend)


def _nested_name(parts: Sequence[str]) -> TableName | None:
    if len(parts) < 5 or not parts[-5] or parts[-4] not in _BACKENDS:
        return None
    arch, backend, group, kernel, file = parts[-5:]
    match = _NESTED_FILE.fullmatch(file)
    specialised = match and match["suffix"] and _kernel_name(match["name"]) == kernel
    if match is None or not (file == "DEFAULT.json" or specialised):
        return None
    return _name("/".join(parts[-5:]), arch, backend, kernel, match["suffix"], gemm=group == "gemm")


def _flat_name(parts: Sequence[str]) -> TableName | None:
    match = _FLAT_FILE.fullmatch(parts[-1])
    if match is None:
        return None
    kernel = _kernel_name(match["name"])
    words = kernel.split("_")
    gemm = words[0] != "conv" and ("gemm" in words or words[0] == "ff")
    above = "/" + "/".join(parts[:-1])
    folder = next((f"{folder}/" for folder in _FLAT_FOLDERS if above.endswith(f"/{folder}")), "")
    backend = "gluon" if folder.endswith("gluon/") else "triton"
    return _name(folder + parts[-1], match["arch"], backend, kernel, match["suffix"], gemm=gemm)
