"""The tables that give an overview of a campaign, which `status` prints and the report repeats.

Each function takes the summary that `tunecamp.report.summary.summarise` returns.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tunecamp.render.document import Block, Styled, TextTable
from tunecamp.render.text import duration, number, span, tally
from tunecamp.store.state import TUNING_STACK

_Summary: TypeAlias = Mapping[str, Any]

RESOURCE_HEADINGS = ("registers (donor)", "spills (donor)")
_MOST_DIFFERENCES = 5


def overview(summary: _Summary) -> Iterator[Block]:
    """Says how far a campaign has come, and what it has found so far."""
    kernels, donor = summary["kernels"]["name"], summary["donor"]["name"]
    yield Styled(f"{summary['name']}: {kernels} on {summary['device']}, from {donor}")
    yield families(summary)
    if any(stack["rounds"] for stack in summary["stacks"].values()):
        yield from (table(summary) for table in (stacks, noise, stack_differences, routing))
    yield ""
    yield f"Verdicts: {tally(summary['reasons']) or 'nothing was retuned'}."
    yield f"Measurements: {tally(summary['statuses']) or 'none yet'}."
    if summary["quiet"]:
        yield f"Quiet-machine readings: {span(summary['quiet'], 2)} of the baseline."
    if times := [f"{stage} {duration(time_s)}" for stage, time_s in summary["seconds"].items()]:
        yield f"Wall time: {', '.join(times)}."
    yield from (Styled(note, "warning") for note in summary["notes"])


def families(summary: _Summary) -> TextTable:
    """Counts the entries of each family by status, and gives their gains."""
    statuses = [
        "tuned",
        "inherited",
        *(s for s in ("pending", "unresolved", "dropped") if summary[s]),
    ]
    rows = [
        [name, *(str(f[column]) for column in ("entries", *statuses)), *_gains(f)]
        for name, f in [*summary["families"].items(), ("all", summary)]
    ]
    headings = ["family", "entries", *statuses, "median gain", "range"]
    return TextTable("Entries", headings, rows, totalled=True)


def stacks(summary: _Summary) -> TextTable:
    """Gives each stack's software, how it was timed, and the gains that it saw."""
    rows = []
    for name, stack in summary["stacks"].items():
        spacing = ", back to back" if stack["spacing"] == "back_to_back" else ""
        timing = f"{stack['mode']}, {stack['cache']}{spacing}"
        rows.append([name, stack["software"], timing, *_gains(stack)])
    headings = ["stack", "software", "timing", "median gain", "range"]
    return TextTable("Gains by stack", headings, rows, 3)


def noise(summary: _Summary) -> TextTable:
    """Gives the percentiles of the controls, for each stack and latency band."""
    rows = []
    for name, stack in summary["stacks"].items():
        overall = [("all", stack["noise"])] if len(stack["bands"]) > 1 else []
        for band, n in [*stack["bands"].items(), *overall]:
            controls = f"{n['controls']}{'' if n.get('enough', True) else ' (too few)'}"
            # Only the tuning stack has a bar. On the others, a candidate merely must not lose.
            bar = n.get("bar") if name == TUNING_STACK else None
            rows.append([name, band, controls, *map(number, (n["p50"], n["p90"], n["p95"], bar))])
    return TextTable("Controls", ["stack", "band", "controls", "p50", "p90", "p95", "bar"], rows, 2)


def stack_differences(summary: _Summary, most: int | None = _MOST_DIFFERENCES) -> TextTable:
    """Lists up to `most` entries whose gain depends on the stack, or all if `most` is None."""
    differences = summary["stack_differences"]
    rows = [
        [each["entry"] if index == 0 else "", name, number(gain["gain"]), *resources(gain)]
        for each in differences[:most]
        for index, (name, gain) in enumerate(each["stacks"].items())
    ]
    title = f"Gains that differ between stacks ({len(differences)}, largest first)"
    return TextTable(title, ["entry", "stack", "gain", *RESOURCE_HEADINGS], rows, 2)


def routing(summary: _Summary) -> TextTable:
    """Lists the times of both routes for every key, including the keys that keep their route."""
    rows = []
    for key in summary["routing"]:
        outcome = "moves" if key["moves"] else "stays"
        outcome += ", pinned" if key["pinned"] else ", left out"
        deciding = next(each for each in key["routes"] if each["decides"])
        for index, each in enumerate(key["routes"]):
            arms = [f"{each[arm]} {number(each[arm + '_us'], 1)}" for arm in ("today", "route")]
            role = "must not lose" if each["decides"] else "only listed"
            if each is deciding:
                role = f"{outcome}: {key['reason']}"
            gain = number(each["gain"]), span(each["interval"])
            rows.append([key["key"] if index == 0 else "", role, each["dtype"], *arms, *gain])
    headings = ["key", "outcome", "dtype", "today, µs", "other, µs", "gain", "95% interval"]
    return TextTable("Routes", headings, rows, 3)


def resources(gain: Mapping[str, Any]) -> list[str]:
    """The cells under `RESOURCE_HEADINGS`: the candidate's counts, and the donor's in brackets."""
    return [
        f"{number(gain[name], 0)} ({number(gain['donor_' + name], 0)})"
        for name in ("registers", "spills")
    ]


def _gains(group: Mapping[str, Any]) -> list[str]:
    """The cells for the median and the range of the gains of a family or a stack."""
    return [number(group["median_gain"], 2), span((group["min_gain"], group["max_gain"]), 2)]
