"""The section of the report that lists every changed entry, with its configs and times."""

from collections.abc import Iterator

from tunecamp.campaign.changes import Cause, ChangedEntry, changed_entries, removed_entries
from tunecamp.campaign.results import Results
from tunecamp.family import Config
from tunecamp.judge.verdict import MEANINGS
from tunecamp.render.document import Block, Section, TextTable
from tunecamp.render.text import config_text, counted, number
from tunecamp.report.entries import CaseTimes, geomean_of_all
from tunecamp.report.names import brief
from tunecamp.store.state import TUNING_STACK

_REMARKS: dict[Cause, str] = {
    "paired": "it is tuned with the first table of its pair, and the times are of both",
    "new_pin": "it keeps its shape on the config that served it before",
    "routing_key": "its shape now runs this table's kernel, and the times are of whole routes",
    "from_donor": "it is copied from the donor, because the base lacks this table",
}


def section(results: Results, times: CaseTimes) -> Section:
    """The section "Changed entries"."""
    return Section("Changed entries", [*_changed(results, times), _removed(results)])


def _changed(results: Results, times: CaseTimes) -> Iterator[Block]:
    changed = list(changed_entries(results, results.so_far.tables, results.base or results.donor))
    if not changed:
        yield "No entry changed."
        return
    routes = {(key.planned.table, key.planned.entry): key for key in results.routed_keys}

    def figures(each: ChangedEntry) -> tuple[float | None, float | None, float | None]:
        """The time before, the time after, and the gain."""
        if each.cause == "routing_key" and (key := routes.get((each.table, each.entry))):
            timed = key.deciding[0].evidence()
            return timed["today_us"], timed["route_us"], timed["gain"]
        if (verdict := each.verdict) is None:
            return None, None, None
        pairs = [times.before_and_after_us(verdict, case) for case in verdict.entry.claim]
        before_us = geomean_of_all([pair and pair[0] for pair in pairs])
        after_us = geomean_of_all([times.after_us(verdict, case) for case in verdict.entry.claim])
        own = verdict.stacks.get(TUNING_STACK) if verdict.reason == "confirmed" else None
        return before_us, after_us, own.gain if own else None

    timed = sorted(((each, *figures(each)) for each in changed), key=lambda row: -(row[3] or 0))
    columns = {
        "entry": [brief(f"{each.table} {each.entry}") for each, *_ in timed],
        "old config": [config_text(_old_config(each)) for each, *_ in timed],
        "new config": [config_text(each.new) for each, *_ in timed],
        "remark": [_remark(each) for each, *_ in timed],
        "before, µs": [number(row[1], 1) for row in timed],
        "after, µs": [number(row[2], 1) for row in timed],
        "gain": [number(row[3], 2) for row in timed],
    }
    if not any(columns["remark"]):
        del columns["remark"]
    yield (
        f"The times are those of one call on the stack {TUNING_STACK}. For an entry that serves a "
        "range of shapes, they are geometric means over the shapes that it was judged on. The "
        "gain is the time before divided by the time after, and the largest comes first. A key "
        "is shown without the sizes that have their default, such as a stride of 1."
    )
    title = counted(len(changed), "changed entry", "changed entries")
    rows = list(zip(*columns.values(), strict=True))
    yield TextTable(title, list(columns), rows, len(columns) - 3, essential=True)


def _old_config(each: ChangedEntry) -> Config | None:
    """The config that the entry had or, for a new entry, the one that it was timed against."""
    verdict = each.verdict
    if each.old is None and verdict and verdict.reason != "fastest_listed":
        return verdict.entry.donor if each.cause in ("tuned", "new_pin") else None
    return each.old


def _remark(each: ChangedEntry) -> str:
    """Says why the entry changed, unless it is simply that a faster config was confirmed."""
    if each.cause != "tuned" or each.verdict is None:
        return _REMARKS.get(each.cause, "")
    if each.verdict.reason != "confirmed":
        return MEANINGS[each.verdict.reason]
    return "the entry is new, and the old config is the one that it beat" * (each.old is None)


def _removed(results: Results) -> TextTable:
    """Lists the entries of the old tables that the new ones lack."""
    reasons = {}
    for verdict in results.verdicts:
        if verdict.status == "dropped":
            reasons[verdict.entry.table, verdict.entry.entry] = verdict.detail
    for key in results.routed_keys:
        reasons[key.planned.table, key.planned.entry] = (
            "another kernel is faster for this shape"
            if key.moves
            else "this table's kernel was not shown to be faster for this shape"
        )
    rows = [
        [brief(f"{family} {entry}"), reasons.get((family, entry), "its routes were not timed")]
        for family, entry in removed_entries(results.so_far.tables, results.base or results.donor)
    ]
    title = counted(len(rows), "removed entry", "removed entries")
    return TextTable(title, ["entry", "why"], rows, 2)
