"""The instructions of a compiled kernel, in terms that apply to every vendor."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

InstructionKind: TypeAlias = Literal[
    "matrix", "integer", "other_vector", "scalar", "shared", "global", "barrier", "wait", "control"
]
KINDS: tuple[InstructionKind, ...] = get_args(InstructionKind)


@dataclass(frozen=True)
class Instruction:
    """One machine instruction: its kind, and where control can go after it."""

    kind: InstructionKind
    load: str | None = None
    """For a load, how many bytes each thread gets. It is `bulk` for a load by a copy engine."""
    targets: Sequence[str] = ()
    falls_through: bool = True


@dataclass(frozen=True)
class Listing:
    """The instructions of one kernel in order, and the registers that it uses and spills."""

    instructions: Sequence[Instruction]
    labels: Mapping[str, int]
    """The index of the instruction that follows each label."""
    registers: int
    spills: int


def mix(instructions: Iterable[Instruction]) -> dict[str, Any]:
    """Counts instructions by their kind, and loads by their width."""
    listed = list(instructions)
    kinds = Counter(instruction.kind for instruction in listed)

    def widths(kind: InstructionKind) -> dict[str, int]:
        counts = Counter(each.load for each in listed if each.kind == kind and each.load)
        return {width: counts[width] for width in sorted(counts, key=lambda w: (len(w), w))}

    return {
        "instructions": len(listed),
        **{kind: kinds[kind] for kind in KINDS},
        "global_loads": widths("global"),
        "shared_loads": widths("shared"),
    }
