"""Audits tables against a campaign's records, recomputing every verdict from the raw samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from tunecamp import codec
from tunecamp.campaign.changes import Cause, causes, changed_entries
from tunecamp.campaign.entry_check import EntryCheck
from tunecamp.campaign.results import Results
from tunecamp.campaign.source import mismatch_with
from tunecamp.campaign.stamp import stamped_reports
from tunecamp.errors import InputError
from tunecamp.judge.rule import stricter
from tunecamp.settings import Rule
from tunecamp.store.records import Records
from tunecamp.tables import Table, TableSet
from tunecamp.tables.audit import Audit, Finding, audit
from tunecamp.tables.manifest import declared, status_of
from tunecamp.tables.naming import UNKNOWN_ARCH

_EVERY_FAMILY = "all"


@dataclass(frozen=True)
class RecordsAudit:
    """The findings of an audit with records, and the rule under which it judged them."""

    audit: Audit
    rule: Rule
    supported: int
    """The number of entries that differ from the donor's and that the records support."""
    confirmed: int
    """The number of those entries that have a confirmed gain."""
    tuned: int
    """The number of entries that the campaign tuned, in the tables that were audited."""
    changed_by_cause: dict[Cause, int]

    def to_json(self) -> dict[str, Any]:
        counts = {"supported": self.supported, "confirmed": self.confirmed}
        records = {"rule": asdict(self.rule), **counts, "changed_by_cause": self.changed_by_cause}
        return {**self.audit.to_json(), "records": records}


def audit_with_records(
    tables: TableSet,
    donor: TableSet,
    records: Records,
    manifest: Mapping[str, Any] | None = None,
    least: Rule | None = None,
    kernels: Sequence[str] = (),
) -> RecordsAudit:
    """Checks that the records support every difference between `tables` and `donor`.

    `donor` is the records' donor or, for a follow-up campaign, their base. `least` is the weakest
    rule that the reviewer accepts: the campaign's rule is raised to it, and a base that was not
    given as `donor` is then a problem and not only a note. `kernels` names the source that the
    tables are meant for, which is compared with the source that was measured.
    """
    claimed_rule = codec.load(Rule, manifest.get("rule"), "the manifest") if manifest else None
    claimed = Results(records, claimed_rule)
    if not records.measurements.last_number():
        raise InputError(
            f"{records.folder}: there are no measurements here.",
            "Get the whole record folder, with its measurements.parquet.",
        )
    rule = stricter(claimed.rule, least) if least else claimed.rule
    results = claimed if rule == claimed.rule else Results(records, rule)
    tables, donor = _identified(tables, donor, claimed)
    from_base = claimed.base is not None and _shares_identical_tables(claimed.base, donor)
    permissive = _permissive_manifest(claimed, tables, donor)
    # A manifest describes changes from the donor, so it cannot justify changes from the base.
    result = audit(tables, donor, None if from_base else manifest, vouched=permissive)
    if manifest and from_base:
        against_donor = audit(tables, claimed.donor, manifest).problems
        result.problems += [p for p in against_donor if p.kind == "manifest_mismatch"]
    entry_check = EntryCheck(tables, donor, results)
    result.problems += [Finding(kind, _EVERY_FAMILY, message) for kind, message in claimed.damage]
    _check_reports(claimed, result)
    if kernels and (found := mismatch_with(records.state, kernels)):
        result.problems.append(Finding("kernels_mismatch", _EVERY_FAMILY, found.message))
    result.problems += [*_check_tables(tables, donor, claimed), *entry_check.problems()]
    if manifest:
        result.problems += _check_manifest(manifest, claimed.so_far.manifest)
    if (base := records.state.base) and not from_base:
        message = (
            f"The gains were measured against the base {base.name} (hash {base.sha256}), and not "
            "against this donor. Give the tables that ship today as --donor, so that the audit can "
            "check that they are that base."
        )
        (result.problems if least else result.notes).append(Finding("base", _EVERY_FAMILY, message))
    noted = {f"{note.family}: {note.message}" for note in result.notes}
    result.notes += [Finding("caveat", _EVERY_FAMILY, n) for n in results.notes if n not in noted]
    result.notes += entry_check.notes
    tuned = sum(v.status == "tuned" and v.entry.table in tables.tables for v in results.shipping)
    by_cause = causes(changed_entries(results, tables, donor))
    return RecordsAudit(result, rule, entry_check.supported, entry_check.confirmed, tuned, by_cause)


def _check_reports(results: Results, found: Audit) -> None:
    """Adds a finding for each report in the record folder that is outdated, or may be."""
    for path, stamp in stamped_reports(results.records.folder):
        if stamp != results.stamp:
            how = "describes other" if stamp else "is of format 1, and may describe other"
            message = (
                f"{path.name} {how} verdicts than the record folder's tables have now. "
                "Run `tunecamp emit-tables` to write it again."
            )
            findings = found.problems if stamp else found.notes
            findings.append(Finding("outdated_report", _EVERY_FAMILY, message))


