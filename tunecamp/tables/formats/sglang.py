"""SGLang's tables, which are named like vLLM's and lie in a folder for each Triton release."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tunecamp.tables.formats import TableName, Warnings, path_word
from tunecamp.tables.formats.nearest import NearestFormat

_RELEASE = re.compile(r"[0-9]+(?:\.[0-9]+)+")
_RELEASE_FOLDER = re.compile(r"triton(?:_[0-9]+){2,}")


class Sglang(NearestFormat):
    """The tables of SGLang's fused MoE, block GEMM and LoRA kernels."""

    name = "sglang"
    folders = ("triton_*",)
    has_version_folders = True
    moe_dtypes = ("fp8_w8a8", "int8_w8a8", "int8_w8a16", "int4_w4a16", "float32")

    def spell_device(self, name: TableName, device: str) -> str:
        return device.replace(" ", "_")

    def path_for(self, name: TableName, arch: str, device: str, triton_version: str | None) -> str:
        """The folder is named for the Triton release, or for the donor's if none is given.

        Only the numbers are kept, so 3.7.0rc1 gives `triton_3_7_0`. When SGLang has no folder for
        its exact version it sorts all folders by their parts as integers, and would raise on a
        folder named `triton_3_7_0rc1`.
        """
        folder, slash, _ = name.path.rpartition("/")
        donor_version = folder.removeprefix("triton_").replace("_", ".")
        release = _RELEASE.match(triton_version or "") or _RELEASE.match(donor_version)
        if folder and release:
            folder = path_word("triton_" + release[0].replace(".", "_"))
        return folder + slash + super().path_for(name, arch, device, triton_version)

    def ignored_paths(self, names: Sequence[TableName]) -> set[str]:
        """SGLang takes a file that its own Triton's folder lacks from the newest that has it."""
        versioned = [
            name.path.split("/") for name in names if "/" in name.path and name.format == self.name
        ]
        versioned.sort(key=lambda parts: [int(n) for n in re.findall(r"[0-9]{1,9}", parts[0])])
        newest = {file: folder for folder, file in versioned}
        return {f"{folder}/{file}" for folder, file in versioned if folder != newest[file]}

    def shared_parameters(self, second: Mapping[str, Any]) -> Sequence[str]:
        return ("BLOCK_SIZE_M",)

    def matches(self, name: TableName, keys: Collection[str]) -> bool:
        """The contents look like vLLM's, so only the path can say that a table is SGLang's."""
        return name.format == self.name and super().matches(name, keys)

    def loader_warnings(self, name: TableName, metadata: Collection[str]) -> Warnings:
        folder = name.path.rpartition("/")[0]
        if folder and name.kernel == "fused_moe" and not _RELEASE_FOLDER.fullmatch(folder):
            message = (
                f"The sglang loader fails on the folder {folder} whenever it searches other Triton "
                "versions. Name the folder by the release's numbers alone."
            )
            yield message, None
        yield from super().loader_warnings(name, metadata)

    def allows_triton_version(self, kernel: str) -> bool:
        return False


FORMAT = Sglang()
