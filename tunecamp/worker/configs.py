"""Turns a config from JSON back into the values that its family listed."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from tunecamp.family import Config, Family, for_backend
from tunecamp.values import grid_values, stored, unmarked

_SCALARS = (int, float, str, bool, type(None))
_originals_by_family: dict[int, tuple[Family, dict[tuple[str, str], Any]]] = {}


def restored(family: Family, config: Config, backend: str | None = None) -> dict[str, Any]:
    """Returns a new dict of the config's original values, which the family is free to change.

    If `backend` is given, the compile options of other backends are left out.
    """
    own = dict(config) if backend is None else for_backend(config, backend)
    known = originals(family)
    for name, value in own.items():
        if known or not isinstance(value, _SCALARS):
            own[name] = _restored(known, name, value)
    return own


def restorer(family: Family, config: Config, backend: str) -> Callable[[], dict[str, Any]]:
    """Returns a quick way to get what `restored` does, for a config that is launched many times."""
    own = restored(family, config, backend)
    if all(isinstance(value, _SCALARS) for value in own.values()):
        return own.copy
    return partial(restored, family, config, backend)


def originals(family: Family) -> dict[tuple[str, str], Any]:
    """Returns the family's values that JSON changes, keyed by their parameter and stored form.

    Raises ValueError if a value has no stored form, or has the same one as another value.
    """
    if id(family) not in _originals_by_family:
        found: dict[tuple[str, str], Any] = {}
        for name, value in _listed(family):
            first = found.setdefault((name, text := _text(stored(value))), value)
            if first is not value and first != value:
                raise ValueError(f"two values of '{name}' would both be stored as {text}")
        special = {key: value for key, value in found.items() if not _is_plain(value)}
        _originals_by_family[id(family)] = family, special
    return _originals_by_family[id(family)][1]


def _listed(family: Family) -> Iterator[tuple[str, Any]]:
    grids = [family.space] if isinstance(family.space, Mapping) else family.space
    for grid in grids:
        for name, values in grid.items():
            yield from ((name, unmarked(value)) for value in grid_values(values))
    yield from ((name, unmarked(value)) for name, value in (family.default or {}).items())


def _restored(known: Mapping[tuple[str, str], Any], name: str, value: Any) -> Any:
    if (key := (name, _text(value))) in known:
        return _copied(known[key])
    if isinstance(value, list):  # Triton takes tuples as compile-time constants, but not lists.
        return tuple(_restored(known, name, each) for each in value)
    return _copied(value)


def _copied(value: Any) -> Any:
    """Copies containers only, because a dtype or a kernel must remain the same object."""
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    return value


def _is_plain(value: Any) -> bool:
    return type(value) in _SCALARS and type(stored(value)) is type(value)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
