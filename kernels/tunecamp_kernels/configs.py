"""Finds the tables for a GPU, and the config that they give a problem."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from tunecamp.errors import InputError
from tunecamp.family import Config, Problem
from tunecamp.tables import EntryId, Table, read_tables
from tunecamp.tables.naming import ARCH_PATTERN
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.families import BY_NAME
from tunecamp_kernels.families.direct import GemmFamily, LayerFamily
from tunecamp_kernels.families.groups import Grouped

ROUTING_FAMILY = "conv_3x3_nchw"
SHIPPED = Path(__file__).parent / "tables"


class UntunedWarning(UserWarning):
    """`conv2d` has no tables for this GPU."""


def portable(family: str, m: int) -> Config:
    """The starter donor's config, which fits any GPU."""
    if not isinstance(BY_NAME[family], GemmFamily) or isinstance(BY_NAME[family], Grouped):
        return BY_NAME[family].default or {}
    blocks = (32, 32, 64) if m <= 256 else (64, 64, 64) if m <= 4096 else (128, 64, 32)
    return Tiles(*blocks).config


def adapted(name: str, problem: Problem, config: Config, device: Device) -> Config:
    """What is launched for a config that came from a bucket."""
    family = BY_NAME[name]
    return family.adapted(problem, config, device) if isinstance(family, LayerFamily) else config


class Configs:
    """One architecture's tables, in sets that are tried in turn.

    What all of them lack has the portable config.
    """

    def __init__(self, *sets: Mapping[str, Table]) -> None:
        self._sets = sets

    def routes_directly(self, key: str) -> bool:
        table = next(self._tables(ROUTING_FAMILY), None)
        if table is None:
            return False
        return table.metadata.get("route_exact_only") is not True or (
            EntryId("shapes", key) in table.entries
        )

    def find(self, name: str, problem: Problem, device: Device) -> Config:
        """A pin was measured on this shape, and is final. A bucket knows only M, so its config is
        held against the cost model, which also knows the channels and the filter."""
        family, shape = BY_NAME[name], problem.shape
        key, m = family.key(shape), family.m(shape)
        for table in self._tables(name):
            if entry := table.lookup(key, m, family.variants(problem)):
                config = table.entries[entry]
                return config if entry.key else adapted(name, problem, config, device)
        return adapted(name, problem, portable(name, m), device)

    def _tables(self, name: str) -> Iterator[Table]:
        return (tables[name] for tables in self._sets if name in tables)


def named_tables(tables: str | os.PathLike[str] | None = None) -> str | None:
    """The folder that the caller or the environment names. None stands for the shipped tables."""
    return (tables and os.fspath(tables)) or os.environ.get("TUNECAMP_TABLES") or None


@functools.cache
def tables_for(folder: str | None, architecture: str) -> Mapping[str, Table]:
    """The tables in `folder`, or else the shipped ones. Each is read once in a process."""
    if folder is None and not (SHIPPED / architecture).is_dir():
        return {}
    try:
        found = read_tables(folder or SHIPPED / architecture)
    except InputError as error:
        if folder is None or folder != named_tables():
            raise
        raise InputError(
            f"TUNECAMP_TABLES cannot be used. {error.cause}", error.next_step
        ) from None
    # People also write sm_90 as sm90 or sm_90a.
    same = found.arch.replace("_", "").startswith(architecture.replace("_", ""))
    if not same and re.fullmatch(ARCH_PATTERN, found.arch):
        warnings.warn(
            f"The tables in {folder} are for {found.arch}, and this device is {architecture}. "
            "They are used, but their configs may be slow here or fail to launch. "
            "Run a tunecamp campaign on this GPU, with these tables as the donor.",
            UntunedWarning,
            stacklevel=2,
        )
    return found.tables


def shipped(architecture: str) -> Configs:
    """The configs of the shipped tables alone, with no warning if there are none."""
    return Configs(tables_for(None, architecture))


@functools.cache
def load(folder: str | None, architecture: str) -> Configs:
    """The configs of `conv2d`: those in `folder`, and the shipped ones for what it lacks.

    There is one warning if no table is for `conv2d`.
    """
    tables, fallback = tables_for(folder, architecture), tables_for(None, architecture)
    if not tables.keys() & BY_NAME.keys():
        lack = f"No tables are shipped for {architecture}"
        if folder is not None:
            lack = f"{folder} has tables only for {', '.join(tables)}"
        warnings.warn(
            f"{lack}, so tunecamp_kernels.conv2d uses "
            f"{'the shipped' if fallback else 'portable'} configs. "
            "Run a tunecamp campaign on this GPU, and set TUNECAMP_TABLES to its tables.",
            UntunedWarning,
            stacklevel=2,
        )
    return Configs(tables, fallback)
