"""Finds the extensions of one kind: adapters, devices, table formats or operators."""

import importlib
import importlib.metadata
import pkgutil
from functools import cache
from typing import Any


@cache
def extensions(package: str, attribute: str) -> dict[str, Any]:
    """The extensions that belong to `package`, by their `name`.

    Each module or folder inside the package offers one under the name `attribute`, so adding an
    extension needs no edit elsewhere. Another distribution offers one through an entry point whose
    group is the package's name.
    """
    inside = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    found = [getattr(importlib.import_module(each.name), attribute, None) for each in inside]
    found += [point.load() for point in importlib.metadata.entry_points(group=package)]
    return {each.name: each for each in found if each is not None}
