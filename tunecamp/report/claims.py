"""Lists what a campaign does not claim, because the evidence fell short or none was gathered."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tunecamp.campaign.results import Results
from tunecamp.judge.verdict import Verdict
from tunecamp.render.document import Bullets, Section, TextTable
from tunecamp.render.text import counted
from tunecamp.tables.coverage import coverage_notes

_GROUPS = {
    "insufficient": "Measured and insufficient",
    "not_measured": "Not measured",
    "changed_without_gain": "Changed, with no gain claimed",
}
"""The groups of entries that have no confirmed gain, by JSON field, each with its title."""
_UNTIMED = ("not_measured", "too_few_votes", "inherit_by_rule", "no_trusted_config")
_WITHOUT_GAIN = {
    "fastest_listed": "the fastest of the listed configs that agree; there was no config to beat",
    "voted": "chosen by a vote of pins, and never timed on a shape that reaches it",
    "replaces_invalid_donor": "the donor's config does not work here, so there is nothing to beat",
}
_STARTER_DONORS = ("portable", "tiny", "default")
_NOT_IN_CAMPAIGN = "the campaign does not include this family"


def not_claimed(results: Results) -> dict[str, Any]:
    """The `not_claimed` field of the report's JSON, from which its section is also made."""
    groups: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for verdict in results.shipping:
        if found := _group_and_reason(verdict):
            groups[found[0]][verdict.entry.table, found[1]] += 1
    for key in results.routed_keys:
        if not key.moves:
            group = "not_measured" if key.reason in _UNTIMED else "insufficient"
            groups[group][key.planned.table, f"another route: {key.reason}"] += 1
    planned = {entry.table for entry in results.state.entries}
    shipped = results.so_far.tables.tables
    for family, table in shipped.items():
        if family not in planned and not table.routes:
            groups["not_measured"][family, _NOT_IN_CAMPAIGN] = len(table.entries)
    before = results.before.tables
    listed = {
        group: [{"family": f, "why": why, "entries": n} for (f, why), n in groups[group].items()]
        for group in _GROUPS
    }
    return {
        **listed,
        "wholly_inherited": [
            family
            for family, table in shipped.items()
            if family in before and table.entries == before[family].entries
        ],
        "unreachable": dict(_unreachable(results)),
        "dead_buckets": [
            f"{family} {note.entry}"
            for family, table in shipped.items()
            for note in coverage_notes(table)
            if note.kind == "unreachable_bucket"
        ],
    }


def _group_and_reason(verdict: Verdict) -> tuple[str, str] | None:
    """Says in which group an entry is listed and why, or None if it has a confirmed gain."""
    if verdict.reason in _WITHOUT_GAIN:
        return "changed_without_gain", _WITHOUT_GAIN[verdict.reason]
    if verdict.reason in _UNTIMED:
        return "not_measured", verdict.detail
    return None if verdict.status == "tuned" else ("insufficient", verdict.reason)


def _unreachable(results: Results) -> Iterator[tuple[str, str]]:
    """Yields each family whose table no look-up will reach, with the reason."""
    emitted = results.so_far
    for family in emitted.manifest["left_out"]:
        yield family, "its routing table is left out, so no shape takes its kernel"
    for family, table in emitted.tables.tables.items():
        planned = [entry for entry in results.state.entries if entry.table == family]
        if why := table.name.format_rules.why_unread(table.name):
            yield family, f"the library never opens its file: {why}"
        elif table.routes and not any(entry.key for entry in table.entries):
            yield family, "no key won its route, so no shape takes its kernel"
        elif planned and not any(entry.readers for entry in planned):
            yield family, f"no case of this campaign reaches it: {planned[0].unmeasured}"


def section(results: Results, found: Mapping[str, Any]) -> Section:
    """The section "What is not claimed", given what `not_claimed` returned."""

    def table(title: str, group: str) -> TextTable | str:
        rows = [[each["family"], each["why"], str(each["entries"])] for each in found[group]]
        if not rows:
            return f"{title}: none."
        count = counted(sum(each["entries"] for each in found[group]), "entry", "entries")
        return TextTable(f"{title}: {count}", ["family", "why", "entries"], rows, 2)

    unreachable = "; ".join(f"{family} ({why})" for family, why in found["unreachable"].items())
    families = [
        f"Wholly inherited families: {', '.join(found['wholly_inherited']) or 'none'}.",
        f"Unreachable families: {unreachable or 'none'}.",
    ]
    if found["dead_buckets"]:
        families.append(f"Buckets that no look-up reaches: {', '.join(found['dead_buckets'])}.")
    blocks = [table(title, group) for group, title in _GROUPS.items()]
    return Section("What is not claimed", [*blocks, Bullets([*families, *_limits(results)])])


def _limits(results: Results) -> Iterator[str]:
    """Yields the cautions that apply to all the campaign's gains."""
    state = results.state
    has_donor = any(table.entries for table in results.donor.tables.values())
    if state.base is None and has_donor and state.donor.name in _STARTER_DONORS:
        yield (
            "The donor is deliberately conservative, so a gain over it flatters. The fair "
            "comparison is with the vendor's library."
        )
    yield (
        "A gain is one kernel's, over the config that it replaces, on this device and these "
        "stacks. It does not say that the config is the best there is, or how a model's time moves."
    )
    yield from results.notes
