"""Reads shape lists in JSON: tunecamp's own, AITER's conv_shapes.json, and plain arrays."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tunecamp.errors import InputError, suggestion
from tunecamp.files import check_limit, quoted
from tunecamp.readers.shape_lists.entries import plain_whole, read_entry, read_key
from tunecamp.readers.shape_lists.fields import fields_of
from tunecamp.readers.sheet import MAX_COLUMNS
from tunecamp.readers.text import fold
from tunecamp.shapes.listed import SHORTEN_LIST, Listed, Skipped

MAX_DEPTH = 16
MAX_VALUES = 1_000_000

_TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[\[\]{}\n]')
_fields_of = lru_cache(maxsize=64)(fields_of)


class _Object(dict[str, object]):
    """A JSON object that knows the line on which it opens."""

    line = 1


def holds_json(text: str) -> bool:
    """Whether the text begins as JSON does."""
    # A log may begin with a bracket too, but then a date or a word follows. JSON under comments
    # counts as JSON, so that the user gets the decoder's message about them.
    return re.match(r'\s*(?:(?://|/\*).*\n\s*){0,20}(\{|\[\s*[\[\]{"])', text) is not None


def read_json(text: str, source: str, model: str | None) -> Iterator[Listed | Skipped]:
    """Each item's problem, or the reason why it is skipped. `model` picks one of several models."""
    document = _parse(text, source)
    if isinstance(document, _Object) and _is_by_model(document):
        for name in _chosen(list(document), model, source):
            yield from _model(name, document[name], document.line)
        return
    if model is not None:
        raise no_models_error(source)
    if isinstance(document, _Object):
        # In a conv table, `shapes` is an object whose keys are the shapes.
        document = document.get("shapes", [document])
    if not isinstance(document, list | _Object):
        raise InputError(
            f"{source}: this JSON holds no list of shapes.", "Check that this is the right file."
        )
    yield from _items(list(document), 1)


def no_models_error(source: str) -> InputError:
    return InputError(f"{source}: this list is not divided into models.", "Leave out --model.")


def _parse(text: str, source: str) -> object:
    """The JSON value, or a list of them for JSON Lines. Numbers are left as text."""
    count = text.count(",") + text.count("{")
    check_limit(source, "JSON shape list", count, MAX_VALUES, "values", SHORTEN_LIST)
    lines = iter(_object_lines(text, source))

    def build(pairs: list[tuple[str, object]]) -> _Object:
        built = _Object()
        built.line = next(lines)
        for name, value in pairs:
            if name in built:
                cause = f"{source}:{built.line}: {quoted(name)} is named twice in one object."
                raise InputError(cause, "Remove one of them.")
            built[name] = value
        return built

    decoder = json.JSONDecoder(object_pairs_hook=build, parse_int=str, parse_float=str)
    values, position, gap = [], 0, re.compile(r"\S")
    try:
        # More than one value makes it JSON Lines.
        while start := gap.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}:{error.lineno}: not valid JSON: {error.msg} (column {error.colno}).",
            "Correct the file, or give --format if it is not JSON.",
        ) from error
    return values[0] if len(values) == 1 else values


def _object_lines(text: str, source: str) -> list[int]:
    """The line on which each object opens, in the order in which the decoder completes them."""
    line, opened, lines = 1, [], []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "[{":
            opened.append(line)
            if len(opened) > MAX_DEPTH:
                raise InputError(
                    f"{source}:{line}: a shape list may be nested at most {MAX_DEPTH} deep.",
                    "Check that this is the right file.",
                )
        elif token in "]}" and opened:
            start = opened.pop()
            if token == "}":
                lines.append(start)
    return lines


def _is_by_model(document: _Object) -> bool:
    """Whether the document's keys are the names of models, as in AITER's conv_shapes.json."""
    return "shapes" not in document and any(
        isinstance(value, _Object)
        or (isinstance(value, list) and any(isinstance(item, _Object) for item in value))
        for value in document.values()
    )


def _chosen(names: list[str], model: str | None, source: str) -> list[str]:
    """The models to read. As in AITER, `model` may be a part of exactly one name, in any case."""
    if model is None:
        return names
    matches = [name for name in names if name.casefold() == model.casefold()]
    matches = matches or [name for name in names if model.casefold() in name.casefold()]
    if not matches:
        raise InputError(f"{source}: no model is named like '{model}'.", suggestion(model, names))
    if len(matches) > 1:
        raise InputError(
            f"{source}: '{model}' matches several models: {', '.join(matches)}.",
            "Give more of the name.",
        )
    return matches


def _model(name: str, content: object, line: int) -> Iterator[Listed | Skipped]:
    if isinstance(content, list):
        yield from _items(content, line, name)
    elif isinstance(content, _Object):
        for operation, items in content.items():
            if isinstance(items, list) and fold(operation) in ("conv1d", "conv2d", "gemm"):
                yield from _items(items, content.line, name)
            else:
                reason = f"{quoted(operation)} of {quoted(name)} is not a list of convs or GEMMs"
                yield Skipped(content.line, reason)


def _items(items: list[object], line: int, label: str | None = None) -> Iterator[Listed | Skipped]:
    for number, item in enumerate(items, 1):
        try:
            yield _item(item, label)
        except ValueError as error:
            if isinstance(item, _Object):
                yield Skipped(item.line, str(error))
            else:
                yield Skipped(line, f"item {number}: {error}")


def _item(item: object, label: str | None) -> Listed:
    if isinstance(item, str):
        return replace(read_key(item), label=label)
    if not isinstance(item, _Object) or len(item) > MAX_COLUMNS:
        raise ValueError("neither an object with sizes nor a shape key")
    given = {name: _cell(value) for name, value in item.items()}
    if label is not None:
        given.setdefault("label", label)
    # Our own output marks sizes that are to be taken as they are named.
    fields = _fields_of(tuple(given), "sizes" if item.get("op", "") is None else None)
    return read_entry(fields, list(given.values()), plain_whole)


def _cell(value: object) -> str:
    """A JSON value as a cell of a sheet would have it."""
    if value is None:
        return ""
    return "x".join(map(str, value)) if isinstance(value, list) else str(value).strip()
