"""The audit with records: every verdict made again from the raw samples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from tunecamp import codec
from tunecamp.campaign.backing import Backing
from tunecamp.campaign.results import Results
from tunecamp.campaign.source import mismatch_with
from tunecamp.campaign.stamp import stamped_reports
from tunecamp.errors import InputError
from tunecamp.judge.rule import stricter
from tunecamp.settings import Rule
from tunecamp.store.records import Records
from tunecamp.tables import Table, TableSet
from tunecamp.tables.audit import Audit, Finding, audit
from tunecamp.tables.formats import SGLANG
from tunecamp.tables.manifest import declared, status_of
from tunecamp.tables.naming import UNKNOWN_ARCH

_EVERY_FAMILY = "all"


@dataclass(frozen=True)
class Support:
    audit: Audit
    rule: Rule
    supported: int
    """The entries that differ from the donor's, and whose value the records give."""
    confirmed: int
    """Those of them that have a confirmed gain."""

    def to_json(self) -> dict[str, Any]:
        counts = {"supported": self.supported, "confirmed": self.confirmed}
        return {**self.audit.to_json(), "records": {"rule": asdict(self.rule), **counts}}


def audit_with_records(
    tables: TableSet,
    donor: TableSet,
    records: Records,
    manifest: Mapping[str, Any] | None = None,
    least: Rule | None = None,
    kernels: Sequence[str] = (),
) -> Support:
    """`donor` is the records' donor or, for a follow-up, their base. With `least`, the rule is
    raised to it, and the base is not taken on trust. `kernels` say where the source lies that
    the tables are meant for."""
    own = Results(
        records, codec.load(Rule, manifest.get("rule"), "the manifest") if manifest else None
    )
    if not records.measurements.last_number():
        raise InputError(
            f"{records.folder}: there are no measurements here.",
            "Get the whole record folder, with its measurements.parquet.",
        )
    rule = stricter(own.rule, least) if least else own.rule
    results = own if rule == own.rule else Results(records, rule)
    tables, donor = _named(tables, donor, own)
    from_base = own.base is not None and _holds(own.base, donor)
    # A manifest speaks of the donor, so it cannot excuse differences from the base.
    result = audit(
        tables, donor, None if from_base else manifest, vouched=_vouching(own, tables, donor)
    )
    if manifest and from_base:
        against_donor = audit(tables, own.donor, manifest).problems
        result.problems += [p for p in against_donor if p.kind == "manifest_mismatch"]
    backing = Backing(tables, donor, results)
    result.problems += [Finding(kind, _EVERY_FAMILY, message) for kind, message in own.damage]
    result.problems += _outdated_reports(own)
    if kernels and (found := mismatch_with(own.state, kernels)):
        result.problems.append(Finding("kernels_mismatch", _EVERY_FAMILY, found.message))
    result.problems += [*_other_tables(tables, donor, own), *backing.problems()]
    if manifest:
        result.problems += _misquoted(manifest, own.so_far.manifest)
    if (base := own.state.base) and not from_base:
        message = (
            f"Gains are over the base {base.name} (hash {base.sha256}), not over this donor. Give "
            "the tables that ship today as --donor, to see that they are that base."
        )
        (result.problems if least else result.notes).append(Finding("base", _EVERY_FAMILY, message))
    said = {f"{note.family}: {note.message}" for note in result.notes}
    result.notes += [Finding("caveat", _EVERY_FAMILY, n) for n in results.notes if n not in said]
    result.notes += backing.notes
    return Support(result, rule, backing.supported, backing.confirmed)


def _outdated_reports(results: Results) -> Iterator[Finding]:
    for path, stamp in stamped_reports(results.records.folder):
        if stamp not in (None, results.stamp):
            message = (
                f"{path.name} describes other verdicts than the record folder's tables have now. "
                "`tunecamp emit-tables` renews it."
            )
            yield Finding("outdated_report", _EVERY_FAMILY, message)


def _named(tables: TableSet, donor: TableSet, results: Results) -> tuple[TableSet, TableSet]:
    """Two single files whose names say nothing are known by the donor's contents."""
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


def _holds(frozen: TableSet, given: TableSet) -> bool:
    shared = frozen.tables.keys() & given.tables.keys()
    return bool(shared) and all(frozen.tables[f].digest == given.tables[f].digest for f in shared)


def _vouching(results: Results, tables: TableSet, donor: TableSet) -> dict[str, Any]:
    """A manifest that lets any key of the records come or go. `Backing` judges whether it may."""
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


def _other_tables(tables: TableSet, donor: TableSet, results: Results) -> Iterator[Finding]:
    """A gain holds for one GPU and one Triton, against one donor."""
    emitted = results.so_far.tables
    if tables.arch not in (emitted.arch, UNKNOWN_ARCH):
        message = f"These tables are for {tables.arch}, and the records for {emitted.arch}."
        yield Finding("records_mismatch", _EVERY_FAMILY, message)
    for family, table in tables.tables.items():
        if table.format == SGLANG and "/" in table.path and family in emitted.tables:
            ours, theirs = (PurePosixPath(t.path).parent for t in (table, emitted.tables[family]))
            if ours != theirs:
                message = f"It lies in {ours}, and was measured for {theirs}."
                yield Finding("records_mismatch", family, message)
    for family, table in donor.tables.items():
        frozen = [s.tables[family] for s in (results.donor, results.before) if family in s.tables]
        if frozen and all(table.digest != each.digest for each in frozen):
            message = "The donor's table is not the one that the records were measured against."
            yield Finding("records_mismatch", family, message)


def _misquoted(manifest: Mapping[str, Any], recomputed: Mapping[str, Any]) -> Iterator[Finding]:
    """A reviewer reads the manifest's figures, so they must be those of the records."""
    if manifest.get("records") != recomputed["records"]:
        message = "The manifest was made from other records, or before these were finished."
        yield Finding("records_mismatch", _EVERY_FAMILY, message)
        return
    for field in ("kernels", "device", "stacks", "one_stack_only", "withdrawn_stacks"):
        if not _agrees(manifest.get(field), recomputed[field]):
            message = f"The manifest's '{field}' is not what the records say."
            yield Finding("records_mismatch", _EVERY_FAMILY, message)
    for family in manifest["tables"]:
        truths = declared(recomputed, family)
        for entry, claim in declared(manifest, family).items():
            if entry in truths and not _agrees(claim.evidence, truths[entry].evidence):
                message = f"The manifest's evidence for {entry} is not what the samples give."
                yield Finding("records_mismatch", family, message, entry)


def _agrees(said: object, true: object) -> bool:
    """A later release may say more, or word a `detail` differently."""
    if isinstance(said, Mapping) and isinstance(true, Mapping):
        return all(key == "detail" or _agrees(value, true.get(key)) for key, value in said.items())
    if isinstance(said, list) and isinstance(true, list):
        return len(said) == len(true) and all(map(_agrees, said, true))
    if isinstance(said, float) and isinstance(true, float):
        return math.isclose(said, true, rel_tol=1e-6)
    return said == true
