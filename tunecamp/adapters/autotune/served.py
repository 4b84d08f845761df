"""Reads a campaign's tables, together with what their manifest says about the captured kernels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunecamp.adapters.autotune.schema import LIBRARY, check_form
from tunecamp.devices import traits_of
from tunecamp.errors import InputError
from tunecamp.tables import EntryId, read_tables
from tunecamp.tables.manifest import FILE_NAME, declared, read_manifest
from tunecamp.tables.values import NULL

ON_MISS = ("autotune", "nearest", "error")
WARMING_FAMILY = "launches"
_NEXT_STEP = "Name the `tables` folder that `tunecamp run` wrote for a capture."


@dataclass(frozen=True)
class KernelTable:
    """What the tables hold for one kernel. Its dicts are by key."""

    source: str
    configs: dict[str, Mapping[str, Any]]
    key_parts: dict[str, Mapping[str, Any]]
    dropped: dict[str, str]
    """Why a key that was captured has no entry."""
    configs_hashes: list[str]
    """The hash of the library's list of configs, for each list that was captured."""
    edited: set[str]
    """The keys whose configs are not those that the campaign wrote."""

    def nearest(self, parts: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """The configs of all the keys, starting with the key that is closest to `parts`."""
        keys = sorted(self.configs, key=lambda key: (_distance(parts, self.key_parts[key]), key))
        return [self.configs[key] for key in keys]


class ServedTables:
    """A folder of tables. Raises InputError unless a campaign on captured calls wrote it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / FILE_NAME).is_file():
            raise InputError(f"{folder}: there is no {FILE_NAME} here.", _NEXT_STEP)
        manifest = read_manifest(folder / FILE_NAME)
        if not manifest.get("library"):
            raise InputError(f"{folder}: these tables are not for captured kernels.", _NEXT_STEP)
        try:
            check_form(LIBRARY, manifest["library"], "library")
            self._read(manifest)
        except (KeyError, TypeError, ValueError, AttributeError, StopIteration) as error:
            cause = f"{folder / FILE_NAME}: the manifest is damaged ({error!r})."
            raise InputError(cause, "Write it again with `tunecamp emit-tables`.") from error

    def _read(self, manifest: Mapping[str, Any]) -> None:
        library, stacks = manifest["library"], list(manifest["stacks"].values())
        on_gpu = traits_of(next(iter(stacks))["backend"]).real_times
        self.device: str | None = manifest["device"] if on_gpu else None
        """The name of the GPU that the tables were tuned on, or None for the interpreter."""
        self.tritons: list[str] = [str(stack["triton"]) for stack in stacks]
        self.card: dict[str, Any] | None = library["card"]
        self.launches: list[dict[str, Any]] = list(library["launches"])
        self.kernels: dict[str, KernelTable] = {}
        """The table of each kernel, by its `module:attribute`."""
        tables = read_tables(self.folder).tables
        for name, about in library["kernels"].items():
            if name in manifest["tables"] and name not in tables:
                path = self.folder / manifest["tables"][name]["path"]
                raise InputError(f"{path} is missing.", "Copy the whole folder of tables.")
            # A base's other entries are left out, because they may be for another source.
            ids = {key: EntryId("shapes", key) for key in about["keys"]}
            entries = tables[name].entries if name in tables else {}
            decisions = declared(manifest, name)
            configs = {
                key: entries[entry]
                for key, entry in ids.items()
                if entries.get(entry, NULL) is not NULL
            }
            written = {entry.key: decision.config for entry, decision in decisions.items()}
            self.kernels[about["kernel"]] = KernelTable(
                about["source"],
                configs,
                about["keys"],
                {
                    entry.key or "": decision.evidence.get("detail", decision.reason)
                    for entry, decision in decisions.items()
                    if entry not in entries
                },
                about.get("configs_hashes") or [],
                {key for key, config in configs.items() if config != written.get(key)},
            )


def _distance(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> tuple[int, float]:
    """How many dtypes and other values of two keys differ, and how far apart their sizes are."""
    dtypes = ours["dtypes"].keys() | theirs["dtypes"].keys()
    unequal = sum(ours["dtypes"].get(name) != theirs["dtypes"].get(name) for name in dtypes)
    apart = 0.0
    for name, value in ours["values"].items():
        other = theirs["values"].get(name)
        if all(isinstance(each, int | float) and each > 0 for each in (value, other)):
            apart += abs(math.log(value / other))
        else:
            unequal += value != other
    return unequal, apart
