"""Makes a GPU's tables and their manifest from a donor and the decisions on its entries."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tunecamp.errors import InputError, suggestion
from tunecamp.tables.entry import ANY, ROUTE_FLAG, TRITON_VERSION, EntryId
from tunecamp.tables.manifest import DROPPED, FORMAT, INHERITED, TUNED, Decision, status_of
from tunecamp.tables.naming import keyed_name, nested_name, renamed, sibling_name
from tunecamp.tables.output import Emitted
from tunecamp.tables.table import Table, TableSet

if TYPE_CHECKING:
    from tunecamp.family import Config, Value

KEPT_FROM_BASE = "kept from base"
NOT_MEASURED = "not measured"
_NO_PINS = b'{\n    "shapes": {}\n}\n'


def starter(defaults: Mapping[str, Config | None], arch: str = "default") -> TableSet:
    """Makes a donor for families that have none. Each table has the default config as `any`.

    A family whose default is None gets a table with no entries.
    """
    tables = []
    for family, config in defaults.items():
        if config is None:
            tables.append(Table(keyed_name(arch, family), _NO_PINS))
            continue
        data = json.dumps({ANY.section: dict(config)}, indent=4) + "\n"
        tables.append(Table(nested_name(arch, family), data.encode()))
    return TableSet(arch, tables)


def emit(
    donor: TableSet,
    decisions: Iterable[Decision],
    *,
    arch: str,
    device: str,
    about: Mapping[str, Any],
    base: TableSet | None = None,
    routed: Collection[str] = (),
    triton_version: str | None = None,
    keep_device: bool = False,
) -> Emitted:
    """Makes the tables for `arch` and `device` and their manifest, without writing any file.

    The manifest begins with the fields in `about`.

    Values are spliced into `base`'s table where it has one, and else into the donor's. A routing
    table is left out unless `base` ships it or it is in `routed`, and then holds only keys that
    have a decision or that `base` ships. `triton_version` names SGLang's folder and updates
    vLLM's field of that name. With `keep_device`, the tables' names spell this GPU already.
    """
    shipped = base.tables if base else {}
    starts = {**donor.tables, **shipped}
    by_family = _by_family(decisions)
    for family in sorted(by_family.keys() - starts.keys()):
        starts[family] = _empty_table(family, donor, by_family[family].values())
    tables, described, left_out = [], {}, {}
    for family, start in sorted(starts.items()):
        decided = by_family.get(family, {})
        if start.routes and family not in routed and family not in shipped:
            left_out[family] = "its keys decide which kernel runs, and routing was not measured"
            continue
        if family in routed and family not in shipped:
            decided = {**_unmeasured_routes(start), **decided}
        name = renamed(start.name, arch, start.name.arch if keep_device else device, triton_version)
        table = Table(name, _spliced(start, decided, family in routed, triton_version))
        tables.append(table)
        entries = _entry_records(table, donor.tables.get(family), shipped.get(family), decided)
        described[family] = {
            "path": table.path,
            "format": table.format,
            "sha256": hashlib.sha256(table.data).hexdigest(),
            "routed": family in routed,
            "from_base": family in shipped,
            "entries": entries,
        }
    manifest = {
        **about,
        "format": FORMAT,
        "arch": arch,
        "device": device,
        "donor": _origin(donor, about.get("donor")),
        "base": _origin(base, about.get("base")) if base else None,
        "left_out": left_out,
        "tables": described,
    }
    # A statistic of no samples is NaN, which JSON does not allow, so it becomes null.
    manifest = json.loads(json.dumps(manifest), parse_constant=lambda _: None)
    return Emitted(TableSet(tables[0].name.arch if tables else arch, tables), manifest)


def _by_family(decisions: Iterable[Decision]) -> dict[str, dict[EntryId, Decision]]:
    by_family: dict[str, dict[EntryId, Decision]] = {}
    for decision in decisions:
        decision.check()
        family, entry = decision.family, decision.entry
        if by_family.setdefault(family, {}).setdefault(entry, decision) != decision:
            raise InputError(
                f"{family} {entry} has two different results, and the table can hold only one.",
                "Its key cannot tell two problems apart: keep one of them in the campaign.",
            )
    return by_family


def _empty_table(family: str, donor: TableSet, decisions: Iterable[Decision]) -> Table:
    """An empty table for a family that the donor lacks, whose entries must all be new."""
    if any(decision.status in (TUNED, INHERITED) for decision in decisions):
        raise InputError(f"The donor has no table for {family}.", suggestion(family, donor.tables))
    name = sibling_name(next(iter(donor.tables.values())).name, family)
    return Table(name, _NO_PINS)


def _unmeasured_routes(table: Table) -> dict[EntryId, Decision]:
    """Decisions that drop every key of a routing table. Measured keys then override them."""
    return {
        entry: Decision(table.family, entry, DROPPED, NOT_MEASURED, None, {"measured": False})
        for entry in table.entries
        if entry.section == "shapes"
    }


def _spliced(
    start: Table, decided: Mapping[EntryId, Decision], routed: bool, triton_version: str | None
) -> bytes:
    """The bytes of the table `start`, with the decisions applied."""
    changes: dict[EntryId, Config | None] = {}
    for entry, decision in decided.items():
        if decision.status == DROPPED and not (
            start.routes or routed or start.format_rules.may_miss
        ):
            raise ValueError(f"{start.family} does not route, so {entry} cannot be dropped")
        if decision.status == TUNED and entry not in start.entries:
            raise InputError(
                f"{start.document.source} has no entry {entry} to tune.",
                "Use the donor and base that the campaign was measured with.",
            )
        if decision.status != INHERITED:
            changes[entry] = None if decision.status == DROPPED else decision.config
    metadata: dict[str, Value] = {ROUTE_FLAG: True} if routed else {}
    if triton_version and TRITON_VERSION in start.metadata and start.splice(changes) != start.data:
        metadata[TRITON_VERSION] = triton_version
    return start.splice(changes, metadata)


def _entry_records(
    table: Table, donor: Table | None, base: Table | None, decided: Mapping[EntryId, Decision]
) -> list[dict[str, Any]]:
    """The manifest's record of every entry.

    Each status is worked out from the emitted table, so the manifest cannot disagree with it.
    """
    before = donor.entries if donor else {}
    lost = [entry for entry, decision in decided.items() if decision.status == DROPPED]
    records = []
    for entry in dict.fromkeys([*table.entries, *before, *lost]):
        config = table.entries.get(entry)
        status = status_of(config, before.get(entry))
        decision = decided.get(entry) or Decision(table.family, entry, INHERITED, NOT_MEASURED)
        if base and status != INHERITED and decision.status == INHERITED:
            evidence = {**decision.evidence, "base": base.digest}
            if entry in decided:
                evidence["not_retuned"] = decision.reason
            decision = replace(decision, reason=KEPT_FROM_BASE, evidence=evidence)
        records.append(replace(decision, status=status, config=config).to_json())
    return records


def _origin(tables: TableSet, source: object) -> dict[str, Any]:
    """Describes the donor or the base for the manifest, adding to the caller's `source`.

    The caller must give the revision. `tables` may be the copy in a record folder, whose own
    revision is that of the repository that holds the records.
    """
    given = dict(source) if isinstance(source, Mapping) else {"source": source} if source else {}
    digests = {family: table.digest for family, table in tables.tables.items()}
    return {"arch": tables.arch, **given, "digests": digests}
