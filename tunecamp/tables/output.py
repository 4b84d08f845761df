"""Writes emitted tables into a folder without harming anything else in it.

A file may be replaced only if tunecamp wrote it, which means that the folder's previous manifest
has its exact hash. The new manifest is written last. So before any table changes, a claims file
lists every hash, old and new, that tunecamp's files may have. If the run is killed, that file stays
behind, and the next run can still tell which files are tunecamp's.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunecamp.errors import InputError
from tunecamp.files import remove_file, replace_file, write_atomically, writing
from tunecamp.tables.manifest import FILE_NAME, manifest_bytes, read_manifest
from tunecamp.tables.naming import parse_name
from tunecamp.tables.table import TableSet

CLAIMS = ".tunecamp-claims"
_FORCE = "Move it away, choose another output folder, or replace it with `emit-tables --force`."

Claims = set[tuple[str, str]]
"""Pairs of a table's path and the SHA-256 of contents that tunecamp wrote there."""


@dataclass(frozen=True)
class Emitted:
    """A set of tables and their manifest, ready to be written."""

    tables: TableSet
    manifest: dict[str, Any]

    @property
    def files(self) -> Mapping[str, bytes]:
        return self.tables.files


def write(
    emitted: Emitted, out: Path, *, force: bool = False, kept: TableSet | None = None
) -> Path:
    """Writes the tables below `out`, then the manifest, and returns the manifest's path.

    Raises InputError, before changing anything, if that would replace a file which no earlier emit
    wrote or which was edited since, unless `force` is given. Such files are never removed.
    The tables in `kept` have a copy elsewhere, and so may be replaced.
    """
    manifest_path = out / FILE_NAME
    with writing(out):
        claims = _earlier_claims(out, emitted.manifest, force)
        copied = {
            (t.path, _sha256(kept.tables[f].data))
            for f, t in emitted.tables.tables.items()
            if kept and f in kept.tables
        }
        changed = _changed_files(emitted.files, out, claims | copied, force)
        _check_place(manifest_path)
        claims |= {(path, _sha256(data)) for path, data in emitted.files.items()}
        write_atomically(out / CLAIMS, json.dumps(sorted(claims)).encode())
        # Everything is on the disk before the first rename, so a full disk leaves the old set.
        staged = {**changed, manifest_path: manifest_bytes(emitted.manifest)}
        try:
            for target, data in staged.items():
                _stage(target, data)
            for target in staged:
                replace_file(_staged(target), target)
        finally:
            # This also clears what a killed run staged.
            for target in (manifest_path, *(out / path for path, _ in claims)):
                with suppress(OSError):
                    _staged(target).unlink()
        _remove_stale(out, {path for path, _ in claims} - emitted.files.keys(), claims)
        remove_file(out / CLAIMS)
    return manifest_path


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _earlier_claims(out: Path, manifest: Mapping[str, Any], force: bool) -> Claims:
    """The files that earlier runs wrote, according to their manifest and claims file."""
    claims: Claims = set()
    if (out / FILE_NAME).is_file():
        try:
            claims = _manifest_claims(out / FILE_NAME, manifest)
        except InputError as error:
            if not force:
                raise InputError(error.cause, _FORCE) from error
    # If the claims file cannot be read, its tables count as someone else's and are left alone.
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        claims |= {(str(path), str(sha)) for path, sha in json.loads((out / CLAIMS).read_bytes())}
    return {(path, sha) for path, sha in claims if parse_name(path) and _is_inside(out, path)}


def _manifest_claims(path: Path, new: Mapping[str, Any]) -> Claims:
    old = read_manifest(path)
    # Another GPU's tables are another campaign's result, not stale files of this one.
    if any(old.get(field) != new[field] for field in ("arch", "device")):
        gpu = f"{old.get('device')} ({old.get('arch')})"
        raise InputError(f"{path} describes the tables of another GPU, {gpu}.", _FORCE)
    return {(table["path"], table["sha256"]) for table in old["tables"].values()}


def _is_inside(out: Path, path: str) -> bool:
    return "\0" not in path and (out / path).resolve().is_relative_to(out.resolve())


def _check_place(target: Path) -> None:
    """Raises InputError if something on the disk prevents a file from being put at `target`."""
    nearest = next((folder for folder in target.parents if folder.exists()), target.parent)
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, where a folder is needed.", "Move it away.")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a file, and one is to go there.", "Move it away.")


def _changed_files(
    files: Mapping[str, bytes], out: Path, claims: Claims, force: bool
) -> dict[Path, bytes]:
    """The files that need writing. Raises InputError if one would replace someone else's."""
    changed = {}
    for path, data in files.items():
        target = out / path
        if not _is_inside(out, path):
            raise InputError(
                f"{target} leads outside {out}.", "Remove the link, or choose another folder."
            )
        _check_place(target)
        present = target.read_bytes() if target.exists() else None
        if present == data:
            continue
        if present is not None and not force and (path, _sha256(present)) not in claims:
            edited = any(path == claimed for claimed, _ in claims)
            why = "was edited after it was emitted" if edited else "was not written by emit-tables"
            raise InputError(f"{target} {why}, so nothing was written.", _FORCE)
        changed[target] = data
    return changed


def _staged(target: Path) -> Path:
    return target.with_name(f".{target.name}.staged")


def _stage(target: Path, data: bytes) -> None:
    """Writes `data` to a hidden file beside `target`, to be renamed later."""
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_file(_staged(target))
        with _staged(target).open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def _remove_stale(out: Path, paths: Iterable[str], claims: Claims) -> None:
    """Removes unedited tables of earlier runs, and any folders that this leaves empty."""
    for path in paths:
        target = out / path
        if target.is_file() and (path, _sha256(target.read_bytes())) in claims:
            remove_file(target)
        with suppress(OSError):  # The loop ends at the first folder that is not empty.
            for folder in Path(path).parents[:-1]:
                (out / folder).rmdir()
