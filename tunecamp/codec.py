"""Builds typed dataclasses from JSON or TOML data, and says exactly what does not fit."""

from __future__ import annotations

import dataclasses
import math
import types
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from tunecamp.errors import InputError, suggestion

T = TypeVar("T")

_WORDS = {
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class Misfit(ValueError):
    """Raised by a dataclass's own checks; `load` adds the file and the key's full path."""

    def __init__(self, key: str, demand: str) -> None:
        super().__init__(f"'{key}' {demand}")
        self.key = key
        self.demand = demand


def require(holds: bool, key: str, demand: str) -> None:
    if not holds:
        raise Misfit(key, demand)


def load(kind: type[T], data: object, source: str) -> T:
    """Keys and choices may come in any letter case. `source` names the file in errors."""
    return cast(T, _Loader(source).value(kind, data, ""))


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


@cache
def _options(hint: Any) -> dict[type, tuple[Any, tuple[Any, ...]]]:
    """For each plain type that the hint takes, the first option that does, and its arguments."""
    options: dict[type, tuple[Any, tuple[Any, ...]]] = {}
    for option in get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,):
        options.setdefault(_outer(option), (option, get_args(option)))
    return options


def _outer(hint: Any) -> Any:
    """The plain type of the data that a hint is read from."""
    if get_origin(hint) is Literal:
        return str
    if dataclasses.is_dataclass(hint) or get_origin(hint) is Mapping:
        return dict
    return get_origin(hint) or hint


class _Loader:
    def __init__(self, source: str) -> None:
        self._source = source

    def value(self, hint: Any, data: Any, path: str) -> Any:
        if hint is Any:
            return data
        options = _options(hint)
        if type(data) not in options:
            if float in options and type(data) is int:
                return float(data)
            wanted = [_WORDS[plain] for plain in options if plain in _WORDS]
            raise self._error(
                path, f"must be {' or '.join(wanted)}, not {data!r:.60}", "Correct it."
            )
        hint, inner = options[type(data)]
        if isinstance(data, str) and inner:  # A Literal, and its choices.
            if data.strip().lower() not in inner:
                raise self._error(path, f"cannot be '{data}'", suggestion(data, inner))
            return data.strip().lower()
        if isinstance(data, list):
            return [self.value(inner[0], v, f"{path}[{i}]") for i, v in enumerate(data)]
        if isinstance(data, dict):
            if dataclasses.is_dataclass(hint):
                return self._dataclass(hint, data, path)
            return {k: self.value(inner[1], v, _join(path, k)) for k, v in data.items()}
        if isinstance(data, str) and "\0" in data:
            raise self._error(path, "must not hold a NUL character", "Correct it.")
        if isinstance(data, float) and not math.isfinite(data):
            raise self._error(path, "must be a finite number", "Correct it.")
        return data

    def _dataclass(self, kind: Any, data: dict[str, Any], path: str) -> Any:
        hints, values = _hints(kind), {}
        for key, value in data.items():
            name = key.strip().lower()
            if name not in hints:
                raise self._error(_join(path, key), "is not a known key", suggestion(key, hints))
            if name in values:
                raise self._error(_join(path, key), "is given twice", "Remove one of them.")
            values[name] = self.value(hints[name], value, _join(path, name))
        for field in dataclasses.fields(kind):
            needed = field.default is field.default_factory is dataclasses.MISSING
            if needed and field.name not in values:
                raise self._error(_join(path, field.name), "is missing", "Add it.")
        try:
            return kind(**values)
        except Misfit as misfit:
            raise self._error(_join(path, misfit.key), misfit.demand, "Correct it.") from misfit

    def _error(self, path: str, cause: str, next_step: str) -> InputError:
        subject = f"'{path}'" if path else "the file"
        return InputError(f"{self._source}: {subject} {cause}.", next_step)


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
