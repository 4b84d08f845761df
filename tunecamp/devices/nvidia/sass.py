"""Parses the SASS that nvdisasm prints, and the resources that cuobjdump prints."""

import re

from tunecamp.devices.listing import Instruction, InstructionKind, Listing

_LABEL = re.compile(r"([.$\w]+):\s*")
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(@\S+\s+)?([A-Z][\w.]*)(.*)")
_TARGET = re.compile(r"\.L_\w+")
_PREDICATE = re.compile(r"\bU?P\d\b")
# The kind of an instruction is that of the first pattern that matches its whole opcode.
_KINDS: dict[InstructionKind, str] = {
    "matrix": r"\w*MMA",
    "shared": r"LDSM?|STSM?|ATOMS|STAS|REDAS",
    "global": r"LD[GL]?|ST[GL]?|LDGSTS|ATOMG?|REDG?|UTMA(LDG|STG|REDG|PF)|UBLK(CP|RED|PF)",
    "barrier": r"BAR|SYNCS|UCGABAR\w*|ARRIVES",
    "wait": r"\w*DEPBAR|MEMBAR|ERRBAR|FENCE|WARPGROUP\w*|WARPSYNC|ACQBULK|UTMACMDFLUSH|CCTL",
    "control": r"BRA|BRXU?|JM[PX]U?|CALL|RET|EXIT|BSSY|BSYNC|BREAK|BPT|NOP|YIELD|NANOSLEEP|PREEXIT"
    r"|USETMAXREG|ELECT|ENDCOLLECTIVE",
    "scalar": r"U\w+|[SR]2UR|VOTEU",
    "integer": r"I(ADD\w*|MAD|MUL\w*|ABS|MNMX|SETP|SCADD\w*|DP\w*)|VI(ADD|MNMX|ADDMNMX)\w*|LEA"
    r"|LOP\w*|SH[FLR]|SGXT|BMSK|BREV|FLO|POPC",
}
_ENDS = ("BRA", "BRX", "BRXU", "JMP", "JMX", "EXIT", "RET")
_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}


def read(assembly: str, usage: str) -> Listing:
    instructions: list[Instruction] = []
    labels = {}
    for line in assembly.splitlines():
        if label := _LABEL.fullmatch(line):
            labels[label[1]] = len(instructions)
        elif found := _INSTRUCTION.match(line):
            instructions.append(_instruction((found[1] or "").strip(), found[2], found[3]))
    used = {name: int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    # Spills are counted in 4-byte words of local memory, as Triton and the records count them.
    return Listing(instructions, labels, used["REG"], (used["STACK"] + used["LOCAL"]) // 4)


def _instruction(guard: str, mnemonic: str, operands: str) -> Instruction:
    if guard == "@!PT":
        # This is a filler that looks like a load but is never executed.
        return Instruction("control")
    opcode, *modifiers = mnemonic.split(".")
    if opcode in _ENDS:
        conditional = bool(guard) or "DIV" in modifiers or bool(_PREDICATE.search(operands))
        return Instruction("control", None, _TARGET.findall(operands), conditional)
    return Instruction(_kind(opcode, modifiers), _load(opcode, modifiers))


def _kind(opcode: str, modifiers: list[str]) -> InstructionKind:
    if "MOV" in modifiers:
        return "other_vector"  # IMAD.MOV is a move that the compiler sends down another pipe.
    kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, opcode))
    return next(kinds, "other_vector")


def _load(opcode: str, modifiers: list[str]) -> str | None:
    if opcode == "UTMALDG" or (opcode == "UBLKCP" and modifiers[:1] == ["S"]):
        return "bulk"
    if opcode == "LDSM":
        return str(4 * int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 4)
    if opcode in ("LD", "LDG", "LDGSTS", "LDS"):
        return str(next((_BYTES[each] for each in modifiers if each in _BYTES), 4))
    return None
