"""Parses the AMDGCN assembly of CDNA and RDNA, and the resources that its metadata lists."""

import re

from tunecamp.devices.listing import Instruction, InstructionKind, Listing

_LABEL = re.compile(r"([.$\w]+):")
_MNEMONIC = re.compile(r"(?:[sv]|ds|buffer|tbuffer|global|flat|scratch|image|tensor)_\w+")
# The kind of an instruction is that of the first pattern that matches the start of its mnemonic.
_KINDS: tuple[tuple[InstructionKind, str], ...] = (
    ("matrix", r"v_(mfma|smfmac|wmma|swmmac)"),
    ("barrier", r"s_barrier"),
    ("wait", r"s_wait|buffer_(gl\d_inv|inv|wb)|global_(inv|wb)"),
    (
        "control",
        r"s_(c?branch|endpgm|nop|sleep|setprio|setpc|swappc|clause|delay|sendmsg|set_inst)",
    ),
    ("scalar", r"s_"),
    ("shared", r"ds_"),
    ("global", r"[^v]"),
    ("other_vector", r"v_(dual_)?(mov|cndmask|read|write|perm|pack|swap|accvgpr|cvt)|.*_b?f\d"),
    ("integer", r".*_[iub]\d"),
)
_LOAD = re.compile(r"(?:buffer|global|flat)_load|ds_(?:read|load)(2?)")
_SIZE = re.compile(r"_(?:dword(?:x(\d))?|[biu](\d+)|[us]?(short|byte))(?=_|$)")


def read(assembly: str, usage: str) -> Listing:
    instructions: list[Instruction] = []
    labels = {}
    for line in assembly.splitlines():
        code = line.partition(";")[0].strip()
        if label := _LABEL.fullmatch(code):
            labels[label[1]] = len(instructions)
            continue
        # RDNA 3 issues two operations at once as `v_dual_a ... :: v_dual_b ...`. Both are counted.
        for words in map(str.split, code.split("::")):
            if words and _MNEMONIC.fullmatch(words[0]):
                instructions.append(_instruction(words[0], words[1:]))
    used = dict(re.findall(r"\.(vgpr_count|vgpr_spill_count):\s*(\d+)", usage))
    return Listing(instructions, labels, int(used["vgpr_count"]), int(used["vgpr_spill_count"]))


def _instruction(mnemonic: str, operands: list[str]) -> Instruction:
    kinds = (kind for kind, pattern in _KINDS if re.match(pattern, mnemonic))
    return Instruction(
        next(kinds, "other_vector"),
        _load(mnemonic),
        operands[:1] if "branch" in mnemonic else (),
        mnemonic not in ("s_branch", "s_endpgm", "s_setpc_b64"),
    )


def _load(mnemonic: str) -> str | None:
    load, size = _LOAD.match(mnemonic), _SIZE.search(mnemonic)
    if load is None or size is None:
        return None
    dwords, bits, word = size.groups()
    each = int(bits) // 8 if bits else {"short": 2, "byte": 1}.get(word, 4 * int(dwords or 1))
    return str(each * (2 if load[1] else 1))
