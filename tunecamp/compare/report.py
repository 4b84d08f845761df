"""Says what a comparison's report holds, in a terminal and in a file."""

import bisect
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tunecamp.compare.observed import SHAPE_STATUSES
from tunecamp.judge.stats import geomean
from tunecamp.render.document import Block, Bullets, Chart, Document, Styled, TextTable
from tunecamp.render.svg import Axis, Plot
from tunecamp.render.text import number, span, tally
from tunecamp.report.names import brief_sizes
from tunecamp.shapes import Shape

ComparisonResult: TypeAlias = Mapping[str, Any]
"""The JSON document that `tunecamp.compare.analysis.analyse` returns, or a part of it."""

_BIN_EDGES = (1.02, 1.05, 1.1, 1.25, 1.5, 2.0)
_BAR_WIDTH = 40
_BESIDE_BARS = 22
"""The width in characters of the histogram's other columns."""
_MOST_SKIPPED = 10
_LONGEST_NAME = 64
_SHAPE_KEY = re.compile(r"\b[A-Za-z]\w*=[0-9]+(?:,[A-Za-z]\w*=[0-9]+)+\b", re.ASCII)


def document(result: ComparisonResult) -> Document:
    """The comparison as a file, which opens with the verdict."""
    facts = Bullets([*_summary(result), *_remarks(result)])
    caption = "Grey is the neutral band. A thin line is a 95% interval."
    chart = Chart("Speed-up of each shape", caption, plot(result))
    return Document(_title(result), [_verdict(result), facts, chart, *_tables(result, 80)])


def for_terminal(result: ComparisonResult, width: int) -> Iterator[Block]:
    """The comparison for a terminal, where the verdict comes last so that it stays in view."""
    yield Styled(_title(result))
    yield from _tables(result, width)
    yield ""
    yield from _summary(result)
    yield from (Styled(remark, "warning") for remark in _remarks(result))
    yield _verdict(result)


def plot(result: ComparisonResult) -> Plot:
    """Draws each shape's speed-up as a bar that starts at 1, over the neutral band in grey.

    The axis is logarithmic, and the worst shape is at the top.
    """
    rows, band = [r for r in worst_first(result) if r["speedup"]], 1 + result["band_pct"] / 100
    reach = max(1.1, band, *(max(row["speedup"], 1 / row["speedup"]) for row in rows))
    count = max(len(rows), 1)
    # The axis goes further on the right, to leave room for the numbers.
    x = Axis("speed-up", 1 / reach**1.05, reach**1.3, log=True)
    bars = Plot(_title(result), x, Axis("", 0, count, ticked=False), 56 + 16 * count, left=440)
    bars.box((1 / band, band), (0, count), "noise")
    for index, row in enumerate(rows):
        y, speedup = count - index - 0.5, row["speedup"]
        bars.label(y, _shape_name(row)[:_LONGEST_NAME])
        bars.box((min(1, speedup), max(1, speedup)), (y - 0.35, y + 0.35), row["standing"])
        if row["interval"]:
            bars.line((row["interval"][0], y), (min(row["interval"][1], reach), y), "whisker")
        bars.value(y, f"{speedup:.3f}")
    return bars


def _verdict(result: ComparisonResult) -> Styled:
    return Styled(f"Verdict: {result['verdict']}. {result['reason']}")


def _tables(result: ComparisonResult, width: int) -> list[TextTable]:
    tables = [table(result) for table in (_shapes, _ratios, _labels, _controls)]
    return [*tables, _histogram(result, width)]


def _title(result: ComparisonResult) -> str:
    arms = result["arms"]
    return f"{arms['candidate']['name']} against {arms['baseline']['name']}"


def _summary(result: ComparisonResult) -> list[str]:
    """Names the arms, counts the shapes by status, and gives the mean speed-up."""
    shown: list[str] = [name for name in SHAPE_STATUSES if result[name] or name != "failed"]
    counts = {name: result[name] for name in shown}
    floor = " and the noise floor" if result["noise"] else ""
    lines = [_arm(role, arm) for role, arm in result["arms"].items()]
    lines.append(f"{tally(counts)}, against a band of {result['band_pct']:g}%{floor}.")
    if result["geomean"] is not None:
        lines.append(f"Geometric mean {result['geomean']:.3f}×, mean gain {_gain(result)}.")
    return lines


def _remarks(result: ComparisonResult) -> list[str]:
    """Lists the shapes that failed or were skipped, and the notes."""
    failed = [f"Failed: {r['shape']}: {r['failure']}." for r in result["rows"] if r["failure"]]
    skipped = [f"Skipped: {reason}." for reason in result["skipped"][:_MOST_SKIPPED]]
    if (more := len(result["skipped"]) - _MOST_SKIPPED) > 0:
        skipped.append(f"Skipped: {more:,} more, which the JSON output lists.")
    return [*failed, *skipped, *result["notes"]]


def worst_first(result: ComparisonResult) -> list[ComparisonResult]:
    """The result's rows, from failed to improved, and within each status by speed-up."""
    order = SHAPE_STATUSES[::-1]
    return sorted(result["rows"], key=lambda r: (order.index(r["standing"]), r["speedup"] or 0))


