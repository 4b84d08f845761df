"""Reads a record folder's frozen copies of the donor and base, and explains any damage to them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from tunecamp.errors import InputError, first_few
from tunecamp.store.state import State
from tunecamp.tables import TableSet, read_tables
from tunecamp.tables.manifest import FILE_NAME, read_manifest
from tunecamp.tables.naming import parse_name, renamed

_MOST_NAMED = 5


def read_frozen(
    folder: Path, role: str, state: State, unchanged: Callable[[TableSet], bool]
) -> TableSet:
    """Reads the copy whose `role` is "donor" or "base". Raises InputError unless `unchanged`."""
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
    """Says which of the frozen tables are lost, edited or new.

    The state has only one hash for all the tables. So the expected tables are taken from the
    manifest if there is one, and otherwise from the plan, which has only the tuned families.
    """
    present = tables.tables if tables else {}
    digests, paths = _declared(folder, role)
    paths |= {family: table.path for family, table in present.items()}
    lost = sorted((digests.keys() or _planned(folder, role, state)) - present.keys())
    edited = [f for f, table in present.items() if digests.get(f) not in (None, table.digest)]
    extra = [family for family in present if digests and family not in digests]
    verbs = ("has lost", "has been edited since the sweep began, in", "has gained")
    faults = [
        f"{verb} {first_few([paths.get(f, f'the table of {f}') for f in families], _MOST_NAMED)}"
        for verb, families in zip(verbs, (lost, edited, extra), strict=True)
        if families
    ]
    if not faults and tables is None:
        return "has lost all its tables"
    return ", and ".join(faults) or "has been edited since the sweep began, or has lost a table"


def _declared(folder: Path, role: str) -> tuple[Mapping[str, str], dict[str, str]]:
    """The digest and the path of each frozen table, as far as the records' manifest gives them."""
    try:
        manifest = read_manifest(folder / "tables" / FILE_NAME)
    except InputError:
        return {}, {}
    origin = manifest.get(role)
    if not isinstance(origin, dict) or not isinstance(origin.get("digests"), dict):
        return {}, {}
    arch, paths = str(origin.get("arch")), {}
    for family, table in manifest["tables"].items():
        # A version folder names the Triton that tuned the table, and the donor's is not known.
        name = parse_name(table["path"])
        if name and not (name.format_rules.has_version_folders and "/" in name.path):
            with suppress(InputError):
                paths[family] = renamed(name, arch, arch, None).path
    return origin["digests"], paths


def _planned(folder: Path, role: str, state: State) -> set[str]:
    """The families that the copy for `role` must have: the planned ones that the other lacks."""
    other = _read(folder / ("base" if role == "donor" else "donor"))
    return {entry.table for entry in state.entries} - set(other.tables if other else ())
