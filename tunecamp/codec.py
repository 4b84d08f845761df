"""Builds typed dataclasses from JSON or TOML data, and says exactly what does not fit."""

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
_CHANGE_IT = "Change that value, and run the command again."


class InvalidValue(ValueError):
    """A value does not fit its field. `load` turns this into an InputError that names the file."""

    def __init__(self, key: str, cause: str, next_step: str = _CHANGE_IT) -> None:
        super().__init__(f"'{key}' {cause}")
        self.key = key
        self.cause = cause
        self.next_step = next_step


def require(holds: bool, key: str, demand: str) -> None:
    """Checks one field in a dataclass's `__post_init__`. `demand` reads like "must be even"."""
    if not holds:
        raise InvalidValue(key, demand)


def load(kind: type[T], data: object, source: str, key: str = "") -> T:
    """Builds a `kind` from parsed data, or raises InputError, naming the file as `source`.

    Keys and the choices of a `Literal` may be in any letter case. `key` is where the data lies in
    the file, if it is not the whole of it.
    """
    try:
        return cast(T, _convert(kind, data, key))
    except InvalidValue as error:
        subject = f"'{error.key}'" if error.key else "the file"
        raise InputError(f"{source}: {subject} {error.cause}.", error.next_step) from error


_hints = cache(get_type_hints)


@cache
def _options(hint: Any) -> dict[type, tuple[Any, tuple[Any, ...]]]:
    """Maps each type of data that the hint accepts to the part of the hint that accepts it.

    The part comes with its arguments. In a union, the first part that accepts a type is used.
    """
    options: dict[type, tuple[Any, tuple[Any, ...]]] = {}
    for option in get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,):
        options.setdefault(_data_type(option), (option, get_args(option)))
    return options


def _data_type(hint: Any) -> Any:
    """The type of the JSON or TOML data from which a value with this hint is read."""
    if get_origin(hint) is Literal:
        return str
    if dataclasses.is_dataclass(hint) or get_origin(hint) is Mapping:
        return dict
    return get_origin(hint) or hint


def _convert(hint: Any, data: Any, path: str) -> Any:
    """Converts `data` to the type of `hint`. `path` names the value in errors, as in `a.b[0]`."""
    if hint is Any:
        return data
    options = _options(hint)
    if type(data) not in options:
        if float in options and type(data) is int:
            return float(data)
        wanted = [_WORDS[plain] for plain in options if plain in _WORDS]
        raise InvalidValue(path, f"must be {' or '.join(wanted)}, not {data!r:.60}")
    hint, inner = options[type(data)]
    if isinstance(data, str) and inner:  # The hint is a Literal, and `inner` holds its choices.
        if data.strip().lower() not in inner:
            raise InvalidValue(path, f"cannot be '{data}'", suggestion(data, inner))
        return data.strip().lower()
    if isinstance(data, list):
        return [_convert(inner[0], v, f"{path}[{i}]") for i, v in enumerate(data)]
    if isinstance(data, dict):
        if dataclasses.is_dataclass(hint):
            return _build_dataclass(hint, data, path)
        return {k: _convert(inner[1], v, _join(path, k)) for k, v in data.items()}
    if isinstance(data, str) and "\0" in data:
        raise InvalidValue(path, "must not hold a NUL character")
    if isinstance(data, float) and not math.isfinite(data):
        raise InvalidValue(path, "must be a finite number")
    return data


def _build_dataclass(kind: Any, data: dict[str, Any], path: str) -> Any:
    hints, values = _hints(kind), {}
    for key, value in data.items():
        name = key.strip().lower()
        if name not in hints:
            raise InvalidValue(_join(path, key), "is not a known key", suggestion(key, hints))
        if name in values:
            raise InvalidValue(_join(path, key), "is given twice", "Remove one of them.")
        values[name] = _convert(hints[name], value, _join(path, name))
    for field in dataclasses.fields(kind):
        needed = field.default is field.default_factory is dataclasses.MISSING
        if needed and field.name not in values:
            raise InvalidValue(
                _join(path, field.name), "is missing", "Add that key, and run the command again."
            )
    try:
        return kind(**values)
    except InvalidValue as error:
        raise InvalidValue(_join(path, error.key), error.cause) from error


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
