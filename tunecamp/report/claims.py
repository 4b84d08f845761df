"""Lists what a campaign does not claim, because the evidence fell short or none was gathered."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tunecamp.campaign.results import Results
from tunecamp.errors import first_few
from tunecamp.judge.verdict import MEANINGS, Verdict
from tunecamp.render.document import Bullets, Section, TextTable
from tunecamp.render.text import counted
from tunecamp.tables.coverage import coverage_notes

_GROUPS = ("insufficient", "not_measured", "changed_without_gain")
"""The JSON fields that list what has no confirmed gain."""
_TITLES = {
    ("inherited", "insufficient"): "Inherited after being measured",
    ("inherited", "not_measured"): "Inherited without being measured",
    ("tuned", "changed_without_gain"): "Tuned, with no gain claimed",
}
_UNTIMED = ("not_measured", "excluded", "too_few_votes", "inherit_by_rule", "no_trusted_config")
_WITHOUT_GAIN = {
    "fastest_listed": "the fastest of the listed configs that agree; there was no config to beat",
    "voted": "chosen by a vote of pins, and never timed on a shape that reaches it",
    "replaces_invalid_donor": "the donor's config does not work here, so there is nothing to beat",
}
_LIMITS = (
    "A gain is one kernel's, over the config that it replaces, on this device and these stacks. It "
    "does not say that the config is the best there is, or how a model's time moves."
)
_MOST_NAMED = 30
_STARTER_DONORS = ("portable", "tiny", "default")
_NOT_IN_CAMPAIGN = "the campaign does not include this family"


class Unclaimed(NamedTuple):
    """What some entries that have no confirmed gain have in common."""

    status: str
    group: str
    family: str
    why: str
    """The cause as the JSON gives it."""
    explanation: str
    """The cause as the report's text gives it."""


def tally_unclaimed(results: Results) -> Counter[Unclaimed]:
    """Counts the entries that have no confirmed gain, for both the JSON and the text."""
    return Counter(filter(None, map(_unclaimed, results.shipping)))


def not_claimed(results: Results, tally: Counter[Unclaimed]) -> dict[str, Any]:
    """The `not_claimed` field of the report's JSON.

    Beside the campaign's entries, its groups hold routes, and families outside the campaign.
    """
    groups: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for each, count in tally.items():
        groups[each.group][each.family, each.why] += count
    for key in results.routed_keys:
        if not key.moves:
            group = "not_measured" if key.reason in _UNTIMED else "insufficient"
            groups[group][key.planned.table, f"another route: {key.reason}"] += 1
    planned = {entry.table for entry in results.state.entries}
    shipped = results.so_far.tables.tables
    for family, table in shipped.items():
        if results.measured_as(family) not in planned and not table.routes:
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


def _unclaimed(verdict: Verdict) -> Unclaimed | None:
    """Says in which group an entry is listed and why, or None if it has a confirmed gain."""
    reason, status, family = verdict.reason, verdict.status, verdict.entry.table
    if reason in _WITHOUT_GAIN:
        why = _WITHOUT_GAIN[reason]
        return Unclaimed(status, "changed_without_gain", family, why, MEANINGS[reason])
    if reason in _UNTIMED:
        return Unclaimed(status, "not_measured", family, verdict.detail, verdict.detail)
    if status == "tuned":
        return None
    return Unclaimed(status, "insufficient", family, reason, MEANINGS[reason])


def _unreachable(results: Results) -> Iterator[tuple[str, str]]:
    """Yields each family whose table no look-up will reach, with the reason."""
    emitted = results.so_far
    for family in emitted.manifest["left_out"]:
        yield family, "its routing table is not written, so no shape runs its kernel"
    for family, table in emitted.tables.tables.items():
        planned = [entry for entry in results.state.entries if entry.table == family]
        if why := table.name.format_rules.why_unread(table.name):
            yield family, f"the library never opens its file: {why}"
        elif table.routes and not any(entry.key for entry in table.entries):
            yield family, "its kernel was not shown to be faster for any shape, so none runs it"
        elif planned and not any(entry.readers for entry in planned):
            yield family, f"no case of this campaign reaches it: {planned[0].unmeasured}"


def section(tally: Counter[Unclaimed], found: Mapping[str, Any]) -> Section:
    """The section "What is not claimed", given what `not_claimed` returned."""
    tables = []
    for group, title in _TITLES.items():
        own = {each: n for each, n in tally.items() if (each.status, each.group) == group}
        rows = [[each.family, each.explanation, f"{n:,}"] for each, n in own.items()]
        count = counted(sum(own.values()), "entry", "entries")
        tables.append(TextTable(f"{title}: {count}", ["family", "why", "entries"], rows, 2))
    outside = [each["family"] for each in found["not_measured"] if each["why"] == _NOT_IN_CAMPAIGN]
    lists = {
        "These families are not part of the campaign": outside,
        "These families have no changed entry": found["wholly_inherited"],
        "No look-up reaches these families": [
            f"{family} ({why})" for family, why in found["unreachable"].items()
        ],
        "No look-up reaches these buckets": found["dead_buckets"],
    }
    named = [f"{what}: {first_few(names, _MOST_NAMED)}." for what, names in lists.items() if names]
    return Section("What is not claimed", [*tables, Bullets([*named, _LIMITS])])


def donor_flatters(results: Results) -> bool:
    """Whether the gains are over one of the cautious donors that are meant only to start from."""
    has_donor = any(table.entries for table in results.donor.tables.values())
    return results.state.base is None and has_donor and results.state.donor.name in _STARTER_DONORS
