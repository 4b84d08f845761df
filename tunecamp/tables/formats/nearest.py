"""What vLLM's and SGLang's formats share.

A file's name holds the kernel's sizes and the GPU's name. Its keys are values of M, and the loader
uses the one that is nearest to the M of the call.
"""

import re
from abc import abstractmethod
from collections.abc import Collection, Sequence
from itertools import pairwise

from tunecamp.errors import InputError
from tunecamp.notes import Note, NoteKind
from tunecamp.tables.entry import NEAREST, TRITON_VERSION, EntryId, is_number
from tunecamp.tables.formats import Starts, Step, TableFormat, TableName, Warnings, sizes_in

_FILE = re.compile(
    r"(?P<start>(?:(?P<lora>lora_[a-z]+),)?(?:(?:[A-Z]\w*|headdim|dstate)=[0-9]{1,18},)+"
    r"device(?(lora)|_name)=)(?P<device>.*?)"
    r"(?P<options>(?:,[a-z_]+=(?:\[[0-9, ]*\]|[^,]*?))*)(?P<down>_down)?\.json"
)
_OPTION = re.compile(r",([a-z_]+)=(\[[^\]]*\]|[^,]*)")
_VERSION_FOLDER = re.compile(r"triton_[0-9]+_[0-9][\w+-]*")
_NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|]')
_KERNEL_BY_SIZE = {"E": "fused_moe", "dstate": "selective_state_update"}
_UNNAMED_DTYPES = ("fp16", "bf16", "float16", "bfloat16")
# Both libraries' own tuners cover M from 1 to 4096, and at most double it from key to key.
_USUAL_MAX_M = 4096
_GAP_RATIO = 4


class NearestFormat(TableFormat):
    """A format whose loader takes the entry with the nearest M."""

    entry_keys = "a number"
    named_for_device = True
    takes_pins = True
    nearest_m = True
    moe_dtypes: tuple[str, ...]
    """The dtypes that the library writes in the names of fused MoE tables."""

    @abstractmethod
    def spell_device(self, name: TableName, device: str) -> str:
        """The GPU's name as the library writes it in the file name of this table."""

    def parse_path(self, parts: Sequence[str]) -> TableName | None:
        return _parse(parts)

    def path_for(self, name: TableName, arch: str, device: str, triton_version: str | None) -> str:
        if not device.strip():
            raise InputError(
                "The GPU's name is empty, and the library finds its tables by that name.",
                "Check the driver: torch.cuda.get_device_name() must give a name.",
            )
        spelt = self.spell_device(name, device)
        if bad := _NOT_IN_FILE_NAMES.search(spelt):
            raise InputError(
                f"{self.name} keeps the {bad[0]!r} of the GPU's name {device!r} in its file names, "
                "where it is not allowed.",
                "Make the library replace that character, and give the name as it then spells it.",
            )
        match = _FILE.fullmatch(name.path.rpartition("/")[2])
        assert match is not None
        options = match["options"]
        if name.dtype in _UNNAMED_DTYPES:
            options = options.replace(f",dtype={name.dtype}", "")
        return f"{match['start']}{spelt}{options}{match['down'] or ''}.json"

    def is_for(self, name: TableName, arch: str) -> bool:
        return name.arch in (arch, self.spell_device(name, arch))

    def dtypes(self, name: TableName) -> Collection[str]:
        """The file name gives the dtype, unless that is a 16-bit float."""
        if name.dtype is None:
            return ("fp16", "bf16")
        return ("fp32" if name.dtype == "float32" else name.dtype,)

    def entry_at(self, key: str) -> EntryId | None:
        return EntryId(NEAREST, key) if is_number(key) else None

    def pin_for(self, key: str, m: int) -> EntryId:
        return EntryId(NEAREST, str(m))

    def starts(self, entries: Collection[EntryId], bounds: Sequence[int]) -> Starts:
        by_m = {int(entry.key or 0): entry for entry in entries}
        position = {m: index for index, m in enumerate(by_m)}
        starts: Starts = [(1, by_m[min(by_m)])]
        for below, m in pairwise(sorted(by_m)):
            middle, odd = divmod(below + m, 2)
            # The loaders take `min` over the keys, so a tie goes to the earlier one in the file.
            wins_tie = not odd and position[m] < position[below]
            starts.append((middle if wins_tie else middle + 1, by_m[m]))
        return starts

    def why_unread(self, name: TableName) -> str | None:
        if not name.arch:
            return "its device name is empty"
        if "E" in name.sizes and name.dtype and name.dtype not in self.moe_dtypes:
            return f"{self.name} never puts dtype={name.dtype} in a name"
        return None

    def gap_warning(self, step: Step) -> str | None:
        m = int(step.entry.key or 0) if step.entry else 0
        top = step.high or max(step.low, _USUAL_MAX_M)
        if m > _GAP_RATIO * step.low or top > _GAP_RATIO * m:
            return Note(
                NoteKind.LOST_KEYS,
                f"The config for M={m} serves all {step}; keys may have been lost.",
            )
        return None

    def loader_warnings(self, name: TableName, metadata: Collection[str]) -> Warnings:
        """The loader converts every key to a number, so any other key makes it raise."""
        for key in metadata if name.format == self.name else ():
            if key != TRITON_VERSION or not self.allows_triton_version(name.kernel):
                message = f"The {self.name} loader fails on '{key}', which is not a number."
                yield message, EntryId(key)


def _parse(parts: Sequence[str]) -> TableName | None:
    """Reads either library's path. It is vLLM's unless something in it is SGLang's alone."""
    match = _FILE.fullmatch(parts[-1])
    if match is None:
        return None
    versioned = len(parts) > 1 and _VERSION_FOLDER.fullmatch(parts[-2])
    options = dict(_OPTION.findall(match["options"]))
    spelt_as_sglang = ", " in match["options"] or "per_channel_quant" in options
    # vLLM has `_down` tables only for block FP8, whose names it writes without a space.
    sglang_down = match["down"] and "block_shape" not in options
    sglang = versioned or sglang_down or match["lora"] or spelt_as_sglang
    sizes = sizes_in(match["start"])
    kernel = match["lora"] or next(
        (kernel for size, kernel in _KERNEL_BY_SIZE.items() if size in sizes), "w8a8_block"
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
        format="sglang" if sglang else "vllm",
        arch=match["device"],
        family="-".join(words) + ("-down" if match["down"] else ""),
        kernel=kernel,
        sizes={**sizes, **dict(zip(("block_n", "block_k"), map(int, block), strict=False))},
        dtype=dtype,
    )
