"""Finds the extensions of one kind: adapters, devices, table formats or operators."""

import importlib
import importlib.metadata
import pkgutil
from functools import cache
from typing import Any

from tunecamp.errors import InputError


@cache
def extensions(package: str, attribute: str) -> dict[str, Any]:
    """The extensions that belong to `package`, by their `name`.

    Each module or folder inside the package offers one under the name `attribute`, so adding an
    extension needs no edit elsewhere. Another distribution offers one through an entry point whose
    group is the package's name. A module may also offer a tuple of several.
    """
    inside = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    found = [getattr(importlib.import_module(each.name), attribute, None) for each in inside]
    groups = (each if isinstance(each, tuple) else [each] for each in found if each is not None)
    by_name = {each.name: each for group in groups for each in group}
    for point in importlib.metadata.entry_points(group=package):
        try:
            offered = point.load()
            if by_name.setdefault(offered.name, offered) is not offered:
                raise ImportError(f"the name '{offered.name}' is taken")
        except (ImportError, AttributeError) as error:
            cause = f"The entry point {point.value} of {package} cannot be used: {error}."
            raise InputError(cause, "Repair or uninstall the package that offers it.") from error
    return by_name
