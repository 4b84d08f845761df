"""Reads and checks manifests, which give the status and evidence of every emitted entry."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunecamp.errors import InputError
from tunecamp.files import read_bytes
from tunecamp.tables.document import decode_json, load_object
from tunecamp.tables.entry import EntryId
from tunecamp.tables.values import NULL, same_value

if TYPE_CHECKING:
    from tunecamp.family import Config

FORMAT = 1
FILE_NAME = "manifest.json"
MAX_MANIFEST_BYTES = 64 * 2**20

TUNED = "tuned"
INHERITED = "inherited"
ADDED = "added"
DROPPED = "dropped"
STATUSES = (TUNED, INHERITED, ADDED, DROPPED)


@dataclass(frozen=True)
class Decision:
    """What becomes of one entry, and why.

    `status` is `tuned`, `inherited`, `added` (beyond the donor's keys) or `dropped` (a key of a
    routing table whose route was not faster). `tuned` and `added` need a `config`.
    """

    family: str
    entry: EntryId
    status: str
    reason: str = ""
    config: Config | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        """Raises ValueError if the status is unknown, or needs a config that is missing."""
        if self.status not in STATUSES:
            raise ValueError(f"{self.family} {self.entry}: unknown status '{self.status}'")
        if self.status in (TUNED, ADDED) and self.config is None:
            raise ValueError(f"{self.family} {self.entry} is {self.status} but has no config")

    def to_json(self) -> dict[str, Any]:
        return {
            "section": self.entry.section,
            "key": self.entry.key,
            "status": self.status,
            "reason": self.reason,
            "config": None if self.config is None or self.config is NULL else dict(self.config),
            "evidence": dict(self.evidence),
        }


def status_of(config: Config | None, donors: Config | None) -> str:
    """An entry's status, given its value and the donor's. None stands for an absent entry."""
    if config is None:
        return DROPPED
    if donors is None:
        return ADDED
    return INHERITED if same_value(config, donors) else TUNED


def excuses(claim: Decision | None, status: str, routes: bool) -> bool:
    """Whether a manifest's claim excuses an entry that was added or dropped.

    A new pin only has to be declared. A routing key changes which kernel runs, so it needs
    evidence. Other tables may lack one of the donor's entries only if the base lacked it too.
    """
    if claim is None or claim.status != status:
        return False
    if routes:
        return bool(claim.evidence) or claim.entry.key is None
    return status == ADDED or "base" in claim.evidence


def read_manifest(path: str | Path) -> dict[str, Any]:
    """Reads a manifest. Raises InputError if it is not one that this version can check."""
    source = str(path)
    text = decode_json(read_bytes(Path(path), "manifest", MAX_MANIFEST_BYTES), source)
    manifest = load_object(text, source)
    check_manifest(manifest, source)
    return manifest


def manifest_bytes(manifest: Mapping[str, Any]) -> bytes:
    return (json.dumps(manifest, indent=2, allow_nan=False) + "\n").encode()


def declared(manifest: Mapping[str, Any], family: str) -> dict[EntryId, Decision]:
    """What a manifest that passed `check_manifest` says of each of a family's entries."""
    decisions = {}
    for item in manifest["tables"].get(family, {}).get("entries", ()):
        entry, status = EntryId(item["section"], item.get("key")), item["status"]
        # A null config stands for a null entry, except that a dropped entry has no config at all.
        is_null = item.get("config", {}) is None and status != DROPPED
        config = NULL if is_null else item.get("config")
        reason, evidence = item.get("reason") or "", item.get("evidence") or {}
        decisions[entry] = Decision(family, entry, status, reason, config, evidence)
    return decisions


def check_manifest(manifest: Mapping[str, Any], source: str) -> None:
    """Raises InputError unless every field that is read later has the right type."""

    def need(holds: bool, what: str) -> None:
        if not holds:
            raise InputError(
                f"{source}: not a tunecamp manifest: {what}.",
                f"Name the {FILE_NAME} that emit-tables wrote.",
            )

    version = manifest.get("format")
    need(type(version) is int and version > 0, "it has no 'format' number")
    if version != FORMAT:
        raise InputError(
            f"{source}: the manifest has format {version}, and this tunecamp reads {FORMAT}.",
            "Upgrade tunecamp.",
        )
    need(_has_fields(manifest.get("donor"), digests=dict), "it has no 'donor' with 'digests'")
    need(_has_fields(manifest, tables=dict), "it has no 'tables'")
    for family, table in manifest["tables"].items():
        complete = _has_fields(table, path=str, sha256=str, entries=list)
        need(complete, f"{family} needs 'path', 'sha256' and 'entries'")
        for number, item in enumerate(table["entries"], 1):
            need(_is_entry(item), f"entry {number} of {family} is malformed")
        distinct = declared(manifest, family)
        need(len(distinct) == len(table["entries"]), f"{family} declares an entry twice")


def _has_fields(value: object, **types: Any) -> bool:
    """Whether `value` is a mapping whose fields of these names have these types."""
    return isinstance(value, Mapping) and all(
        isinstance(value.get(name), kind) for name, kind in types.items()
    )


def _is_entry(item: Any) -> bool:
    text, table = str | None, dict | None
    typed = _has_fields(item, section=str, key=text, reason=text, config=table, evidence=table)
    return typed and item.get("status") in STATUSES
