"""What `shapes` prints."""

from collections.abc import Iterator

from tunecamp.render.document import Block, TextTable
from tunecamp.report.names import brief_sizes
from tunecamp.shapes.listed import ShapeList

_MOST_REASONS = 20
_MOST_LINES = 8


def shape_list(found: ShapeList) -> Iterator[Block]:
    """Lists the shapes, and then the lines of the file that were skipped, with the reasons."""
    shapes = found.shapes
    # The counts stand between columns of text, so they are aligned here.
    width = max(len("count"), *(len(f"{each.count:,}") for each in shapes))
    columns: dict[str, list[str]] = {
        "op": [each.op or "" for each in shapes],
        "shape": [brief_sizes(each.shape) for each in shapes],
        "dtype": [each.dtype or "" for each in shapes],
        "layout": [each.layout or "" for each in shapes],
        "count": [f"{each.count:>{width},}" for each in shapes],
        "label": [each.label or "" for each in shapes],
    }
    used = {heading: cells for heading, cells in columns.items() if any(cells)}
    rows = list(zip(*used.values(), strict=True))
    yield TextTable("", list(used), rows, len(used), greppable=True)
    yield ""
    calls = sum(each.count for each in shapes)
    yield f"Shapes: {len(shapes):,}. Total count: {calls:,}. Skipped: {len(found.skipped):,}."
    yield from _skipped(found)
    yield from found.notes


def _skipped(found: ShapeList) -> Iterator[str]:
    by_reason: dict[str, list[int]] = {}
    for skipped in found.skipped:
        by_reason.setdefault(skipped.reason, []).append(skipped.line)
    for reason, lines in list(by_reason.items())[:_MOST_REASONS]:
        where = ", ".join(map(str, lines[:_MOST_LINES]))
        if len(lines) > _MOST_LINES:
            where += f" and {len(lines) - _MOST_LINES:,} more"
        word = "lines" if len(lines) > 1 else "line"
        yield f"  {word} {where}: {reason}" if lines[0] else f"  {reason}"
    if len(by_reason) > _MOST_REASONS:
        yield f"  and {len(by_reason) - _MOST_REASONS:,} other reasons, which --json lists"
