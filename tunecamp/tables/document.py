"""Parses JSON and keeps the exact text of every member, so that one can be edited on its own."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from tunecamp.errors import InputError

MAX_NESTING = 32
_WRONG_FILE = "Check that this is the right file."

# The closing quote is optional, or an unterminated string would be rescanned from each quote.
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]|NaN|Infinity')
_SPACE = re.compile(r"[ \t\r\n]*")
_LINE_END = re.compile(r"\r\n|\r|\n")
_scan = json.JSONDecoder().raw_decode


@dataclass(frozen=True, slots=True)
class JsonMember:
    """One `"key": value` of an object.

    Joining `lead`, `quoted_key`, `colon`, `text` and `trail` gives its exact text. `lead` is the
    white space before the key, and `trail` is the white space before the comma that follows.
    """

    key: str
    lead: str
    quoted_key: str
    colon: str
    text: str
    trail: str
    value: Any
    node: JsonNode | None
    """The value's own members, if it is an object."""
    offset: int = 0
    """Where the key begins in the document's text."""


@dataclass(frozen=True, slots=True)
class JsonNode:
    """One JSON object. `closing` is the white space before its closing brace."""

    members: tuple[JsonMember, ...]
    closing: str

    def by_key(self) -> dict[str, JsonMember]:
        """The members by key. If a key is written twice the later one counts, as in `json.load`."""
        return {member.key: member for member in self.members}


class JsonDocument:
    """A file that holds one JSON object, with what is needed to write it back byte for byte."""

    def __init__(self, data: bytes, source: str) -> None:
        self.source = source
        self.text = decode_json(data, source)
        self.value = load_object(self.text, source)
        # Encoding empty text gives just a byte-order mark, if the encoding has one. The bytes after
        # the mark then give a codec with a fixed byte order, in which edits are written back.
        self.mark = data[: len("".encode(json.detect_encoding(data)))]
        self.codec = json.detect_encoding(data[len(self.mark) :])
        start = _skip_space(self.text, 0)
        self.root, end = _read_node(self.text, start)
        self.before, self.after = self.text[:start], self.text[end:]
        self.line_ends = frozenset(_LINE_END.findall(self.text))

    def comparable(self, text: str) -> str:
        """The text with its line ends made uniform, unless this file mixes them.

        Git may convert the line ends of a whole file, but mixed ones come from an edit.
        """
        return text if len(self.line_ends) > 1 else _LINE_END.sub("\n", text)

    def with_root(self, root: str) -> bytes:
        """The file's bytes with the text of its top-level object replaced by `root`."""
        return self.mark + (self.before + root + self.after).encode(self.codec)

    def where(self, member: JsonMember) -> str:
        """The file and line of a member, for a message."""
        return _location(self.source, self.text, member.offset)


def members_of(text: str) -> JsonNode:
    """The members of the valid JSON object in `text`."""
    return _read_node(text, 0)[0]


def items_of(text: str) -> tuple[list[tuple[str, str]], str]:
    """Splits the valid JSON list in `text`.

    Returns each item as the white space before it and its text, and then the white space before
    the closing bracket.
    """
    items = []
    at = 1
    while text[start := _skip_space(text, at)] != "]":
        end = _scan(text, start)[1]
        items.append((text[at:start], text[start:end]))
        after = _skip_space(text, end)
        at = after + 1 if text[after] == "," else end
    return items, text[at:start]


def decode_json(data: bytes, source: str) -> str:
    """The text of a JSON file, without its byte-order mark and with its line ends as they are."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        offset = error.start + len(data) - len(error.object)  # The codec may skip the mark.
        raise InputError(
            f"{source}: byte {offset} is not {error.encoding.upper()} text.",
            "Save the file as UTF-8.",
        ) from error


def load_object(text: str, source: str) -> dict[str, Any]:
    """Parses `text` as a JSON object, and raises InputError if it is anything else."""
    if not text.strip():
        raise InputError(f"{source}: the file is empty.", "Restore it from its source.")
    _check_tokens(text, source)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        fault = error.msg.removesuffix(" at")
        raise InputError(
            f"{_location(source, text, error.pos)}: not valid JSON: {fault}.",
            "Fix that line. JSON allows no comments, single quotes or trailing commas.",
        ) from error
    except ValueError as error:
        raise InputError(
            f"{source}: a number has too many digits.",
            "Shorten that number, or restore the file from its source.",
        ) from error
    if not isinstance(value, dict):
        where = _location(source, text, _skip_space(text, 0))
        raise InputError(f"{where}: expected a JSON object.", _WRONG_FILE)
    return value


def _check_tokens(text: str, source: str) -> None:
    """Refuses NaN and Infinity, which Python accepts, and nesting that could overflow its stack."""
    depth = 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if depth > MAX_NESTING:
            where = _location(source, text, match.start())
            raise InputError(f"{where}: nested more than {MAX_NESTING} deep.", _WRONG_FILE)
        if token in ("NaN", "Infinity"):
            where = _location(source, text, match.start())
            raise InputError(
                f"{where}: not valid JSON: {token}.", "Write a finite number, or null."
            )


def _location(source: str, text: str, offset: int) -> str:
    return f"{source}, line {len(_LINE_END.findall(text, 0, offset)) + 1}"


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _read_node(text: str, brace: int) -> tuple[JsonNode, int]:
    """The object that opens at `brace`, and where it ends. The text is known to be valid."""
    members = []
    at = brace + 1
    while text[key_start := _skip_space(text, at)] != "}":
        key, key_end = _scan(text, key_start)
        start = _skip_space(text, _skip_space(text, key_end) + 1)
        value, end = _scan(text, start)
        after = _skip_space(text, end)
        more = text[after] == ","
        members.append(
            JsonMember(
                key=key,
                lead=text[at:key_start],
                quoted_key=text[key_start:key_end],
                colon=text[key_end:start],
                text=text[start:end],
                trail=text[end:after] if more else "",
                value=value,
                node=_read_node(text, start)[0] if isinstance(value, dict) else None,
                offset=key_start,
            )
        )
        at = after + 1 if more else end
    return JsonNode(tuple(members), text[at:key_start]), key_start + 1
