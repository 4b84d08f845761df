"""The explain command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from tunecamp.cli.options import AsJson, MaybeCampaignFile, RecordsFolder

_MOST_FAILURES = 8


def explain(
    campaign: MaybeCampaignFile = None,
    family: Annotated[str | None, typer.Option("--family", help="Only this family.")] = None,
    entry: Annotated[
        str | None,
        typer.Option("--entry", help="Say why this entry is what it is: any, M_LEQ_64 or a key."),
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option("--shape", metavar="KEY", help="Say which entry this shape resolves to."),
    ] = None,
    m: Annotated[
        int | None, typer.Option("--m", min=1, help="The shape's M, if the records cannot tell.")
    ] = None,
    records: RecordsFolder = None,
    as_json: AsJson = False,
) -> None:
    """Say why an entry has its config, or which entry serves a shape."""
    from tunecamp.campaign.results import Results
    from tunecamp.cli import render
    from tunecamp.cli.opening import find_records
    from tunecamp.report.explain import explain_entries, explain_shape

    if shape is not None and entry is not None:
        raise typer.BadParameter("give --entry or --shape, not both")
    results = Results(find_records(campaign, records))
    if shape is not None:
        name, found = "lookups", explain_shape(results, family, shape, m)
    else:
        name, found = "entries", explain_entries(results, family, entry)
    if as_json:
        render.print_json({name: found})
    elif shape is not None:
        _show_lookups(found)
    elif entry is None:
        _show_overview(found)
    else:
        for explained in found:
            _show_entry(explained)


def _show_lookups(lookups: Sequence[Mapping[str, Any]]) -> None:
    from tunecamp.cli.render import line
    from tunecamp.report.figures import config_text

    for found in lookups:
        reader = " ".join(filter(None, (found["family"], found["dtype"], found["layout"])))
        line(f"{reader}, M={found['m']}: {found['entry']}", "bold")
        line(f"  before  {config_text(found['before'])}")
        line(f"  after   {config_text(found['after'])}")
        line(f"  {_status(found)}")


def _status(found: Mapping[str, Any]) -> str:
    return f"{found['status']}: {'. '.join(filter(None, (found['reason'], found.get('detail'))))}"


def _show_overview(entries: Sequence[Mapping[str, Any]]) -> None:
    from tunecamp.cli.render import line, show
    from tunecamp.report.figures import Figure, number, span

    for family in dict.fromkeys(each["family"] for each in entries):
        rows = []
        for each in (each for each in entries if each["family"] == family):
            gain: Mapping[str, Any] = next(iter(each.get("stacks", {}).values()), {})
            figures = [number(gain.get("gain")), span(gain.get("interval"))]
            rows.append([each["entry"], each["status"], each["reason"], *figures])
        show(Figure(family, ["entry", "status", "reason", "gain", "95% interval"], rows, 3))
    line("Add --entry for the evidence behind one of them.")


def _show_entry(found: Mapping[str, Any]) -> None:
    from tunecamp.cli.render import line, show
    from tunecamp.report.figures import RESOURCES, Figure, config_text, number, resources, span

    line(f"{found['family']} {found['entry']}", "bold")
    line(_status(found))
    for each in found.get("routes", ()):
        gain = f"{number(each['gain'])} ({span(each['interval'])})"
        line(f"{each['dtype']}: {each['route']} against {each['today']} gains {gain}")
    if found.get("donor") is None:
        return
    line(f"donor      {config_text(found['donor'])}")
    line(f"candidate  {config_text(found.get('candidate'))}")
    bar = f", and the bar was {number(found['bar'])}" if "bar" in found else ""
    line(f"The sweep tried {found['configs_tried']} configs{bar}.")
    if "voters" in found:
        line(f"Voted by: {'; '.join(found['voters'])}")
    stacks = [
        [
            name,
            " ".join(map(number, s["repeats"])),
            number(s["gain"]),
            span(s["interval"]),
            *resources(s),
        ]
        for name, s in found.get("stacks", {}).items()
    ]
    show(Figure("By stack", ["stack", "repeats", "gain", "95% interval", *RESOURCES], stacks))
    cases = sorted(found["cases"], key=lambda case: case["gain"])
    rows = [[c["case"], c["stack"], number(c["gain"]), span(c["interval"])] for c in cases]
    title = "Held-out cases, worst first" if "held_out" in found else "Cases, worst first"
    show(Figure(title, ["case", "stack", "gain", "95% interval"], rows, 2))
    failures = found["failures"]
    rows = [
        [config_text(f["config"]), f["status"], f["reason"] or ""]
        for f in failures[:_MOST_FAILURES]
    ]
    show(Figure(f"Configs that failed ({len(failures)})", ["config", "status", "reason"], rows, 3))
    line()
