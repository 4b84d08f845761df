"""AITER's GEMM tables, which have `M_LEQ_<n>` and `M_GEQ_<n>` buckets, and no pins."""

from collections.abc import Collection, Mapping, Sequence

from tunecamp.tables.entry import EntryId, holds_pins
from tunecamp.tables.formats import Starts, TableName
from tunecamp.tables.formats.aiter import GEMM_FORMAT, LISTED_BOUNDS, AiterFormat, is_nested

_BOUNDS = (1, *(2**power for power in range(2, 14)))
# These kernels pass their own list of bounds to AITER's loader.
_OWN_BOUNDS = {
    "gemm_a16w16_gated": (64, 128, 256, 512, 2048),
    "gemm_afp4wfp4_preshuffled": tuple(sorted((*_BOUNDS[1:], 31))),
    "batched_gemm_afp4wfp4": tuple(sorted((*_BOUNDS[1:], 320))),
    "ff_a16w16_fused": (4, 8, 64, 4096),
}


class AiterGemm(AiterFormat):
    """The loader tries the `M_LEQ` buckets, then the `M_GEQ` buckets, and then `any`."""

    name = GEMM_FORMAT

    def ignored_paths(self, names: Sequence[TableName]) -> set[str]:
        """The loader ignores a kernel's flat files once the kernel has a nested default."""
        defaults = (n for n in names if n.format == self.name and is_nested(n) and not n.sizes)
        moved = {(name.kernel, name.backend) for name in defaults}
        return {n.path for n in names if not is_nested(n) and (n.kernel, n.backend) in moved}

    def matches(self, name: TableName, keys: Collection[str]) -> bool:
        return super().matches(name, keys) and not any(map(holds_pins, keys))

    def bounds(self, kernel: str, metadata: Mapping[str, object]) -> tuple[int, ...]:
        listed = metadata.get(LISTED_BOUNDS, list(_BOUNDS))
        if not (
            isinstance(listed, list)
            and all(type(bound) is int and bound > 0 for bound in listed)
            and listed == sorted(set(listed))
        ):
            raise ValueError(f"{LISTED_BOUNDS} must list positive whole numbers in rising order")
        return _OWN_BOUNDS.get(kernel, tuple(listed))

    def starts(self, entries: Collection[EntryId], bounds: Sequence[int]) -> Starts:
        """Above the last `M_LEQ` bucket, the largest `M_GEQ_<n>` with M >= n comes before `any`."""
        starts = super().starts(entries, bounds)
        low = starts[-1][0]
        buckets = ((max(low, bound), EntryId(f"M_GEQ_{bound}")) for bound in bounds)
        return [*starts, *((start, entry) for start, entry in buckets if entry in entries)]


FORMAT = AiterGemm()
