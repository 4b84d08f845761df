"""Reads the paths of tables, and makes paths for new ones, by asking each format."""

import re
from pathlib import PurePosixPath

from tunecamp.errors import InputError
from tunecamp.tables.formats import TableName, table_formats
from tunecamp.tables.formats.aiter_conv import nested_path
from tunecamp.tables.formats.triton_autotune import keyed_path

UNKNOWN_ARCH = "unknown"
ARCH_PATTERN = r"gfx[0-9]{2,4}[a-z]?|sm_?[0-9]{2,3}[af]?|cpu-interpreter"
"""The usual names of architectures. A folder of tables may have any other, such as "portable"."""


def parse_name(path: str) -> TableName | None:
    """Reads the end of a POSIX path. Returns None if no library would look for a table there."""
    parts = path.split("/")
    return next(filter(None, (each.parse_path(parts) for each in table_formats().values())), None)


def loose_name(path: str) -> TableName:
    """Makes up a name for a single file whose path belongs to no format."""
    file = PurePosixPath(path)
    word = file.parent.name if file.stem == "DEFAULT" else file.stem
    family = re.sub(r"\W+", "_", word.lower(), flags=re.ASCII).strip("_") or "table"
    return nested_name(UNKNOWN_ARCH, family[:100])


def nested_name(arch: str, family: str) -> TableName:
    """The name of a family's table in the default layout, which is AITER's nested one."""
    return _require_name(nested_path(arch, family))


def keyed_name(arch: str, family: str) -> TableName:
    """The name of a family's table that has only pins."""
    return _require_name(keyed_path(arch, family))


def sibling_name(name: TableName, family: str) -> TableName:
    """The name of a new family's table that is to lie beside the table `name`."""
    path = name.format_rules.sibling_path(name, family)
    return _require_name(path) if path else nested_name(name.arch, family)


def renamed(name: TableName, arch: str, device: str, triton_version: str | None) -> TableName:
    """The name under which the table's library looks for it on another GPU."""
    path = name.format_rules.path_for(name, arch, device, triton_version)
    new = parse_name(path)
    if new is None or new.family != name.family:
        raise InputError(
            f"{path.rpartition('/')[2]}: that name would not be read as a table of {name.family}.",
            "Use an architecture name such as sm_90 or gfx1101, and the GPU's own name.",
        )
    return new


def _require_name(path: str) -> TableName:
    name = parse_name(path)
    if name is None:
        raise InputError(f"{path}: not the path of a table.", "Choose another family name.")
    return name
