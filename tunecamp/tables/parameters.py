"""The part of the audit that finds parameters of another type than the donor's.

Loaders pass "64" and 64.0 on as they are, and the kernel then fails to compile or compiles to
other code.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tunecamp.tables.findings import Finding
from tunecamp.tables.manifest import declared
from tunecamp.tables.table import Table
from tunecamp.tables.values import same_value, type_changes


def type_problems(
    table: Table, donor: Table, vouched: Mapping[str, Any] | None
) -> Iterator[Finding]:
    """`vouched` is the manifest that the records give, with each table's `space`."""
    recorded = declared(vouched, table.family) if vouched else {}
    grids = vouched["tables"].get(table.family, {}).get("space", ()) if vouched else ()
    donors_values = _values_by_name(donor)
    for entry, config in table.entries.items():
        before, changes = donor.entries.get(entry, {}), list[str]()
        confirmed = entry in recorded and same_value(recorded[entry].config, config)
        for name, value in config.items():
            # A new entry or a new parameter is held against the rest of the donor's table.
            elsewhere = donors_values.get(name, [])
            models = [before[name]] if name in before else elsewhere
            # A search tries the values of its space, and the configs of the donor's other entries.
            searched = (each for grid in (*grids, donors_values) for each in grid.get(name, ()))
            if not (confirmed and any(same_value(value, each) for each in searched)):
                changes += type_changes(name, value, models)
        if changes:
            message = (
                f"In {entry}, {'; '.join(changes)}. Another type is accepted only with records "
                "that confirm the value from their search space."
            )
            yield Finding("parameter_type", table.family, message, entry)


def _values_by_name(table: Table) -> dict[str, list[object]]:
    """The distinct values of each parameter."""
    values: dict[str, dict[str, object]] = {}
    for config in table.entries.values():
        for name, value in config.items():
            values.setdefault(name, {})[repr(value)] = value
    return {name: list(distinct.values()) for name, distinct in values.items()}
