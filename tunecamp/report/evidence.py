"""What `explain` prints, given the data that `tunecamp.report.explain` gathered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tunecamp.judge.verdict import MEANINGS
from tunecamp.render.document import Block, Styled, TextTable
from tunecamp.render.text import config_text, counted, number, span
from tunecamp.report.names import brief
from tunecamp.report.overview import RESOURCE_HEADINGS, resources

_MOST_ROWS = 8
_ROUTING_STATUSES = {"pinned": "in the routing table", "left out": "not in the routing table"}
_MEANINGS = {
    **{str(reason): meaning for reason, meaning in MEANINGS.items()},
    "routing_not_measured": "`tunecamp route` has not timed its routes",
}
_GAIN_HEADINGS = ("gain", "95% interval")


def lookups(found: Sequence[Mapping[str, Any]]) -> Iterator[Block]:
    """Shows which entry serves a shape in each table, and its config before and after tuning."""
    for lookup in found:
        reader = " ".join(filter(None, (lookup["family"], lookup["dtype"], lookup["layout"])))
        yield Styled(f"{reader}, M={lookup['m']}: {lookup['entry']}")
        yield f"  before  {config_text(lookup['before'])}"
        yield f"  after   {config_text(lookup['after'])}"
        yield f"  {_status(lookup)}"


def entries_in_brief(entries: Sequence[Mapping[str, Any]]) -> Iterator[Block]:
    """Lists every entry's status and gain, in one table for each family."""
    families: dict[str, list[list[str]]] = {}
    for entry in entries:
        # The reason for a key of a routing table is about its route, so its gain must be too.
        routes = [each for each in entry.get("routes", ()) if each["decides"]]
        gain, _ = _gain(next(iter(routes or entry.get("stacks", {}).values()), {}))
        row = [brief(entry["entry"]), _status_word(entry), entry["reason"], gain]
        families.setdefault(entry["family"], []).append(row)
    for family, rows in families.items():
        yield TextTable(family, ["entry", "status", "reason", "gain"], rows, 3, greppable=True)
    reasons = dict.fromkeys(entry["reason"] for entry in entries)
    rows = [[reason, _MEANINGS[reason]] for reason in reasons]
    yield TextTable("What the reasons mean", ["reason", "meaning"], rows, 2)
    yield ""
    yield "The candidate is the search's best config, and a gain is the old time over its time."
    yield "Add --family and --entry to see the evidence behind one entry."


def entries_in_full(entries: Sequence[Mapping[str, Any]], verbose: bool = False) -> Iterator[Block]:
    """Shows the evidence behind each entry's verdict. Without `verbose`, long lists are cut."""
    for entry in entries:
        yield Styled(f"{entry['family']} {entry['entry']}")
        yield _status(entry)
        for each in entry.get("routes", ()):
            gain, interval = _gain(each)
            routes = f"the route {each['route']} over {each['today']}"
            yield f"In {each['dtype']}, the gain of {routes} is {gain} ({interval})."
        if entry.get("donor") is not None:
            yield from _candidate(entry, None if verbose else _MOST_ROWS)


def _candidate(entry: Mapping[str, Any], most: int | None) -> Iterator[Block]:
    """Shows how the candidate fared against the donor, and which configs failed in the sweep."""
    if entry["reason"] == "fastest_listed":  # It had no old config, and takes the one chosen.
        yield f"config      {config_text(entry['donor'])}"
    else:
        yield f"old config  {config_text(entry['donor'])}"
        yield f"candidate   {config_text(entry.get('candidate'))}"
    bar = (
        f" The bar, which the gain had to reach, was {number(entry['bar'])}."
        if "bar" in entry
        else ""
    )
    yield f"The sweep tried {counted(entry['configs_tried'], 'config')}.{bar}"
    if "voters" in entry:
        yield f"These pins voted for it: {'; '.join(entry['voters'])}"
    rows = [
        [name, " ".join(map(number, stack["repeats"])), *_gain(stack), *resources(stack)]
        for name, stack in entry.get("stacks", {}).items()
    ]
    yield TextTable("By stack", ["stack", "repeats", *_GAIN_HEADINGS, *RESOURCE_HEADINGS], rows)
    cases = sorted(entry["cases"], key=lambda case: case["gain"])
    rows = [[brief(case["case"]), case["stack"], *_times(case), *_gain(case)] for case in cases]
    title = (
        "Cases that the search did not see, worst first"
        if "held_out" in entry
        else "Cases, worst first"
    )
    headings = ["case", "stack", "old, µs", "new, µs", *_GAIN_HEADINGS]
    yield from _cut(TextTable(title, headings, rows, 2), most)
    rows = [[config_text(f["config"]), f["status"], f["reason"] or ""] for f in entry["failures"]]
    title = f"Configs that failed ({len(rows)})"
    yield from _cut(TextTable(title, ["config", "status", "reason"], rows, 3), most)
    yield ""


def _cut(table: TextTable, most: int | None) -> Iterator[Block]:
    yield replace(table, rows=table.rows[:most])
    if most is not None and len(table.rows) > most:
        yield f"--verbose lists {len(table.rows) - most:,} more."


def _times(case: Mapping[str, Any]) -> list[str]:
    return [number(case[name], 2) for name in ("donor_time_us", "time_us")]


def _status_word(found: Mapping[str, Any]) -> str:
    return _ROUTING_STATUSES.get(found["status"], str(found["status"]))


def _status(found: Mapping[str, Any]) -> str:
    """Says what became of an entry and why, with the reason's name as the JSON has it."""
    reason, detail = found["reason"], found.get("detail")
    text = f"It is {_status_word(found)}, because {_MEANINGS[reason]} ({reason})."
    return f"{text} In detail: {brief(detail)}." if detail else text


def _gain(found: Mapping[str, Any]) -> tuple[str, str]:
    return number(found.get("gain")), span(found.get("interval"))