def _histogram(result: ComparisonResult, width: int) -> TextTable:
    """Counts the shapes by speed-up, with bars that fit in `width` characters.

    The bins below 1 are the reciprocals of those above, so that a loss and the matching gain lie
    equally far from the middle.
    """
    edges = [*(1 / edge for edge in reversed(_BIN_EDGES)), *_BIN_EDGES]
    counts = Counter(bisect.bisect(edges, r["speedup"]) for r in result["rows"] if r["speedup"])
    between = (span(ends, 2) for ends in itertools.pairwise(edges))
    names = [f"under {edges[0]:.2f}", *between, f"over {edges[-1]:.2f}"]
    longest_bar = max(1, min(_BAR_WIDTH, width - _BESIDE_BARS))
    scale = min(1.0, longest_bar / max(counts.values(), default=1))
    rows = [
        [names[index], "█" * math.ceil(counts[index] * scale), str(counts[index])]
        for index in range(min(counts, default=0), max(counts, default=-1) + 1)
    ]
    return TextTable("Shapes by speed-up", ["speed-up", "", "shapes"], rows, 2)


def _shapes(result: ComparisonResult) -> TextTable:
    rows = worst_first(result)
    words = [key for key in ("label", "dispatch", "standing") if any(r[key] for r in rows)]
    columns = {
        "shape": [_shape_name(row) for row in rows],
        **{key: [row[key] or "" for row in rows] for key in words},
        "speed-up": [number(row["speedup"]) for row in rows],
        "95% interval": [span(row["interval"]) for row in rows],
        **{arm: [_time(row[arm]) for row in rows] for arm in ("baseline", "candidate")},
    }
    if not any(row["interval"] for row in rows):
        del columns["95% interval"]
    return TextTable.of_columns("Shapes, worst first" + _quantity(result), columns, 1 + len(words))


def _quantity(result: ComparisonResult) -> str:
    """The end of a title, which gives the unit of the results and says which way is better."""
    unit = "µs" if result["unit"] == "us" else result["unit"]
    if result.get("higher_is_better"):
        return f" ({unit or 'rates'}, higher is better)"
    return f" (times in {unit})" if unit else " (times, lower is better)"


def _ratios(result: ComparisonResult) -> TextTable:
    """Sets the baseline and the candidate beside the reference arm, if there is one."""
    keys = ("reference_over_baseline", "reference_over_candidate", "speedup")
    rows = [row for row in worst_first(result) if row["reference"]]
    cells = [
        [_shape_name(r), _time(r["reference"]), *(number(r[key]) for key in keys)] for r in rows
    ]
    if whole := [row for row in rows if row["speedup"]]:
        means = (geomean(row[key] for row in whole) for key in keys)
        cells.append(["geometric mean", "", *map(number, means)])
    headings = ["reference / baseline", "reference / candidate", "baseline / candidate"]
    remark = " (ratios of times)" if result.get("higher_is_better") else ""
    return TextTable(f"Beside the reference{remark}", ["shape", "reference", *headings], cells)


def _labels(result: ComparisonResult) -> TextTable:
    labels, statuses = result["labels"], SHAPE_STATUSES[:3]
    columns = {
        "label": [each["label"] for each in labels],
        "/ ".join(statuses): ["/".join(str(each[name]) for name in statuses) for each in labels],
        "baseline": [_time(each["baseline_total"]) for each in labels],
        "candidate": [_time(each["candidate_total"]) for each in labels],
        "geomean": [number(each["geomean"]) for each in labels],
        "gain": [_gain(each) for each in labels],
    }
    return TextTable.of_columns("Totals by label", columns)


def _controls(result: ComparisonResult) -> TextTable:
    rows = [
        [band, str(noise["controls"]), *(number(noise[p]) for p in ("p50", "p90", "p95"))]
        for band, noise in result["noise"].items()
    ]
    return TextTable("Controls", ["band", "controls", "p50", "p90", "p95"], rows)


def _shape_name(row: ComparisonResult) -> str:
    """A row's name, in which a key loses its default sizes and gains spaces to wrap at."""

    def shorten(key: re.Match[str]) -> str:
        try:
            return brief_sizes(Shape.parse(key[0]))
        except ValueError:  # A name in a user's file may only look like a key.
            return key[0]

    return _SHAPE_KEY.sub(shorten, row["shape"])


def _arm(role: str, arm: ComparisonResult) -> str:
    if "kernels" not in arm:
        return f"{role.capitalize()}: {arm['name']}."
    revision = f" at {arm['revision'][:12]}" if arm["revision"] else ""
    dirty = " with edits" if (arm["revision"] or "").endswith("-dirty") else ""
    where = f"{arm['software']}; {arm['device']}; {arm['timing']}"
    return f"{role.capitalize()}: {arm['name']} ({arm['kernels']}{revision}{dirty}; {where})."


def _gain(totals: ComparisonResult) -> str:
    return "–" if totals["mean_gain_pct"] is None else f"{totals['mean_gain_pct']:+.1f}%"


def _time(value: float | None) -> str:
    """Formats a time with at least four significant digits, whatever its unit."""
    return number(value, max(0, 3 - math.floor(math.log10(value)))) if value else "–"
