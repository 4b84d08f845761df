"""Checks a set of tables against its donor and, if there is one, against its manifest."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tunecamp.tables.coverage import coverage_notes
from tunecamp.tables.diff import TableDiff, report_extra, type_problems
from tunecamp.tables.entry import ROUTE_FLAG, EntryId
from tunecamp.tables.findings import Audit, Counts, Finding
from tunecamp.tables.manifest import Decision, check_manifest, declared, read_manifest, status_of
from tunecamp.tables.naming import ARCH_PATTERN, UNKNOWN_ARCH
from tunecamp.tables.pairs import overridden
from tunecamp.tables.table import Table, TableSet
from tunecamp.tables.values import same_value

__all__ = ["Audit", "Counts", "Finding", "audit", "read_manifest"]


def audit(
    tables: TableSet,
    donor: TableSet,
    manifest: Mapping[str, Any] | None = None,
    *,
    vouched: Mapping[str, Any] | None = None,
) -> Audit:
    """Counts tuned and inherited entries, and lists every other way in which the two differ.

    `vouched` is a manifest recomputed from the records. If no `manifest` is given, it is used to
    accept added and dropped entries. Only `vouched` can excuse a parameter of another type.
    """
    result = Audit()
    if manifest is not None:
        check_manifest(manifest, "the manifest")
        result.problems += _set_mismatches(tables, donor, manifest)
    donors, declaring = _counterparts(tables, donor), manifest or vouched
    for family in donors.keys() - tables.tables.keys():
        _report_missing(result, donors[family])
    arch_names = _arch_pattern(tables.arch, donor.arch)
    for family, table in tables.tables.items():
        original = donors.get(family)
        claims = declared(declaring, family) if declaring else {}
        if original:
            TableDiff(result, table, original, claims, _declares_routes(declaring, original)).run()
            result.problems += type_problems(table, original, vouched)
        else:
            report_extra(result, table, claims)
        if manifest and family in manifest["tables"]:
            result.problems += _entry_mismatches(table, original, claims)
        result.problems += _duplicates(table, original)
        result.problems += _arch_names(table, original, arch_names)
        result.notes += [*_routing(table), *coverage_notes(table)]
    result.problems += overridden(tables)
    result.problems.sort(key=lambda finding: finding.family)
    result.notes.sort(key=lambda finding: finding.family)
    return result


def _counterparts(tables: TableSet, donor: TableSet) -> Mapping[str, Table]:
    """The donor's tables by family. Two single files are paired if either path is unrecognised."""
    if len(tables.tables) == len(donor.tables) == 1 and UNKNOWN_ARCH in (tables.arch, donor.arch):
        return dict(zip(tables.tables, donor.tables.values(), strict=True))
    return donor.tables


def _declares_routes(manifest: Mapping[str, Any] | None, donor: Table) -> bool:
    """Whether routing was measured for this family, or its routing table was already shipped."""
    described = manifest["tables"].get(donor.family, {}) if manifest else {}
    return bool(described.get("routed") or (donor.routes and described.get("from_base")))


def _report_missing(result: Audit, donor: Table) -> None:
    if donor.optional:
        message = "The donor's optional routing table is left out, so no shape changes kernel."
        result.notes.append(Finding("optional_family", donor.family, message))
    else:
        message = f"The donor has {donor.path}, and these tables have nothing for that family."
        result.problems.append(Finding("missing_family", donor.family, message))


def _duplicates(table: Table, donor: Table | None) -> Iterator[Finding]:
    inherited = donor.duplicates if donor else ()
    for entry in dict.fromkeys((*table.duplicates, *inherited)):
        where = "" if entry in table.duplicates else " of the donor"
        message = f"A key is written twice in {entry}{where}; loaders silently use the later."
        yield Finding("duplicate_key", table.family, message, entry)


def _routing(table: Table) -> Iterator[Finding]:
    """Notes which shapes a routing table sends to its kernel."""
    if not table.routes:
        return
    keys = [e.key or "" for e in table.entries if e.section == "shapes" and not table.is_null(e)]
    moved = f"{len(keys)} keys" if len(keys) != 1 else "1 key"
    if not table.exact_only:
        moved = f"every eligible shape ({ROUTE_FLAG} is not set), and pins {moved}"
    listed = f": {'; '.join(keys)}" if keys else ""
    message = f"This table's kernel takes {moved}{listed}."
    if table.exact_only and not keys:
        message = "No shape will run this table's kernel."
    yield Finding("routing", table.family, message)


def _arch_pattern(*arches: str) -> re.Pattern[str]:
    """A pattern for the usual names of architectures, and for the given ones."""
    # A set's `arch` may be only its folder's name, such as "tables" or "new". Such common words are
    # left out, by requiring two digits.
    own = [re.escape(arch) for arch in arches if re.search(r"[A-Za-z].*[0-9]{2}", arch)]
    return re.compile(rf"(?<![a-z0-9])(?:{'|'.join([ARCH_PATTERN, *own])})(?![0-9])", re.I)


def _texts(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Every key and string in a JSON value, with the keys that lead to it."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*keys, key), key
            yield from _texts(item, (*keys, key))


def _arch_names(table: Table, donor: Table | None, pattern: re.Pattern[str]) -> Iterator[Finding]:
    """Finds text that names an architecture and that the donor does not have."""
    known = {text for _, text in _texts(donor.document.value)} if donor else set()
    for keys, text in _texts(table.document.value):
        if text not in known and (match := pattern.search(text)):
            entry = table.locate(keys)
            message = f"{entry} names the architecture {match[0]}, which belongs in the path only."
            yield Finding("arch_name", table.family, message, entry)


def _set_mismatches(
    tables: TableSet, donor: TableSet, manifest: Mapping[str, Any]
) -> Iterator[Finding]:
    """Finds tables that are not the ones which the manifest declares, in the set or the donor."""
    for family, digest in manifest["donor"]["digests"].items():
        if family not in donor.tables:
            message = "The manifest's donor has this table, and the given donor does not."
            yield Finding("manifest_mismatch", family, message)
        elif donor.tables[family].digest != digest:
            message = "The donor's table is not the one that the manifest was made from."
            yield Finding("manifest_mismatch", family, message)
    for family in manifest["tables"].keys() - tables.tables.keys():
        yield Finding("manifest_mismatch", family, "The manifest declares a table that is absent.")
    for family in tables.tables.keys() - manifest["tables"].keys():
        yield Finding("manifest_mismatch", family, "The manifest does not declare this table.")


def _entry_mismatches(
    table: Table, donor: Table | None, claims: Mapping[EntryId, Decision]
) -> Iterator[Finding]:
    """Finds entries whose status or config is not what the manifest declares."""
    for entry in dict.fromkeys([*table.entries, *claims]):
        config, claim = table.entries.get(entry), claims.get(entry)
        status = status_of(config, donor.entries.get(entry) if donor else None)
        if claim is None:
            message = f"The manifest does not declare {entry}."
        elif claim.status != status:
            message = f"The manifest declares {entry} {claim.status}, but it is {status}."
        elif not same_value(claim.config, config):
            message = f"{entry} holds another config than the manifest declares."
        else:
            continue
        yield Finding("manifest_mismatch", table.family, message, entry)
