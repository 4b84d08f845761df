"""AITER's convolution tables, which have pins as well as buckets.

This is also the format in which tunecamp writes the tables of a user's own kernels.
"""

from collections.abc import Collection, Mapping, Sequence

from tunecamp.tables.entry import EntryId, holds_pins
from tunecamp.tables.formats import TableName, path_word
from tunecamp.tables.formats.aiter import CONV_FORMAT, LISTED_BOUNDS, AiterFormat


class AiterConv(AiterFormat):
    """The loader tries `shapes_<variant>`, then `shapes`, then the buckets, and then `any`."""

    name = CONV_FORMAT
    takes_pins = True

    def is_always_table(self, name: TableName) -> bool:
        """AITER keeps other settings, such as those of attention, under similar paths."""
        return name.family.startswith("conv_")

    def matches(self, name: TableName, keys: Collection[str]) -> bool:
        """Only this format has pins, and only GEMM tables list bounds or have `M_GEQ` buckets."""
        gemm_keys = any(key == LISTED_BOUNDS or key.startswith("M_GEQ_") for key in keys)
        gemm = gemm_keys and not name.kernel.startswith("conv")
        return any(map(holds_pins, keys)) or (super().matches(name, keys) and not gemm)

    def holds_pins(self, key: str) -> bool:
        return holds_pins(key)

    def bounds(self, kernel: str, metadata: Mapping[str, object]) -> tuple[int, ...]:
        return tuple(2**power for power in range(2, 19))

    def why_unreachable(self, entry: EntryId, bounds: Sequence[int]) -> str:
        if entry.section.startswith("M_GEQ"):
            return "this format has no M_GEQ buckets"
        return super().why_unreachable(entry, bounds)


def nested_path(arch: str, family: str) -> str:
    """The path of a family's table in the nested layout."""
    group = "conv" if family.startswith("conv_") else "kernels"
    return f"{path_word(arch)}/triton/{group}/{path_word(family)}/DEFAULT.json"


FORMAT = AiterConv()
