"""The tables that give an overview of a campaign, which `--verbose` prints and the report repeats.

Each function takes the summary that `tunecamp.report.summary.summarise` returns.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tunecamp.judge.verdict import MEANINGS
from tunecamp.render.document import Block, Styled, TextTable
from tunecamp.render.text import counted, duration, number, span, tally
from tunecamp.report.counts import outcome, shown_statuses
from tunecamp.report.names import brief
from tunecamp.store.state import TUNING_STACK

_Summary: TypeAlias = Mapping[str, Any]

RESOURCE_HEADINGS = ("registers (before)", "spills (before)")
_NO_TABLES_OF_THEIR_OWN = {
    "library": "the configs that it loads today",
    "listed": "the library's own configs",
}


def title(summary: _Summary) -> str:
    """Names the campaign, its kernels and device, and what its gains are measured against."""
    kernels = kernels_name(summary)
    return f"{summary['name']}: {kernels} on {summary['device']}, against {old_configs(summary)}"


def kernels_name(summary: _Summary) -> str:
    """Names what was tuned. Captured kernels have no name in common, only their adapter's."""
    captured = summary["compared_with"] == "listed"
    return counted(len(summary["families"]), "kernel") if captured else summary["kernels"]["name"]


def old_configs(summary: _Summary) -> str:
    """Names the source of the configs that the campaign had to beat."""
    role = summary["compared_with"]
    return _NO_TABLES_OF_THEIR_OWN.get(role) or f"the {role} '{summary[role]['name']}'"


def overview(summary: _Summary) -> Iterator[Block]:
    """Says in full how far a campaign has come, and what it has found so far."""
    yield Styled(title(summary))
    yield outcome(summary)
    yield families(summary)
    rows = [[why, MEANINGS[why], f"{count:,}"] for why, count in summary["reasons"].items()]
    yield TextTable("Verdicts", ["reason", "meaning", "entries"], rows, 2)
    if any(stack["rounds"] for stack in summary["stacks"].values()):
        yield from (table(summary) for table in (stacks, noise, stack_differences))
        yield from routing(summary)
    yield ""
    yield f"Measurements: {tally(summary['statuses']) or 'none yet'}."
    if summary["quiet"]:
        yield (
            "A fixed workload, which shows whether the machine is quiet, took "
            f"{span(summary['quiet'], 2)} times its usual time."
        )
    if times := [f"{stage} {duration(time_s)}" for stage, time_s in summary["seconds"].items()]:
        yield f"Wall time: {', '.join(times)}."


def families(summary: _Summary, heading: str = "Entries", most: int | None = None) -> TextTable:
    """Counts the entries of each family by status, and gives their gains.

    If there are more than `most` families, those with the fewest tuned entries share a row.
    """
    columns = ["entries", *shown_statuses(summary)]
    groups = list(summary["families"].items())
    if most is not None and len(groups) > most:
        groups.sort(key=lambda group: -group[1]["tuned"])
        rest = [family for _, family in groups[most - 1 :]]
        merged = {column: sum(family[column] for family in rest) for column in columns} | {
            "median_gain": None,
            "min_gain": min(filter(None, (family["min_gain"] for family in rest)), default=None),
            "max_gain": max(filter(None, (family["max_gain"] for family in rest)), default=None),
        }
        groups[most - 1 :] = [(f"{len(rest):,} others", merged)]
    rows = [
        [name, *(f"{group[column]:,}" for column in columns), *_gains(group)]
        for name, group in [*groups, ("all", summary)]
    ]
    headings = ["family", *columns, *(("median gain", "range") if summary["median_gain"] else ())]
    return TextTable(heading, headings, [row[: len(headings)] for row in rows], totalled=True)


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


def stack_differences(summary: _Summary) -> TextTable:
    """Lists the entries whose gain depends on the stack."""
    differences = summary["stack_differences"]
    rows = [
        [brief(each["entry"]) if index == 0 else "", name, number(gain["gain"]), *resources(gain)]
        for each in differences
        for index, (name, gain) in enumerate(each["stacks"].items())
    ]
    heading = f"Gains that differ between stacks ({len(differences)}, largest first)"
    return TextTable(heading, ["entry", "stack", "gain", *RESOURCE_HEADINGS], rows, 2)


def routing(summary: _Summary) -> Iterator[TextTable]:
    """Gives the decision on every shape whose routes were timed, and then the times behind it."""
    decisions, counting, others = [], list[list[str]](), list[list[str]]()
    for key in summary["routing"]:
        first = next(each for each in key["routes"] if each["decides"])
        name = brief(key["key"])
        decisions.append([name, _route_decision(key, first)])
        for each in key["routes"]:
            arms = [f"{each[arm]} {number(each[arm + '_us'], 1)}" for arm in ("today", "route")]
            figures = [*arms, number(each["gain"]), span(each["interval"])]
            if each["decides"]:
                needed = "faster" if each is first else "no slower"
                counting.append([name, each["dtype"], needed, *figures])
            else:
                others.append([name, each["dtype"], *figures])
    times = ["today's route, µs", "other route, µs", "gain", "95% interval"]
    yield TextTable("The route of each shape", ["shape", "decision"], decisions, 2)
    headings = ["shape", "dtype", "required of the other route", *times]
    yield TextTable("The times on which those decisions rest", headings, counting, 3)
    yield TextTable("Routes timed only for comparison", ["shape", "dtype", *times], others, 2)


def _route_decision(key: Mapping[str, Any], deciding: Mapping[str, Any]) -> str:
    today, other = deciding["today"], deciding["route"]
    table = f"The routing table {'lists' if key['pinned'] else 'does not list'} it."
    if key["moves"]:
        return f"It changes from the route {today} to {other}. {table}"
    why = MEANINGS[key["reason"]].replace("the candidate", f"the route {other}")
    return f"It keeps the route {today}, because {why}. {table}"


def resources(gain: Mapping[str, Any]) -> list[str]:
    """The cells under `RESOURCE_HEADINGS`: the candidate's counts, and the donor's in brackets."""
    return [
        f"{number(gain[name], 0)} ({number(gain['donor_' + name], 0)})"
        for name in ("registers", "spills")
    ]


def _gains(group: Mapping[str, Any]) -> list[str]:
    """The cells for the median and the range of the gains of a family or a stack."""
    return [number(group["median_gain"], 2), span((group["min_gain"], group["max_gain"]), 2)]
