"""Lists the entries in which new tables differ from the old ones, and says why each does.

A campaign counts the entries that it tuned, and an audit counts those that changed in the files.
The two numbers can differ, and this list accounts for the difference.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from tunecamp.campaign.results import Results
from tunecamp.family import Config
from tunecamp.judge.verdict import Verdict
from tunecamp.tables import EntryId, TableSet
from tunecamp.tables.values import same_value

Cause: TypeAlias = Literal[
    "tuned", "paired", "new_pin", "routing_key", "from_base", "from_donor", "unexplained"
]


@dataclass(frozen=True)
class ChangedEntry:
    """An entry of the new tables that the old ones lack, or hold with another config."""

    table: str
    entry: EntryId
    old: Config | None
    new: Config
    cause: Cause
    verdict: Verdict | None
    """The verdict on the entry or, in the second table of a pair, on that of the first."""


def changed_entries(results: Results, new: TableSet, old: TableSet) -> Iterator[ChangedEntry]:
    """Yields the entries of `new` that differ from `old`. These are the ones an audit counts."""
    verdicts = {(v.entry.table, v.entry.entry): v for v in results.shipping}
    for family, table in new.tables.items():
        before = old.tables[family].entries if family in old.tables else {}
        measured_as = results.measured_as(family)
        for entry, config in table.entries.items():
            if not same_value(config, before.get(entry)):
                verdict = verdicts.get((measured_as, entry))
                cause = _cause(results, family, entry, config, verdict)
                yield ChangedEntry(family, entry, before.get(entry), config, cause, verdict)


def causes(changed: Iterable[ChangedEntry]) -> dict[Cause, int]:
    """Counts changed entries by cause."""
    counts = Counter(each.cause for each in changed)
    return {cause: counts[cause] for cause in get_args(Cause) if counts[cause]}


def _cause(
    results: Results, family: str, entry: EntryId, config: Config, verdict: Verdict | None
) -> Cause:
    def held_by(tables: TableSet | None) -> bool:
        table = tables.tables.get(family) if tables else None
        return table is not None and same_value(config, table.entries.get(entry))

    if not held_by(results.so_far.tables):
        return "unexplained"
    if verdict and verdict.status == "tuned":
        return "tuned" if verdict.entry.table == family else "paired"
    if held_by(results.base):
        return "from_base"
    if entry.key and results.so_far.tables.tables[family].routes:
        return "routing_key"
    return "from_donor" if held_by(results.donor) else "new_pin"


def removed_entries(tables: TableSet, old: TableSet) -> list[tuple[str, EntryId]]:
    """The family and the place of each old entry that its family's new table lacks."""
    return [
        (family, entry)
        for family, table in tables.tables.items()
        if family in old.tables
        for entry in old.tables[family].entries
        if entry not in table.entries
    ]