def _identified(tables: TableSet, donor: TableSet, results: Results) -> tuple[TableSet, TableSet]:
    """Names the tables and the donor, if each is a single file whose name tells no architecture.

    The donor's file is recognised by its contents among the tables that the records hold.
    """
    if UNKNOWN_ARCH in (tables.arch, donor.arch) and len(tables.tables) == len(donor.tables) == 1:
        (new,), (old,) = tables.tables.values(), donor.tables.values()
        emitted = results.so_far.tables
        for frozen in (*results.before.tables.values(), *results.donor.tables.values()):
            fits = tables.arch == UNKNOWN_ARCH or new.family == frozen.family
            if fits and frozen.digest == old.digest and frozen.family in emitted.tables:
                if tables.arch == UNKNOWN_ARCH:
                    name = emitted.tables[frozen.family].name
                    tables = TableSet(emitted.arch, [Table(name, new.data, new.document.source)])
                return tables, TableSet(frozen.name.arch, [frozen])
    return tables, donor


def _shares_identical_tables(frozen: TableSet, given: TableSet) -> bool:
    """Whether the two sets have a family in common, and the same table for every such family."""
    shared = frozen.tables.keys() & given.tables.keys()
    return bool(shared) and all(frozen.tables[f].digest == given.tables[f].digest for f in shared)


def _permissive_manifest(results: Results, tables: TableSet, donor: TableSet) -> dict[str, Any]:
    """Builds a manifest that allows any key known to the records to be added or removed.

    The audit of the tables' structure then accepts those keys, and `EntryCheck` judges them.
    """
    recomputed = results.so_far.manifest
    described = {}
    for family in recomputed["tables"].keys() & tables.tables.keys():
        new = tables.tables[family].entries
        old = donor.tables[family].entries if family in donor.tables else {}
        entries = [
            replace(
                claim,
                status=status_of(new.get(entry), old.get(entry)),
                evidence={**claim.evidence, "records": True},
            ).to_json()
            for entry, claim in declared(recomputed, family).items()
        ]
        space = results.state.spaces.get(tables.tables[family].kernel, [])
        described[family] = {**recomputed["tables"][family], "entries": entries, "space": space}
    return {"tables": described}


def _check_tables(tables: TableSet, donor: TableSet, results: Results) -> Iterator[Finding]:
    """Finds where the tables or the donor are not those that the records were made for.

    A gain holds only for one GPU and one Triton version, and against one donor.
    """
    emitted = results.so_far.tables
    if tables.arch not in (emitted.arch, UNKNOWN_ARCH):
        message = f"These tables are for {tables.arch}, and the records for {emitted.arch}."
        yield Finding("records_mismatch", _EVERY_FAMILY, message)
    for family, table in tables.tables.items():
        versioned = table.format_rules.has_version_folders and "/" in table.path
        if versioned and family in emitted.tables:
            ours, theirs = (PurePosixPath(t.path).parent for t in (table, emitted.tables[family]))
            if ours != theirs:
                message = f"It lies in {ours}, and was measured for {theirs}."
                yield Finding("records_mismatch", family, message)
    for family, table in donor.tables.items():
        frozen = [s.tables[family] for s in (results.donor, results.before) if family in s.tables]
        if frozen and all(table.digest != each.digest for each in frozen):
            message = "The donor's table is not the one that the records were measured against."
            yield Finding("records_mismatch", family, message)


def _check_manifest(
    manifest: Mapping[str, Any], recomputed: Mapping[str, Any]
) -> Iterator[Finding]:
    """Finds where the manifest's figures, which a reviewer relies on, differ from the records'."""
    if manifest.get("records") != recomputed["records"]:
        message = "The manifest was made from other records, or before these were finished."
        yield Finding("records_mismatch", _EVERY_FAMILY, message)
        return
    for field in ("kernels", "device", "stacks", "one_stack_only", "withdrawn_stacks"):
        if not _agrees(manifest.get(field), recomputed[field]):
            message = f"The manifest's '{field}' is not what the records say."
            yield Finding("records_mismatch", _EVERY_FAMILY, message)
    for family in manifest["tables"]:
        actual = declared(recomputed, family)
        for entry, claim in declared(manifest, family).items():
            if entry in actual and not _agrees(claim.evidence, actual[entry].evidence):
                message = f"The manifest's evidence for {entry} is not what the samples give."
                yield Finding("records_mismatch", family, message, entry)


def _agrees(stated: object, actual: object) -> bool:
    """Whether everything that a manifest states is also in the recomputed one.

    A later release may add fields or word a `detail` differently, so neither counts.
    """
    if isinstance(stated, Mapping) and isinstance(actual, Mapping):
        return all(key == "detail" or _agrees(stated[key], actual.get(key)) for key in stated)
    if isinstance(stated, list) and isinstance(actual, list):
        return len(stated) == len(actual) and all(map(_agrees, stated, actual))
    if isinstance(stated, float) and isinstance(actual, float):
        return math.isclose(stated, actual, rel_tol=1e-6)
    return stated == actual
