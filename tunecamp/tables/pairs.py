"""Pairs of a MoE table and its `_down` table, which serve the two GEMMs of one layer.

Both GEMMs read the same blocks of tokens, so their entries are measured together as one config. In
that config, the names of the second table's parameters begin with `down.`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tunecamp.tables.findings import Finding
from tunecamp.tables.manifest import Decision
from tunecamp.tables.table import Table, TableSet

if TYPE_CHECKING:
    from tunecamp.family import Config

SUFFIX = "-down"
"""What the second table's family has after that of the first."""
_PREFIX = "down."


def join(first: Config, second: Config | None) -> dict[str, Any]:
    """One config that holds both entries."""
    return {**first, **{_PREFIX + name: value for name, value in (second or {}).items()}}


def split(config: Config) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The two entries in a config. The second is None if it is to follow the first."""
    first = {name: value for name, value in config.items() if not name.startswith(_PREFIX)}
    second = {name.removeprefix(_PREFIX): config[name] for name in config if name not in first}
    return first, second or None


def halves(decision: Decision, second: Table) -> tuple[Decision, Decision]:
    """Turns the decision on a pair's entry into one for each of its tables."""
    own, down = split(decision.config or {})
    down = down or second.format_rules.following(own)
    return replace(decision, config=own), replace(decision, family=second.family, config=down)


def joined(tables: TableSet) -> TableSet:
    """The same tables, but with each pair as one table under the first's name."""
    result = dict(tables.tables)
    for first, second in _pairs(tables):
        entries = {
            entry.key: None
            if first.is_null(entry)
            else join(config, _at(second, int(entry.key or 0)))
            for entry, config in first.entries.items()
        }
        result[first.family] = Table(first.name, json.dumps(entries).encode())
        del result[second.family]
    return TableSet(tables.arch, result.values(), lambda: tables.revision)


def joined_as_read(donor: TableSet, library: TableSet) -> TableSet:
    """Joins those of another card's tables that the library also reads on this card.

    A second table that it does not read here is left out, and so does not spoil the first.
    """
    read = [table for table in donor.tables.values() if table.family in library.tables]
    return joined(TableSet(donor.arch, read))


def overridden(tables: TableSet) -> Iterator[Finding]:
    """Finds the entries of second tables that the library would not launch as they are written."""
    for first, second in _pairs(tables):
        reported = set()
        for m in sorted({step.low for step in (*first.steps, *second.steps)}):
            entry, ours, theirs = second.lookup("", m), _at(second, m), _at(first, m)
            for name in second.format_rules.shared_parameters(ours):
                if entry not in reported and name in theirs and ours.get(name) != theirs[name]:
                    reported.add(entry)
                    message = (
                        f"{entry} has {name} {ours.get(name)}, and at M={m} the first GEMM's table "
                        f"has {theirs[name]}. {second.format} uses the latter for both."
                    )
                    yield Finding("overridden", second.family, message, entry)


def _pairs(tables: TableSet) -> Iterator[tuple[Table, Table]]:
    for family, table in tables.tables.items():
        if table.format_rules.nearest_m and (second := tables.tables.get(family + SUFFIX)):
            yield table, second


def _at(table: Table, m: int) -> Config:
    entry = table.lookup("", m)
    return table.entries[entry] if entry else {}
