"""What `inspect` prints: tables with a column for each arm, and one for their difference."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tunecamp.devices.listing import KINDS
from tunecamp.render.document import Block, Styled, TextTable
from tunecamp.render.text import config_text

_Facts: TypeAlias = Mapping[str, Any]
_Counts: TypeAlias = Mapping[str, int | None]


def inspection(document: _Facts) -> Iterator[Block]:
    """Describes the arms, compares their kernels, and warns of any that cannot be launched."""
    arms, target = document["arms"], document["target"]
    for letter, arm in zip("AB", arms, strict=False):
        yield Styled(f"{letter}: {arm['name']}")
        yield f"   {arm['family']} on {arm['problem']}"
        yield f"   {config_text(arm['config'])}"
        yield f"   for {target}, by Triton {arm['triton']}"
    yield from tables(document)
    for arm in arms:
        for kernel in (kernel for kernel in arm["kernels"] if not kernel["fits"]):
            warning = f"{arm['name']}: {kernel['name']} needs more shared memory than {target} has."
            yield Styled(warning, "warning")


def tables(document: _Facts) -> list[TextTable]:
    """Tabulates each kernel's resources and instruction mix, and any hardware counters."""
    arms, made = document["arms"], []
    # The arms may launch different numbers of kernels, so kernels are paired largest first.
    ranked = [sorted(arm["kernels"], key=_size, reverse=True) for arm in arms]
    for kernels in itertools.zip_longest(*ranked):
        name = " and ".join(dict.fromkeys(kernel["name"] for kernel in kernels if kernel))
        made.append(_table(f"{name}: resources", [k and _resources(k) for k in kernels]))
        for key, part in (("hot_loop", "one pass of the hot loop"), ("whole", "whole kernel")):
            made.append(_table(f"{name}: {part}", [k and _mix(k[key]) for k in kernels]))
    made.append(_table("Executed in one call", [arm["counters"] for arm in arms]))
    return [table for table in made if table.rows]


def _size(kernel: _Facts) -> tuple[int, int]:
    """Ranks a kernel by its matrix instructions, and then by all its instructions."""
    return kernel["whole"]["matrix"], kernel["whole"]["instructions"]


def _resources(kernel: _Facts) -> _Counts:
    own = {key: kernel[key] for key in ("registers", "spills", "shared_bytes", "warps")}
    return {**own, "programs": math.prod(kernel["grid"]), "loops": len(kernel["loops"])}


def _mix(mix: _Facts | None) -> _Counts | None:
    """Counts the instructions by kind, and the loads by width."""
    if mix is None:
        return None
    counts = {key: mix[key] for key in ("instructions", *KINDS)}
    for space in ("global", "shared"):
        for width, count in mix[f"{space}_loads"].items():
            counts[f"{space} loads, {width}{'' if width == 'bulk' else '-byte'}"] = count
    return counts


def _table(title: str, columns: Sequence[_Counts | None]) -> TextTable:
    rows = []
    names = dict.fromkeys(name for column in columns for name in column or ())
    # The arms may use loads of different widths, so those rows are sorted together at the end.
    for name in sorted(names, key=lambda n: (n[:6], len(n), n) if "loads, " in n else ("",)):
        values = [column.get(name, 0) if column else None for column in columns]
        cells = ["–" if value is None else f"{value:,}" for value in values]
        if len(values) == 2:
            a, b = values
            cells.append("" if a is None or b is None or a == b else f"{b - a:+,}")
        rows.append([name.replace("_", " "), *cells])
    return TextTable(title, ["", "A", "B", "B − A"] if len(columns) == 2 else ["", "count"], rows)
