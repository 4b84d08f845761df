"""The sentences that count a campaign's entries, which every command and file shares.

Each word has one meaning. An entry of the campaign is *tuned* if the campaign chose its config, and
*inherited* if it keeps the one that it had. An entry of the files is *changed* if it differs from
the old tables, for whatever cause.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tunecamp.judge.rule import concessions
from tunecamp.render.text import counted, listing
from tunecamp.settings import Rule

if TYPE_CHECKING:
    from tunecamp.campaign.changes import Cause

_CAUSES: dict[Cause, str] = {
    "tuned": "tuned",
    "paired": "in the second table of a tuned pair",
    "new_pin": "added to keep a shape on its old config",
    "routing_key": "added to a routing table",
    "from_base": "already in the base",
    "from_donor": "copied from the donor into a table that the base lacks",
    "unexplained": "with a config that the records do not support",
}
_NO_GAIN = {
    "fastest_listed": "whose config is the fastest that the library lists",
    "voted": "whose config was chosen by a vote of other entries",
    "replaces_invalid_donor": "whose old config does not work",
}
_GLOSSES = {
    "inherited": "left as before",
    "pending": "still to be measured",
    "unresolved": "no config works",
    "dropped": "not written",
}


def shown_statuses(summary: Mapping[str, Any]) -> list[str]:
    """The statuses that are counted for the reader. The rarer ones count only if they occur."""
    rarer = (status for status in ("pending", "unresolved", "dropped") if summary[status])
    return ["tuned", "inherited", *rarer]


def verdicts_sentence(summary: Mapping[str, Any]) -> str:
    """Says what became of the campaign's entries."""
    if not summary["entries"]:
        return "The campaign tunes no entry."
    statuses = shown_statuses(summary)
    counts = listing(
        [f"{summary[status]:,} {status}{_gloss(summary, status)}" for status in statuses]
    )
    return f"The campaign has {counted(summary['entries'], 'entry', 'entries')}: {counts}."


def _gloss(summary: Mapping[str, Any], status: str) -> str:
    return f" ({_GLOSSES[status]})" if summary[status] and status in _GLOSSES else ""


def gains_sentences(summary: Mapping[str, Any]) -> Iterator[str]:
    """Says how much the tuned entries gained, and how many were tuned with no gain to show."""
    reasons = summary["reasons"]
    median, least, most = (summary[f"{which}_gain"] for which in ("median", "min", "max"))
    without = [
        f"{counted(reasons[why], 'entry', 'entries')} {words}"
        for why, words in _NO_GAIN.items()
        if why in reasons
    ]
    if median and reasons["confirmed"] == 1:
        which = "entry with a confirmed gain" if without else "tuned entry"
        yield f"The {which} is {median:.2f}× as fast as before."
    elif median:
        which = f"{reasons['confirmed']:,} with a confirmed gain" if without else "tuned entries"
        yield (
            f"The {which} are {least:.2f}× to {most:.2f}× as fast as before, with a median of "
            f"{median:.2f}×."
        )
    if without:
        yield f"No gain is claimed for {listing(without)}."


def files_sentence(entries: int, by_cause: Mapping[Cause, int], tuned: int) -> str:
    """Says how many of the files' entries changed, and why if that is not the number `tuned`."""
    changed = sum(by_cause.values())
    text = f"The files hold {counted(entries, 'entry', 'entries')}, of which {changed:,} changed"
    if set(by_cause) - {"tuned"}:
        text += ": " + listing([f"{n:,} {_CAUSES[cause]}" for cause, n in by_cause.items()])
    if same := tuned - by_cause.get("tuned", 0):
        lacking = counted(same, "tuned entry", "tuned entries")
        text += f". For {lacking}, they do not hold the config that the campaign chose"
    return text + "."


def rule_name(rule: Rule) -> str:
    """Names a rule, and says so if its thresholds are weaker than those that the name suggests."""
    weaker = concessions(replace(rule, name=Rule.name))
    return f"the {rule.name} rule" + (f", weakened ({'; '.join(weaker)})" if weaker else "")


def routes_sentence(summary: Mapping[str, Any]) -> str:
    """Says how many shapes will run another kernel. It is empty if no route was timed."""
    if not (keys := summary["routing"]):
        return ""
    moved = sum(key["moves"] for key in keys)
    timed = counted(len(keys), "shape")
    return f"Other kernels were timed for {timed}, and {moved or 'none'} will change kernel."


def outcome(summary: Mapping[str, Any]) -> str:
    """Sums up in one paragraph what a campaign changed, and by how much."""
    sentences = [verdicts_sentence(summary), *gains_sentences(summary)]
    if files := summary["files"]:
        plain = {"tuned": summary["tuned"]} if summary["tuned"] else {}
        if (files["entries"], files["changed_by_cause"]) != (summary["entries"], plain):
            by_cause = files["changed_by_cause"]
            sentences.append(files_sentence(files["entries"], by_cause, summary["tuned"]))
        if removed := files["removed"]:
            entries = counted(removed, "entry is", "entries are")
            sentences.append(f"From the old tables, {entries} removed.")
    return " ".join(filter(None, [*sentences, routes_sentence(summary)]))
