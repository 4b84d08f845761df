"""The donor and base that a record folder keeps, and what is wrong when they no longer match."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from tunecamp.errors import InputError
from tunecamp.store.state import State
from tunecamp.tables import TableSet, read_tables
from tunecamp.tables.manifest import FILE_NAME, read_manifest
from tunecamp.tables.naming import parse_name, renamed

_MOST_NAMED = 5


def read_frozen(
    folder: Path, role: str, state: State, unchanged: Callable[[TableSet], bool]
) -> TableSet:
    """The records' `donor` or `base`. Raises InputError unless they are `unchanged`."""
    tables = _read(folder / role)
    if tables is not None and unchanged(tables):
        return tables
    raise InputError(
        f"{folder / role}: the frozen {role} {_damage(folder, role, state, tables)}.",
        "Restore it, or start again in another folder with --records.",
    )


def _read(folder: Path) -> TableSet | None:
    return read_tables(folder) if any(folder.rglob("*.json")) else None


def _damage(folder: Path, role: str, state: State, tables: TableSet | None) -> str:
    """The state has one hash of all the tables, so their names come from elsewhere: from the
    manifest if there is one, and otherwise from the plan, which has only the tuned families."""
    present = {family: table.digest for family, table in tables.tables.items()} if tables else {}
    digests, paths = _declared(folder, role)
    expected = digests.keys() or _planned(folder, role, state)
    edited = [family for family in present if digests.get(family) not in (None, present[family])]
    extra = [family for family in present if digests and family not in digests]
    faults = []
    if lost := sorted(expected - present.keys()):
        faults.append(f"has lost {_listed(lost, paths)}")
    if tables and edited:
        names = {family: tables.tables[family].path for family in edited}
        faults.append(f"has been edited since the sweep began, in {_listed(edited, names)}")
    if tables and extra:
        names = {family: tables.tables[family].path for family in extra}
        faults.append(f"has gained {_listed(extra, names)}")
    if not faults and tables is None:
        return "has lost all its tables"
    return ", and ".join(faults) or "has been edited since the sweep began, or has lost a table"


def _declared(folder: Path, role: str) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """The digest of each frozen table by the records' manifest, and the paths that it implies."""
    try:
        manifest = read_manifest(folder / "tables" / FILE_NAME)
    except InputError:
        return {}, {}
    origin = manifest.get(role)
    if not isinstance(origin, dict) or not isinstance(origin.get("digests"), dict):
        return {}, {}
    arch, paths = str(origin.get("arch")), {}
    for family, table in manifest["tables"].items():
        # SGLang's folder is named for the Triton that tuned it, so the donor's is not known.
        name = parse_name(table["path"])
        if name and not name.path.startswith("triton_"):
            with suppress(InputError):
                paths[family] = renamed(name, arch, arch, None).path
    return origin["digests"], paths


def _planned(folder: Path, role: str, state: State) -> set[str]:
    """A planned table came from the donor or the base, so it is lost if neither has it."""
    other = _read(folder / ("base" if role == "donor" else "donor"))
    return {entry.table for entry in state.entries} - set(other.tables if other else ())


def _listed(families: list[str], paths: Mapping[str, str]) -> str:
    names = [paths.get(family, f"the table of {family}") for family in families[:_MOST_NAMED]]
    more = len(families) - len(names)
    return ", ".join(names) + (f" and {more} more" if more else "")
