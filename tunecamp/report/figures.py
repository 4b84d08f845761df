"""A summary as tables of plain text, which the terminal and the report both show."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunecamp.store.state import TUNING_STACK

_MOST_DIFFERENCES = 5


@dataclass(frozen=True)
class Figure:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """So many columns on the left hold text, and the rest numbers."""
    totalled: bool = False
    """The last row sums up the others."""


def printable(text: str) -> str:
    """Names come from users' files, which must not steer a terminal or hide in a page."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def span(ends: Sequence[float | None] | None, digits: int = 3) -> str:
    if not ends or ends[0] is None:
        return "–"
    return f"{number(ends[0], digits)}–{number(ends[1], digits)}"


def config_text(config: Mapping[str, object] | None) -> str:
    if not config:
        return "–"
    return " ".join(f"{name}={_value_text(value)}" for name, value in config.items())


def _value_text(value: object) -> str:
    """A list or an object is written without spaces, since spaces separate the parameters."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return str(value)


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def families(summary: Mapping[str, Any]) -> Figure:
    standings = ["tuned", "inherited", *(s for s in ("pending", "unresolved") if summary[s])]
    rows = [
        [name, *(str(f[column]) for column in ("entries", *standings)), *_gains(f)]
        for name, f in [*summary["families"].items(), ("all", summary)]
    ]
    headings = ["family", "entries", *standings, "median gain", "range"]
    return Figure("Entries", headings, rows, totalled=True)


def stacks(summary: Mapping[str, Any]) -> Figure:
    rows = [
        [name, s["software"], f"{s['mode']}, {s['cache']}", *_gains(s)]
        for name, s in summary["stacks"].items()
    ]
    return Figure(
        "Gains by stack", ["stack", "software", "timing", "median gain", "range"], rows, 3
    )


def noise(summary: Mapping[str, Any]) -> Figure:
    rows = []
    for name, stack in summary["stacks"].items():
        overall = [("all", stack["noise"])] if len(stack["bands"]) > 1 else []
        for band, n in [*stack["bands"].items(), *overall]:
            controls = f"{n['controls']}{'' if n.get('enough', True) else ' (too few)'}"
            bar = n.get("bar") if name == TUNING_STACK else None  # The others need only not lose.
            rows.append([name, band, controls, *map(number, (n["p50"], n["p90"], n["p95"], bar))])
    return Figure("Controls", ["stack", "band", "controls", "p50", "p90", "p95", "bar"], rows, 2)


def stack_differences(summary: Mapping[str, Any], most: int | None = _MOST_DIFFERENCES) -> Figure:
    differences = summary["stack_differences"]
    rows = [
        [each["entry"] if index == 0 else "", name, number(gain["gain"]), *resources(gain)]
        for each in differences[:most]
        for index, (name, gain) in enumerate(each["stacks"].items())
    ]
    title = f"Gains that differ between stacks ({len(differences)}, largest first)"
    return Figure(title, ["entry", "stack", "gain", *RESOURCES], rows, 2)


def routing(summary: Mapping[str, Any]) -> Figure:
    """Both arms of every key, also of those that lose."""
    rows = []
    for key in summary["routing"]:
        outcome = (
            f"{'moves' if key['moves'] else 'stays'}, {'pinned' if key['pinned'] else 'left out'}"
        )
        deciding = next(each for each in key["routes"] if each["decides"])
        for index, each in enumerate(key["routes"]):
            arms = [f"{each[arm]} {number(each[arm + '_us'], 1)}" for arm in ("today", "route")]
            said = "must not lose" if each["decides"] else "only listed"
            if each is deciding:
                said = f"{outcome}: {key['reason']}"
            first = [key["key"] if index == 0 else "", said]
            rows.append(
                [*first, each["dtype"], *arms, number(each["gain"]), span(each["interval"])]
            )
    headings = ["key", "outcome", "dtype", "today, µs", "other, µs", "gain", "95% interval"]
    return Figure("Routes", headings, rows, 3)


RESOURCES = ("registers (donor)", "spills (donor)")


def resources(gain: Mapping[str, Any]) -> list[str]:
    return [
        f"{number(gain[name], 0)} ({number(gain['donor_' + name], 0)})"
        for name in ("registers", "spills")
    ]


def _gains(figures: Mapping[str, Any]) -> list[str]:
    return [number(figures["median_gain"], 2), span((figures["min_gain"], figures["max_gain"]), 2)]
